"""What an example holds: the kinds of field, and the ranges that pixels can have."""

from typing import Any, Literal

Example = dict[str, Any]

Kind = Literal["image", "mask", "label", "other"]

PixelRange = Literal["0..255", "0..1", "normalized"]


def kind_by_name(name: str) -> Kind:
    """The kind of a field for which no source or step declared one."""
    if name == "image" or name.endswith("_image"):
        return "image"
    if name == "mask" or name.endswith("_mask"):
        return "mask"
    return "label" if name == "label" else "other"
