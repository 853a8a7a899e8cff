"""The other processes of a job, so that no two take the same rows unawares. No framework is started to ask."""

import functools
import os
import sys
from typing import NoReturn

import tensorflow as tf

from ginfeed.registry.core import cluster
from ginfeed.registry.core.errors import ConfigError
from ginfeed.runtime import frameworks

_WHOLE_BATCH = "For the whole batch in this process, pass host_count=1."
_JAX_OPTIONS = "host_index=jax.process_index(), host_count=jax.process_count()"
_USE_STRATEGY = "Use strategy.distribute_datasets_from_function(input_fn)"
_KERAS_LINE = "keras.distribution.set_distribution(keras.distribution.DataParallel(auto_shard_dataset=False))"


def torch_host() -> tuple[int, int] | None:
    """This process's rank and the number of processes, or None without a process group."""
    group = sys.modules.get("torch.distributed")
    is_joined = group and group.is_available() and group.is_initialized()
    return (group.get_rank(), group.get_world_size()) if group and is_joined else None


def refuse_several_processes() -> None:
    """For a caller who named no host: every process would train on the same rows, and nothing would show it."""
    if (count := _jax_processes()) > 1:
        for_keras = f" For Keras, pass those, and first call {_KERAS_LINE}." if _keras_shards() else ""
        _refuse(f"JAX is running on {count} processes", f"Use iterate_jax, or pass {_JAX_OPTIONS}.{for_keras}")
    if (host := torch_host()) and host[1] > 1:
        options = "host_index=dist.get_rank(), host_count=dist.get_world_size()"
        _refuse(f"PyTorch is running on {host[1]} processes", f"Use iterate_torch, or pass {options}.")
    if not host and (size := os.environ.get("WORLD_SIZE", "1")) not in ("", "0", "1"):
        remedy = "Call init_process_group before you loop over iterate_torch, or pass host_index and host_count."
        _refuse(f"WORLD_SIZE says that there are {size} processes, torch.distributed has not started", remedy)
    if (count := _tensorflow_processes()) > 1:
        _refuse(f"TensorFlow is running on {count} workers", f"{_USE_STRATEGY}, or pass host_index and host_count.")


def refuse_copies_on_workers(has_context: bool) -> None:
    """For a dataset of whole batches in a program that drives other machines: each would run a copy of it."""
    jobs = cluster.remote_jobs() or _configured_jobs(os.environ.get("TF_CONFIG"))
    if jobs["ps"] and jobs["worker"] > 1:
        raise ConfigError(
            f"ParameterServerStrategy would give each of its {jobs['worker']} workers the same rows, since it tells "
            "none which it is. Use MultiWorkerMirroredStrategy, or hand the batches out from this process: "
            "for batch in pipe.iterate('train'): coordinator.schedule(step, args=(batch,))."
        )
    if not has_context and (count := cluster.remote_jobs()["worker"]) > 1:
        _refuse(f"TensorFlow is running on {count} workers", f"{_USE_STRATEGY}.")


def refuse_second_sharding() -> None:
    """For a dataset of one host's rows."""
    if _jax_processes() > 1 and _keras_shards():
        raise ConfigError(
            f"Keras would shard this process's rows again, and so lose most of them. First call {_KERAS_LINE}."
        )


def _refuse(situation: str, remedy: str) -> NoReturn:
    raise ConfigError(f"{situation}, and each would get the same rows. {remedy} {_WHOLE_BATCH}")


def _jax_processes() -> int:
    if frameworks.jax_has_started():
        return sys.modules["jax"].process_count()
    state = getattr(sys.modules.get("jax._src.distributed"), "global_state", None)
    return getattr(state, "num_processes", None) or 1


def _keras_shards() -> bool:
    """Whether Keras runs on JAX and shards what it is given. It does by default, once a distribution is set."""
    if not (keras := sys.modules.get("keras")) or keras.config.backend() != "jax":
        return False
    return bool(getattr(keras.distribution.distribution(), "auto_shard_dataset", True))


def _tensorflow_processes() -> int:
    """How many run this program, as all do under MultiWorkerMirroredStrategy."""
    jobs = cluster.peer_jobs() or _configured_jobs(os.environ.get("TF_CONFIG"))
    return 1 if jobs["ps"] else jobs["chief"] + jobs["master"] + jobs["worker"]


@functools.cache
def _configured_jobs(tf_config: str | None) -> cluster.Jobs:
    """The number of tasks of each job in TF_CONFIG, which the resolver reads itself. An evaluator works alone."""
    resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver()
    try:
        jobs = resolver.cluster_spec().as_dict() if tf_config and resolver.task_type != "evaluator" else {}
    except (ValueError, TypeError):  # no strategy could start from it
        jobs = {}
    return cluster.Jobs({name: len(tasks) for name, tasks in jobs.items()})
