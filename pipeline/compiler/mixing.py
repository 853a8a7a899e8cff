"""Divides `Pipeline.mix` into passes over a batch, and runs them on one group without compiling."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from ginfeed.compiler import implicit_steps, row_metadata
from ginfeed.compiler.step_runner import StepRunner, label_steps, stack
from ginfeed.config.settings import Config
from ginfeed.registry.core.tensor_types import Example
from ginfeed.registry.geometry.lazy_image import at_once
from ginfeed.registry.steps.context import RowMetadata, TraceState
from ginfeed.registry.steps.step import Step


class Pass(NamedTuple):
    """Neighbouring steps that take groups of one size or, if that is None, single rows."""

    group_size: int | None
    steps: Sequence[Step]

    def run(self, runner: StepRunner, config: Config, is_last: bool) -> None:
        if self.group_size:
            runner.take(self.steps)
        elif self.steps:
            runner.augment(self.steps)
        if is_last:
            runner.finish(config)


def passes_of(config: Config, example: Example, state: TraceState) -> list[Pass]:
    """The passes for an example that is ready to be mixed. The last takes single rows if finishing it is any work."""
    runs = itertools.groupby(config.steps["mix"], lambda x: x.entry.group_size if x.entry.family == "mix" else None)
    passes = [Pass(size, list(steps)) for size, steps in runs]
    has_work = label_steps(config).after_mixers or state.names(example, "mask_bits")
    return [*passes, Pass(None, [])] if has_work and passes[-1].group_size else passes


def group_size_of(config: Config) -> int:
    """How many neighbouring rows depend on each other."""
    return math.lcm(*(step.entry.group_size for step in config.steps["mix"]))


def mix_at_once(
    config: Config,
    state: TraceState,
    metadata: RowMetadata,
    rows: Sequence[Example],
    inputs: Example,
    watched: int = 0,
    tell_place: Callable[[int | None], None] = lambda place: None,
) -> list[Example]:
    """The finished rows of a group, in DTYPE.

    The state's watcher follows the row `watched`. Before each pass, `tell_place` gets that row's place in what the
    steps see, or None if they see it alone.
    """
    passes, rows = passes_of(config, rows[0], state), list(rows)
    for each in passes:
        size, before = each.group_size or 1, state.copy()
        tell_place(watched % size if each.group_size else None)
        for start in range(0, len(rows), size):
            own = state if start <= watched < start + size else before.copy()
            numbers, example = np.arange(start, start + size) if each.group_size else start, dict(rows[start])
            if each.group_size:
                example = {name: stack([row[name] for row in rows[start : start + size]]) for name in example}
            runner = StepRunner(at_once, own, row_metadata.rows_of(metadata, numbers), example, inputs)
            each.run(runner, config, is_last=each is passes[-1])
            runner.take([implicit_steps.cast(config.dtype)] if each is passes[-1] else [])
            rows[start : start + size] = _unstacked(runner.example) if each.group_size else [runner.example]
    return rows


def _unstacked(group: Example) -> list[Example]:
    return [dict(zip(group, row, strict=True)) for row in zip(*map(tf.unstack, group.values()), strict=True)]
