"""The profile that `ginfeed bench` prints: each stage's share of the time, and what to try."""

import textwrap
from collections import defaultdict
from collections.abc import Iterator, Sequence

import tensorflow as tf

from ginfeed.compiler.program import NATIVE, Node
from ginfeed.runtime.split_loader import SplitLoader
from ginfeed.runtime.threads import cores
from ginfeed.tools.support import stage_times
from ginfeed.tools.support.stage_times import StageTime

_COSTLY_SHARE = 0.1  # of the time
_BUSY_SHARE = 0.7  # of the cores
_LARGE_IMAGE_BYTES = 1 << 18
_WIDTH = 110


def lines(loader: SplitLoader, busy_cores: float) -> Iterator[str]:
    """Times each stage alone. `busy_cores` is how many the whole stream kept busy."""
    with tf.device("CPU"):
        stages = list(stage_times.measure(loader))
    total, by_text = sum(stage.microseconds for stage in stages), defaultdict[str, float](float)
    for stage in stages:  # a step runs once for each view and branch
        by_text[f"{_name(stage)}: {_how_it_runs(stage, loader)}"] += stage.microseconds
    yield "Share  µs an image  Stage, each timed alone"
    for text, microseconds in by_text.items():
        figures = f"{microseconds / total:5.0%}  {microseconds:11,.1f}  "
        yield textwrap.fill(text, _WIDTH, initial_indent=figures, subsequent_indent=" " * 22)
    if cached := [node.name for node in loader.plan.nodes if node not in loader.stages.plan.nodes]:
        yield f"Done once and kept in memory: {', '.join(cached)}"
    yield "Transforms in one pair of brackets are fused: only the pixels that are kept are computed.\n\nWhat to try"
    costly = [stage for stage in stages if stage.nodes and stage.microseconds >= _COSTLY_SHARE * total]
    for advice in _advice(loader, costly, busy_cores):
        yield textwrap.fill(advice, _WIDTH, initial_indent="- ", subsequent_indent="  ")


def _name(stage: StageTime) -> str:
    return ", ".join(dict.fromkeys(node.name for node in stage.nodes)) or "order and read"


def _first_uncompiled(nodes: Sequence[Node]) -> Node | None:
    return next((_first_uncompiled(node.parts) or node for node in nodes if node.jit_blocker), None)


def _how_it_runs(stage: StageTime, loader: SplitLoader) -> str:
    if not stage.nodes:
        return "once a batch"
    uncompiled, stages = _first_uncompiled(stage.nodes), loader.stages
    if uncompiled and _is_io(uncompiled):
        return "not compiled, as it reads or decodes files"
    if uncompiled and uncompiled.jit_blocker != NATIVE:
        return f"not compiled, as {uncompiled.jit_blocker}"
    kernels = " and ".join(dict.fromkeys("native" if node.jit_blocker else "compiled" for node in stage.nodes))
    is_per_row = stage.nodes[0] in stages.plan.nodes and stage.nodes[0] not in (*stages.early, *stages.looped)
    return kernels if is_per_row else f"{kernels}, in a loop over the batch"


def _is_io(node: Node) -> bool:
    return node.name == "fetch" or node.name.lstrip("(").startswith("decode")


def _remedy(node: Node) -> str | None:
    """How to make XLA compile a node, if there is a way and a need."""
    symbols = *node.inputs, *node.outputs
    if node.jit_blocker == NATIVE or any(symbol.dtype == tf.string for symbol in symbols):
        return None
    if node.calls_python:
        return "Only one core at a time runs Python. Write it in TensorFlow ops."
    if "Assert" in node.operations:
        return "Use ctx.require, which compiles."
    if not all(symbol.shape.is_fully_defined() for symbol in symbols):
        return "Put it after the step that fixes the size, and draw positions, not sizes."
    return "Use ops that XLA has, with static shapes: draw positions, not sizes. For geometry, use ctx.warp."


def _advice(loader: SplitLoader, costly: Sequence[StageTime], busy_cores: float) -> Iterator[str]:
    names = [node.name for node in loader.stages.plan.nodes]
    for stage in costly:
        if not _is_io(stage.nodes[0]) and (node := _first_uncompiled(stage.nodes)) and (remedy := _remedy(node)):
            yield f"{_name(stage)} is not compiled, as {node.jit_blocker}. {remedy}"
    if any(_name(stage) == "(decode)" for stage in costly) and any(name.startswith("(crop") for name in names):
        yield (
            "Whole files are decoded and then cropped, as a step before the crop needs their pixels or makes views. "
            "A crop that comes first decodes only its window."
        )
    if not loader.config.cache and any(_name(stage).lstrip("(").startswith("decode") for stage in costly):
        yield (
            "To skip decoding in later epochs, bind CACHE = 'disk', which changes no byte. Or shrink the files and "
            "store their pixels, which does: ginfeed pack --max_side=256 --encoding=raw."
        )
    if busy_cores < _BUSY_SHARE * cores() and "fetch" in names:
        yield (
            "Cores are idle: they wait for storage, for Python or for another program. If it is storage, bind "
            "CACHE = True where the split fits in memory, or read shards with Pipeline.order = @order.block_shuffle()."
        )
    plan = loader.plan
    images = [x for name, x in plan.fields.items() if loader.kind(name) == "image" and x.dtype == tf.float32]
    if sum(4 * image.count(plan.most_pixels) for image in images) >= _LARGE_IMAGE_BYTES:
        yield "DTYPE = 'bfloat16' halves the bytes that are written and copied to the accelerator."
    yield "For more than these cores can give, use remote workers: see `ginfeed serve --help`."
