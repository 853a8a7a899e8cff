"""Makes a plan give its images in the form that a trainer takes: with the channels first, or not yet normalised."""

import dataclasses
import functools
from collections.abc import Callable, Sequence

import tensorflow as tf

from ginfeed.compiler import frames, program
from ginfeed.compiler.plan import Plan
from ginfeed.compiler.program import Node, SymbolicTensor
from ginfeed.registry.geometry.sampling import Sampler
from ginfeed.registry.geometry.transforms import Rescale
from ginfeed.registry.kernels import planes

# From some nodes, an image that they give, and all else that is wanted of them, to new nodes and the new image.
_Change = Callable[[Sequence[Node], SymbolicTensor, Sequence[SymbolicTensor]], tuple[list[Node], SymbolicTensor]]


def turned_fields(plan: Plan) -> list[str]:
    """The fields that `with_channels_first` turns."""
    return [name for name, symbol in plan.fields.items() if plan.state.kind(name) == "image" and symbol.shape.rank >= 3]


def with_channels_first(plan: Plan) -> Plan:
    """So that the trainer's thread need not copy them."""
    for name in turned_fields(plan):
        plan = _changed(plan, name, _turned)
    return plan


def as_levels(plan: Plan) -> tuple[Plan, dict[str, Rescale]]:
    """The plan with uint8 for each image that is so until its last pass rescales it, and those rescalings."""
    rescalings = {}
    for name in turned_fields(plan):

        def unscaled(
            nodes: Sequence[Node], image: SymbolicTensor, wanted: Sequence[SymbolicTensor], name: str = name
        ) -> tuple[list[Node], SymbolicTensor]:
            maker = _last_pass(nodes, image, wanted)
            if not (maker and maker.sampler and maker.sampler.has_whole_levels) or image.dtype == tf.uint8:
                return list(nodes), image
            rescalings[name] = maker.sampler.rescale
            return _with_pass(nodes, maker, dataclasses.replace(maker.sampler, dtype=tf.uint8, rescale=Sampler.rescale))

        plan = _changed(plan, name, unscaled)
    return plan, rescalings


def _changed(plan: Plan, name: str, change: _Change) -> Plan:
    change = functools.partial(_in_each_frame, change)
    is_mixed = plan.mixing and any(plan.fields[name] in each.outputs for each in plan.mixing.passes)
    return _after_mixers(plan, name, change) if is_mixed else _after_steps(plan, name, change)


def _in_each_frame(
    change: _Change, nodes: Sequence[Node], image: SymbolicTensor, wanted: Sequence[SymbolicTensor]
) -> tuple[list[Node], SymbolicTensor]:
    """Makes a change inside the loop that stacks a clip's frames, if the image comes from one."""
    maker = _last_pass(nodes, image, wanted)
    if not (maker and maker.loop):
        return change(nodes, image, wanted)
    number, outputs = maker.outputs.index(image), list(maker.loop.outputs)
    others = [*outputs[:number], *outputs[number + 1 :], *maker.loop.conditions]
    inner, outputs[number] = change(maker.loop.nodes, outputs[number], others)
    looping = frames.loop_node(maker.loop._replace(nodes=inner, outputs=outputs))
    changed = looping.outputs[number]
    looping = dataclasses.replace(looping, outputs=[changed if x is image else x for x in maker.outputs])
    return [looping if node is maker else node for node in nodes], changed


def _after_steps(plan: Plan, name: str, change: _Change) -> Plan:
    others = dataclasses.replace(plan, fields={field: x for field, x in plan.fields.items() if field != name})
    nodes, changed = change(plan.nodes, plan.fields[name], others.wanted)
    return dataclasses.replace(plan, nodes=nodes, fields=plan.fields | {name: changed})


def _after_mixers(plan: Plan, name: str, change: _Change) -> Plan:
    assert plan.mixing
    image, passes = plan.fields[name], list(plan.mixing.passes)
    number = next(number for number, each in enumerate(passes) if image in each.outputs)
    each = passes[number]
    is_shared = list(plan.fields.values()).count(image) > 1 or any(image in later.inputs for later in passes)
    outputs = {row: own for row, own in each.outputs.items() if is_shared or row is not image}
    nodes, changed = change(each.nodes, each.outputs[image], list(outputs.values()))
    if changed is each.outputs[image]:
        return plan
    row = SymbolicTensor(changed.shape[-image.shape.rank :], changed.dtype)
    passes[number] = dataclasses.replace(each, nodes=nodes, outputs=outputs | {row: changed})
    mixing = dataclasses.replace(plan.mixing, passes=passes)
    return dataclasses.replace(plan, mixing=mixing, fields=plan.fields | {name: row})


def _turned(
    nodes: Sequence[Node], image: SymbolicTensor, wanted: Sequence[SymbolicTensor]
) -> tuple[list[Node], SymbolicTensor]:
    """A native pass turns an image as it writes."""
    maker = _last_pass(nodes, image, wanted)
    if maker and maker.sampler:
        return _with_pass(nodes, maker, dataclasses.replace(maker.sampler, channels_first=True))
    last, turned = program.trace("channels first", planes.channels_first, image)
    return [*nodes, last], turned


def _last_pass(nodes: Sequence[Node], image: SymbolicTensor, wanted: Sequence[SymbolicTensor]) -> Node | None:
    """The node that makes an image, unless something else needs the image as it is."""
    is_needed = image in wanted or any(image in node.inputs for node in nodes)
    return None if is_needed else next((node for node in nodes if image in node.outputs), None)


def _with_pass(nodes: Sequence[Node], maker: Node, sampler: Sampler) -> tuple[list[Node], SymbolicTensor]:
    traced, (image, _) = program.trace(maker.name, sampler.render, *maker.inputs)
    traced = dataclasses.replace(traced, sampler=sampler, outputs=[image, maker.outputs[1]])
    return [traced if node is maker else node for node in nodes], image
