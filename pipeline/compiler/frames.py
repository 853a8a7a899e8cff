"""Makes a program that was traced for one frame of a clip run for all its frames.

What does not depend on the frame's number runs once: the draws, the transforms that follow from them, and the label.
The rest runs in a loop, and its pixels are stacked. So no step knows of frames, and all frames share every draw.
"""

import dataclasses
import functools
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from ginfeed.compiler import program, xla
from ginfeed.compiler.program import Loop, Node, SymbolicTensor, Values
from ginfeed.registry.core.fields import FRAME_INDEX, PER_PIXEL
from ginfeed.registry.core.tensor_types import Example
from ginfeed.registry.steps.trace_state import TraceState

_Symbols = dict[str, SymbolicTensor]
_HAVE_FRAMES = ("image", "mask", "dense", "flow", "other")  # the kinds of which a step may make one for each frame


@dataclasses.dataclass
class Frame:
    """The frame that a `StepRunner` takes through the steps, and what it has in common with the others."""

    number: Any = 0  # symbolic while steps are traced
    first_size: Any = None
    shared: list[SymbolicTensor] = dataclasses.field(default_factory=list)  # all frames get the first's value
    clip_fields: Collection[str] = ()  # those that the example had before any step saw a frame

    @classmethod
    def symbolic(cls) -> "Frame":
        return cls(SymbolicTensor([], tf.int32))


def taken(fields: Example, axes: Mapping[str, int], number: tf.Tensor | int) -> Example:
    """One frame of each field. A slice of the first axis copies nothing."""
    return {name: x[number] if axes[name] == 0 else tf.gather(x, number, axis=axes[name]) for name, x in fields.items()}


class Looped(NamedTuple):
    nodes: list[Node]
    fields: _Symbols
    conditions: list[SymbolicTensor]


def looped(traced: Looped, frame: Frame, state: TraceState, group_axes: int = 0) -> Looped:
    """The program for all frames. It notes each field's time axis in the state.

    `group_axes` is 1 if the tensors hold a mixer's group of rows.
    """
    assert state.clip
    nodes = program.pruned(traced.nodes, [*traced.fields.values(), *traced.conditions])
    once, each, first_of = _divided(nodes, frame)
    stacked = {
        name: symbol
        for name, symbol in traced.fields.items()
        if name in state.clip.time_axes
        or (symbol in first_of and name not in frame.clip_fields and state.kind(name) in _HAVE_FRAMES)
    }
    conditions = [symbol for symbol in traced.conditions if symbol in first_of]
    each = program.pruned(each, [*stacked.values(), *conditions])
    conditions += [node.outputs[1] for node in each if node.sampler]
    outputs = list(dict.fromkeys(stacked.values()))
    count = state.clip.clips * state.clip.frames
    loop = loop_node(Loop(xla.in_few_runs(xla.probed(each)), frame.number, count, outputs, conditions))

    fields = {name: first_of.get(symbol, symbol) for name, symbol in traced.fields.items()}
    fields |= {name: loop.outputs[outputs.index(symbol)] for name, symbol in stacked.items()}
    view_axes = {name: _view_axes(name, symbol, state, group_axes) for name, symbol in stacked.items()}
    arrange = functools.partial(_arranged, view_axes=view_axes, group_axes=group_axes, clips=state.clip.clips)
    arranging, fields = program.trace("arrange frames", arrange, fields)
    has_clips = state.clip.clips > 1
    state.clip = state.clip._replace(time_axes={name: int(has_clips or axes) for name, axes in view_axes.items()})
    others = [symbol for symbol in traced.conditions if symbol not in first_of]
    return Looped([*once, loop, arranging], fields, [*others, loop.outputs[-1]])


def _divided(nodes: Sequence[Node], frame: Frame) -> tuple[list[Node], list[Node], Values]:
    """The nodes that run once, those that run for each frame, and the first frame's tensor for each of theirs.

    Each of the latter nodes has a copy among the former, for the first frame. Most copies are never needed.
    """
    zero, first = program.trace("first frame", lambda: tf.constant(0))
    once, each, first_of = [zero], [], {frame.number: first}
    for node in nodes:
        if not first_of.keys() & set(node.inputs):
            once.append(node)
            continue
        spare = {symbol: SymbolicTensor(symbol.shape, symbol.dtype) for symbol in node.outputs}
        first_of |= {symbol: spare[symbol] for symbol in node.outputs if symbol not in frame.shared}
        inputs, outputs = ([first_of.get(x, x) for x in symbols] for symbols in (node.inputs, node.outputs))
        if outputs:  # one that only asserts would never be pruned
            once.append(dataclasses.replace(node, inputs=inputs, outputs=outputs))
        each.append(dataclasses.replace(node, outputs=[x if x in first_of else spare[x] for x in node.outputs]))
    return once, each, first_of


def loop_node(loop: Loop) -> Node:
    """The node whose outputs are those of the loop, stacked, and then whether all its conditions held."""
    compiled = xla.compiled_in_runs(loop.nodes, [*loop.outputs, *loop.conditions])
    inputs = [x for x in program.needs(loop.nodes, loop.outputs) if x is not loop.counter]

    def run(*tensors: tf.Tensor) -> list[tf.Tensor]:
        def body(number: tf.Tensor, stacks: list[tf.TensorArray], holds: tf.Tensor) -> tuple[object, ...]:
            values = program.run(compiled, {**dict(zip(inputs, tensors, strict=True)), loop.counter: number})
            stacks = [stack.write(number, values[symbol]) for stack, symbol in zip(stacks, loop.outputs, strict=True)]
            return number + 1, stacks, tf.reduce_all([holds, *program.fill(list(loop.conditions), values)])

        empty = [tf.TensorArray(symbol.dtype, loop.length, element_shape=symbol.shape) for symbol in loop.outputs]
        _, stacks, holds = tf.while_loop(lambda n, *_: n < loop.length, body, (0, empty, True), parallel_iterations=1)
        return [*(stack.stack() for stack in stacks), holds]

    return Node(
        name=f"for each frame: {' + '.join(node.name for node in loop.nodes)}",
        function=run,
        inputs=inputs,
        outputs=[
            *(SymbolicTensor([loop.length, *x.shape], x.dtype) for x in loop.outputs),
            SymbolicTensor([], tf.bool),
        ],
        jit_blocker="it loops over frames",
        operations=frozenset().union(*(node.operations for node in loop.nodes)),
        loop=loop._replace(compiled=compiled),
    )


def _view_axes(name: str, symbol: SymbolicTensor, state: TraceState, group_axes: int) -> int:
    return int(state.kind(name) in PER_PIXEL and symbol.shape.rank - group_axes == 4)


def _arranged(fields: Example, *, view_axes: Mapping[str, int], group_axes: int, clips: int) -> Example:
    """Moves the time axis behind those of the group and the views. Several clips are views too, each with its crops."""
    arranged = dict(fields)
    for name, views in view_axes.items():
        frames, before = fields[name], group_axes + views
        if clips > 1:
            frames = tf.reshape(frames, [clips, -1, *frames.shape[1:]])
        if before:
            order = list(range(frames.shape.rank))
            time = order.pop(int(clips > 1))
            order.insert(time + before, time)
            frames = tf.transpose(frames, order)
        arranged[name] = tf.reshape(frames, [-1, *frames.shape[2:]]) if clips > 1 and views else frames
    if clips > 1 and FRAME_INDEX in fields and view_axes.get("image"):
        arranged[FRAME_INDEX] = tf.repeat(fields[FRAME_INDEX], fields["image"].shape[1], 0)
    return arranged
