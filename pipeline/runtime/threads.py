"""How many cores this process's streams use, and the threads that they run on."""

import os

import tensorflow as tf

from ginfeed.registry.core.errors import ConfigError
from ginfeed.runtime import cgroups

_MOST_THREADS = 4096


def cores() -> int:
    """GINFEED_THREADS, or else this process's share of the cores that its container may use."""
    if given := os.environ.get("GINFEED_THREADS"):
        if not given.isdecimal() or not 0 < int(given) <= _MOST_THREADS:
            raise ConfigError(f"GINFEED_THREADS is {given!r}. Unset it, or give a number from 1 to {_MOST_THREADS}.")
        return int(given)
    ranks = os.environ.get("LOCAL_WORLD_SIZE", "")
    own = _allowed_cpus(0)
    # A launcher that pins each rank to cores of its own has shared them out already.
    of_all_ranks = min([len(own | _allowed_cpus(os.getppid())), *cgroups.cpu_limits()])
    share = -(-of_all_ranks // max(int(ranks), 1)) if ranks.isdecimal() else of_all_ranks
    return min(len(own), share)


def with_options(dataset: tf.data.Dataset, threads: int | None) -> tf.data.Dataset:
    """A stream, run as it is traced. Each iterator gets that many threads, or else one for each core where it runs."""
    options = tf.data.Options()
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
    options.autotune.enabled = False
    options.experimental_optimization.apply_default_optimizations = False  # they would only slow the start
    options.threading.max_intra_op_parallelism = 1  # rows and bundles are the units of parallel work
    if threads:
        options.threading.private_threadpool_size = threads
    return dataset.with_options(options)


def on_shared_threads(dataset: tf.data.Dataset) -> tf.data.Dataset:
    """`with_options`, on one pool of threads for all such iterators of this process."""
    count = cores()
    pool = tf.raw_ops.ThreadPoolHandle(
        num_threads=count, max_intra_op_parallelism=1, display_name="ginfeed", shared_name=f"ginfeed-{count}"
    )
    specs = tf.nest.flatten(dataset.element_spec)
    variant = tf.raw_ops.ThreadPoolDataset(
        input_dataset=tf.data.experimental.to_variant(dataset),
        thread_pool=pool,
        output_types=[spec.dtype for spec in specs],
        output_shapes=[spec.shape for spec in specs],
    )
    pooled = tf.data.experimental.from_variant(variant, dataset.element_spec)
    pooled.made_from = dataset
    return with_options(pooled, threads=1)


def _allowed_cpus(process: int) -> set[int]:
    if not hasattr(os, "sched_getaffinity"):
        return set(range(os.cpu_count() or 1))
    try:
        return os.sched_getaffinity(process)
    except OSError:  # the parent has ended
        return set()
