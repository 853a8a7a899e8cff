"""`Stitcher`: joins the predictions for tiles into those for whole images."""

import math
import tempfile
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ginfeed.registry.codecs.npy_files import has_channels_first
from ginfeed.registry.core.errors import DataError
from ginfeed.registry.core.fields import CORNERS, TILE_CORNER, TILE_COUNT, TILE_FIELDS, TILE_NUMBER, WHOLE_SIZE
from ginfeed.restoring import restore_boxes, restore_size

_Row = dict[str, np.ndarray]
_MOST_IN_MEMORY = 2**30  # bytes


class WholeImage(NamedTuple):
    """What a `Stitcher` gives for an image once it has had all its tiles.

    Attributes:
        index: The `index` of its first tile, for `Pipeline.describe`.
        file_name: Its `file_name`, if the batches have that field.
        values: From `add`: [H, W] or [H, W, C].
        boxes: From `add_boxes`: float32 [N, 4], as x0, y0, x1, y1 in the whole image's pixels.
        scores: Each box's score, from high to low.
        labels: Each box's class.
    """

    index: int  # type: ignore[assignment]
    file_name: bytes | str | None
    values: np.ndarray | None = None
    boxes: np.ndarray | None = None
    scores: np.ndarray | None = None
    labels: np.ndarray | None = None


class Stitcher:
    """Joins predictions for the evaluation batches of `@select.tiles` into whole images, as SAHI does for boxes.

    Tiles may come in any order. It holds only the images that are not finished, and those over 1 GiB in temporary
    files. On several hosts, gather the batches and the predictions on one.
    """

    def __init__(self) -> None:
        self._canvases: dict[tuple[int, int], _Canvas] = {}
        self._boxes: dict[tuple[int, int], dict[int, np.ndarray]] = {}

    def add(self, batch: Mapping[str, Any], predictions: ArrayLike, *, scale: int = 1) -> list[WholeImage]:
        """Takes a value or a vector for each pixel of a batch, and gives the images that are now finished.

        Args:
            batch: The evaluation batch, on the CPU.
            predictions: [B, H, W] or [B, H, W, C], at the size of the batch's images. Floats are scores, which are
                blended where tiles overlap, most trusted at a tile's centre. Integers are ids, and come from the tile
                whose centre is nearest.
            scale: How many times as large the predictions and the result are, as in super-resolution.
        """
        values, image_shape = _on_cpu(predictions), tuple(batch["image"].shape)
        height, width = image_shape[2:] if has_channels_first(image_shape[1:]) else image_shape[1:3]
        if values.ndim not in (3, 4) or values.shape[:3] != (image_shape[0], height * scale, width * scale):
            raise DataError(
                f"Stitcher.add takes [B, H, W] or [B, H, W, C] at the size of the batch's images, {image_shape}, and "
                f"not {values.shape}. Move the channels last, and upsample a coarse prediction."
            )
        finished = []
        for number, key, row in _rows(batch):
            tile = _unresized(values[number], row[CORNERS] * scale)
            if key not in self._canvases:
                self._canvases[key] = _Canvas((row[WHOLE_SIZE] * scale).tolist(), tile)
            canvas = self._canvases[key]
            canvas.add(int(row[TILE_NUMBER]), tile, (row[TILE_CORNER] * scale).tolist())
            if len(canvas.seen) == row[TILE_COUNT]:
                finished.append(_whole(key, row)._replace(values=self._canvases.pop(key).result()))
        return finished

    def add_boxes(
        self,
        batch: Mapping[str, Any],
        boxes: Any,
        scores: Any,
        labels: Any,
        *,
        min_overlap: float = 0.5,
    ) -> list[WholeImage]:
        """Takes the boxes that a model found in a batch, and gives the images that are now finished.

        Args:
            batch: The evaluation batch, on the CPU.
            boxes: For each row, [N, 4], as x0, y0, x1, y1 in the pixels of the batch's images. N may differ by row.
            scores: For each row, [N]. Leave out the boxes that you do not want, since each may enlarge another.
            labels: For each row, [N].
            min_overlap: Boxes of one class from different tiles are one object if they share this much of the smaller
                one. That gets the box around both, and the higher score.
        """
        finished = []
        for number, key, row in _rows(batch):
            placed = restore_boxes(_on_cpu(boxes[number]).reshape(-1, 4), row) + np.tile(row[TILE_CORNER][::-1], 2)
            tile = np.full(len(placed), row[TILE_NUMBER])
            by_tile = self._boxes.setdefault(key, {})
            by_tile[int(row[TILE_NUMBER])] = np.column_stack(
                [placed, _on_cpu(scores[number]), _on_cpu(labels[number]), tile]
            )
            if len(by_tile) == row[TILE_COUNT]:
                found = _merged(
                    np.concatenate([by_tile[number] for number in sorted(self._boxes.pop(key))]), min_overlap
                )
                corners, best, classes = found[:, :4].astype(np.float32), found[:, 4].astype(np.float32), found[:, 5]
                finished.append(_whole(key, row)._replace(boxes=corners, scores=best, labels=classes.astype(np.int64)))
        return finished


def _on_cpu(values: Any) -> np.ndarray:
    try:
        return np.asarray(values)
    except (TypeError, ValueError, RuntimeError) as error:
        raise DataError("A Stitcher takes arrays. From PyTorch, pass values.detach().float().cpu().") from error


def _rows(batch: Mapping[str, Any]) -> Iterator[tuple[int, tuple[int, int], _Row]]:
    """Each row that is no padding: its number, its image's source and first tile, and its small fields."""
    needed = (*TILE_FIELDS, CORNERS, "index", "valid")
    if not batch.keys() >= set(needed):
        raise DataError(f"A Stitcher needs an evaluation batch of @select.tiles, with the fields {', '.join(needed)}.")
    fields = {name: _on_cpu(batch[name]) for name in (*needed, "source") if name in batch}
    for number in np.flatnonzero(fields["index"] >= 0).tolist():
        row = {name: values[number] for name, values in fields.items()}
        if not row["valid"]:
            raise DataError(
                f"The tile {row['index']} is a bad record, so its image cannot be finished. Mend it, or leave the "
                "image out with @select.exclude()."
            )
        if "file_name" in batch:
            row["file_name"] = batch["file_name"][number]
        yield number, (int(row.get("source", 0)), int(row["index"] - row[TILE_NUMBER])), row


def _whole(key: tuple[int, int], row: Mapping[str, Any]) -> WholeImage:
    return WholeImage(key[1], row.get("file_name"))


def _unresized(prediction: np.ndarray, corners: np.ndarray) -> np.ndarray:
    """A prediction without what the evaluation steps padded, at its tile's own size."""
    (width, height), first, last = np.rint([corners[2, :2], corners[0, 2:], corners[2, 2:]]).astype(int)
    is_upright = (first < last).all() and corners[0, 3] == corners[1, 3]
    if not is_upright or (first < 0).any() or (last > prediction.shape[1::-1]).any():
        raise DataError(
            "The evaluation steps crop or turn the tiles, so those do not cover their image. Only resize or pad."
        )
    shown = prediction[first[1] : last[1], first[0] : last[0]]
    if shown.shape[:2] == (height, width):
        return shown
    return restore_size(shown, shown.shape[:2], (height, width), align_corners=False)


class _Canvas:
    """One image's predictions so far."""

    def __init__(self, size: list[int], tile: np.ndarray) -> None:
        self._has_ids = tile.dtype.kind in "iub"
        self._values = _zeros([*size, *tile.shape[2:]], tile.dtype if self._has_ids else np.dtype(np.float32))
        self._weights = _zeros(size, np.dtype(np.float32))  # their sum or, for ids, the highest
        self.seen: set[int] = set()

    def add(self, number: int, tile: np.ndarray, corner: list[int]) -> None:
        if number in self.seen:
            return
        self.seen.add(number)
        place = tuple(slice(start, start + side) for start, side in zip(corner, tile.shape, strict=False))
        down, across = (np.minimum(np.arange(side) + 1, side - np.arange(side)) for side in tile.shape[:2])
        weights = np.outer(down, across).astype(np.float32)
        if self._has_ids:
            is_nearer = weights > self._weights[place]
            self._values[place][is_nearer], self._weights[place][is_nearer] = tile[is_nearer], weights[is_nearer]
        else:
            self._values[place] += tile * (weights[..., None] if tile.ndim == 3 else weights)
            self._weights[place] += weights

    def result(self) -> np.ndarray:
        if not self._has_ids:
            self._values /= self._weights[..., None] if self._values.ndim == 3 else self._weights
        return self._values


def _zeros(shape: list[int], dtype: np.dtype) -> np.ndarray:
    if math.prod(shape) * dtype.itemsize <= _MOST_IN_MEMORY:
        return np.zeros(shape, dtype)
    with tempfile.TemporaryFile() as file:  # the map keeps it, and it has no name to leave behind
        return np.memmap(file, dtype, "w+", shape=tuple(shape))


def _merged(found: np.ndarray, min_overlap: float) -> np.ndarray:
    """Greedy merging of rows that hold a box, its score, its class and its tile. An object has one box in a tile."""
    found = found[np.argsort(-found[:, 4], kind="stable")]
    areas, is_free = np.prod(found[:, 2:4] - found[:, :2], 1), np.ones(len(found), bool)
    objects = []
    for number, best in enumerate(found):
        if not is_free[number]:
            continue
        is_free[number] = False
        merged, tiles = best.copy(), [best[6]]
        while True:  # a part that was cut off may reach only the box that has grown
            others = np.flatnonzero(is_free & (found[:, 5] == best[5]) & ~np.isin(found[:, 6], tiles))
            sides = np.minimum(found[others, 2:4], merged[2:4]) - np.maximum(found[others, :2], merged[:2])
            shared, own = np.prod(np.maximum(sides, 0), 1), np.prod(merged[2:4] - merged[:2])
            is_same = (shared > 0) & (shared >= min_overlap * np.minimum(areas[others], own))
            if not is_same.any():
                break
            nearest = others[np.argmax(np.where(is_same, shared / (areas[others] + own - shared + 1e-9), -1))]
            merged[:4] = [*np.minimum(merged[:2], found[nearest, :2]), *np.maximum(merged[2:4], found[nearest, 2:4])]
            is_free[nearest] = False
            tiles.append(found[nearest, 6])
        objects.append(merged)
    return np.reshape(objects, [-1, 7])
