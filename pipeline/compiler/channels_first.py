"""Makes a plan give its images with the channels first, so that the trainer's thread need not copy them."""

import dataclasses
from collections.abc import Sequence

from ginfeed.compiler import program
from ginfeed.compiler.plan import Plan
from ginfeed.compiler.program import Node, SymbolicTensor
from ginfeed.registry.kernels import planes

_NAME = "channels first"


def turned_fields(plan: Plan) -> list[str]:
    """The fields that `applied_to` turns."""
    return [name for name, symbol in plan.fields.items() if plan.state.kind(name) == "image" and symbol.shape.rank >= 3]


def applied_to(plan: Plan) -> Plan:
    for name in turned_fields(plan):
        is_mixed = plan.mixing and any(plan.fields[name] in each.outputs for each in plan.mixing.passes)
        plan = _after_mixers(plan, name) if is_mixed else _after_steps(plan, name)
    return plan


def _after_steps(plan: Plan, name: str) -> Plan:
    others = dataclasses.replace(plan, fields={field: x for field, x in plan.fields.items() if field != name})
    nodes, turned = _turned(plan.nodes, plan.fields[name], others.wanted)
    return dataclasses.replace(plan, nodes=nodes, fields=plan.fields | {name: turned})


def _after_mixers(plan: Plan, name: str) -> Plan:
    assert plan.mixing
    image, passes = plan.fields[name], list(plan.mixing.passes)
    number = next(number for number, each in enumerate(passes) if image in each.outputs)
    each = passes[number]
    is_shared = list(plan.fields.values()).count(image) > 1 or any(image in later.inputs for later in passes)
    outputs = {row: own for row, own in each.outputs.items() if is_shared or row is not image}
    nodes, turned = _turned(each.nodes, each.outputs[image], list(outputs.values()))
    row = SymbolicTensor(turned.shape[-image.shape.rank :], turned.dtype)
    passes[number] = dataclasses.replace(each, nodes=nodes, outputs=outputs | {row: turned})
    mixing = dataclasses.replace(plan.mixing, passes=passes)
    return dataclasses.replace(plan, mixing=mixing, fields=plan.fields | {name: row})


def _turned(
    nodes: Sequence[Node], image: SymbolicTensor, wanted: Sequence[SymbolicTensor]
) -> tuple[list[Node], SymbolicTensor]:
    """The nodes with the work that turns an image, and its result. A native pass does it as it writes."""
    maker = next((node for node in nodes if image in node.outputs), None)
    is_needed = image in wanted or any(image in node.inputs for node in nodes)
    if not maker or not maker.sampler or is_needed:
        last, turned = program.trace(_NAME, planes.channels_first, image)
        return [*nodes, last], turned
    sampler = dataclasses.replace(maker.sampler, channels_first=True)
    traced, (turned, _) = program.trace(maker.name, sampler.render, *maker.inputs)
    traced = dataclasses.replace(traced, sampler=sampler, outputs=[turned, maker.outputs[1]])
    return [traced if node is maker else node for node in nodes], turned
