"""`FileSplit`, the split that reads any manifest."""

import bisect
import copy
import functools
import itertools
import os
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
import tensorflow as tf

from ginfeed.registry.codecs import pillow_calls, pillow_masks
from ginfeed.registry.core import faults
from ginfeed.registry.core.errors import DataError, MachineError
from ginfeed.registry.core.fields import CROWDS, INSTANCE_MASKS, Kind, kind_by_name
from ginfeed.registry.core.tensor_types import Example
from ginfeed.registry.geometry import annotations
from ginfeed.registry.sources import columns, object_stores, references, storage
from ginfeed.registry.sources.file_sizes import UNKNOWN, FileSizes
from ginfeed.registry.sources.manifest import DRAWN_MASK, FRAMES, MORE_MASKS, Manifest
from ginfeed.registry.sources.packed_strings import PackedStrings
from ginfeed.registry.steps.source import Split

_MISSING = "its file is missing or empty."
_BOX_SPAN, _ROOT, _DOWNLOADED = "/box_span", "/root", "/downloaded"  # in the rows of `read`


class _Part(NamedTuple):
    """The examples of one manifest."""

    rows: range
    root: str
    sizes: FileSizes


class FileSplit(Split):
    """The examples of a manifest, in tensors. A file that has another size than in `sizes` is a bad record.

    With `gives_references`, it reads no file, and gives `references` instead: a vector of them for a clip's frames.
    """

    def __init__(
        self,
        manifest: Manifest,
        sizes: FileSizes,
        keypoint_pairs: Sequence[tuple[int, int]] | None = None,
        *,
        gives_references: bool = False,
    ) -> None:
        self._gives_references = gives_references
        self._parts = [_Part(range(len(manifest)), manifest.root, sizes)]
        self._files, self._in_fractions, self._keypoint_pairs = manifest.files, manifest.in_fractions, keypoint_pairs
        self._optional = tuple(field for field in manifest.files if not manifest.has_file(field).all())
        texts = (DRAWN_MASK, MORE_MASKS, *(FRAMES + field for field in manifest.files))
        self._texts = [name for name in texts if name in manifest]
        strings = [*manifest.files, *self._texts]
        self._strings = {name: PackedStrings.of(manifest.table[name]) for name in strings}
        self._values = {name: tf.constant(manifest.values(name)) for name in manifest.value_fields}
        self._per_box = {
            name: tf.constant(manifest.values(name)) for name in manifest.box_fields if name != INSTANCE_MASKS
        }
        self._box_bounds = tf.constant(np.append(0, np.cumsum(manifest.box_counts()))) if self._per_box else None
        if INSTANCE_MASKS in manifest:
            self._strings[INSTANCE_MASKS] = PackedStrings.of(columns.items_of(manifest.table[INSTANCE_MASKS]))
        self._size_tables: dict[str, tf.Tensor] = {}
        self._num_measured = 0
        with tf.init_scope():
            self._needs_python = bool(len(manifest)) and storage.needs_python(manifest.root or manifest.paths()[0])

    @property
    def form(self) -> Hashable:
        """Equal for splits that can be `joined`."""
        specs = [(name, each.dtype, tuple(each.shape[1:])) for name, each in (self._values | self._per_box).items()]
        return self._optional, self._in_fractions, self._needs_python, frozenset(specs), frozenset(self._strings)

    @classmethod
    def joined(cls, splits: Sequence[Self]) -> Self:
        """The examples of splits of one `form`, in turn. Reading them takes no branch for each."""
        joined, parts = copy.copy(splits[0]), list[_Part]()
        for part in (part for split in splits for part in split._parts):
            start = parts[-1].rows.stop if parts else 0
            parts.append(part._replace(rows=range(start, start + len(part.rows))))
        joined._parts, joined._size_tables, joined._num_measured = parts, {}, 0
        joined._strings = {name: PackedStrings.joined([s._strings[name] for s in splits]) for name in joined._strings}
        joined._values = {name: tf.concat([split._values[name] for split in splits], 0) for name in joined._values}
        joined._per_box = {name: tf.concat([split._per_box[name] for split in splits], 0) for name in joined._per_box}
        if joined._per_box:
            counts = np.concatenate([np.diff(np.asarray(split._box_bounds)) for split in splits])
            joined._box_bounds = tf.constant(np.append(0, np.cumsum(counts)))
        return joined

    def mapped(self, function: Callable[[Example], Example]) -> Self:
        """The split with `function` of its values and its boxes. It gets whole columns, and works on each element."""
        mapped, changed = copy.copy(self), function(self._values | self._per_box)
        mapped._values = {name: changed.pop(name) for name in self._values}
        mapped._per_box, mapped._size_tables, mapped._num_measured = changed, {}, 0
        return mapped

    def __len__(self) -> int:
        return self._parts[-1].rows.stop

    def describe(self, index: int) -> str:
        root = self._part_of(index).root
        paths = [root + path for path in (self._strings[field][index] for field in self._own_files) if path]
        return " with ".join(os.fsencode(path).decode(errors="backslashreplace") for path in paths)

    def describe_in_graph(self, index: tf.Tensor) -> tf.Tensor:
        paths = self._strings["image"]
        return self._roots_of(index[None])[0] + paths.at(paths.spans(index))

    def files_called(self, names: Collection[str]) -> Iterator[tuple[int, str]]:
        """The index and the path of each example that has a file with one of these names."""
        for field in self._own_files:
            for index, path in enumerate(self._strings[field]):
                if path.rpartition("/")[2] in names:
                    yield index, self._part_of(index).root + path

    @property
    def has_only_local_files(self) -> bool:
        """Whether each image, mask and dense field is one file on this machine, which is read whole."""
        is_remote = storage.is_remote(self._parts[0].root or self._strings["image"][0])
        return not is_remote and not self._optional and not self._texts and not self._gives_references

    def contents(self, index: int) -> dict[str, bytes]:
        """The bytes of each of an example's files. Outside a graph, this is many times as fast as `fetch`."""
        root = self._part_of(index).root
        return {field: storage.read_bytes(root + self._strings[field][index]) for field in self._files}

    def check_storage(self, index: int) -> None:
        """A folder that is gone, or empty, was unmounted or moved."""
        root = self._part_of(index).root
        if root and not storage.is_remote(root) and not (os.path.isdir(root) and os.listdir(root)):
            raise MachineError(f"{root} is gone, or empty. Was it unmounted or moved?\n{faults.RESUME}")

    def read(self, indices: tf.Tensor) -> Example:
        """A file's field is int64 [B, 3]: the span of its path, and its size."""
        rows = {name: tf.gather(values, indices) for name, values in self._values.items()}
        for name in self._texts:
            rows[name] = self._strings[name].spans(indices)
        for field in self._files:
            rows[field] = tf.concat([self._strings[field].spans(indices), self._sizes_of(field, indices)[:, None]], 1)
            if (
                self._needs_python and not self._gives_references
            ):  # here the requests overlap, and a store's failure is no bad record
                data = tf.numpy_function(functools.partial(self._download, field), [indices], tf.string, stateful=False)
                rows[field + _DOWNLOADED] = tf.ensure_shape(data, indices.shape)
        if self._box_bounds is not None:
            rows[_BOX_SPAN] = tf.gather(self._box_bounds, indices[:, None] + [0, 1])
        if len(self._parts) > 1:
            rows[_ROOT] = self._roots_of(indices)
        return rows

    def fetch(self, row: Example) -> Example:
        example = {name: row[name] for name in self._values}
        root = row.get(_ROOT, os.fsencode(self._parts[0].root))
        paths = {field: self._strings[field].at(row[field]) for field in self._files}
        for field, path in paths.items():
            example[field] = self._file(row, field, root, path)
        if DRAWN_MASK in row and "mask" not in self._files and not self._optional:
            example["mask"] = self._drawn(row)
        if MORE_MASKS in row:
            example["mask"] = _joined_mask(example["mask"], root, self._strings[MORE_MASKS].at(row[MORE_MASKS]))
        example["file_name"] = paths["image"]
        if _BOX_SPAN not in row:
            return example
        boxes = tf.range(row[_BOX_SPAN][0], row[_BOX_SPAN][1])
        example |= {name: tf.gather(values, boxes) for name, values in self._per_box.items()}
        if INSTANCE_MASKS in self._strings:
            masks = self._strings[INSTANCE_MASKS]
            example[INSTANCE_MASKS] = tf.ensure_shape(masks.at(masks.spans(boxes)), [None])
        return annotations.marked(example, in_fractions=self._in_fractions)

    @property
    def kinds(self) -> Mapping[str, Kind]:
        """A column is a plain value, even if it has a name such as `has_mask`."""
        return {field: "other" for field in self._values if kind_by_name(field) in ("image", "mask")}

    @property
    def keypoint_pairs(self) -> Sequence[tuple[int, int]] | None:
        return self._keypoint_pairs

    @property
    def has_masks(self) -> bool:
        return DRAWN_MASK in self._strings or any(kind_by_name(field) == "mask" for field in self._files)

    def labels(self) -> np.ndarray | None:
        return self._values["label"].numpy() if "label" in self._values else None

    def box_counts(self) -> np.ndarray | None:
        if self._box_bounds is None:
            return None
        bounds = self._box_bounds.numpy()
        is_crowd = self._per_box[CROWDS].numpy() if CROWDS in self._per_box else np.zeros(bounds[-1], bool)
        return np.stack([np.diff(bounds), np.diff(np.append(0, np.cumsum(is_crowd))[bounds])], 1)

    def listed(self, field: str) -> np.ndarray | None:
        """A column's value for each example or, for a field of boxes, for each box. None if there is no such column."""
        column = (self._values | self._per_box).get(field)
        return None if column is None else column.numpy()

    @property
    def has_boxes_in_fractions(self) -> bool:
        return self._in_fractions

    def paths(self, field: str = "image") -> list[str]:
        """Each example's file of a field, or '' if it has none."""
        if field not in self._files:
            return [""] * len(self)
        paths = iter(self._strings[field])
        return [path and part.root + path for part in self._parts for path in itertools.islice(paths, len(part.rows))]

    @property
    def _own_files(self) -> list[str]:
        """The image, and then each other file that is not a previous frame's."""
        fields = sorted(self._files, key=lambda field: (field != "image", field != "mask", field))
        return [field for field in fields if not field.startswith("prev_")]

    def _part_of(self, index: int) -> _Part:
        return self._parts[bisect.bisect(self._parts, index, key=lambda part: part.rows.stop)]

    def _roots_of(self, indices: tf.Tensor) -> tf.Tensor:
        ends = np.array([part.rows.stop for part in self._parts], np.int64)
        roots = [os.fsencode(part.root) for part in self._parts]
        return tf.gather(roots, tf.searchsorted(ends, indices, side="right"))

    def _drawn(self, row: Example) -> tf.Tensor:
        return self._strings[DRAWN_MASK].at(row[DRAWN_MASK])

    def _file(self, row: Example, field: str, root: tf.Tensor | bytes, path: tf.Tensor) -> tf.Tensor:
        has_frames = FRAMES + field in row

        def stored() -> tf.Tensor:
            if not has_frames:
                return self._read_file(row, field, root + path)
            texts = tf.raw_ops.StringSplitV2(
                input=self._strings[FRAMES + field].at(row[FRAMES + field])[None], sep="\0"
            )
            return references.to(root + texts.values[0] + texts.values[2:] + texts.values[1])

        if field not in self._optional:
            return stored()
        return tf.cond(path == b"", lambda: self._drawn(row)[None] if has_frames else self._drawn(row), stored)

    def _read_file(self, row: Example, field: str, path: tf.Tensor) -> tf.Tensor:
        size = tf.unstack(row[field])[2]
        if self._gives_references:
            return references.to(path, size)
        if self._needs_python:
            data = _checked(row[field + _DOWNLOADED], row[field + _DOWNLOADED] != b"", _MISSING)
        else:
            data = tf.io.read_file(path)
        return _checked(
            data, (size == UNKNOWN) | (size == tf.cast(tf.strings.length(data), tf.int64)), references.CHANGED
        )

    def _download(self, field: str, indices: np.ndarray) -> np.ndarray:
        def content(index: int) -> bytes:
            path = self._strings[field].as_texts[index]
            try:
                return storage.read_bytes(self._part_of(index).root + path) if path else b""
            except MachineError:
                raise
            except DataError:
                return b""

        return np.array(object_stores.in_parallel(content, indices.tolist()), object)

    def _sizes_of(self, field: str, indices: tf.Tensor) -> tf.Tensor:
        """Those of a large split are known only to the streams that start after the fingerprint is taken."""
        count = sum(map(len, {id(part.sizes): part.sizes for part in self._parts}.values()))
        if count > max(self._num_measured, len(self) // 2):  # a sample is worth no table
            with tf.init_scope():
                self._size_tables = {name: tf.constant(self._known_sizes(name)) for name in self._files}
            self._num_measured = count
        if not self._size_tables:
            return tf.ones_like(indices, tf.int64) * UNKNOWN
        return tf.gather(self._size_tables[field], indices)

    def _known_sizes(self, field: str) -> np.ndarray:
        paths = iter(self._strings[field])
        return np.concatenate(
            [part.sizes.known(part.root, itertools.islice(paths, len(part.rows))) for part in self._parts]
        )


def _checked(data: tf.Tensor, condition: tf.Tensor, message: str | tf.Tensor) -> tf.Tensor:
    with tf.control_dependencies([tf.raw_ops.Assert(condition=condition, data=[message])]):
        return tf.identity(data)


def _joined_mask(first: tf.Tensor, root: tf.Tensor | bytes, others: tf.Tensor) -> tf.Tensor:
    """One file for a mask that has `others`, which is a cell of `MORE_MASKS`."""

    def join(first: bytes, root: bytes, others: bytes) -> tuple[bytes, str]:
        try:
            files = [storage.read_bytes(os.fsdecode(root + path)) for path in others.split(b"\0")]
            return pillow_masks.joined([references.content(first), *files]), ""
        except MachineError:
            raise
        except DataError as error:
            return b"", str(error)

    def joined() -> tf.Tensor:
        data, error = pillow_calls.call(join, [first, root, others], [tf.string, tf.string])
        return _checked(tf.reshape(data, []), tf.reshape(error == b"", []), error)

    return tf.cond(others == b"", lambda: first, joined)
