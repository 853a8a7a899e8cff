"""What a `Context` is made from: the `TraceState` that steps share while they are traced, and a row's metadata."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Literal, NamedTuple, Protocol, TypeVar

import numpy as np
import tensorflow as tf

from ginfeed.registry.core.draws import Draw
from ginfeed.registry.core.entry import PixelRange
from ginfeed.registry.core.errors import DataError
from ginfeed.registry.core.fields import DENSE, PER_PIXEL, Kind, kind_by_name
from ginfeed.registry.core.tensor_types import BoolLike, Example
from ginfeed.registry.kernels.resample import ImageSize
from ginfeed.registry.steps.bound_entry import BoundEntry
from ginfeed.registry.steps.control import Conditions
from ginfeed.registry.steps.draw_table import DrawTable, TableValues
from ginfeed.registry.steps.samples import Samples

Per = Literal["row", "example", "group", "batch"]  # what shares a draw; see `Context.per`
_Value = TypeVar("_Value")


class RowMetadata(NamedTuple):
    """A row's position in the stream, as int64 tensors, and the random keys that are derived from it."""

    record: tf.Tensor  # the example's index in the unsliced split
    epoch: tf.Tensor
    step: tf.Tensor
    position: tf.Tensor  # step times the batch size, plus the row
    shape: tf.Tensor  # the number of the batch's size among the config's `Shapes`, or `NO_SHAPE`
    keys: Mapping[Per, tf.Tensor]


class Clip(NamedTuple):
    """How an example's frames are laid out. Later steps see one frame, and are run for each."""

    clips: int
    frames: int  # in each
    # The fields that have frames. Once those are stacked, each has the number of its time axis in a row.
    time_axes: Mapping[str, int]


class Watcher(Protocol):
    """Callbacks through which `explain` follows a row while it is replayed."""

    def drew(self, draw: Draw) -> None:
        """Called for each draw and note."""

    def passed(self, step: BoundEntry, views: Sequence[Example]) -> None:
        """Called after each top-level step, with the example's views as it left them."""


@dataclasses.dataclass
class TraceState:
    """What is known about an example at trace time, such as its fields' kinds, pixel range and number of classes.

    All steps of one trace share one, and update it as they are traced.
    """

    training: bool
    ignore_label: int
    bound_classes: int | None  # NUM_CLASSES
    count_classes: Callable[[], int | None]  # asks the source, which may be slow
    kinds: dict[str, Kind]  # as the source and the steps declared them
    keypoint_pairs: Sequence[tuple[int, int]] | None
    bound_kinds: Mapping[str, Kind]  # FIELD_KINDS
    max_boxes: int
    missing_values: Mapping[str, float]  # as they are bound, or as the files state them
    own_index: Callable[[tf.Tensor], tf.Tensor] = lambda record: record  # in a mixture, it gives that in the source
    scales: Mapping[str, int] = dataclasses.field(default_factory=dict)  # FIELD_SCALES
    clip: Clip | None = None  # set by `decode.clip`
    is_in_stream: bool = False  # whether the rows' metadata has their batch's shape
    batch_sides: list[ImageSize] = dataclasses.field(default_factory=list)  # the tensors that a `BatchShape` has given
    has_batch_shape: bool = False  # whether the last transform that set a size set those
    fixed_by: str = ""  # names a step that has tied a field to the pixels' places, so that none may move
    # By a step's name: what gives its new fields, in the order of their names, from one scalar of every row at once.
    for_batches: dict[str, Callable[[tf.Tensor], Sequence[tf.Tensor]]] = dataclasses.field(default_factory=dict)
    dense_images: frozenset[str] = frozenset()  # dense fields that came as uint8, which are padded as images are
    masks_have_own_size: bool = False  # whether `boxes_mask` was seen to differ in size from the image
    has_boxes: bool = False  # as it was decoded
    tracks_corners: bool = False
    applies_exif: bool = False  # whether `decode.image` turned the images upright
    # Gives [N, 2]: the heights and widths that the split's images have at this point. None if a step hides them.
    all_sizes: Callable[[], np.ndarray] | None = None
    # The fields with no kind whose size, or the image's, is known only once there is data, and the step that warps.
    may_be_per_pixel: dict[str, BoundEntry] = dataclasses.field(default_factory=dict)
    absent: Sequence[str] = ()  # the annotations that were asked for, and that this split may lack and does
    declared_classes: int | None = None  # set by a step that renumbers the classes
    renumberings: dict[BoundEntry, Callable[[int], int | None]] = dataclasses.field(default_factory=dict)
    num_views: int | None = None  # set when the views are stacked
    pixel_range: PixelRange = "0..255"
    is_deep: bool = False  # whether the images have more than 8 bits, which no step may round away
    samples: Samples = dataclasses.field(default_factory=Samples)  # for decoders
    range_set_by: str = "decoding"  # for messages
    drawn_by: dict[str, BoundEntry] = dataclasses.field(default_factory=dict)  # the steps that drew, by scoped name
    conditions: Conditions = dataclasses.field(default_factory=Conditions)  # from the current step's `require`
    may_fail: bool = False  # whether a bad record can make an op of a later step than the decoders fail
    excused: tf.Tensor | bool = False  # true while a label step works on a row that has no label
    inputs: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)  # the default of each `ctx.input` so far
    branch: str = ""  # the one that is being traced, after a step that makes branches
    branches: dict[str, list[str]] = dataclasses.field(default_factory=dict)  # the fields that each has made
    ahead: tuple[DrawTable, TableValues] | None = None  # for the current step's draws
    watcher: Watcher | None = None  # set only by `explain`
    branching: BoundEntry | None = None  # the step whose `ctx.switch` is running a branch

    @property
    def num_classes(self) -> int | None:
        return self.bound_classes or self.declared_classes or self.count_classes()

    def copy(self) -> "TraceState":
        """A state for an extra run of some steps, which changes nothing in this one and is not watched."""
        return dataclasses.replace(self, kinds=dict(self.kinds), conditions=Conditions(), watcher=None, ahead=None)

    def require(self, condition: BoolLike, message: str, *values: object) -> None:
        """Implements `ctx.require`."""
        holds = tf.reduce_all(condition)
        if self.excused is not False:
            holds |= self.excused
        if tf.executing_eagerly():
            if not holds:
                raise DataError(message.format(*(tf.convert_to_tensor(value).numpy().tolist() for value in values)))
        elif tf.compat.v1.get_default_graph() is self.conditions.graph:
            self.conditions.append(holds)
        else:  # no tensor can leave a branch or loop that the step made itself
            tf.raw_ops.Assert(condition=holds, data=[message])
            self.may_fail = True

    def nearest_fill(self, field: str) -> float | None:
        """The padding of a field whose values are never blended, or None for a field that is interpolated."""
        if self.kind(field) in DENSE:
            return self.missing_values.get(field)
        return {"mask": self.ignore_label, "mask_bits": 0}.get(self.kind(field))

    def class_names(self, source_names: Sequence[str] | None) -> tuple[str, ...] | None:
        """The name of each class as steps leave them. Merged classes join their names, and a new one is `class_N`."""
        if source_names is None or (not self.renumberings and len(source_names) != self.num_classes):
            return None
        merged = self._renumbered(source_names)
        if merged is None:
            return None
        return tuple("+".join(names) or f"class_{number}" for number, names in enumerate(merged))

    def class_ids(self, source_ids: Sequence[int] | None) -> tuple[int, ...] | None:
        """The data's own id of each class as steps leave them, or -1 for a new class. None if they merged any."""
        merged = self._renumbered(source_ids or ())
        if merged is None or any(len(ids) > 1 for ids in merged):
            return None
        return tuple(ids[0] if ids else -1 for ids in merged)

    def _renumbered(self, values: Sequence[_Value]) -> list[list[_Value]] | None:
        """For each class as steps leave them, the values of the source's classes that it is made of."""
        numbered = list(enumerate(values))
        for new_number in self.renumberings.values():
            moved = ((new_number(old), value) for old, value in numbered)
            numbered = [(new, value) for new, value in moved if new is not None and new >= 0]
        merged: list[list[_Value]] = [[] for _ in range(self.num_classes or 0)]
        if not numbered or max(number for number, _ in numbered) >= len(merged):
            return None
        for number, value in numbered:
            merged[number].append(value)
        return merged

    def kind(self, field: str) -> Kind:
        return self.kinds.get(field) or kind_by_name(field)

    def names(self, example: Example, *kinds: Kind) -> list[str]:
        """The names of the example's fields of these kinds."""
        return [field for field in example if self.kind(field) in kinds]

    def main_image(self, example: Example) -> str | None:
        """The field whose size is the example's: an image or else one like it, and none of FIELD_SCALES."""
        names = [*self.names(example, "image"), *self.names(example, *PER_PIXEL)]
        return next((name for name in names if name not in self.scales), None)

    def size_of(self, field: str, size: ImageSize) -> ImageSize:
        """The height and width that a field must have, if the image has `size`."""
        scale = self.scales.get(field, 1)
        return size if scale == 1 else (size[0] * scale, size[1] * scale)
