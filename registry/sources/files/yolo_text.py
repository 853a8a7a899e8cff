"""Parses YOLO's label files: a line for each object, with coordinates in fractions of the image."""

import array
import reprlib
from collections.abc import Sequence

import numpy as np

from ginfeed.registry.codecs import instance_masks
from ginfeed.registry.core.errors import DataError
from ginfeed.registry.core.notices import Notice
from ginfeed.registry.geometry.annotations import VISIBLE
from ginfeed.registry.sources import filesystem
from ginfeed.registry.sources.files import annotation_text, box_masks
from ginfeed.registry.sources.files.annotation_cache import Parsed

MAX_CLASSES = 100_000

_TOLERANCE = 0.01  # exporters round, so a coordinate can lie a little outside the image
_OVERHANG = 0.5  # how far a polygon, such as an oriented box, may reach out of it
_BOX_COLUMNS = 5
_POSE_HINT = "If it holds keypoints, read it with yolo: and a data.yaml that has kpt_shape, such as [17, 3]."

KeypointShape = tuple[int, int]  # the number of keypoints, and 2 or 3 values for each


def parse(
    root: str, paths: Sequence[str], keypoint_shape: KeypointShape | None, masks: box_masks.MissingMasks | None
) -> Parsed:
    """The arrays `counts`, with each file's number of boxes, `boxes`, `boxes_label` and, for poses, `keypoints`.

    If `masks` is set, it adds those of `box_masks.as_arrays`.
    """
    counts, labels, boxes, points = [], [], array.array("f"), array.array("f")
    encoded, with_polygons = [], []
    pose_lengths: set[int] | None = set()  # None once a line is no pose
    for path in (filesystem.join(root, path) for path in paths):
        seen = set()
        for number, line in enumerate(annotation_text.read_lines(path), 1):
            if not line:
                continue
            try:
                label, values = _numbers(line)
                numbers = array.array("f", [label, *(value + 0.0 for value in values)]).tobytes()  # -0.0 is 0.0
                if numbers in seen:  # Ultralytics drops a repeated line too
                    continue
                seen.add(numbers)
                if keypoint_shape:
                    points.extend(_keypoints(values, keypoint_shape))
                    values = values[:4]
                boxes.extend(corners := _corners(values))
                if masks:
                    encoded.append(_mask(values, corners, masks))
            except DataError as error:
                raise DataError(f"{path}, line {number}, {reprlib.repr(line)}: {error}") from None
            labels.append(label)
            if len(values) > 4:
                with_polygons.append(path)
            if pose_lengths is not None:
                pose_lengths = pose_lengths | {len(values)} if _could_be_pose(values) else None
        counts.append(len(seen))
    if pose_lengths and len(pose_lengths) == 1 and not masks:
        raise DataError(
            f"{with_polygons[0]} and the files with it: each line reads as a box with keypoints inside it. Read them "
            f"with yolo: and a data.yaml that has 'kpt_shape: [{pose_lengths.pop() // 2 - 2}, 2]'. If they are "
            "polygons, repeat the first point of one at its end."
        )
    arrays = {
        "counts": np.array(counts, np.int64),
        "boxes": np.array(boxes, np.float32).reshape(-1, 4).clip(0, 1),
        "boxes_label": np.array(labels, np.int32),
    }
    if keypoint_shape:
        arrays["keypoints"] = np.array(points, np.float32).reshape(-1, keypoint_shape[0], 3)
    if masks:
        arrays |= box_masks.as_arrays(encoded)
    told = []
    if with_polygons and not masks:
        text = f"Each polygon is read as the upright box around it, here and elsewhere ({len(with_polygons):,} in all)."
        told.append(Notice("understood", with_polygons[0], text))
    return Parsed(arrays, {}, told)


def _numbers(line: str) -> tuple[int, list[float]]:
    """A line's class, and its other values."""
    try:
        label, *values = map(float, line.split())
    except ValueError:
        raise DataError(
            "a line must be numbers with spaces between them and a point for decimals, the class's number first, "
            "as in '0 0.5 0.5 0.25 0.1'. Rewrite or remove it."
        ) from None
    if not (0 <= label < MAX_CLASSES and label.is_integer()):
        raise DataError(f"it must start with a class's number, from 0 to {MAX_CLASSES - 1:,}. Fix or remove it.")
    return int(label), values


def _could_be_pose(values: list[float]) -> bool:
    """Whether the first four values are a box within the image, and the rest are points that spread out inside it."""
    if len(values) < 8:
        return False
    (x, y, width, height), xs, ys = values[:4], values[4::2], values[5::2]
    is_closed = values[:2] == values[-2:]
    is_rectangle = len(values) == 8 and all(
        abs(values[n] + values[n + 4] - values[n + 2] - values[n + 6]) < _TOLERANCE for n in (0, 1)
    )
    if is_closed or is_rectangle:
        return False
    for centre, side, points in ((x, width, xs), (y, height, ys)):
        start, end = centre - side / 2, centre + side / 2
        labelled = [point for point in points if point > 0] or [centre]
        if (
            start < -_TOLERANCE
            or end > 1 + _TOLERANCE
            or min(labelled) < start - _TOLERANCE
            or max(labelled) > end + _TOLERANCE
        ):
            return False
    return max(xs) - min(xs) >= width / 4 or max(ys) - min(ys) >= height / 4


def _corners(values: list[float]) -> list[float]:
    """x0, y0, x1, y1 of a box that is given by its centre and size, or of a polygon."""
    if len(values) != 4 and (len(values) < 6 or len(values) % 2):
        hint = "If the last is a confidence or a track, remove it." if len(values) == _BOX_COLUMNS else _POSE_HINT
        raise DataError(
            f"it has {len(values) + 1} values. A box has 5 (class, centre x, centre y, width, height), and a polygon "
            f"has the class and 3 or more points. {hint if len(values) > 4 else 'Complete or remove it.'}"
        )
    if len(values) > 4:
        _check_fractions(values, f" {_POSE_HINT}", _OVERHANG)
        return [min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])]
    _check_fractions(values, "")
    x, y, width, height = values
    if width < 0 or height < 0:
        raise DataError("its width or height is negative. Fix or remove it.")
    return [x - width / 2, y - height / 2, x + width / 2, y + height / 2]


def _mask(values: list[float], corners: list[float], missing: box_masks.MissingMasks) -> bytes:
    if len(values) > 4:
        return instance_masks.encode_polygons([values], in_fractions=True)
    if missing == "box":
        return instance_masks.encode_box(corners, in_fractions=True)
    raise DataError(f"'boxes_mask' is asked for, and lines like this have no polygon. {box_masks.remedy('yolo')}")


def _keypoints(values: list[float], shape: KeypointShape) -> list[float]:
    """x, y and visibility of each keypoint that follows the box, in one list."""
    count, size = shape
    if len(values) != 4 + count * size:
        raise DataError(
            f"it has {len(values) + 1} values, and kpt_shape {list(shape)} calls for {_BOX_COLUMNS + count * size}. "
            "Fix the line, or kpt_shape."
        )
    points: list[float] = []
    for start in range(4, len(values), size):
        x, y = values[start : start + 2]
        # With no flag, a negative coordinate marks a keypoint that is not labelled.
        visibility = values[start + 2] if size == 3 else 0 if min(x, y) < 0 else VISIBLE
        if not 0 <= visibility <= VISIBLE:
            raise DataError(f"a keypoint's visibility is {visibility:g}, and must be from 0 to 2. Fix it.")
        if visibility:
            _check_fractions([x, y], "")
        points += [min(max(x, 0), 1), min(max(y, 0), 1), visibility] if visibility else [0, 0, 0]
    return points


def _check_fractions(values: list[float], hint: str, tolerance: float = _TOLERANCE) -> None:
    for value in values:
        if not -tolerance <= value <= 1 + tolerance:
            raise DataError(
                f"{value:g} is outside 0..1. Coordinates are fractions of the image: if these are pixels, divide them "
                f"by its width and height, and if a corner sticks out, clip it.{hint}"
            )
