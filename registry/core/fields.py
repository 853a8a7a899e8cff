"""What an example holds: fields, each of a kind that says how transforms treat it."""

from collections.abc import Iterable, Mapping
from typing import Literal

# A `dense` field, such as depth, has values for each pixel: it follows geometry, and is spared colour steps.
# A `flow` field is a dense one of (dx, dy) in pixels, whose vectors flip, turn and scale with the image.
# A `per_box` field has one row for each box, and stays aligned with the boxes.
# A `text` field is a string, or a vector of strings to choose from. An empty one is no choice.
DeclaredKind = Literal["image", "mask", "dense", "flow", "label", "boxes", "keypoints", "per_box", "text", "other"]
# While steps work on instance masks, they are int32 [H, W, words], with a bit for each box.
Kind = DeclaredKind | Literal["mask_bits", "corners"]
Parts = Literal["clips", "tiles"] | None

DENSE: tuple[Kind, ...] = ("dense", "flow")
PER_PIXEL: tuple[Kind, ...] = ("image", "mask", *DENSE, "mask_bits")  # these are [H, W, C]
SPATIAL: tuple[Kind, ...] = (*PER_PIXEL, "boxes", "keypoints", "per_box", "corners")  # what `ctx.warp` may change
INSTANCE_MASKS = "boxes_mask"
CROWDS = "boxes_crowd"  # marks a box that is a region to ignore, and no target
CORNERS = "image_corners"  # float32 [4, 4]: each corner's x and y in the original image, and then in the current one
ANNOTATED_SIZE = "annotated_size"  # the height and width that annotations state, or zeros. It reaches no batch
FRAME_INDEX = "frame_index"  # int32 [T]: the numbers of a clip's frames in their video
# A tile's top and left, its image's height and width, its number among the image's tiles, and how many those are.
TILE_FIELDS = TILE_CORNER, WHOLE_SIZE, TILE_NUMBER, TILE_COUNT = (
    "tile_corner",
    "whole_size",
    "tile_number",
    "tile_count",
)
PIXEL_MASK = "pixel_mask"  # bool [H, W]: false in the padding
PATCHES, PATCH_COORD, PATCH_VALID = "patches", "patch_coord", "patch_valid"  # an image as a sequence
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
    """The names of the fields that a config reads, and what else a source must know of the config.

    Attributes:
        kinds: FIELD_KINDS.
        parts: The parts that the config takes of each example, if it does not take it whole.
    """

    kinds: Mapping[str, Kind]
    parts: Parts

    def __new__(
        cls, names: Iterable[str] = (), kinds: Mapping[str, Kind] | None = None, parts: Parts = None
    ) -> "Fields":
        fields = super().__new__(cls, names)
        fields.kinds, fields.parts = kinds or {}, parts
        return fields


def renamed(fields: Iterable[str], names: Iterable[str]) -> Fields:
    """Other fields of the same config."""
    return Fields(names, fields.kinds, fields.parts) if isinstance(fields, Fields) else Fields(names)


def parts_in(fields: Iterable[str]) -> Parts:
    return fields.parts if isinstance(fields, Fields) else None


def kind_in(fields: Iterable[str], name: str) -> Kind:
    """The kind of one of the fields that a source is opened with: as declared, or else as its name implies."""
    return (fields.kinds.get(name) if isinstance(fields, Fields) else None) or kind_by_name(name)
