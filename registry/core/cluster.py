"""The machines that TensorFlow is connected to. A graph that runs on them has only TensorFlow's own ops."""

import collections
import contextlib
import contextvars
from collections.abc import Iterator

import tensorflow as tf
from tensorflow.python.eager import context  # it alone knows of a cluster that TF_CONFIG does not describe

Jobs = collections.Counter[str]  # the number of tasks of each

_is_exporting = contextvars.ContextVar("is_exporting", default=False)


def remote_jobs() -> Jobs:
    """The jobs that this program drives from afar, as it does TPU hosts and parameter servers."""
    return _jobs_of(getattr(context.context_safe(), "_server_def", None))


def is_exporting() -> bool:
    return _is_exporting.get()


@contextlib.contextmanager
def exporting() -> Iterator[None]:
    """What is traced within it will run where neither our kernels nor our Python are."""
    token = _is_exporting.set(True)
    try:
        yield
    finally:
        _is_exporting.reset(token)


def peer_jobs() -> Jobs:
    """The jobs whose tasks each run this program, as under MultiWorkerMirroredStrategy."""
    return _jobs_of(getattr(context.context_safe(), "_collective_ops_server_def", None))


def _jobs_of(server: tf.train.ServerDef | None) -> Jobs:
    return Jobs({job.name: len(job.tasks) for job in server.cluster.job} if server else {})
