"""What an example holds: fields, each of a kind that says how transforms treat it."""

from collections.abc import Iterable, Mapping
from typing import Literal

# A `dense` field, such as depth, has values for each pixel: it follows geometry, and is spared colour steps.
# A `flow` field is a dense one of (dx, dy) in pixels, whose vectors flip, turn and scale with the image.
# A `per_box` field has one row for each box, and stays aligned with the boxes.
DeclaredKind = Literal["image", "mask", "dense", "flow", "label", "boxes", "keypoints", "per_box", "other"]
# While steps work on instance masks, they are int32 [H, W, words], with a bit for each box.
Kind = DeclaredKind | Literal["mask_bits", "corners"]
DENSE: tuple[Kind, ...] = ("dense", "flow")
PER_PIXEL: tuple[Kind, ...] = ("image", "mask", *DENSE, "mask_bits")  # these are [H, W, C]
SPATIAL: tuple[Kind, ...] = (*PER_PIXEL, "boxes", "keypoints", "per_box", "corners")  # what `ctx.warp` may change
INSTANCE_MASKS = "boxes_mask"
CROWDS = "boxes_crowd"  # marks a box that is a region to ignore, and no target
CORNERS = "image_corners"  # float32 [4, 4]: each corner's x and y in the original image, and then in the current one
ANNOTATED_SIZE = "annotated_size"  # the height and width that annotations state, or zeros. It reaches no batch
HAS_LABEL = "has_label"  # in a mixture of which some sources have no labels


def kind_by_name(name: str) -> Kind:
    """The kind of a field for which no source or step declared one."""
    if name.startswith("boxes_"):
        return "per_box"
    if name == "image" or name.endswith("_image"):
        return "image"
    if name == "mask" or name.endswith("_mask"):
        return "mask"
    named: dict[str, Kind] = {"label": "label", "boxes": "boxes", "keypoints": "keypoints"}
    return named.get(name, "other")


class Fields(tuple[str, ...]):
    """The names of the fields that a config reads, with the `kinds` that FIELD_KINDS declares."""

    kinds: Mapping[str, Kind]

    def __new__(cls, names: Iterable[str] = (), kinds: Mapping[str, Kind] | None = None) -> "Fields":
        fields = super().__new__(cls, names)
        fields.kinds = kinds or {}
        return fields


def kind_in(fields: Iterable[str], name: str) -> Kind:
    """The kind of one of the fields that a source is opened with: as declared, or else as its name implies."""
    return (fields.kinds.get(name) if isinstance(fields, Fields) else None) or kind_by_name(name)
