"""Traces a config on a split, and decides what runs where. Only config and data have a say in that."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from ginfeed.compiler import box_checks, frames, implicit_steps, mixing, program, row_metadata, xla
from ginfeed.compiler.frames import Frame, Looped
from ginfeed.compiler.plan import Mixing, MixingPass, Plan, Symbols, wanted_for
from ginfeed.compiler.program import Node, SymbolicTensor
from ginfeed.compiler.step_runner import Reading, StepRunner
from ginfeed.config.settings import Config
from ginfeed.data.joined_split import JoinedSplit
from ginfeed.data.selection import Selection
from ginfeed.registry.core import background, faults
from ginfeed.registry.core.errors import ConfigError, DataError, UnfixedSizeError
from ginfeed.registry.core.fields import FRAME_INDEX, HAS_LABEL
from ginfeed.registry.core.tensor_types import Example
from ginfeed.registry.geometry.lazy_image import LazyImage, at_once
from ginfeed.registry.geometry.sampling import Sampler
from ginfeed.registry.steps import draw_table, warping
from ginfeed.registry.steps.context import RowMetadata, TraceState
from ginfeed.registry.steps.draw_table import DrawTable, TableValues
from ginfeed.registry.steps.samples import Samples

_SIZES_SAMPLED = 8


class _Tracer:
    """The `Apply` that traces each function into a node."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.decoding_lazily: list[Node] = []  # those that decode a file after `decode.image` has only opened it
        self._tables: list[tuple[DrawTable, TableValues]] = []

    def next_table(self) -> tuple[DrawTable, TableValues]:
        """One that is at most half full, and its symbolic values."""
        if not self._tables or len(self._tables[-1][0].paths) > draw_table.SIZE // 2:
            values = (SymbolicTensor([draw_table.SIZE], dtype) for dtype in (tf.uint64, tf.float32))
            self._tables.append((DrawTable(), TableValues(*values)))
        return self._tables[-1]

    def compute_tables(self, key: SymbolicTensor, place: int) -> None:
        """Inserts the nodes that fill the tables, which only now are complete."""
        for table, values in (each for each in self._tables if each[0].paths):
            self.nodes.insert(place, dataclasses.replace(program.trace("draws", table.compute, key)[0], outputs=values))

    def __call__(self, name: str, function: Callable[..., Any], *arguments: Any) -> Any:
        if isinstance(function, Sampler):
            node, (result, _) = program.trace(name, function.render, *arguments)
            self.nodes.append(dataclasses.replace(node, sampler=function))
            return result
        node, result = program.trace(name, function, *arguments)
        self.nodes.append(node)
        if function in (LazyImage.apply_in_turn, LazyImage.read_window) and not arguments[0].is_decoded:
            self.decoding_lazily.append(node)
        return result


class _TracedRow(NamedTuple):
    runner: StepRunner  # after the last step before the mixers
    tracer: _Tracer
    fetching: Sequence[Node]  # the nodes up to having the record,
    decoding: Sequence[Node]  # and up to having decoded it


class Planner:
    """Makes the `Plan` of a split, and replays single rows outside of it."""

    def __init__(
        self,
        config: Config,
        selection: Selection,
        *,
        training: bool,
        reading: Reading,
        count_classes: Callable[[], int | None],
        samples: Samples | None = None,
        needs_fixed_shapes: bool = True,
    ) -> None:
        """By default, steps learn what files do not declare from `samples` of the selection's own split."""
        self._needs_fixed_shapes = needs_fixed_shapes
        self._config, self._selection, self._reading = config, selection, reading
        self._training, self._count_classes = training, count_classes
        self._shapes = config.shapes(training)
        mixers = config.steps["mix"] if training else ()
        self._tracks_corners = config.gives_corners or any(step.entry.needs_corners for step in mixers)
        spans = selection.split.spans.values() if isinstance(selection.split, JoinedSplit) else ()
        self._samples = samples or Samples(selection.split, spans=list(spans))

    def plan(self) -> Plan:
        plan = self._plan_for_any_size()
        if plan.state.has_boxes:
            box_checks.refuse_fractions(self._samples)
            box_checks.refuse_too_many(self._config, self._selection, training=self._training)
        self._samples.release()
        return plan

    def _plan_for_any_size(self) -> Plan:
        try:
            return self._plan_for(size=None)
        except UnfixedSizeError:
            # Files do not declare their size. If they seem to share one, the steps need not fix it.
            if (size := self._common_size()) is None:
                raise
        return self._plan_for(size)

    def replay(
        self,
        metadata: RowMetadata,
        size: tuple[int, int] | None,
        state: TraceState | None = None,
        inputs: Example | None = None,
        frame: Frame | None = None,
    ) -> Example:
        """Takes one row up to the mixers at once, uncompiled, so that what is wrong with it is raised.

        Of a clip it takes one frame, by default the first.
        """
        runner = self._decoded(metadata, size, state or self.new_state(), inputs or {}, frame)
        runner.transform(self._config)
        return runner.example

    def replay_all_frames(self, metadata: RowMetadata, size: tuple[int, int] | None, inputs: Example) -> None:
        """`replay`, for a row that may be a clip. An error then names its frame."""
        state, frame = self.new_state(), Frame()
        numbers = self.replay(metadata, size, state, inputs, frame).get(FRAME_INDEX)
        for frame.number in range(1, state.clip.clips * state.clip.frames if state.clip else 0):
            try:
                self.replay(metadata, size, None, inputs, frame)
            except faults.FAILURES as error:
                number = np.ravel(np.asarray(numbers))[frame.number] if numbers is not None else frame.number
                raise DataError(f"in its frame {number}, counted from 0, {faults.cause_of(error)}") from error

    def new_state(self) -> TraceState:
        """The state before the first step."""
        pairs = self._config.keypoint_pairs
        return TraceState(
            training=self._training,
            ignore_label=self._config.ignore_label,
            bound_classes=self._config.num_classes,
            count_classes=self._count_classes,
            kinds={**self._selection.split.kinds, **self._config.field_kinds},
            keypoint_pairs=self._selection.split.keypoint_pairs if pairs is None else pairs,
            samples=self._samples,
            tracks_corners=self._tracks_corners,
            bound_kinds=self._config.field_kinds,
            max_boxes=self._config.max_boxes,
            missing_values={name: float(value) for name, value in self._config.missing_values.items()},
            scales=self._config.field_scales,
            own_index=lambda record: self._selection.identify(record)["index"],
        )

    def _plan_for(self, size: tuple[int, int] | None, defaults: Mapping[str, np.ndarray] | None = None) -> Plan:
        """The phases of planning. `defaults` are those of the inputs that steps declare."""
        state, metadata = self.new_state(), row_metadata.symbolic_metadata()
        state.is_in_stream = self._needs_fixed_shapes
        inputs = {k: SymbolicTensor(x.shape, tf.as_dtype(x.dtype), shared=True) for k, x in (defaults or {}).items()}

        reader, row = self._trace_read()
        traced = self._trace_row(state, metadata, row, inputs, size)
        is_mixed = self._training and bool(self._config.steps["mix"])
        fields = traced.runner.example if is_mixed else self._trace_cast(state, traced.runner, traced.tracer)
        nodes, conditions, mixed = traced.tracer.nodes, traced.runner.conditions, None
        if state.clip:
            nodes, fields, conditions = frames.looped(Looped(nodes, fields, conditions), traced.runner.frame, state)
        if is_mixed:
            fields, mixed = self._trace_mixers(state, metadata, fields, inputs)
        if state.inputs.keys() - inputs.keys():
            return self._plan_for(size, state.inputs)  # only tracing shows which inputs there are

        opened = SymbolicTensor([], tf.bool)
        conditions = [opened, *conditions]
        nodes = program.pruned(nodes, wanted_for(fields, conditions, mixed))
        conditions += [node.outputs[1] for node in nodes if node.sampler]  # whether its transforms fit
        fetched, decoded = (sum(node in nodes for node in part) for part in (traced.fetching, traced.decoding))
        nodes = _scheduled(nodes, fetched if state.clip else decoded)
        return Plan(
            metadata=metadata,
            row=row,
            inputs={name: (symbol, state.inputs[name]) for name, symbol in inputs.items()},
            opened=opened,
            nodes=nodes,
            fetched=fetched,
            decoded=decoded,
            guarded=_count_guarded(nodes, traced, state),
            mixing=mixed,
            fields=fields,
            conditions=conditions,
            fills={name: fill for name in fields if (fill := state.nearest_fill(name))},
            size=size,
            shapes=self._shapes,
            reads_with_python=reader.calls_python,
            state=state,
        )

    def _trace_read(self) -> tuple[Node, Symbols]:
        """The node of `Split.read`, and one row of what it gives."""
        split, indices = self._selection.split, SymbolicTensor([None], tf.int64)
        node, rows = program.trace("read", lambda indices: dict(split.read(indices)), indices)
        return node, {name: SymbolicTensor(symbol.shape[1:], symbol.dtype) for name, symbol in rows.items()}

    def _trace_row(
        self, state: TraceState, metadata: RowMetadata, row: Symbols, inputs: Symbols, size: tuple[int, int] | None
    ) -> _TracedRow:
        tracer = _Tracer()
        runner = StepRunner(tracer, state, metadata, row, inputs, tracer.next_table, Frame.symbolic())
        runner.fetch(self._reading.fetch, self._config)
        fetching = list(tracer.nodes)
        runner.decode(self._reading.decoders, self._config, size)
        decoding = list(tracer.nodes)
        runner.transform(self._config)
        tracer.compute_tables(metadata.keys["row"], len(decoding))
        self._refuse_unknown_kinds(state)
        self._refuse_unfixed(runner.example, state, "train" if self._training else "eval")
        return _TracedRow(runner=runner, tracer=tracer, fetching=fetching, decoding=decoding)

    def _trace_cast(self, state: TraceState, runner: StepRunner, tracer: _Tracer) -> Symbols:
        """The batch's fields, with images in DTYPE. Where a native pass makes an image, it casts too."""
        dtype = tf.as_dtype(self._config.dtype)
        made_by = {node.outputs[0]: node for node in tracer.nodes if node.sampler}
        for name in state.names(runner.example, "image"):
            node = made_by.get(runner.example[name])
            if node and node.sampler and node.sampler.dtype != dtype and not node.sampler.is_rounded:
                casting = dataclasses.replace(node.sampler, dtype=dtype)
                runner.example[name] = tracer(node.name, casting, *node.inputs)
        runner.take([implicit_steps.cast(self._config.dtype)])
        return runner.example

    def _trace_mixers(
        self, state: TraceState, metadata: RowMetadata, example: Symbols, inputs: Symbols
    ) -> tuple[Symbols, Mixing]:
        """The batch's fields, and the program that makes them from the rows' own."""
        first = self._config.steps["mix"][0]
        if state.fixed_by:
            raise ConfigError(f"{first.where}: {first!r} cannot mix what {state.fixed_by} gives. Drop one of them.")
        if HAS_LABEL in example:
            raise ConfigError(
                f"{first.where}: {first!r} would blend rows that have a label with rows that have none. Drop "
                "it, or leave 'label' out of Pipeline.fields."
            )
        passes, traced = mixing.passes_of(self._config, example, state), []
        for each in passes:
            example, result = self._trace_pass(each, each is passes[-1], state, metadata, example, inputs)
            traced.append(result)
        return example, Mixing(group_size=mixing.group_size_of(self._config), passes=traced)

    def _trace_pass(
        self, steps: mixing.Pass, is_last: bool, state: TraceState, metadata: RowMetadata, row: Symbols, inputs: Symbols
    ) -> tuple[Symbols, MixingPass]:
        axis = [steps.group_size] if steps.group_size else []
        tracer = _Tracer()
        own = {x: SymbolicTensor([*axis, *x.shape], x.dtype) for x in program.symbols_in([row, metadata])}
        own_metadata, example = program.fill([metadata, row], own)
        next_table = None if axis else tracer.next_table
        runner = StepRunner(tracer, state, own_metadata, example, inputs, next_table, Frame.symbolic())
        if state.clip:
            runner.take_frame(len(axis))
        steps.run(runner, self._config, is_last)
        example = self._trace_cast(state, runner, tracer) if is_last else runner.example
        tracer.compute_tables(own_metadata.keys["row"], 0)
        self._refuse_unfixed(example, state, "mix", steps.group_size)

        nodes, conditions = tracer.nodes, runner.conditions
        if state.clip:
            traced = Looped(nodes, example, conditions)
            nodes, example, conditions = frames.looped(traced, runner.frame, state, len(axis))
        nodes = xla.probed(program.pruned(nodes, [*example.values(), *conditions]))
        conditions = [*conditions, *(node.outputs[1] for node in nodes if node.sampler)]
        row_of, needed = {x: symbol for symbol, x in own.items()}, program.needs(nodes, ())
        made = {
            SymbolicTensor(x.shape[len(axis) :], x.dtype): x for x in dict.fromkeys(example.values()) if x not in row_of
        }
        return program.fill(example, row_of | {x: symbol for symbol, x in made.items()}), MixingPass(
            group_size=steps.group_size or 1,
            inputs={symbol: x for symbol, x in own.items() if x in needed},
            outputs=made,
            conditions=conditions,
            nodes=nodes if axis else xla.in_few_runs(nodes),
        )

    def _refuse_unfixed(self, example: Symbols, state: TraceState, phase: str, group_size: int | None = None) -> None:
        where = f"{self._config.bindings[f'Pipeline.{phase}'].where}: Pipeline.{phase}"
        for name, symbol in example.items():
            is_fixed = symbol.shape.is_fully_defined() or (state.has_batch_shape and _lacks_only_size(symbol))
            if self._needs_fixed_shapes and not is_fixed:
                raise UnfixedSizeError(
                    f"{where} leaves the shape of '{name}' unfixed, at {symbol.shape}, and a batch needs one "
                    "shape. Add a step that fixes it, such as @augment.resize() with augment.resize.size = 224, "
                    "or start from a preset that resizes, such as imagenet.gin."
                )
            if group_size and symbol.shape[:1] != [group_size]:
                raise ConfigError(f"{where} must give {group_size} rows of '{name}' for a group, not {symbol.shape}.")

    def _decoded(
        self,
        metadata: RowMetadata,
        size: tuple[int, int] | None,
        state: TraceState,
        inputs: Example,
        frame: Frame | None = None,
    ) -> StepRunner:
        split = self._selection.split
        row = {name: rows[0] for name, rows in split.read(metadata.record[None]).items()}
        runner = StepRunner(at_once, state, metadata, row, inputs, frame=frame)

        def fetch() -> None:
            with tf.device("CPU"):
                runner.fetch(self._reading.fetch, self._config)

        background.awaited(fetch, lambda: split.describe(int(metadata.record)))
        runner.decode(self._reading.decoders, self._config, size)
        return runner

    def _decoded_samples(self) -> Iterator[tuple[Example, list[tuple[int, int]]]]:
        """A few decoded examples that are spread over the split, each with the sizes of its images."""
        scales = self._config.field_scales
        offsets = np.unique(np.linspace(0, len(self._selection) - 1, _SIZES_SAMPLED).astype(np.int64))
        for index in self._selection.indices(tf.constant(offsets)):
            try:
                metadata = row_metadata.metadata_of(self._config.seed, index)
                example = self._decoded(metadata, None, self.new_state(), {}).example
            except faults.FAILURES as error:
                faults.raise_if_machine_fault(error)
                continue  # a bad record is reported when its turn comes
            images = [example[name] for name in self.new_state().names(example, "image") if name not in scales]
            sizes = [image.size if isinstance(image, LazyImage) else image.shape[:2] for image in images]
            yield example, [(int(height), int(width)) for height, width in sizes]

    def _common_size(self) -> tuple[int, int] | None:
        """The height and width of the samples' images, if they all have the same."""
        sizes = {size for _, sizes in self._decoded_samples() for size in sizes}
        return sizes.pop() if len(sizes) == 1 else None

    def _refuse_unknown_kinds(self, state: TraceState) -> None:
        """Where tracing could not tell whether a field with no kind has its image's size, the samples do."""
        for example, sizes in self._decoded_samples() if state.may_be_per_pixel else ():
            for name in (name for name in state.may_be_per_pixel if name in example and sizes):
                with state.may_be_per_pixel[name].blamed():
                    warping.refuse_if_per_pixel(name, example[name].shape.as_list(), sizes[0], state)


def _lacks_only_size(symbol: SymbolicTensor) -> bool:
    open_axes = [axis for axis, side in enumerate(symbol.shape if symbol.shape.rank else ()) if side is None]
    return len(open_axes) == 2 and open_axes[1] == open_axes[0] + 1


def _scheduled(nodes: Sequence[Node], decoded: int) -> list[Node]:
    """The nodes in the order in which they run. The first `decoded` stay first, since a cache may replace them."""
    nodes = xla.probed(nodes)
    return [*nodes[:decoded], *xla.in_few_runs(nodes[decoded:])]


def _count_guarded(nodes: Sequence[Node], traced: _TracedRow, state: TraceState) -> int:
    """How many of the nodes it takes to be past the last that a bad record can break. Compiled ones cannot fail."""
    fallible = nodes if state.may_fail else (*traced.decoding, *traced.tracer.decoding_lazily)
    breakable = {node.function for node in fallible}
    breakable |= {node.function for node in nodes if node.loop}
    return max((n + 1 for n, node in enumerate(nodes) if node.function in breakable and node.jit_blocker), default=0)
