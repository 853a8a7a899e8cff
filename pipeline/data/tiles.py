"""`TiledSplit`: a split in which each tile of each image is an example. Its examples look like any others."""

import functools
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import tensorflow as tf

from ginfeed.config.settings import Config
from ginfeed.data import image_sizes, tile_annotations
from ginfeed.registry.codecs import image_files, pillow_calls, raw_pixels
from ginfeed.registry.codecs.byte_strings import part
from ginfeed.registry.codecs.windows import Window
from ginfeed.registry.core import faults, notices
from ginfeed.registry.core.errors import DataError, MachineError
from ginfeed.registry.core.fields import (
    CROWDS,
    PER_PIXEL,
    TILE_CORNER,
    TILE_COUNT,
    TILE_NUMBER,
    WHOLE_SIZE,
    Kind,
    kind_by_name,
)
from ginfeed.registry.core.tensor_types import Example
from ginfeed.registry.geometry import annotations
from ginfeed.registry.selectors.tiles import Grid
from ginfeed.registry.sources import references, storage, tile_files
from ginfeed.registry.steps.samples import Samples
from ginfeed.registry.steps.source import TILE_SHIFT, Split

TILE_AT = ", tile at "  # in an origin, between the image's and the tile's corner

_OTHER_SIZE = "its file does not have the size that was listed for it. Mend its annotation, or load a new pipeline."
_DECODED_WHOLE = "Its files have no windows, so each tile takes as long as a whole image."
_TO_READ_WINDOWS = "Convert them to tiled TIFF, or write the tiles once with `ginfeed pack`."
_MAX_TILES = 2**31 - 1
_SLOW_RATIO = 16  # of an image's pixels to a tile's, from which decoding it whole for each tile is worth a warning


class TiledSplit(Split):
    """The tiles of `images`: image by image, and in each row by row. An image that cannot be read is one bad tile."""

    tile_counts: np.ndarray

    def __init__(self, images: Split, grid: Grid, config: Config) -> None:
        self.images, self.grid, self.scales = images, grid, config.field_scales
        self._kinds = {**images.kinds, **config.field_kinds}
        self.decoding = image_sizes.decoding_of(config)
        self.cutter = tile_files.Cutter(self.decoding)
        self.sizes = image_sizes.sizes_of(images, self.decoding)
        self._shapes = grid.shape(self.sizes)
        self.tile_counts = self._shapes.prod(1)
        self.starts = np.append(0, np.cumsum(self.tile_counts))
        if len(self) > _MAX_TILES:
            raise DataError(f"The images have {len(self):,} tiles, and the limit is {_MAX_TILES:,}. Take larger tiles.")
        with tf.init_scope():
            self._table = tf.constant(np.column_stack([self.starts[:-1], self.sizes, self._shapes]))
            self._starts = tf.constant(self.starts)
        self._is_jpeg = self._look_at_samples()

    def __len__(self) -> int:
        return int(self.starts[-1])

    def windows(self, image: int) -> np.ndarray:
        """[N, 4]: the top, left, height and width of each of an image's tiles."""
        rows, columns = np.divmod(np.arange(self.tile_counts[image]), self._shapes[image, 1])
        corners = self.grid.corners(np.stack([rows, columns], 1), self.sizes[image], np)
        return np.hstack([corners, np.broadcast_to(np.minimum(self.sizes[image], self.grid.size), corners.shape)])

    def describe(self, index: int) -> str:
        image = self._image_of(index)
        top, left = self.windows(image)[index - self.starts[image], :2]
        return f"{self.images.describe(image)}{TILE_AT}({top}, {left})"

    def describe_in_graph(self, index: tf.Tensor) -> tf.Tensor:
        return self.images.describe_in_graph(self._images_of(index[None])[0])

    def check_storage(self, index: int) -> None:
        self.images.check_storage(self._image_of(index))

    @property
    def kinds(self) -> Mapping[str, Kind]:
        return self.images.kinds

    def kind(self, field: str) -> Kind:
        return self._kinds.get(field) or kind_by_name(field)

    @property
    def keypoint_pairs(self) -> Sequence[tuple[int, int]] | None:
        return self.images.keypoint_pairs

    def labels(self) -> np.ndarray | None:
        labels = self.images.labels()
        return None if labels is None else np.repeat(labels, self.tile_counts, 0)

    def box_counts(self) -> np.ndarray | None:
        """With jitter, those that a tile can reach."""
        if self.images.box_counts() is None:
            return None
        counts = []
        for image, (boxes, is_crowd) in enumerate(tile_annotations.boxes_by_image(self.images, self.sizes, CROWDS)):
            reach = self.windows(image) + self.grid.jitter * np.array([-1, -1, 2, 2])
            counts += [(len(inside), is_crowd[inside].sum()) for inside in tile_annotations.in_windows(boxes, reach)]
        return np.array(counts, np.int64)

    def read(self, indices: tf.Tensor) -> Example:
        images = self._images_of(indices)
        first, size, shape = tf.split(tf.gather(self._table, images), [1, 2, 2], 1)
        number = indices - first[:, 0]
        places = tf.stack([number // shape[:, 1], number % shape[:, 1]], 1)
        tile = {TILE_CORNER: self.grid.corners(places, size, tf), WHOLE_SIZE: size, TILE_NUMBER: number}
        return {**self.images.read(images), **tile, TILE_COUNT: shape[:, 0] * shape[:, 1]}

    def fetch(self, row: Example) -> Example:
        tile = {name: row[name] for name in (TILE_CORNER, WHOLE_SIZE, TILE_NUMBER, TILE_COUNT)}
        example = dict(self.images.fetch({name: x for name, x in row.items() if name not in (*tile, TILE_SHIFT)}))
        size = tile[WHOLE_SIZE]
        sides = tf.minimum(size, self.grid.size)
        if TILE_SHIFT in row:
            tile[TILE_CORNER] = tf.clip_by_value(
                tile[TILE_CORNER] + tf.cast(row[TILE_SHIFT], tf.int64), 0, size - sides
            )
        window = tf.concat([tile[TILE_CORNER], sides], 0)
        if "boxes" in example or annotations.SIZE in example:
            example = tile_annotations.cut(example, size, window, self.kind, self._orientation_of(example))
        for name in [name for name in example if self.kind(name) in PER_PIXEL]:
            scale = self.scales.get(name, 1)
            example[name] = self._cut(name, example[name], size * scale, window * scale)
        return example | tile

    def _cut(self, name: str, stored: tf.Tensor, size: tf.Tensor, window: tf.Tensor) -> tf.Tensor:
        if stored.dtype != tf.string:
            message = f"its {name} and its image differ in size. Give them one size, or bind FIELD_SCALES."
            with image_files.asserting(tf.reduce_all(tf.shape(stored, tf.int64)[:2] == size), message):
                top, left, height, width = tf.unstack(window)
                return stored[top : top + height, left : left + width]
        cut = self.cutter.mask if self.kind(name) == "mask" else self.cutter.image

        def in_python() -> tf.Tensor:
            function = functools.partial(_file_or_error, cut, name)
            file, error = pillow_calls.call(function, [stored, size, window], [tf.string, tf.string])
            with image_files.asserting(tf.reshape(error == b"", []), error):
                return tf.reshape(file, [])

        return self._of_jpeg(stored, size, window, in_python) if name in self._is_jpeg else in_python()

    def _of_jpeg(
        self, stored: tf.Tensor, size: tf.Tensor, window: tf.Tensor, otherwise: Callable[[], tf.Tensor]
    ) -> tf.Tensor:
        """A JPEG is read whole, but decoded only as far as its window needs."""
        data = references.content_in_graph(stored)

        def decoded() -> tf.Tensor:
            opened = image_files.open_image(data, dct="accurate", apply_exif=self.decoding.apply_exif)
            with image_files.asserting(tf.reduce_all(tf.cast(opened.size, tf.int64) == size), _OTHER_SIZE):
                top, left, height, width = tf.unstack(tf.cast(window, tf.int32))
            patch = image_files.read(opened, (top, left, height, width), dct="accurate")
            return raw_pixels.encode_in_graph(patch.crop(top, left, height, width))

        is_jpeg = part(data, 0, len(image_files.JPEG_START)) == image_files.JPEG_START
        return tf.cond(is_jpeg & (size[0] > 0), decoded, otherwise)

    def _orientation_of(self, example: Example) -> tf.Tensor | None:
        if annotations.AS_STORED not in example or not self.decoding.apply_exif or example["image"].dtype != tf.string:
            return None
        return image_files.orientation(references.content_in_graph(example["image"]))

    def _look_at_samples(self) -> set[str]:
        """Warns of large files that have no windows, and gives the fields whose files are JPEGs in colour."""
        are_jpegs: dict[str, bool] = {}
        is_large = np.median(self.sizes.prod(1)) >= _SLOW_RATIO * np.prod(self.grid.size) if len(self.sizes) else False
        for _, fields in Samples(self.images).examples():
            for name, file in fields.items():
                if self.kind(name) not in PER_PIXEL or not isinstance(file, bytes):
                    continue
                with faults.skipping_bad_record():
                    is_plain = self.kind(name) == "image" and not storage.needs_python(references.path_in(file) or "")
                    are_jpegs[name] = are_jpegs.get(name, True) and is_plain and tile_files.is_rgb_jpeg(file)
                    if is_large and not tile_files.has_windows(file):
                        notices.warn("no_windows", name, _DECODED_WHOLE, _TO_READ_WINDOWS)
        return {name for name, are_all in are_jpegs.items() if are_all}

    def _image_of(self, index: int) -> int:
        return int(np.searchsorted(self.starts, index, "right")) - 1

    def _images_of(self, indices: tf.Tensor) -> tf.Tensor:
        return tf.searchsorted(self._starts, indices, "right", tf.int64) - 1


class FirstTiles(Split):
    """A pack of tiles as its images: the first tile of each stands for it, in slices and selectors."""

    def __init__(self, tiles: Split, counts: np.ndarray) -> None:
        self._tiles, self._firsts = tiles, np.cumsum(counts) - counts

    def __len__(self) -> int:
        return len(self._firsts)

    def describe(self, index: int) -> str:
        return self._tiles.describe(int(self._firsts[index]))

    def read(self, indices: tf.Tensor) -> Example:
        return self._tiles.read(tf.gather(self._firsts, indices))

    def fetch(self, row: Example) -> Example:
        return self._tiles.fetch(row)

    def labels(self) -> np.ndarray | None:
        labels = self._tiles.labels()
        return None if labels is None else labels[self._firsts]


def _file_or_error(
    cut: Callable[[bytes, tuple[int, int], Window], bytes], name: str, file: bytes, size: np.ndarray, window: np.ndarray
) -> tuple[bytes, str]:
    try:
        return cut(file, (int(size[0]), int(size[1])), Window(*window.tolist())), ""
    except MachineError:
        raise
    except DataError as failure:
        return b"", f"its {name} cannot be read: {failure}"
