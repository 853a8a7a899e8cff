"""Decodes every frame of a video for `ginfeed check`, since training may take any clip of it."""

import dataclasses
import functools
import itertools

import tensorflow as tf

from ginfeed.compiler import row_metadata
from ginfeed.compiler.step_runner import StepRunner
from ginfeed.registry.core import faults, tracing
from ginfeed.registry.core.errors import DataError
from ginfeed.registry.core.fields import PER_PIXEL
from ginfeed.registry.core.tensor_types import Example
from ginfeed.registry.decoders import videos
from ginfeed.registry.geometry.lazy_image import at_once
from ginfeed.registry.sources import references
from ginfeed.registry.steps.source import example_at
from ginfeed.runtime.split_loader import SplitLoader
from ginfeed.tools.support import reading

_MOST_HASHED = 2**28  # bytes of a video's file


class FrameChecker:
    """A function from a video's index to the bytes that it is stored in. It raises if a frame is bad."""

    def __init__(self, loader: SplitLoader) -> None:
        self._loader = loader
        self._fetch = reading.traced(functools.partial(example_at, loader.selection.split))
        self._traced = tracing.traced(self._decode, reduce_retracing=True)

    def __call__(self, index: int) -> bytes:
        example = self._fetch(index)
        others = [name for name in example if name != "image" and self._loader.kind(name) in PER_PIXEL]
        cycles = [itertools.cycle(list(videos.each_frame(example[name]))) for name in others]
        file, stored, sizes = videos.one_file(example["image"]), [], []
        for number, frames in enumerate(zip(videos.each_frame(example["image"]), *cycles, strict=False)):
            if file is not None and not others:
                continue  # PyAV has decoded it
            stored += [] if file else [reading.as_bytes(frames[0])]
            try:
                sizes.append(self._size_of(example | dict(zip(["image", *others], frames, strict=True))))
            except faults.FAILURES as error:
                raise DataError(f"in its frame {number}, counted from 0, {faults.cause_of(error)}") from error
            if sizes[-1] != sizes[0]:
                raise DataError(
                    f"its frame {number} has the size {sizes[-1]}, and its first {sizes[0]}. Save all alike."
                )
        return references.start_of(file, _MOST_HASHED) if file else b"".join(stored)

    def _size_of(self, frame: Example) -> list[int]:
        with tf.device("CPU"):
            tensors = tf.nest.map_structure(tf.constant, frame)
            holds, size, *_ = self._traced(tensors)
            if not holds:
                self._decode(tensors)  # which raises the message
        return list(size.numpy().tolist())

    def _decode(self, frame: Example) -> list[tf.Tensor]:
        """Takes a frame through the decoders after `decode.clip`. Gives whether it is good, and its size."""
        loader, config = self._loader, self._loader.config
        state = dataclasses.replace(loader.planner.new_state(), samples=loader.plan.state.samples)
        runner = StepRunner(at_once, state, row_metadata.metadata_of(config.seed, 0), frame, {})
        runner.decode(config.steps["decode"][1:], config, None)
        runner.materialize()
        pixels = [tf.reshape(runner.example[name], [-1])[0] for name in state.names(runner.example, *PER_PIXEL)]
        return [tf.reduce_all([True, *runner.conditions]), tf.shape(runner.example["image"])[:2], *pixels]
