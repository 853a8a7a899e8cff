"""`BoxTable`, the boxes of many images, and `BoxSplit`, the `FileSplit` whose images have them.

Boxes may be in pixels or in fractions of the image. No image is opened here: fractions are scaled after decoding, as
`geometry/annotations.py` describes.
"""

import hashlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from ginfeed.registry.core import notices
from ginfeed.registry.core.fields import CROWDS, INSTANCE_MASKS, Example
from ginfeed.registry.geometry import annotations
from ginfeed.registry.sources.files import box_masks
from ginfeed.registry.sources.files.file_sizes import FileSizes
from ginfeed.registry.sources.files.file_split import FileSplit, PackedPaths

# These always come with boxes, since a box that evaluation skips must not be taken for an ordinary one.
_FLAGS = (CROWDS, "boxes_difficult")


class BoxTable(NamedTuple):
    """The boxes of a split's images, as columns with a row for each box."""

    spans: np.ndarray  # int64 [images, 2]: each image's first row, and the row after its last
    per_box: Mapping[str, np.ndarray]  # `boxes`, float32 x0, y0, x1, y1; `boxes_label`, int32; `keypoints`; `boxes_*`
    class_names: Sequence[str] | None = None  # what `boxes_label` counts
    sizes: np.ndarray | None = None  # int32 [images, 2]: the annotated height and width, or zeros where unknown
    in_fractions: bool = False  # of the image's width and height, instead of pixels
    mask_text: tf.Tensor | None = None  # the encoded masks, in which `boxes_mask` has each one's start and length

    def of_images(self, order: np.ndarray) -> "BoxTable":
        """The table of the images at these places, with its rows in their order."""
        starts, ends = self.spans[order].T
        spans = spans_of(ends - starts)
        rows = np.repeat(ends - spans[:, 1], ends - starts) + np.arange((ends - starts).sum())
        per_box = {name: column[rows] for name, column in self.per_box.items()}
        return self._replace(spans=spans, per_box=per_box, sizes=None if self.sizes is None else self.sizes[order])


def spans_of(counts: Sequence[int] | np.ndarray) -> np.ndarray:
    """`BoxTable.spans` for images that have these numbers of boxes, whose rows are in the images' order."""
    ends = np.cumsum(counts, dtype=np.int64)
    return np.stack([ends - np.asarray(counts, np.int64), ends], 1)


class BoxSplit(FileSplit):
    """A split whose examples are files on disk, with boxes.

    Args:
        root: The folder that `paths` start from, or '' if they are absolute.
        paths: The paths of all files.
        files: For each field that is a file, such as `image`: each example's index into `paths`.
        columns: For each other field that has one value an example: those values.
        table: The boxes, with a span for each example.
        fields: The fields that were asked for, which choose among the table's columns. None takes them all.
        keypoint_pairs: The left and right keypoints, if the data names them.
    """

    def __init__(
        self,
        root: str,
        paths: PackedPaths,
        files: Mapping[str, np.ndarray],
        columns: Mapping[str, np.ndarray],
        table: BoxTable,
        fields: Sequence[str] | None = None,
        keypoint_pairs: Sequence[tuple[int, int]] | None = None,
    ) -> None:
        self._keypoint_pairs = keypoint_pairs
        wanted = table.per_box if fields is None else {*fields, *_FLAGS} if "boxes" in fields else ()
        self._per_box = {name: tf.constant(rows) for name, rows in table.per_box.items() if name in wanted}
        if table.per_box and not wanted and "label" in (fields or ()) and "label" not in columns:
            text = "Its images have boxes and no labels, but the pipeline asks for labels and no boxes."
            notices.warn("unread_annotations", root, text, "To read the boxes, load 'detection.gin'.")
        self._in_fractions, self._mask_text = table.in_fractions, table.mask_text
        spans = {"box_span": table.spans} if self._per_box else {}
        sizes = {} if table.sizes is None else {annotations.SIZE: table.sizes}
        super().__init__(root, paths, files, {**columns, **spans, **sizes})

    def fetch(self, row: Example) -> Example:
        example = super().fetch(row)
        if (span := example.pop("box_span", None)) is None:
            return example
        example |= {name: tf.gather(rows, tf.range(span[0], span[1])) for name, rows in self._per_box.items()}
        if self._mask_text is not None and INSTANCE_MASKS in example:
            example[INSTANCE_MASKS] = box_masks.at(self._mask_text, example[INSTANCE_MASKS])
        return annotations.marked(example, in_fractions=self._in_fractions)

    @property
    def keypoint_pairs(self) -> Sequence[tuple[int, int]] | None:
        return self._keypoint_pairs

    def box_counts(self) -> np.ndarray | None:
        if not self._per_box:
            return None
        starts, ends = self._columns["box_span"].numpy().T
        is_crowd = self._per_box[CROWDS].numpy() if CROWDS in self._per_box else np.zeros(ends.max(initial=0), bool)
        crowds_before = np.append(0, np.cumsum(is_crowd))
        return np.stack([ends - starts, crowds_before[ends] - crowds_before[starts]], 1)

    def identity(self, sizes: FileSizes) -> str:
        digest = hashlib.sha256(super().identity(sizes).encode() + b"fractions" * self._in_fractions)
        for name, rows in sorted(self._per_box.items()):
            digest.update(name.encode() + tf.io.serialize_tensor(rows).numpy())
        if self._mask_text is not None:
            digest.update(self._mask_text.numpy())
        return digest.hexdigest()
