"""`to_targets`: a batch's padded boxes, as the list of dicts that PyTorch's detectors take."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from ginfeed.registry.core.errors import ConfigError, DataError
from ginfeed.registry.core.fields import CROWDS, INSTANCE_MASKS, PIXEL_MASK


def to_targets(batch: Mapping[str, Any], style: Literal["torchvision", "detr"]) -> list[dict[str, Any]]:
    """A dict for each row of a batch, without padding or crowds. PyTorch's tensors stay tensors, on their device.

    Args:
        batch: One with `boxes` and `boxes_label`.
        style: 'torchvision' gives `boxes` as x0, y0, x1, y1 in pixels, and `labels` plus 1, since 0 is the background
            there. 'detr', for transformers, gives `class_labels`, and `boxes` as centre and size in fractions of the
            image without what `pixel_mask` marks as padding. Both give any `masks`, and torchvision any `keypoints`.
    """
    if style not in ("torchvision", "detr"):
        raise ConfigError(f"to_targets takes the style 'torchvision' or 'detr', not {style!r}.")
    if not {"boxes", "boxes_label", "boxes_valid"} <= batch.keys() or batch["boxes"].ndim != 3:
        raise DataError(
            f"to_targets needs a batch with one list of boxes for each row, as detection.gin gives, not {[*batch]}."
        )
    is_torch = hasattr(batch["boxes"], "is_cuda")
    batch = batch if is_torch else {name: np.asarray(rows) for name, rows in batch.items()}
    is_kept = batch["boxes_valid"] & ~batch[CROWDS] if CROWDS in batch else batch["boxes_valid"]
    names = {"boxes": "boxes", INSTANCE_MASKS: "masks"}
    if style == "detr":
        names |= {"boxes_label": "class_labels"}
    else:
        names |= {"boxes_label": "labels", "keypoints": "keypoints"}
    targets = []
    for row, kept in enumerate(is_kept):
        target = {new: batch[old][row][kept] for old, new in names.items() if old in batch}  # each is a copy
        if style == "detr":
            _to_fractions(target["boxes"], *_size_of(batch, row))
        else:
            target["labels"] += 1
        targets.append(target)
    return targets


def _to_fractions(boxes: Any, height: Any, width: Any) -> None:
    boxes[:, 2:] -= boxes[:, :2]
    boxes[:, :2] += boxes[:, 2:] / 2
    boxes[:, 0::2] /= width
    boxes[:, 1::2] /= height


def _size_of(batch: Mapping[str, Any], row: int) -> tuple[Any, Any]:
    """The height and width that a model takes for the image's."""
    if PIXEL_MASK in batch:
        return batch[PIXEL_MASK][row, :, 0].sum(), batch[PIXEL_MASK][row, 0].sum()
    first, middle, last = batch["image"].shape[1:]
    return (middle, last) if first < last else (first, middle)  # the channels are the shorter of the outer axes
