"""`make_input_fn`: a `tf.data.Dataset`, for a single trainer or for a distribution strategy."""

import functools
from collections.abc import Callable

import tensorflow as tf

from ginfeed import forks
from ginfeed.adapters.keras_adapter import Batch, converter, on_one_host
from ginfeed.compiler.graph_calls import without_autograph
from ginfeed.registry.core import cluster
from ginfeed.registry.core.errors import ConfigError
from ginfeed.runtime import hosts
from ginfeed.runtime.request import UNSTATED_HOST, Request, check_divides, host_rows
from ginfeed.runtime.split_loader import SplitLoader


def make_input_fn(loader: SplitLoader, request: Request) -> Callable[..., tf.data.Dataset]:
    if request.text_as_str:
        raise ConfigError("TensorFlow's strings are always bytes. Drop text_as_str, or use iterate.")
    convert = converter(loader, request)

    def input_fn(input_context: tf.distribute.InputContext | None = None) -> tf.data.Dataset:
        host, replicas = request.host, 1
        if input_context is not None:
            told = input_context.input_pipeline_id, input_context.num_input_pipelines
            if host not in (UNSTATED_HOST, told):
                raise ConfigError(f"The options say host {host}, but the input context says {told}. Drop the options.")
            host, replicas = told, max(input_context.num_replicas_in_sync // told[1], 1)
            check_divides(loader.config, replicas * told[1], "replicas")
        forks.refuse_child()
        if request.host == UNSTATED_HOST:
            hosts.refuse_copies_on_workers(has_context=input_context is not None)
        if len(rows := host_rows(loader.config, *host)) < loader.config.batch_size and input_context is None:
            hosts.refuse_second_sharding()

        wanted = on_one_host(request) if len(rows) == loader.config.batch_size and replicas == 1 else request

        def build(may_call_python: bool) -> tf.data.Dataset:
            with tf.device("CPU"):
                dataset = loader.dataset(rows, wanted, replicas, may_call_python=may_call_python)
                return (dataset.map(without_autograph(convert)) if request.as_tuple else dataset).prefetch(replicas)

        return _HostDataset(build)

    return input_fn


class _HostDataset(tf.data.Dataset):
    """A host's batches. Its graph has no Python of ours, so that it can be sent to another machine.

    A loop over this very object runs in this process, and so gets Python's reports on bad records.
    """

    def __init__(self, build: Callable[[bool], tf.data.Dataset]) -> None:
        self._portable, self._local = build(False), functools.cache(lambda: build(True))
        super().__init__(self._portable._variant_tensor)

    def _inputs(self) -> list[tf.data.Dataset]:
        return [self._portable]

    @property
    def element_spec(self) -> Batch:
        return self._portable.element_spec

    def __iter__(self) -> tf.data.Iterator:
        forks.refuse_child()
        is_local = tf.executing_eagerly() and not cluster.remote_jobs()
        return forks.guarded(iter(self._local())) if is_local else iter(self._portable)
