"""`transform`: the evaluation steps on images that are no part of the data."""

import collections
import os
import threading
from collections.abc import Callable, Hashable, Mapping

import numpy as np
import tensorflow as tf
from PIL import Image, ImageOps

from ginfeed.compiler import graph_calls, program, row_metadata
from ginfeed.compiler.plan import Plan
from ginfeed.compiler.program import Values
from ginfeed.registry.core import faults
from ginfeed.registry.core.errors import DataError
from ginfeed.registry.core.fields import PER_PIXEL, Kind, kind_in
from ginfeed.registry.decoders import probing
from ginfeed.registry.decoders.conversion import Conversion
from ginfeed.registry.sources import dataset_items, storage
from ginfeed.registry.sources.dataset_items import Arrays
from ginfeed.registry.steps.samples import Samples
from ginfeed.runtime.frameworks import eagerly_on_cpu
from ginfeed.runtime.one_example import ExamplePlanner, OneExample, SizelessSamples
from ginfeed.runtime.stream import Stages

_Run = Callable[[Arrays], Arrays | None]  # None if the example fails

_MOST_PROGRAMS = 32


class Transformer:
    """Takes single examples through a config's evaluation steps."""

    def __init__(self, planning: ExamplePlanner) -> None:
        self._planning, self._config = planning, planning.config
        self._programs: collections.OrderedDict[Hashable, _Run] = collections.OrderedDict()
        self._lock = threading.Lock()

    def transform(self, given: Mapping[str, object]) -> Arrays:
        arrays = {name: self._array(name, value) for name, value in sorted(given.items())}
        specs = {name: dataset_items.common_spec(name, self._kind(name), [x]) for name, x in arrays.items()}
        arrays = {name: dataset_items.conformed(name, self._kind(name), arrays[name], x) for name, x in specs.items()}
        split, form = OneExample(arrays, specs), tuple(specs.items())
        with eagerly_on_cpu():
            if (row := self._program(form, split, SizelessSamples)(arrays)) is not None:
                return row
            # A step may pad to the size of the largest image, or need a static one.
            size = probing.size_of(arrays["image"][()], True, Conversion())
            if size and (row := self._program((form, size), split, Samples)(arrays)) is not None:
                return row
            where = given["image"] if isinstance(given["image"], str | os.PathLike) else "The image"
            raise DataError(f"{where} cannot be transformed: {self._cause(split)}")

    def _kind(self, field: str) -> Kind:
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

    def _program(self, key: Hashable, split: OneExample, samples: type[Samples]) -> _Run:
        with self._lock:
            if key not in self._programs:
                self._programs[key] = self._traced(self._planning.planner(split, samples(split)).plan())
            self._programs.move_to_end(key)
            if len(self._programs) > _MOST_PROGRAMS:
                self._programs.popitem(last=False)
            return self._programs[key]

    def _traced(self, plan: Plan) -> _Run:
        """The stages of a stream on one row, so that it gets the same bits."""
        stages = Stages(plan, lambda *_: {})
        constants, fields = self._planning.constants(plan), self._planning.fields(plan)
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

    def _cause(self, split: OneExample) -> str:
        try:
            self._planning.planner(split, Samples(split)).replay(row_metadata.metadata_of(self._config.seed, 0), None)
        except faults.FAILURES as error:
            return faults.cause_of(error)
        return "it differs in its form, such as its number of bands, from the first that this pipeline was given."
