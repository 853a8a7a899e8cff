"""Parses YOLO's label files: a line for each object, with coordinates in fractions of the image."""

import array
import reprlib
from collections.abc import Sequence

import numpy as np

from ginfeed.registry.codecs import mask_strings
from ginfeed.registry.core.errors import DataError
from ginfeed.registry.core.fields import INSTANCE_MASKS
from ginfeed.registry.core.notices import Notice
from ginfeed.registry.sources import columns, storage
from ginfeed.registry.sources.formats.annotation_cache import Parsed
from ginfeed.registry.sources.manifest import box_columns
from ginfeed.registry.sources.rules.box_formats import MissingMasks

MAX_CLASSES = 100_000

_TOLERANCE = 0.01  # exporters round, so a coordinate can lie a little outside the image
_OVERHANG = 0.5  # how far a polygon, such as an oriented box, may reach out of it
_BOX_COLUMNS = 5
_VISIBLE = 2
_POSE_HINT = "If it holds keypoints, read it with yolo: and a data.yaml that has kpt_shape, such as [17, 3]."

KeypointShape = tuple[int, int]  # the number of keypoints, and 2 or 3 values for each


def parse(root: str, paths: Sequence[str], keypoint_shape: KeypointShape | None, masks: MissingMasks | None) -> Parsed:
    """A row for each file, or for '', which has no boxes. Poses have `keypoints`, and `masks` asks for `boxes_mask`."""
    objects, counts = _Objects(keypoint_shape, masks), []
    for path in paths:
        before = len(objects.labels)
        if path:
            objects.add_file(root + path)
        counts.append(len(objects.labels) - before)
    remarks = []
    if objects.polygon_files and not masks:
        objects.check_polygons_are_no_poses()
        total = len(objects.polygon_files)
        text = f"Each polygon is read as the upright box around it, here and elsewhere ({total:,} in all)."
        remarks.append(Notice("understood", objects.polygon_files[0], text))
    return Parsed(columns.table_of(box_columns(counts, objects.fields())), remarks=remarks)


class _Objects:
    """The objects of the files that have been read so far."""

    def __init__(self, keypoint_shape: KeypointShape | None, masks: MissingMasks | None) -> None:
        self._keypoint_shape, self._missing_masks = keypoint_shape, masks
        self.labels, self._boxes, self._points = array.array("i"), array.array("f"), array.array("f")
        self._masks: list[bytes] = []
        self.polygon_files: list[str] = []  # one for each polygon
        self._pose_lengths: set[int] = set()  # the numbers of values in lines, or 0 for one that cannot be a pose

    def add_file(self, file: str) -> None:
        seen = set()
        for number, line in enumerate(storage.read_lines(file), 1):
            if not line:
                continue
            try:
                numbers = _numbers(line)
                rounded = array.array("f", numbers).tobytes()
                if rounded not in seen:  # Ultralytics drops a repeated line too
                    seen.add(rounded)
                    self._add(int(numbers[0]), numbers[1:], file)
            except DataError as error:
                raise DataError(f"{file}, line {number}, {reprlib.repr(line)}: {error}") from None

    def _add(self, label: int, values: list[float], file: str) -> None:
        if self._keypoint_shape:
            self._points.extend(_keypoints(values, self._keypoint_shape))
            values = values[:4]
        corners = _corners(values)
        self.labels.append(label)
        self._boxes.extend(corners)
        if self._missing_masks:
            self._masks.append(_mask(values, corners, self._missing_masks))
        if len(values) > 4:
            self.polygon_files.append(file)
        if 0 not in self._pose_lengths:
            self._pose_lengths.add(len(values) if _could_be_pose(values) else 0)

    def check_polygons_are_no_poses(self) -> None:
        length, *others = self._pose_lengths
        if length and not others:
            raise DataError(
                f"{self.polygon_files[0]} and the files with it: each line reads as a box with keypoints inside it. "
                f"Read them with yolo: and a data.yaml that has 'kpt_shape: [{length // 2 - 2}, 2]'. If they are "
                "polygons, repeat the first point of one at its end."
            )

    def fields(self) -> dict[str, np.ndarray | Sequence[bytes]]:
        found: dict[str, np.ndarray | Sequence[bytes]] = {
            "boxes": np.array(self._boxes, np.float32).reshape(-1, 4).clip(0, 1),
            "boxes_label": np.array(self.labels, np.int32),
        }
        if self._keypoint_shape:
            found["keypoints"] = np.array(self._points, np.float32).reshape(-1, self._keypoint_shape[0], 3)
        if self._missing_masks:
            found[INSTANCE_MASKS] = self._masks
        return found


def _numbers(line: str) -> list[float]:
    """A line's class, and then its other values."""
    try:
        numbers = list(map(float, line.split()))
    except ValueError:
        raise DataError(
            "a line must be numbers with spaces between them and a point for decimals, the class's number first, "
            "as in '0 0.5 0.5 0.25 0.1'. Rewrite or remove it."
        ) from None
    if not (0 <= numbers[0] < MAX_CLASSES and numbers[0].is_integer()):
        raise DataError(f"it must start with a class's number, from 0 to {MAX_CLASSES - 1:,}. Fix or remove it.")
    return numbers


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


def _mask(values: list[float], corners: list[float], missing: MissingMasks) -> bytes:
    if len(values) > 4:
        return mask_strings.encode_polygons([values], in_fractions=True)
    if missing == "box":
        return mask_strings.encode_box(corners, in_fractions=True)
    raise DataError(
        "'boxes_mask' is asked for, and lines like this have no polygon. Give each a mask, or bind "
        "source.yolo.missing_masks = 'box' to take their boxes for masks."
    )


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
        visibility = values[start + 2] if size == 3 else 0 if min(x, y) < 0 else _VISIBLE
        if not 0 <= visibility <= _VISIBLE:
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
