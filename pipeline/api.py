"""`load` and `Pipeline`."""

import contextlib
import dataclasses
import functools
import numbers
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import ml_collections
import numpy as np
import tensorflow as tf

from ginfeed import data as data_module
from ginfeed import saving
from ginfeed.config import Config, read_config
from ginfeed.feed import Feed, Request
from ginfeed.registry.errors import ConfigError, suggest
from ginfeed.registry.source import Source, Split

Batch = dict[str, np.ndarray]

_MAX_POSITION = 2**62


def load(
    *gin_files: str | os.PathLike[str],
    data: str | os.PathLike[str] | Source | None = None,
    batch_size: int | None = None,
    seed: int | None = None,
    bindings: str | Sequence[str] | Mapping[str, Any] | ml_collections.ConfigDict | None = None,
) -> "Pipeline":
    """Makes a pipeline from gin files, given as paths or as the names of presets.

    Later files win over earlier ones, then `bindings` (gin lines, or a mapping of literals whose nested keys
    are joined by dots), then the other keywords. `batch_size` is the global one, over all hosts.
    """
    return Pipeline(read_config(gin_files, bindings, data, batch_size, seed))


@dataclasses.dataclass(frozen=True)
class Info:
    num_examples: int
    steps_per_epoch: int  # rounded down in training, up in evaluation
    num_classes: int | None
    class_names: tuple[str, ...] | None
    element_spec: Mapping[str, tf.TensorSpec]  # of the global batch


@dataclasses.dataclass(frozen=True)
class _Options:
    start_step: int = 0
    host_index: int | None = None
    host_count: int | None = None
    training: bool | None = None
    expect_fingerprint: str | None = None
    pad: bool = True
    inputs: Mapping[str, Any] = dataclasses.field(default_factory=dict)


@contextlib.contextmanager
def _eagerly_on_cpu() -> Iterator[None]:
    with tf.init_scope(), tf.device("CPU"):
        yield


class Pipeline:
    """An immutable recipe for batches, made by `load`.

    `make_input_fn`, `iterate` and `batch_at` take these options:
        start_step: The first step to give. Any step costs the same to start at.
        host_index, host_count: Give only this host's contiguous slice of each batch.
        training: Whether to shuffle, repeat and augment. True for `train`, false for other splits, and
            required for a slice of `train`.
        expect_fingerprint: Refuse to run unless `fingerprint` equals this.
        pad: If false, evaluation leaves out its padding rows, and the batch axis is no longer static.
        inputs: Arrays or variables, by name, for the steps that declare them.
    """

    def __init__(self, config: Config) -> None:
        vars(self).update(_config=config, _splits={}, _feeds={})

    _config: Config
    _splits: dict[str, Split]
    _feeds: dict[tuple[str, bool], Feed]

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError("A Pipeline is immutable. Load another, with bindings.")

    def make_input_fn(self, split: str, **options: Any) -> Callable[..., tf.data.Dataset]:
        """Gives `input_fn(input_context=None)`. With a context, its dataset yields per-replica batches."""
        feed, given = self._prepare(split, options)
        request = self._request(given)
        feed.bound(given.inputs)

        def input_fn(input_context: tf.distribute.InputContext | None = None) -> tf.data.Dataset:
            host, replicas = (given.host_index, given.host_count), 1
            if input_context is not None:
                told = input_context.input_pipeline_id, input_context.num_input_pipelines
                if host not in ((None, None), told):
                    raise ConfigError(
                        f"The options say host {host}, but the input context says {told}. Drop the options."
                    )
                host, replicas = told, max(input_context.num_replicas_in_sync // told[1], 1)
                self._check_divides(replicas * told[1], "replicas")
            with tf.device("CPU"):
                return feed.dataset(dataclasses.replace(request, rows=self._rows(*host)), replicas)

        return input_fn

    def iterate(self, split: str, **options: Any) -> Iterator[Batch]:
        """Yields dicts of read-only NumPy arrays: without end in training, and once through in evaluation."""
        feed, given = self._prepare(split, options)
        with _eagerly_on_cpu():
            return feed.arrays(self._request(given))

    def batch_at(self, split: str, step: int, **options: Any) -> Batch:
        """The batch that `iterate` yields at a step, without computing those before it."""
        if "start_step" in options:
            raise ConfigError("batch_at takes the step itself. Drop start_step.")
        feed, given = self._prepare(split, options)
        step = _whole("step", step, _MAX_POSITION // self._config.batch_size if feed.training else feed.steps_per_epoch)
        with _eagerly_on_cpu():
            (batch,) = feed.arrays(dataclasses.replace(self._request(given), start=step, stop=step + 1, pad=True))
        return batch if given.pad else {name: rows[batch["index"] >= 0] for name, rows in batch.items()}

    def info(self, split: str, *, training: bool | None = None) -> Info:
        feed = self._feed(split, training)
        count, names = self._num_classes, self._source.class_names
        class_names = tuple(names) if names is not None and len(names) == count else None
        return Info(len(feed.selection), feed.steps_per_epoch, count, class_names, feed.element_spec)

    def describe(self, split: str, index: int) -> str:
        """Where the example with a batch's `index` comes from: its path, or its shard and record."""
        whole = self._split(split)
        return whole.describe(_whole("index", index, len(whole)))

    def config_str(self) -> str:
        """The resolved config, as gin that `load` reads back."""
        return saving.config_text(self._config)

    def to_config_dict(self) -> ml_collections.FrozenConfigDict:
        """The resolved config, in a form that `load(bindings=...)` reads back."""
        return saving.config_dict(self._config)

    @functools.cached_property
    def fingerprint(self) -> str:
        """A hash of all that decides the stream, wherever the data is mounted. Save it with the step."""
        with _eagerly_on_cpu():
            return saving.fingerprint(self._config, self._source.identity())

    @functools.cached_property
    def _source(self) -> Source:
        if (data := self._config.data) is None:
            raise ConfigError("No data is named. Pass data= to load, or bind DATA. 'shapes:' needs no download.")
        if isinstance(data, Source):
            return data
        opener, location = data
        with _eagerly_on_cpu():
            return opener.entry.function(location, **opener.arguments)

    @functools.cached_property
    def _num_classes(self) -> int | None:
        with _eagerly_on_cpu():
            return self._config.num_classes or self._source.num_classes

    def _split(self, spelling: str) -> Split:
        name = data_module.split_name(spelling, self._source)
        if name not in self._splits:
            with _eagerly_on_cpu():
                self._splits[name] = self._source.open(name, self._config.fields)
        return self._splits[name]

    def _feed(self, split: str, training: bool | None) -> Feed:
        selection = data_module.select(split, self._split(split))
        if training is None:
            training = data_module.split_name(split, self._source) == "train"
            if training and split.strip() != "train":
                raise ConfigError(
                    f"'{split}' could be for training or for evaluation. Pass training=True or training=False."
                )
        elif not isinstance(training, bool | np.bool_):
            raise ConfigError(f"training must be True or False, not {training!r}.")
        if (key := (split, bool(training))) not in self._feeds:
            with _eagerly_on_cpu():
                self._feeds[key] = Feed(self._config, selection, bool(training), lambda: self._num_classes)
        return self._feeds[key]

    def _prepare(self, split: str, options: Mapping[str, Any]) -> tuple[Feed, _Options]:
        known = [field.name for field in dataclasses.fields(_Options)]
        for name in sorted(options.keys() - known):
            raise ConfigError(f"There is no option '{name}'. {suggest(name, known, 'options')}")
        given = _Options(**options)
        start_step = _whole("start_step", given.start_step, _MAX_POSITION // self._config.batch_size)
        if given.expect_fingerprint not in (None, self.fingerprint if given.expect_fingerprint else None):
            raise ConfigError(
                f"The fingerprint is {self.fingerprint}, not {given.expect_fingerprint}: the config or the data has "
                "changed, so this would not continue that run. Compare config_str() with the one that you saved; "
                "if they agree, it is the data."
            )
        return self._feed(split, given.training), dataclasses.replace(given, start_step=start_step)

    def _request(self, given: _Options) -> Request:
        return Request(self._rows(given.host_index, given.host_count), given.start_step, None, given.pad, given.inputs)

    def _rows(self, host_index: int | None, host_count: int | None) -> range:
        if (host_index is None) != (host_count is None) and host_count != 1:
            raise ConfigError("Pass both host_index and host_count, or neither.")
        count = 1 if host_count is None else _whole("host_count", host_count, _MAX_POSITION, least=1)
        index = _whole("host_index", host_index or 0, count)
        self._check_divides(count, "hosts")
        share = self._config.batch_size // count
        return range(index * share, (index + 1) * share)

    def _check_divides(self, count: int, what: str) -> None:
        if (size := self._config.batch_size) % count:
            nearest = " or ".join(str(n) for n in (size // count * count, (size // count + 1) * count) if n)
            where = self._config.bindings["BATCH_SIZE"].where
            raise ConfigError(f"{where}: {count} {what} cannot share a batch of {size} equally. Use {nearest}.")


def _whole(name: str, value: Any, limit: int, least: int = 0) -> int:
    """Also takes what checkpoints hold: NumPy integers, tensors and variables."""
    number = np.asarray(value)[()]
    if not isinstance(number, numbers.Integral) or not least <= number < limit:
        raise ConfigError(f"{name} must be a whole number from {least} to {limit - 1}, not {value!r}.")
    return int(number)
