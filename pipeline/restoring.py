"""Maps predictions back to the pixels of the original images."""

from collections.abc import Iterable, Mapping, Sequence
from typing import SupportsInt

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from ginfeed.registry.core.errors import DataError
from ginfeed.registry.core.fields import CORNERS
from ginfeed.registry.geometry.transforms import Resize

_SEGMENTATION_SIDES = (512, 2048)  # the limits of segmentation.gin on the shorter and the longer side


def restore_size(
    prediction: ArrayLike,
    resized_size: Iterable[SupportsInt],
    original_size: Iterable[SupportsInt],
    *,
    align_corners: bool | None = None,
) -> np.ndarray:
    """Removes the padding from one evaluation row's prediction, and resizes it to its image's original size.

    Args:
        prediction: [H, W] or [H, W, C], at the size of the batch's images. Integers are ids, and take the nearest
            pixel. Floats are scores, and are interpolated bilinearly.
        resized_size: The row's `resized_size`: the height and width of the image before it was padded.
        original_size: The row's `original_size`: the height and width to return.
        align_corners: How the image was resized: True for `deeplab.gin`, and False for `segmentation.gin`. By default
            the sizes tell: DeepLab's batches have odd sides, and `segmentation.gin` resizes the shorter side to 512.
            Other sizes are an error without it.
    """
    values, (height, width), original = np.asarray(prediction), map(int, resized_size), tuple(map(int, original_size))
    if values.ndim not in (2, 3) or not (0 < height <= values.shape[0] and 0 < width <= values.shape[1]):
        raise DataError(
            f"restore_size takes one valid row's prediction, at the size of its image; {values.shape} does not hold "
            f"{height} by {width} pixels. Skip the rows whose `valid` is false, and upsample a coarse prediction."
        )
    if align_corners is None:
        align_corners = _has_aligned_corners(values.shape[:2], (height, width), original)
    resize = Resize(original[0], original[1], align_corners=align_corners)
    cropped = np.atleast_3d(values[:height, :width])
    with tf.device("CPU"):
        if values.dtype.kind in "iub":
            restored = resize.apply_to_mask(tf.constant(cropped), ignore_label=0)
        else:
            restored = resize.apply_to_image(tf.constant(cropped.astype(np.float32)))
    return restored.numpy().reshape(*original, *values.shape[2:])


def _has_aligned_corners(padded: Sequence[int], resized: Sequence[int], original: Sequence[int]) -> bool:
    if tuple(resized) == tuple(original):
        return True  # both give the same
    is_odd = all(side % 2 for side in padded)  # aligned corners go with sides of n * stride + 1
    is_at_limit = any(side == limit for side, limit in zip(sorted(resized), _SEGMENTATION_SIDES, strict=True))
    if is_odd and (not is_at_limit or max(resized) in padded):
        return True
    if is_at_limit and not is_odd:
        return False
    raise DataError(
        f"restore_size cannot tell how an image of {tuple(original)} pixels was resized to {tuple(resized)}. Pass "
        "align_corners=False for segmentation.gin, or align_corners=True for the DeepLab presets."
    )


def restore_boxes(boxes: ArrayLike, batch: Mapping[str, ArrayLike]) -> np.ndarray:
    """Maps predicted boxes back to the pixels of the original images, and clips them to those.

    Args:
        boxes: [B, N, 4], as x0, y0, x1, y1 in the pixels of the batch's images. Or [N, 4], for one image.
        batch: The evaluation batch, on the CPU. For one image, its row: `{name: x[i] for name, x in batch.items()}`.

    Returns:
        float32 of the same shape. It is zeros in the rows that are not `valid`.
    """
    one_image = "For one image, pass [N, 4] and its row, {name: x[i] for name, x in batch.items()}."
    try:
        values = np.asarray(boxes, np.float64)
    except (TypeError, ValueError, RuntimeError) as error:
        raise DataError(
            f"restore_boxes takes an array. From PyTorch, pass boxes.detach().float().cpu(). {one_image}"
        ) from error
    corners = _corners_in(batch)
    if values.shape[-1:] != (4,) or values.shape[:-2] != corners.shape[:-2] or values.ndim < 2:
        shape = ", ".join(map(str, [*corners.shape[:-2], "N", 4]))
        raise DataError(f"restore_boxes takes boxes of the shape ({shape}) here, not {values.shape}. {one_image}")
    restored = np.zeros(values.shape, np.float32)
    for row in (row for row in np.ndindex(corners.shape[:-2]) if corners[row].any()):
        original, current = corners[row][:, :2], corners[row][:, 2:]
        if not original.any():
            raise DataError("restore_boxes was given a mosaic, which has no original image. Pass an evaluation batch.")
        points = np.insert(values[row][:, [[0, 1], [2, 1], [2, 3], [0, 3]]], 2, 1, -1)
        points = points @ np.linalg.inv(_from_basis(current)) @ _from_basis(original)
        points = np.clip(points[..., :2] / points[..., 2:], 0, original[2])
        restored[row] = np.concatenate([points.min(1), points.max(1)], -1)
    return restored


def _corners_in(batch: Mapping[str, ArrayLike]) -> np.ndarray:
    if CORNERS not in batch:
        raise DataError(
            f"restore_boxes needs the batch's '{CORNERS}', which training batches and those for other jobs than "
            f"detection lack. Pass a whole evaluation batch, or add '{CORNERS}' to EXTRA_FIELDS."
        )
    return np.asarray(batch[CORNERS], np.float64)


def _from_basis(corners: np.ndarray) -> np.ndarray:
    """The projective map, for row vectors, that takes the three axes and their sum to these four points."""
    points = np.insert(corners, 2, 1, -1)
    return np.linalg.solve(points[:3].T, points[3])[:, None] * points[:3]
