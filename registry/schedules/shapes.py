"""Schedules that stand in for a size, so that the shape of a batch changes from step to step."""

from collections.abc import Mapping, Sequence
from typing import Annotated

from ginfeed.registry.core.catalog import shape_schedule
from ginfeed.registry.core.errors import ConfigError
from ginfeed.registry.core.parameters import LONGEST_SIDE, Between, Side, Size, height_and_width
from ginfeed.registry.steps.batch_shapes import AspectRule, Shapes

_MOST_SHAPES = 1024


@shape_schedule("buckets")
def buckets(
    training: bool,
    *,
    sizes: Side | Sequence[tuple[Side, Side]],
    multiple: Side = 64,
    rule: AspectRule = "difference",
) -> Shapes:
    """Aspect ratio bucketing, as in kohya's scripts: a batch holds the images whose aspect is nearest to its shape.

    Bind it to the size of a step. In training every example comes equally often, and in evaluation once. The nearest is
    torchvision's `GroupedBatchSampler`.

    Args:
        sizes: A list of (height, width). One side, such as 1024, stands for kohya's list: the largest sizes of at most
            that square's area, with sides from half to twice as long.
        multiple: What the sides of that list are multiples of.
        rule: 'difference' compares width over height, as kohya does. 'ratio' treats wide and tall alike, so that two
            buckets part the wide images from the others, as in Detectron2.
    """
    listed = _of_area(sizes, multiple) if isinstance(sizes, int) else list(sizes)
    return Shapes(_checked(listed), rule=rule)


@shape_schedule("sizes")
def sizes(
    training: bool,
    *,
    sizes: Sequence[Size] | Mapping[Annotated[int, Between(0, 2**62)], Size],
    eval_size: Size | None = None,
) -> Shapes:
    """A size for each training step: drawn for multi-scale training, or scheduled for progressive resizing.

    Bind it to the size of a step. torchvision and timm have no counterpart.

    Args:
        sizes: A list to draw from, or a dict from a first step to its size, such as {0: 128, 5000: 224}. Each size is a
            side, or (height, width).
        eval_size: The size in evaluation. None is the last.
    """
    first_steps = sorted(sizes) if isinstance(sizes, Mapping) else None
    if first_steps and first_steps[0]:
        raise ConfigError("its sizes must say what holds from step 0, as in {0: 128, 5000: 224}.")
    listed = _checked([height_and_width(sizes[key]) for key in first_steps or range(len(sizes))])
    if not training:
        return Shapes([height_and_width(eval_size or listed[-1])])
    return Shapes(listed, first_steps=first_steps)


def _of_area(side: int, multiple: int) -> list[tuple[int, int]]:
    shortest, longest = max(side // 2 // multiple, 1) * multiple, min(2 * side, LONGEST_SIDE) // multiple * multiple
    square = side // multiple * multiple
    if not square:
        raise ConfigError(f"its multiple, {multiple}, is above its side, {side}. Lower it.")
    found = {(square, square)}
    for width in range(shortest, longest + 1, multiple):
        height = min(longest, side * side // width // multiple * multiple)
        if height >= shortest:
            found |= {(height, width), (width, height)}
    return sorted(found, key=lambda size: size[::-1])


def _checked(listed: list[tuple[int, int]]) -> list[tuple[int, int]]:
    if not 0 < len(listed) <= _MOST_SHAPES:
        raise ConfigError(f"it needs 1 to {_MOST_SHAPES:,} sizes, and has {len(listed):,}.")
    return listed
