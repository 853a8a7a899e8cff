"""`FileSplit`, the split that `folder:`, `csv:` and `coco:` all return."""

import functools
import hashlib
import io
import itertools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Self

import numpy as np
import tensorflow as tf

from ginfeed.registry.core import faults
from ginfeed.registry.core.errors import DataError, MachineError
from ginfeed.registry.core.fields import Example, Kind, kind_by_name
from ginfeed.registry.sources import filesystem, object_stores
from ginfeed.registry.sources.files import listing
from ginfeed.registry.sources.files.file_sizes import UNKNOWN, FileSizes
from ginfeed.registry.sources.object_stores import StoreError
from ginfeed.registry.steps.source import Split

_CHANGED = "its file has changed in size since this pipeline opened the data. To use it as it is, load a new pipeline."
_MISSING = "its file is missing or empty."
_DOWNLOADED = "/downloaded"
_PATHS_AT_ONCE = 4096


class PackedPaths(Sequence[str]):
    """Many paths packed into one string tensor, which takes a third of the memory of a string for each."""

    def __init__(self, chunks: Iterable[Sequence[str]]) -> None:
        text, lengths = io.BytesIO(), [np.zeros(1, np.int32)]
        for chunk in chunks:
            encoded = [path.encode(*listing.FS_ENCODING) for path in chunk]
            text.write(b"".join(encoded))
            lengths.append(np.fromiter(map(len, encoded), np.int32, len(encoded)))
        self._text = tf.constant(np.array(text.getvalue(), object))  # bare bytes would be copied four times
        text.close()
        self._ends = tf.constant(np.cumsum(np.concatenate(lengths), dtype=np.int64))

    def __len__(self) -> int:
        return self._ends.shape[0] - 1

    def __iter__(self) -> Iterator[str]:
        text, ends = self._text.numpy(), self._ends.numpy()
        for first in range(0, len(self), _PATHS_AT_ONCE):
            spans = itertools.pairwise(ends[first : first + _PATHS_AT_ONCE + 1].tolist())
            yield from [text[start:end].decode(*listing.FS_ENCODING) for start, end in spans]

    def __getitem__(self, index: int) -> str:  # type: ignore[override]
        return os.fsdecode(self.text(self.spans(tf.constant(index, tf.int64))).numpy())

    def at(self, indices: np.ndarray) -> list[str]:
        """These paths. It runs no op, so a graph's callback can use it."""
        text, ends = self._arrays
        return [os.fsdecode(text[ends[index] : ends[index + 1]]) for index in indices.tolist()]

    @functools.cached_property
    def _arrays(self) -> tuple[bytes, np.ndarray]:
        return self._text.numpy(), self._ends.numpy()

    def spans(self, indices: tf.Tensor) -> tf.Tensor:
        """int64 [..., 2]: where each of these paths starts and ends in the string."""
        return tf.gather(self._ends, indices[..., None] + [0, 1])

    def text(self, span: tf.Tensor) -> tf.Tensor:
        """The path at one of `spans`."""
        return self.between(*tf.unstack(span))

    def between(self, start: tf.Tensor, end: tf.Tensor) -> tf.Tensor:
        return tf.raw_ops.Substr(input=self._text, pos=start, len=end - start)


class FileSplit(Split):
    """A split whose examples are files on disk.

    Args:
        root: The folder that `paths` start from, or '' if they are absolute.
        paths: The paths of all files.
        files: For each field that is a file, such as `image`: each example's index into `paths`.
        columns: For each other field, such as `label`: each example's value.
    """

    def __init__(
        self, root: str, paths: PackedPaths, files: Mapping[str, np.ndarray], columns: Mapping[str, np.ndarray]
    ) -> None:
        self._prefix, self._paths = filesystem.join(root, "") if root else "", paths
        self._files = {field: tf.constant(path_indices, tf.int32) for field, path_indices in files.items()}
        self._columns = {field: tf.constant(values) for field, values in columns.items()}
        self._sizes, self._size_table, self._num_measured = FileSizes(), None, 0
        with tf.init_scope():
            self._needs_python = bool(paths) and filesystem.needs_python(self._prefix or paths[0])

    def held_to(self, sizes: FileSizes) -> Self:
        """The split as a source opens it: a file that has another size than in `sizes` is a bad record."""
        sizes.on_opening(self._prefix, self._paths)
        self._sizes = sizes
        return self

    def __len__(self) -> int:
        return self._files["image"].shape[0]

    @property
    def own_files(self) -> list[tf.Tensor]:
        """For the image, and then each other file that is not a previous frame's: each example's index of its path."""
        fields = sorted(self._files, key=lambda field: (field != "image", field != "mask", field))
        return [self._files[field] for field in fields if not field.startswith("prev_")]

    def describe(self, index: int) -> str:
        spans = [self._paths.spans(path_indices[index]) for path_indices in self.own_files]
        paths = [os.fsencode(self._prefix) + self._paths.text(span).numpy() for span in spans]
        return " with ".join(path.decode(errors="backslashreplace") for path in paths)

    def describe_in_graph(self, index: tf.Tensor) -> tf.Tensor:
        return os.fsencode(self._prefix) + self._paths.text(self._paths.spans(self._files["image"][index]))

    def check_storage(self, index: int) -> None:
        """A folder that is gone, or empty, was unmounted or moved."""
        is_local = self._prefix and "://" not in self._prefix
        if is_local and not (os.path.isdir(self._prefix) and os.listdir(self._prefix)):
            raise MachineError(f"{self._prefix} is gone, or empty. Was it unmounted or moved?\n{faults.RESUME}")

    def read(self, indices: tf.Tensor) -> Example:
        """A file's field is int64 [B, 3]: the span of its path, and its size."""
        rows = {}
        for field, path_indices in self._files.items():
            places = tf.gather(path_indices, indices)
            rows[field] = tf.concat([self._paths.spans(places), self._sizes_at(places)[..., None]], -1)
            if self._needs_python:  # here the requests overlap, and a store's failure is no bad record
                data = tf.numpy_function(self._download, [places], tf.string, stateful=False)
                rows[field + _DOWNLOADED] = tf.ensure_shape(data, indices.shape)
        return {**rows, **{field: tf.gather(values, indices) for field, values in self._columns.items()}}

    def fetch(self, row: Example) -> Example:
        files, paths, row = {}, {}, dict(row)
        for field in self._files:
            start, end, size = tf.unstack(row[field])
            paths[field] = self._paths.between(start, end)
            if self._needs_python:
                data = row.pop(field + _DOWNLOADED)
                with tf.control_dependencies([tf.raw_ops.Assert(condition=data != b"", data=[_MISSING])]):
                    data = tf.identity(data)
            else:
                data = tf.io.read_file(os.fsencode(self._prefix) + paths[field])
            is_same = (size == UNKNOWN) | (size == tf.cast(tf.strings.length(data), tf.int64))
            with tf.control_dependencies([tf.raw_ops.Assert(condition=is_same, data=[_CHANGED])]):
                files[field] = tf.identity(data)
        return {**row, **files, "file_name": paths["image"]}

    def _download(self, places: np.ndarray) -> np.ndarray:
        def content(path: str) -> bytes:
            try:
                return filesystem.read_bytes(self._prefix + path)
            except StoreError:
                raise
            except DataError:
                return b""

        return np.array(object_stores.in_parallel(content, self._paths.at(places)), object)

    def _sizes_at(self, places: tf.Tensor) -> tf.Tensor:
        """Those of a large split are known only to the streams that start after the fingerprint is taken."""
        if (count := len(self._sizes)) > max(self._num_measured, len(self._paths) // 2):  # a sample is worth no table
            with tf.init_scope():
                self._size_table = tf.constant(self._sizes.known(self._prefix, self._paths))
            self._num_measured = count
        if self._size_table is None:
            return tf.ones_like(places, tf.int64) * UNKNOWN
        return tf.gather(self._size_table, places)

    @property
    def kinds(self) -> Mapping[str, Kind]:
        """A column is a plain value, even if it has a name such as `has_mask`."""
        return {field: "other" for field in self._columns if kind_by_name(field) in ("image", "mask")}

    def labels(self) -> np.ndarray | None:
        return self._columns["label"].numpy() if "label" in self._columns else None

    def identity(self, sizes: FileSizes) -> str:
        """A hash of each file's size and of every column. The caller adds the files' names."""
        measured, digest = sizes.measure(self._prefix, self._paths).astype("<i8"), hashlib.sha256()
        for field, path_indices in sorted(self._files.items()):
            digest.update(field.encode() + measured[path_indices.numpy()].tobytes())
        for field, values in sorted(self._columns.items()):
            digest.update(field.encode() + tf.io.serialize_tensor(values).numpy())
        return digest.hexdigest()
