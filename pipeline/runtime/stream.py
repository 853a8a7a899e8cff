"""One host's stream of batches. `Stream._bundle` is a batch's whole way.

The unit of work is a bundle of consecutive steps. It is one step, unless batches are so small that passing
one through tf.data costs more than computing it.
"""

import dataclasses
import functools
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from ginfeed.compiler import graph_calls, program, xla
from ginfeed.compiler.plan import Mixing, Plan
from ginfeed.compiler.program import Values
from ginfeed.config.settings import Config
from ginfeed.data.selection import Selection
from ginfeed.registry.core.tensor_types import Example
from ginfeed.runtime import in_place, positions
from ginfeed.runtime.in_place import RowsFunction
from ginfeed.runtime.positions import Located
from ginfeed.runtime.reading import Read
from ginfeed.runtime.rows import RowRunner
from ginfeed.runtime.threads import cores

Bundle = tuple[tf.Tensor, Example]  # the numbers of consecutive steps, and their stacked batches

_BYTES_IN_FLIGHT = 256 << 20  # bundles are worked on in parallel only as far as they fit in this
_ROWS_A_CORE = 4  # that later batches should have ready, for when one runs out
_BUNDLE_BYTES, _BUNDLE_ROWS, _BUNDLE_STEPS = 16 << 20, 2048, 16


def whole_groups(own: range, group_size: int) -> np.ndarray:
    """The rows that a host computes. Mixing needs whole groups, so there may be some that it does not deliver."""
    return np.arange(own.start // group_size * group_size, -(-own.stop // group_size) * group_size)


class Stages:
    """A plan's functions. Hosts that share a process share them, and so compile them once."""

    def __init__(self, plan: Plan, read: Read) -> None:
        self.plan, self.read = plan, read
        self._on_batch = [node for node in plan.nodes if _takes_batches(node, plan)]
        last = program.needs(self._on_batch, plan.wanted)
        plan = dataclasses.replace(plan, nodes=[node for node in plan.nodes if node not in self._on_batch])
        self.early, own, late = xla.numbers_apart(plan.nodes[: plan.per_example])
        self.looped = [*late, *plan.nodes[plan.per_example :]]
        guarded, wanted = sum(node in own for node in plan.nodes[: plan.guarded]), program.needs(self.looped, last)
        self.draw = xla.loop(self.early, program.needs(own, wanted))
        self.runner = RowRunner(own, guarded, wanted, plan.opened) if own else None
        self._loop = in_place.loop_rows(self.looped, last)
        self.mixers: list[RowsFunction] = [
            in_place.loop_rows(each.nodes, each.wanted)
            if each.can_loop
            else functools.partial(in_place.map_rows, xla.compiled_in_runs(each.nodes, each.wanted), each.wanted)
            for each in (plan.mixing.passes if plan.mixing else ())
        ]

    def loop(self, values: Values, count: int, step: tf.Tensor) -> Values:
        """Runs the nodes that come after the runner's."""
        values = self._loop(values, count, step)
        for node in self._on_batch:
            made = self.plan.state.for_batches[node.name](values[node.inputs[0]])
            values = values | dict(zip(node.outputs, made, strict=True))
        return values


def _takes_batches(node: program.Node, plan: Plan) -> bool:
    """Whether a step has a function for all rows at once, and no other node waits for it."""
    if node.name not in plan.state.for_batches or [x.shape.rank for x in node.inputs] != [0]:
        return False
    return not any(set(node.outputs) & set(other.inputs) for other in plan.nodes)


class Stream:
    """Computes the rows `own` of each global batch."""

    def __init__(self, config: Config, selection: Selection, *, training: bool, stages: Stages, own: range) -> None:
        self._selection, self._stages, self._plan = selection, stages, (plan := stages.plan)
        group_size = plan.group_size
        rows = whole_groups(own, group_size)
        self._own, self._rows = slice(own.start - rows[0], own.stop - rows[0]), len(rows)

        batch_bytes = max(1, len(rows) * plan.row_bytes)
        fitting = min(_BUNDLE_BYTES // batch_bytes, _BUNDLE_ROWS // len(rows), _BUNDLE_STEPS)
        # Working far ahead would read files that nobody asked for, and inputs before they are updated.
        is_single = stages.runner or plan.reads_with_python or plan.inputs or plan.shapes
        self.bundle_steps = 1 if is_single else max(1, fitting)
        self._count = self.bundle_steps * len(rows)
        # Without a runner a bundle keeps one core busy, and one more lies ready for the trainer.
        wanted = min(-(-_ROWS_A_CORE * cores() // len(rows)), cores()) if stages.runner else cores() + 1
        self.ahead = max(1, min(wanted, _BYTES_IN_FLIGHT // (batch_bytes * self.bundle_steps)))
        self.locate = positions.locator(config, selection, training, rows, group_size, self.bundle_steps)

    def bundles(self, inputs: Callable[[], Values]) -> graph_calls.FlatMap:
        """What maps the number of each bundle's first step to its `Bundle`. `inputs` reads those of the trainer."""
        return graph_calls.FlatMap(tf.TensorSpec([], tf.int64), lambda step: self._bundle(step, inputs), self.ahead)

    def _bundle(self, step: tf.Tensor, inputs: Callable[[], Values]) -> tf.data.Dataset:
        """A batch's whole way, as a dataset of one element."""
        # 1. The order says which examples stand in this host's rows. No other host's are touched.
        located = self.locate(step)
        shape = self.shape_of(located)

        def shared() -> Values:
            return inputs() | shape

        # 2. The source reads what it can for all rows at once: paths, offsets in shards, or cached pixels.
        values = self.read(located)
        # Where that has told the images' sizes, as in a raw pack, all rows draw in one loop.
        values |= self._stages.draw(values | shared(), self._count)
        if not (runner := self._stages.runner):
            return tf.data.Dataset.from_tensors(self._finish(step, located, values | shared()))

        def finish(*made: tf.Tensor) -> Bundle:
            return self._finish(step, located, values | shared() | dict(zip(runner.outputs, made, strict=True)))

        # 3. Each row is fetched, decoded and augmented in parallel with the others, and written into the batch.
        return graph_calls.mapped(runner.run(values, shared, step), finish)

    def _finish(self, step: tf.Tensor, located: Located, values: Values) -> Bundle:
        plan = self._plan
        # 4. Steps on small images of fixed size run in one loop over the rows. Photos have none left.
        values = self._stages.loop(values, self._count, step)
        valid = functools.reduce(tf.logical_and, program.fill(list(plan.conditions), values), ~located.is_padding)
        # 5. Mixers come after all else, as they need the finished rows of a group.
        values, valid = self.mix(plan.mixing, values, valid, step) if plan.mixing else (values, valid)
        # 6. Padding and bad records are blanked last, so that no step's work shows in them.
        batch = self._blank(program.fill(plan.fields, values), valid)
        for name, numbers in self._selection.identify(located.metadata.record).items():
            batch[name] = tf.where(located.is_padding, tf.constant(-1, numbers.dtype), numbers)
        batch["valid"] = valid
        return step + np.arange(self.bundle_steps), tf.nest.map_structure(self._own_rows_by_step, batch)

    def shape_of(self, located: Located) -> Values:
        """What tells the open sides of a batch's fields."""
        if not self._plan.shapes:
            return {}
        sides = tf.stack(self._plan.shapes.sides(located.metadata.shape[0]))
        return {program.BATCH_SHAPE: sides, program.MOST_PIXELS: tf.constant(self._plan.most_pixels, tf.int64)}

    def read(self, located: Located) -> Values:
        """The values that the plan's nodes start from."""
        values = dict(zip(tf.nest.flatten(self._plan.metadata), tf.nest.flatten(located.metadata), strict=True))
        return values | self._stages.read(located.metadata.record, located.offsets)

    def mix(self, mixing: Mixing, values: Values, valid: tf.Tensor, step: tf.Tensor) -> tuple[Values, tf.Tensor]:
        """The rows' values with those that `Pipeline.mix` makes, and which rows are still valid."""
        size, metadata = mixing.group_size, program.symbols_in(self._plan.metadata)
        read = {symbol for each in mixing.passes for symbol in each.inputs}
        content = [symbol for symbol in self._plan.wanted if symbol in read and symbol not in metadata]

        def without_bad_rows() -> list[tf.Tensor]:
            """A good row of the same group stands in for each bad one, so nothing of it reaches its partners."""
            numbers = tf.range(self._count)
            good = tf.reduce_max(tf.reshape(tf.where(valid, numbers, 0), [-1, size]), axis=1)
            return [tf.gather(values[symbol], tf.where(valid, numbers, tf.repeat(good, size))) for symbol in content]

        rows = tf.cond(tf.reduce_all(valid), lambda: program.fill(content, values), without_bad_rows)
        values = values | dict(zip(content, rows, strict=True))
        shared = {symbol: tensor for symbol, tensor in values.items() if symbol.shared}
        for each, run in zip(mixing.passes, self._stages.mixers, strict=True):
            count = self._count // each.group_size
            groups = {
                own: tf.reshape(values[symbol], [count, *own.sides(shared)]) for symbol, own in each.inputs.items()
            }
            groups = run(shared | groups, count, step)
            for row, own in each.outputs.items():
                values[row] = tf.reshape(groups[own], [self._count, *row.sides(shared)])
            for condition in each.conditions:
                valid &= tf.repeat(groups[condition], each.group_size)
        return values, valid

    def _blank(self, fields: Example, valid: tf.Tensor) -> Example:
        def blanked(name: str, rows: tf.Tensor) -> tf.Tensor:
            fill = self._plan.fills.get(name)
            blank = tf.zeros([], rows.dtype) if fill is None else tf.constant(fill, rows.dtype)
            return tf.where(tf.reshape(valid, [-1] + [1] * (rows.shape.rank - 1)), rows, blank)

        return tf.cond(tf.reduce_all(valid), lambda: fields, lambda: {k: blanked(k, x) for k, x in fields.items()})

    def _own_rows_by_step(self, rows: tf.Tensor) -> tf.Tensor:
        if self.bundle_steps == 1:
            batches = tf.expand_dims(rows, 0)
        else:
            batches = tf.reshape(rows, [self.bundle_steps, self._rows, *rows.shape[1:]])
        return batches if self._own == slice(0, self._rows) else batches[:, self._own]
