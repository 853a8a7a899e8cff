"""`transform` and `export`: the evaluation steps on images that are no part of the data."""

import collections
import dataclasses
import os
import threading
from collections.abc import Callable, Hashable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from PIL import Image, ImageOps

from ginfeed.compiler import graph_calls, program, row_metadata
from ginfeed.compiler.plan import Plan
from ginfeed.compiler.planner import Planner
from ginfeed.compiler.program import Values
from ginfeed.compiler.step_runner import Reading
from ginfeed.config import saving
from ginfeed.config.settings import Config
from ginfeed.data.selection import Selection
from ginfeed.registry.core import cluster, faults
from ginfeed.registry.core.errors import ConfigError, DataError, Error
from ginfeed.registry.core.fields import CORNERS, PER_PIXEL, Fields, kind_in
from ginfeed.registry.core.tensor_types import Example
from ginfeed.registry.decoders import probing
from ginfeed.registry.decoders.conversion import Conversion
from ginfeed.registry.sources import dataset_items, storage
from ginfeed.registry.sources.dataset_items import Arrays
from ginfeed.registry.steps.samples import Samples
from ginfeed.registry.steps.source import Split
from ginfeed.runtime.frameworks import eagerly_on_cpu
from ginfeed.runtime.stream import Stages

_Run = Callable[[Arrays], Arrays | None]  # None if the example fails

_MOST_PROGRAMS = 32
_MARK = "assets.extra/pipeline.gin"  # the config, for the record
_FAILED = (
    "an image fails a check of the evaluation steps, and pipe.transform tells why. If that takes it, it is larger "
    "than the size that all are padded to: export with a larger one, such as EVAL_SIZE = 2048."
)


class Transformer:
    """Takes single examples through a config's evaluation steps. It opens the data only if a step needs to know it."""

    def __init__(self, config: Config, count_classes: Callable[[], int | None], open_split: Callable[[], Split]):
        self._config, self._count_classes, self._open_split = config, count_classes, open_split
        self._programs: collections.OrderedDict[Hashable, _Run] = collections.OrderedDict()
        self._lock = threading.Lock()

    def transform(self, given: Mapping[str, object]) -> Arrays:
        arrays = {name: self._array(name, value) for name, value in sorted(given.items())}
        specs = {name: dataset_items.common_spec(name, self._kind(name), [x]) for name, x in arrays.items()}
        arrays = {name: dataset_items.conformed(name, self._kind(name), arrays[name], x) for name, x in specs.items()}
        split, form = _OneExample(arrays, specs), tuple(specs.items())
        with eagerly_on_cpu():
            if (row := self._program(form, split, _SizelessSamples)(arrays)) is not None:
                return row
            # A step may pad to the size of the largest image, or need a static one.
            size = probing.size_of(arrays["image"][()], True, Conversion())
            if size and (row := self._program((form, size), split, Samples)(arrays)) is not None:
                return row
            where = given["image"] if isinstance(given["image"], str | os.PathLike) else "The image"
            raise DataError(f"{where} cannot be transformed: {self._cause(split)}")

    def export(self, folder: str | os.PathLike[str]) -> None:
        path = Path(folder).expanduser()
        if path.exists() and not (path.is_dir() and (not any(path.iterdir()) or (path / _MARK).exists())):
            raise ConfigError(f"'{folder}' holds something else than an export. Name a new folder.")
        with eagerly_on_cpu(), cluster.exporting():
            plan = self._portable_plan()
            if plan.shapes:
                raise ConfigError("An export gives one batch for any images, so it cannot have buckets. Bind one size.")
            start = self._constants(plan)

            def one(file: tf.Tensor) -> Example:
                values = {symbol: tf.constant(x.numpy()) for symbol, x in start.items()} | {plan.row["image"]: file}
                values = program.run(plan.nodes, values)
                holds = tf.reduce_all(program.fill(list(plan.conditions), values))
                with tf.control_dependencies([tf.raw_ops.Assert(condition=holds, data=[_FAILED])]):
                    return {name: tf.identity(values[symbol]) for name, symbol in self._fields(plan).items()}

            @tf.function(input_signature=[tf.TensorSpec([None], tf.string, "images")], autograph=False)
            def batch(images: tf.Tensor) -> Example:
                specs = {name: symbol.spec for name, symbol in self._fields(plan).items()}
                with tf.device("CPU"):
                    return tf.map_fn(graph_calls.without_autograph(one), images, fn_output_signature=specs)

            model = tf.Module()
            model.__call__ = batch
            tf.saved_model.save(model, str(path), signatures=batch)
        (path / _MARK).parent.mkdir(exist_ok=True)
        (path / _MARK).write_text(saving.config_text(self._config), encoding="utf-8")

    def _portable_plan(self) -> Plan:
        split = _OneExample({"image": np.array(b"", object)}, {"image": tf.TensorSpec([], tf.string)})
        try:
            plan = self._planner(split, Samples()).plan()
        except Error as error:  # such as that the number of bands is unknown
            try:
                samples = _SizelessSamples(self._open_split())
            except Error:
                raise error from None
            plan = self._planner(split, samples).plan()
        if python := [node.name for node in plan.nodes if node.calls_python]:
            raise ConfigError(
                f"The step '{python[0]}' calls Python, which a SavedModel cannot. Write it in TensorFlow ops, or serve "
                "with pipe.transform."
            )
        return plan

    def _kind(self, field: str) -> Any:
        return kind_in(self._config.fields, field)

    def _array(self, field: str, value: object) -> np.ndarray:
        kind = self._kind(field)
        if kind in PER_PIXEL and isinstance(value, str | os.PathLike):
            value = storage.read_bytes(os.path.expanduser(value))
        if isinstance(value, bytearray | memoryview):
            value = bytes(value)
        if isinstance(value, Image.Image) and self._config.values.get("decode.image.exif") == "apply":
            value = ImageOps.exif_transpose(value)
        try:
            return dataset_items.as_array(field, kind, value)
        except DataError as error:
            raise DataError(f"The example cannot be transformed: {error}") from None

    def _planner(self, split: "_OneExample", samples: Samples) -> Planner:
        kinds = {name: kind for name, kind in self._config.field_kinds.items() if name in split.specs}
        return Planner(
            dataclasses.replace(
                self._config, fields=Fields(split.specs, kinds, self._config.fields.parts), cache=False
            ),
            Selection("transform", split, [range(1)]),
            training=False,
            reading=Reading(split.fetch, self._config.steps["decode"]),
            count_classes=self._classes_if_known,
            samples=samples,
            needs_fixed_shapes=False,
        )

    def _classes_if_known(self) -> int | None:
        try:
            return self._count_classes()
        except Error:  # the data is gone
            return None

    def _fields(self, plan: Plan) -> dict[str, program.SymbolicTensor]:
        """With no label at hand, any image looks as if it were for a detector."""
        fields = self._config.fields
        has_corners = self._config.gives_corners or "boxes" in (*fields, *plan.row) or not {"label", "mask"} & {*fields}
        return {name: symbol for name, symbol in plan.fields.items() if name != CORNERS or has_corners}

    def _constants(self, plan: Plan) -> Values:
        """All that a row starts from, but the example. Its draws are those of the first example of a split."""
        metadata = row_metadata.metadata_of(self._config.seed, 0)
        values = dict(zip(tf.nest.flatten(plan.metadata), tf.nest.flatten(metadata), strict=True))
        return (
            values | {symbol: tf.constant(x) for symbol, x in plan.inputs.values()} | {plan.opened: tf.constant(True)}
        )

    def _program(self, key: Hashable, split: "_OneExample", samples: type[Samples]) -> _Run:
        with self._lock:
            if key not in self._programs:
                self._programs[key] = self._traced(self._planner(split, samples(split)).plan())
            self._programs.move_to_end(key)
            if len(self._programs) > _MOST_PROGRAMS:
                self._programs.popitem(last=False)
            return self._programs[key]

    def _traced(self, plan: Plan) -> _Run:
        """The stages of a stream on one row, so that it gets the same bits."""
        stages, constants, fields = Stages(plan, lambda *_: {}), self._constants(plan), self._fields(plan)
        symbols = [*constants, *plan.row.values()]

        def in_a_loop(loop: Callable[[Values], Values], row: Values) -> Values:
            made = loop({symbol: x if symbol.shared else x[None] for symbol, x in row.items()})
            return row | {symbol: x[0] for symbol, x in made.items() if symbol not in row}

        def run(*tensors: tf.Tensor) -> list[tf.Tensor]:
            row = dict(zip(symbols, tensors, strict=True))
            row = in_a_loop(lambda rows: stages.draw(rows, 1), row)
            row = program.run(stages.runner.nodes if stages.runner else (), row)
            row = in_a_loop(lambda rows: stages.loop(rows, 1, row[plan.metadata.step]), row)
            return [tf.reduce_all(program.fill(list(plan.conditions), row)), *program.fill([*fields.values()], row)]

        call = tf.function(lambda *tensors: graph_calls.call(run, *tensors), autograph=False)
        traced = call.get_concrete_function(*(symbol.spec for symbol in symbols))

        def transform(arrays: Arrays) -> Arrays | None:
            with faults.skipping_bad_record():
                holds, *values = traced(*constants.values(), *(tf.constant(arrays[name]) for name in plan.row))
                return {name: np.asarray(x.numpy()) for name, x in zip(fields, values, strict=True)} if holds else None
            return None

        return transform

    def _cause(self, split: "_OneExample") -> str:
        try:
            self._planner(split, Samples(split)).replay(row_metadata.metadata_of(self._config.seed, 0), None)
        except faults.FAILURES as error:
            return faults.cause_of(error)
        return "it differs in its form, such as its number of bands, from the first that this pipeline was given."


class _OneExample(Split):
    """A split for the planner. Traced, it has only the shapes of `specs`, so that the plan serves other examples."""

    def __init__(self, arrays: Arrays, specs: Mapping[str, tf.TensorSpec]) -> None:
        self._arrays, self.specs = arrays, specs

    def __len__(self) -> int:
        return 1

    def describe(self, index: int) -> str:
        return "the image"

    def read(self, indices: tf.Tensor) -> Example:
        return {
            name: tf.raw_ops.PlaceholderWithDefault(input=self._arrays[name][None], shape=[None, *spec.shape])
            for name, spec in self.specs.items()
        }


class _SizelessSamples(Samples):
    """Samples that do not tell the images' sizes, so that no plan depends on which image came first."""

    def all_of(self, field: str) -> Iterator[Any]:
        return iter(())
