"""`Legend`: turns an example's numbers back into pixel values and class names, for display."""

import dataclasses
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import tensorflow as tf

from ginfeed.registry.core.fields import Kind, kind_by_name
from ginfeed.registry.steps.context import TraceState
from ginfeed.registry.steps.scheduling import schedules_in
from ginfeed.registry.steps.step import Step
from ginfeed.runtime.split_loader import SplitLoader

Arrays = Mapping[str, np.ndarray]  # one example. A field without axes is a NumPy scalar, or bytes

_MAX_CLASSES_NAMED = 4
_MIN_WEIGHT = 0.005
_CROP_MASKS = "label.crop_masks"


class Denormalization(NamedTuple):
    """`pixels * scale + offset` is in 0..255. Each is one number, or one for each channel."""

    scale: float | np.ndarray
    offset: float | np.ndarray


@dataclasses.dataclass(frozen=True, kw_only=True)
class Legend:
    """How to read an example at one point of a pipeline: its fields' kinds, its normalisation and its classes."""

    kinds: Mapping[str, Kind]
    denormalization: Denormalization | None  # None if it cannot be undone, as after `standardize`
    class_names: Sequence[str] | None
    ignore_label: int
    mask_divisor: int  # a mask's id, divided by this, is its class
    image_shapes: Mapping[int, tuple[int, ...]]  # the shape that a flattened image had, by its length
    branches: Mapping[str, Sequence[str]]  # the fields of each, once they have its name as a prefix
    joined: Literal["views", "frames"] | None  # what is concatenated on the channel axis
    bands: int = 3  # of each image that is joined
    is_deep: bool = False  # whether images may have had more than 8 bits, and so may fill little of their range
    missing_values: Mapping[str, float] = dataclasses.field(default_factory=dict)  # of dense fields
    dense_images: Collection[str] = ()  # the dense fields that came as uint8
    mask_side: int | None = None  # of instance masks that are cropped to their boxes
    time_axes: Mapping[str, int] = dataclasses.field(default_factory=dict)  # of the fields that hold a clip's frames

    @classmethod
    def of(cls, loader: SplitLoader, state: TraceState, class_names: Sequence[str] | None) -> "Legend":
        """The legend at the point that `state` has reached. `class_names` are the source's."""
        phases = ("decode", "train", "mix") if loader.training else ("decode", "eval")
        steps = list(_with_nested([loader.config.steps[phase] for phase in phases]))
        names = [step.entry.name for step in steps]
        divisors = [_argument(step, "divisor") for step in steps if step.entry.name == "decode.mask"]
        shapes = [symbol.shape[-3:] for node in loader.plan.nodes for symbol in (*node.inputs, *node.outputs)]
        joins_views = any(step.entry.joins_views for step in steps)
        images = [shape for shape in shapes if shape.rank == 3 and shape.is_fully_defined()]
        parts = [_argument(step, "count") for step in steps if step.entry.name == "augment.views" and joins_views]
        parts += [2] if "augment.join_frames" in names else []
        final = loader.plan.row_spec("image").shape if "image" in loader.plan.fields else tf.TensorShape([])
        sides = [
            _argument(x, "size") for x in _with_nested(loader.config.steps["labels"]) if x.entry.name == _CROP_MASKS
        ]
        return cls(
            kinds=dict(state.kinds),
            denormalization=_denormalization(state, steps),
            class_names=state.class_names(class_names) if class_names else None,
            ignore_label=state.ignore_label,
            mask_divisor=max(divisors, default=1),
            image_shapes={shape.num_elements(): tuple(shape) for shape in images},
            branches={} if state.branch else dict(state.branches),
            joined="views" if joins_views else "frames" if "augment.join_frames" in names else None,
            bands=max(final[-1] // math.prod(parts), 1) if final.rank >= 3 else 3,
            is_deep=state.is_deep,
            missing_values=state.missing_values,
            dense_images=state.dense_images,
            mask_side=max(sides, default=None),
            time_axes=state.clip.time_axes if state.clip and state is loader.plan.state else {},
        )

    def fields(self, example: Arrays, *kinds: Kind) -> list[str]:
        """The names of the numeric fields of these kinds, with previous frames last."""
        names = [name for name in example if (self.kinds.get(name) or kind_by_name(name)) in kinds]
        names = [name for name in names if np.asarray(example[name]).dtype.kind not in "OSU"]
        return sorted(names, key=lambda name: name.startswith("prev_"))

    def class_name(self, number: int) -> str:
        if not self.class_names or not 0 <= number < len(self.class_names):
            return f"class {number}"
        name = self.class_names[number]
        return name if name.isascii() else f"{number}: {name}"  # the system's fonts may lack its characters

    def caption(self, label: np.ndarray) -> list[str]:
        """A line for each class that a label names, with its weight if that is below one."""
        values = np.ravel(label)
        smoothing = 0.0
        if values.dtype.kind in "iu":
            lines = [self.class_name(int(number)) for number in values if number >= 0]
        elif len(values) < 2 or values.min() < 0 or values.max() > 1.001:  # a regression target
            lines = [f"{value:.4g}" for value in values]
        else:
            smoothing = values.min() if len(values) > 2 and values.min() < values.max() else 0
            numbers = [int(n) for n in np.argsort(-values, kind="stable") if values[n] - smoothing >= _MIN_WEIGHT]
            lines = [
                (f"{values[n]:.0%} " if values[n] <= 1 - _MIN_WEIGHT else "") + self.class_name(n) for n in numbers
            ]
        more = len(lines) - _MAX_CLASSES_NAMED
        shown = lines[:_MAX_CLASSES_NAMED]
        if more > 0:
            shown.append(f"and {more} more")
        if smoothing:
            shown.append(f"{smoothing * (len(values) - len(lines)):.0%} smoothing")
        return shown or ["no label"]


def _denormalization(state: TraceState, steps: Sequence[Step]) -> Denormalization | None:
    if state.pixel_range != "normalized":
        return Denormalization(scale=255 if state.pixel_range == "0..1" else 1, offset=0)
    for step in steps:
        if repr(step) == state.range_set_by and step.entry.name == "augment.normalize":
            if any(schedules_in(step.arguments)):
                break
            std, mean = (np.multiply(_argument(step, name), 255) for name in ("std", "mean"))
            return Denormalization(scale=std, offset=mean)
    return None


def _argument(step: Step, name: str) -> Any:
    return step.arguments.get(name, step.entry.parameters[name].default)


def _with_nested(tree: object) -> Iterator[Step]:
    """The steps in a nested structure, and those that they take as arguments."""
    for step in tf.nest.flatten(tree):
        if isinstance(step, Step):
            yield step
            yield from _with_nested([[*x.values()] if isinstance(x, Mapping) else x for x in step.arguments.values()])
