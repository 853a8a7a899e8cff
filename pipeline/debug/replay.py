"""Replays one row and its mixing group, uncompiled, and records what each step does."""

import dataclasses
import functools
from collections.abc import Collection, Mapping, Sequence

import numpy as np
import tensorflow as tf

from ginfeed.compiler import mixing, row_metadata
from ginfeed.debug.explanation import Explanation
from ginfeed.debug.legend import Arrays, Legend
from ginfeed.debug.row_history import Partner, Stage
from ginfeed.registry.core import faults
from ginfeed.registry.core.draws import Draw
from ginfeed.registry.core.errors import DataError
from ginfeed.registry.core.tensor_types import Example
from ginfeed.registry.geometry.lazy_image import LazyImage
from ginfeed.registry.steps.bound_entry import BoundEntry
from ginfeed.registry.steps.context import RowMetadata
from ginfeed.runtime import positions
from ginfeed.runtime.engine import Engine
from ginfeed.runtime.frameworks import eagerly_on_cpu
from ginfeed.runtime.request import Request, checked_int
from ginfeed.runtime.split_loader import SplitLoader

_PADDING = "it is padding, which fills up the last batch of an evaluation."


def explain(
    engine: Engine, split: str, step: object, row: object, *, training: bool | None, inputs: Mapping[str, object]
) -> Explanation:
    """Implements `Pipeline.explain`."""
    loader = engine.uncached.loader(split, training)
    step, row = loader.checked_step(step), checked_int("row", row, engine.config.batch_size)
    with eagerly_on_cpu():
        return _explain(loader, engine.source.class_names, step, row, inputs)


def _explain(
    loader: SplitLoader, class_names: Sequence[str] | None, step: int, row: int, inputs: Mapping[str, object]
) -> Explanation:
    config, split, given = loader.config, loader.selection.split, loader.input_reader(inputs)()
    declared = {name: given[symbol] for name, (symbol, _) in loader.plan.inputs.items()}
    size = loader.plan.group_size
    rows, member = np.arange(size) + row // size * size, row % size
    located = positions.locator(config, loader.selection, loader.training, rows, size)(tf.constant(step, tf.int64))
    example, stream_problem = _real_row(loader, step, row, inputs)
    legend = Legend.of(loader, loader.plan.state, class_names)
    explanation = functools.partial(
        Explanation, split=loader.selection.name, step=step, row=row, example=example, legend=legend
    )
    if located.is_padding[member]:
        return explanation(index=-1, epoch=0, origin=None, problem=_PADDING, stages=(), partners=())

    group = [_Replay(loader, class_names, row_metadata.rows_of(located.metadata, n), declared) for n in range(size)]
    own = group[member]
    partners = [
        Partner(
            row=int(number) % config.batch_size,
            index=other.index,
            origin=split.describe(other.record),
            problem=other.problem,
            stages=tuple(other.stages),
        )
        for number, other in zip(rows, group, strict=True)
        if other is not own and own.problem is None
    ]
    if loader.plan.mixing and own.problem is None:
        # As in the stream, the group's last good row stands in for a bad one.
        good = [each.example for each in group if each.problem is None]
        own.mix([good[-1] if each.problem else each.example for each in group], located.metadata, member)
    if example is not None and not example["valid"]:
        stream_problem = "it is a bad record in the stream, though not when replayed. Is its storage reliable?"
    return explanation(
        index=own.index,
        epoch=int(located.metadata.epoch[member]),
        origin=split.describe(own.record),
        problem=own.problem or stream_problem,
        stages=tuple(own.stages),
        partners=tuple(partners),
    )


def _real_row(
    loader: SplitLoader, step: int, row: int, inputs: Mapping[str, object]
) -> tuple[Arrays | None, str | None]:
    """The row as the stream gives it, or else the error that the stream would raise."""
    try:
        batch = loader.batch(range(row, row + 1), step, Request(inputs=inputs))
    except DataError as error:
        return None, str(error)
    return {name: rows[0] for name, rows in batch.items()}, None


class _Replay:
    """Runs one row's steps eagerly, up to the mixers. As the `TraceState`'s watcher, it records a `Stage` for each."""

    def __init__(
        self, loader: SplitLoader, class_names: Sequence[str] | None, metadata: RowMetadata, inputs: Example
    ) -> None:
        self._loader, self._class_names, self._inputs = loader, class_names, inputs
        self._state = dataclasses.replace(loader.planner.new_state(), watcher=self)
        self._draws: dict[Draw, Draw] = {}
        self._member: int | None = None  # which of a group's rows this is, while it is mixed
        self.record, self.index = int(metadata.record), int(self._state.own_index(metadata.record))
        self.stages = list[Stage]()
        self.example: Example = {}
        self.problem: str | None = None
        try:
            self.example = loader.planner.replay(metadata, loader.plan.size, state=self._state, inputs=inputs)
        except faults.FAILURES as error:
            self.problem = faults.cause_of(error)

    def mix(self, group: Sequence[Example], metadata: RowMetadata, member: int) -> None:
        """Runs the mixers on a group in which this row has the position `member`."""
        try:
            mixing.mix_at_once(
                self._loader.config, self._state, metadata, group, self._inputs, member, self._take_place
            )
        except faults.FAILURES as error:
            self.problem = faults.cause_of(error)

    def _take_place(self, member: int | None) -> None:
        self._member = member

    def drew(self, draw: Draw) -> None:
        if self._member is not None and isinstance(draw.value, np.ndarray):
            draw = draw._replace(value=draw.value[self._member])
        # A name that is drawn twice gives the same bits, so once is enough.
        is_number = isinstance(draw.value, np.ndarray | np.generic)
        self._draws.setdefault(draw._replace(value=str(np.asarray(draw.value).shape)) if is_number else draw, draw)

    def passed(self, step: BoundEntry, views: Sequence[Example]) -> None:
        if step.entry.family:  # implicit steps have none, and are not shown
            legend = Legend.of(self._loader, self._state, self._class_names)
            every, copies = self._draws.values(), tuple(map(self._to_numpy, views))
            draws, shown = _preferring(every, notes=False), _preferring(every, notes=True)
            self.stages.append(
                Stage(name=step.name, branch=self._state.branch, draws=draws, shown=shown, views=copies, legend=legend)
            )
        self._draws = {}

    def _to_numpy(self, example: Example) -> Arrays:
        arrays = {}
        for name, value in example.items():
            # Whether an image is broken is for the replay itself to find, which may read less of it.
            with faults.skipping_bad_record():
                value = value.materialize() if isinstance(value, LazyImage) else value
                arrays[name] = (value if self._member is None else value[self._member]).numpy()
        return arrays


def _preferring(draws: Collection[Draw], notes: bool) -> tuple[Draw, ...]:
    """Where a note has the name of a draw, only the one or the other."""
    preferred = {draw._replace(value=None) for draw in draws if isinstance(draw.value, str) == notes}
    return tuple(x for x in draws if isinstance(x.value, str) == notes or x._replace(value=None) not in preferred)
