"""`Engine`: the inside of a `Pipeline`, which the commands, previews and `explain` work on too."""

import dataclasses
import functools
import importlib
import os
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import tensorflow as tf

from ginfeed import forks
from ginfeed.config import fingerprints, saving
from ginfeed.config.data_location import Data, GivenData
from ginfeed.config.settings import Config, read_config, sources_of
from ginfeed.data import image_sizes
from ginfeed.data.data_set import DataSet, with_classes
from ginfeed.data.mixture import Mixture
from ginfeed.data.selection import Selection
from ginfeed.options import StreamOptions
from ginfeed.registry.core import notices
from ginfeed.registry.core.errors import ConfigError, DataError
from ginfeed.registry.sources.file_source import FileSource
from ginfeed.registry.steps.bound_entry import BoundEntry
from ginfeed.registry.steps.source import Source, Split, fields_of
from ginfeed.runtime import exporting, first_fingerprints
from ginfeed.runtime.frameworks import eagerly_on_cpu
from ginfeed.runtime.one_example import ExamplePlanner
from ginfeed.runtime.request import Request
from ginfeed.runtime.serving import Transformer
from ginfeed.runtime.split_loader import SplitLoader


class Engine:
    """A config and what has been opened for it so far: its source, splits and loaders. Each is opened once."""

    def __init__(self, config: Config, original_fingerprint: str | None = None) -> None:
        self.config = config
        self._original_fingerprint = original_fingerprint  # of the engine that this is a copy of
        self._accepted: set[str] = set()  # stored fingerprints of format 1
        self._loaders: dict[tuple[str, bool], SplitLoader] = {}

    def __reduce__(self) -> tuple[Callable[..., "Engine"], tuple[object, ...]]:
        """Pickle sends it to another process as its gin text. A source object, which has no text, goes along."""
        config = self.config
        objects = {name: part for name, part in sources_of(config).items() if isinstance(part, Source)}
        data: GivenData | None = objects.get("")
        if objects and isinstance(config.data, Mapping):
            data = {**config.values["DATA"], **objects}
        is_listed = not objects and "data" in vars(self)
        fingerprint = self.fingerprint if is_listed else self._original_fingerprint
        return _copy, (saving.config_text(config), _plugin_modules(config), data, fingerprint)

    def __deepcopy__(self, memo: object) -> "Engine":
        return self  # nothing that it gives ever changes

    @functools.cached_property
    def data(self) -> DataSet | Mixture:
        if (data := self.config.data) is None:
            raise ConfigError("No data is named. Pass data= to load, or bind DATA. 'shapes:' needs no download.")
        config = self.config
        with eagerly_on_cpu():
            opened: DataSet | Mixture
            if isinstance(data, Mapping):
                opened = Mixture({name: _opened(part, config.fields) for name, part in data.items()}, config)
            else:
                opened = DataSet(with_classes(_opened(data, config.fields), config.select, config.fields), config)
            original = self._original_fingerprint
            if original and original != _fingerprint(config, opened):
                raise DataError(
                    "The data is not as it was when this pipeline was pickled, so this copy would give other "
                    "batches than the original. Leave the data alone while a job starts, or load a new pipeline."
                )
        return opened

    @property
    def source(self) -> Source:
        return self.data.source

    @property
    def open_splits(self) -> Mapping[str, Split]:
        return self.data.open_splits if "data" in vars(self) else {}

    @functools.cached_property
    def num_classes(self) -> int | None:
        with eagerly_on_cpu():
            return self.config.num_classes or self.source.num_classes

    @functools.cached_property
    def fingerprint(self) -> str:
        with eagerly_on_cpu():
            return _fingerprint(self.config, self.data)

    @functools.cached_property
    def uncached(self) -> "Engine":
        """An engine for the same stream, to look at a few rows without first caching a whole split."""
        if not self.config.cache:
            return self
        twin = Engine(dataclasses.replace(self.config, cache=False))
        twin.data = self.data
        return twin

    @functools.cached_property
    def transformer(self) -> Transformer:
        return Transformer(ExamplePlanner(self.config, lambda: self.num_classes))

    def export(self, folder: str | os.PathLike[str]) -> None:
        planning = ExamplePlanner(self.config, lambda: self.num_classes)
        exporting.export(folder, planning, lambda: self.split(self.source.splits[0]))

    def split(self, spelling: str) -> Split:
        """The unsliced split that a name such as `train[:90%]` is part of. It may join several."""
        with eagerly_on_cpu():
            return self.data.split(spelling)

    def selection(self, spelling: str, training: bool | None = None) -> Selection:
        """The examples that a name, its slices and the selectors choose. By default, only `train` is for training."""
        with eagerly_on_cpu():
            training = bool(self.data.default_training(spelling)) if training is None else training
            return self.data.selection(spelling, training)

    def loader(self, split: str, training: bool | None = None) -> SplitLoader:
        """The first call for a split traces and plans its steps."""
        if training is None:
            self.split(split)  # a misspelt name should be the first complaint
            if (training := self.data.default_training(split)) is None:
                raise ConfigError(
                    f"'{split}' could be for training or for evaluation. Pass training=True or training=False."
                )
        elif not isinstance(training, bool | np.bool_):
            raise ConfigError(f"training must be True or False, not {training!r}.")
        if (key := (split, bool(training))) not in self._loaders:
            selection = self.selection(split, bool(training))
            with eagerly_on_cpu():
                selection = image_sizes.in_buckets(selection, self.config, bool(training))
                loader = SplitLoader(
                    self.config, selection, training=bool(training), count_classes=lambda: self.num_classes
                )
                self._tell_absent(split, loader.plan.state.absent)
            self._loaders[key] = loader
        return self._loaders[key]

    def _tell_absent(self, split: str, absent: Sequence[str]) -> None:
        """A test set may withhold its annotations. But data that is not for detection at all is a mistake."""
        fields = [name for name in self.config.fields if name not in absent]
        advice = f"If that is as it should be, bind Pipeline.fields = {fields}"
        has_train = "boxes" in absent and not self.source.class_ids and "train" in self.source.splits
        if has_train and "boxes" not in fields_of(self.split("train")):
            raise DataError(
                f"The data has no boxes, in '{split}' or in 'train'. Check the data's path and layout. {advice}"
            )
        if absent:
            notices.warn("absent_fields", split, f"It has no {' or '.join(absent)}, so its batches have none.", advice)

    def expect(self, fingerprint: str) -> None:
        """Raises unless a stored fingerprint is of this stream."""
        if fingerprint in self._accepted:
            return
        is_first_format = str(fingerprint).startswith("v1-")
        if is_first_format:
            with eagerly_on_cpu():
                corrected = first_fingerprints.corrections(fingerprint, self.config, self.data)
            if corrected == []:
                self._accepted.add(fingerprint)
                return
            if corrected:
                raise ConfigError(
                    f"The fingerprint {fingerprint} is of this config and data, whose batches this release corrects. "
                    f"{' '.join(corrected)} To go on with the corrected batches, in the same order, store "
                    "pipe.fingerprint in its place."
                )
        if fingerprint != self.fingerprint:
            reading = " Or this release reads the data otherwise, as its changelog says." if is_first_format else ""
            raise ConfigError(
                f"The fingerprint is {self.fingerprint}, not {fingerprint}: the config or the data has "
                "changed, so this would not continue that run. Use that run's gin files, bindings, batch size and "
                f"seed. If config_str() is as it was then, it is the data.{reading}"
            )

    def request(self, split: str, options: StreamOptions) -> tuple[SplitLoader, Request]:
        """Checks the user's options for a split, and gives the loader that serves them."""
        forks.refuse_child()
        request = Request.of(options, self.config)
        if (expected := options.get("expect_fingerprint")) is not None:
            self.expect(expected)
        loader = self.loader(split, options.get("training"))
        with tf.device("CPU"):
            loader.check(request)
        return loader, request


def _fingerprint(config: Config, data: DataSet | Mixture) -> str:
    return fingerprints.current(config, data.source.identity_with(config.fields), data.sampled_content())


def _opened(data: Data, fields: Sequence[str]) -> Source:
    source: Source = data if isinstance(data, Source) else data[0].entry.function(data[1], **data[0].arguments)
    return source.for_fields(fields) if isinstance(source, FileSource) else source


def _plugin_modules(config: Config) -> list[str]:
    """The modules that register a config's own steps. A spawned process has run the main one already."""
    values = tf.nest.flatten(
        [list(config.values.values()), [part for part in sources_of(config).values() if isinstance(part, tuple)]]
    )
    entries = [value.entry for value in values if isinstance(value, BoundEntry) and not value.entry.is_built_in]
    return sorted({entry.function.__module__ for entry in entries} - {"__main__", "__mp_main__"})


def _copy(text: str, modules: Sequence[str], data: GivenData | None, fingerprint: str | None) -> Engine:
    """Pickles name this function, so it keeps its name and its arguments."""
    for module in modules:
        importlib.import_module(module)
    return Engine(read_config((), text, data, None, None), fingerprint)
