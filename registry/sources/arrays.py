"""`from_arrays`, a source for data that is already in memory."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import tensorflow as tf

from ginfeed.registry.codecs.npy_files import MAX_BANDS, has_channels_first
from ginfeed.registry.core.errors import DataError
from ginfeed.registry.core.fields import DENSE, INSTANCE_MASKS, PER_PIXEL, Kind, kind_by_name, kind_in, parts_in
from ginfeed.registry.core.tensor_types import Example
from ginfeed.registry.sources.formats import caption_files
from ginfeed.registry.steps.source import Source, Split


def from_arrays(*, class_names: Sequence[str] | None = None, **splits: Mapping[str, object]) -> Source:
    """Makes data for `load` from arrays in memory, as `tf.data.Dataset.from_tensor_slices` or `TensorDataset` does.

    For example: `from_arrays(train={"image": x, "label": y})`. The arrays are copied, so changing them later changes
    nothing.

    Args:
        class_names: The classes' names, in the order of their labels. By default the classes are counted, and have
            none.
        **splits: For each split, a dict of arrays with one row an example. Every field reaches the batch. Images are
            [N, H, W, C] or [N, H, W], a list of such images of any sizes, or a list of encoded files, and so are dense
            fields. Videos are [N, T, H, W, C], or a list of [T, H, W, C].
            Images that are not uint8 need `decode.image.value_range`.
    """
    if not splits:
        raise DataError("from_arrays needs a split, such as train={'image': x, 'label': y}.")
    return _ArraySource({name: _ArraySplit(name, fields) for name, fields in splits.items()}, class_names)


class _ArraySplit(Split):
    """One split: a column of rows for each field."""

    def __init__(self, name: str, fields: Mapping[str, object]) -> None:
        if not isinstance(fields, Mapping) or not fields:
            raise DataError(f"from_arrays: {name} must be a dict of arrays, such as {{'image': x, 'label': y}}.")
        self._name = name
        # Arrays until the split is opened, since a tensor would start TensorFlow.
        self.columns: dict[str, np.ndarray | tf.Tensor] = {}
        self._ragged: dict[str, tf.TensorSpec] = {}  # fields whose rows differ in shape are kept serialised
        for field, values in fields.items():
            try:
                self.columns[field] = self._column(field, values)
            except (ValueError, TypeError) as error:
                raise DataError(f"from_arrays: {name}['{field}']: {error}") from None
        if len(set((lengths := {field: len(column) for field, column in self.columns.items()}).values())) > 1:
            raise DataError(f"from_arrays: the fields of {name} differ in length: {lengths}.")

    def _column(self, field: str, values: object) -> np.ndarray:
        if getattr(values, "dtype", None) == np.object_:
            values = list(np.asarray(values))
        if isinstance(values, list | tuple):
            if all(isinstance(row, bytes | str) for row in values):
                _validated(kind_by_name(field), np.array([type(row)() for row in values[:1]]))
                return _strings(values)
            has_texts = any(isinstance(row, list | tuple) and row and isinstance(row[0], str) for row in values)
            if has_texts and kind_by_name(field) == "other":
                return caption_files.as_choices([[row] if isinstance(row, str) else row for row in values])
            rows = [np.asarray(row) for row in values]
            if len({row.shape for row in rows}) > 1:
                return self._ragged_column(field, rows)
            values = rows
        if not (array := np.asarray(values)).ndim:
            raise ValueError("it needs one row for each example.")
        array = _validated(kind_by_name(field), array)
        if array.dtype.kind in "SU":
            return _strings(array.flat).reshape(array.shape)
        return array.astype(tf.as_dtype(array.dtype).as_numpy_dtype, order="C")

    def _ragged_column(self, field: str, rows: list[np.ndarray]) -> np.ndarray:
        """A column whose rows differ in shape. Labels are padded with -1, and other rows are serialised."""
        non_empty = [row for row in rows if row.size] or rows
        dtype = np.result_type(*{row.dtype for row in non_empty})
        if (kind := kind_by_name(field)) == "label":
            if dtype.kind not in "iu":
                raise ValueError("lists of different lengths must hold class numbers.")
            longest = max(row.size for row in rows)
            return np.array([[*row.flat, *[-1] * (longest - row.size)] for row in rows], np.int64)
        shape = non_empty[0].shape
        keeps_size = field == INSTANCE_MASKS  # no masks still have their image's height and width
        rows = [x if x.size or (keeps_size and x.ndim == len(shape)) else x.reshape(0, *shape[1:]) for x in rows]
        if kind == "image" and len(dtypes := sorted({row.dtype.name for row in non_empty})) > 1:
            raise ValueError(f"its rows are {' and '.join(dtypes)}, whose white differs. Give all of them one dtype.")
        rows = [_validated(kind, row.astype(dtype)[None])[0] for row in rows]
        # Only the config can say that a field is dense, so `check` has the last word on the second axis.
        # It may also say that they are videos, which differ in one axis more.
        fixed = 3 if kind in PER_PIXEL and len(shape) >= (3 if kind == "mask" else 4) else 2
        if len({(row.ndim, row.shape[max(_varying_axes(field, kind), fixed) :]) for row in rows}) > 1:
            raise ValueError("its rows differ in their last axes. Give all of them the same channels.")
        sides = [side if all(row.shape[axis] == side for row in rows) else None for axis, side in enumerate(shape)]
        varying = min(_varying_axes(field, kind), len(sides))
        self._ragged[field] = tf.TensorSpec([None] * varying + sides[varying:], rows[0].dtype)
        return _strings(tf.make_tensor_proto(row).SerializeToString() for row in rows)

    def check(self, fields: Sequence[str]) -> None:
        """Raises if a field does not fit the kind that a config gives it."""
        for field, column in self.columns.items():
            kind, where = kind_in(fields, field), f"from_arrays: {self._name}['{field}']"
            shape = self._ragged[field].shape if field in self._ragged else tf.TensorShape(column.shape[1:])
            if kind in PER_PIXEL and parts_in(fields) == "clips":
                shape = shape[1:] if shape.rank else shape  # of a frame
            elif kind == "image" and shape.rank == 4:
                raise DataError(f"{where}: images must be [N, H, W, C] or [N, H, W]. For videos, load video.gin.")
            if None in shape.as_list()[_varying_axes(field, kind) :]:
                raise DataError(
                    f"{where}: its rows differ in their last axes. Give all of them the same or, if it has a value "
                    f"for each pixel, bind FIELD_KINDS = {{'{field}': 'dense'}}."
                )
            if kind in ("image", *DENSE) and shape.rank == 3 and shape.is_fully_defined() and _is_transposed(shape):
                raise DataError(f"{where}: it must have the channels last, not {shape}. Use np.moveaxis(x, 1, -1).")

    def __len__(self) -> int:
        return next(iter(self.columns.values())).shape[0]

    def describe(self, index: int) -> str:
        return f"row {index} of the arrays for '{self._name}'"

    def read(self, indices: tf.Tensor) -> Example:
        return {field: tf.gather(column, indices) for field, column in self.columns.items()}

    def labels(self) -> np.ndarray | None:
        return np.asarray(self.columns["label"]) if "label" in self.columns else None

    def fetch(self, row: Example) -> Example:
        parsed = {field: tf.io.parse_tensor(row[field], spec.dtype) for field, spec in self._ragged.items()}
        return {
            **row,
            **{field: tf.ensure_shape(parsed[field], spec.shape) for field, spec in self._ragged.items()},
        }


def _varying_axes(field: str, kind: Kind) -> int:
    """How many leading axes may differ from row to row."""
    return 3 if field == INSTANCE_MASKS else 2 if kind in PER_PIXEL else 1


def _is_transposed(shape: Sequence[int]) -> bool:
    return has_channels_first(shape) or shape[2] > MAX_BANDS


def _strings(rows: Iterable[bytes | str]) -> np.ndarray:
    return np.array([row.encode() if isinstance(row, str) else bytes(row) for row in rows], object)


def _validated(kind: Kind, array: np.ndarray) -> np.ndarray:
    """A field's array in the dtype that the pipeline uses. Raises `ValueError` if it would be misread."""
    array = array.astype(array.dtype.newbyteorder("="), copy=False)
    if kind in ("image", "mask") and array.dtype.kind == "U":
        raise ValueError("it takes pixels or the bytes of files, not paths. For paths, use 'folder:' or 'csv:'.")
    if kind == "image" and array.dtype.kind != "S":
        if array.dtype.kind not in "biuf":
            raise ValueError(f"pixels must be real numbers, not {array.dtype}.")
        if array.ndim not in (3, 4, 5) or (array.ndim > 3 and _is_transposed(array.shape[-3:])):
            raise ValueError(f"images must be [N, H, W, C] with the channels last, or [N, H, W], not {array.shape}.")
    if kind == "mask" and array.dtype.kind in "iu" and array.itemsize > 2 and (array != array.astype(np.int32)).any():
        raise ValueError("its ids do not fit in int32, which masks are. Number them from 0.")
    if kind == "label" and array.dtype.kind in "SU":
        raise ValueError("labels must be class numbers. Pass the names as class_names=.")
    if kind == "label" and array.dtype.kind in "iub":
        if array.shape[1:] == (1,):  # as Keras gives them
            array = array[:, 0]
        if array.ndim > 1 and array.size and array.min() == 0 and array.max() == 1:
            raise ValueError("these could be class numbers or one-hot rows. For one-hot, use astype('float32').")
        return array.astype(np.int64)
    return array.astype(np.float32) if array.dtype == np.float64 else array


class _ArraySource(Source):
    def __init__(self, splits: Mapping[str, _ArraySplit], class_names: Sequence[str] | None) -> None:
        self._splits = splits
        self._class_names = None if class_names is None else tuple(map(str, class_names))

    @property
    def splits(self) -> Sequence[str]:
        return list(self._splits)

    @property
    def class_names(self) -> Sequence[str] | None:
        return self._class_names

    @property
    def num_classes(self) -> int | None:
        if self._class_names is not None:
            return len(self._class_names)
        labels = [y for y in (split.labels() for split in self._splits.values()) if y is not None]
        counts = [
            int(y.max(initial=-1)) + 1 if y.dtype.kind == "i" else y.shape[-1] if y.ndim > 1 else 0 for y in labels
        ]
        return max(counts, default=0) or None

    def open(self, split: str, fields: Sequence[str]) -> Split:
        self._splits[split].check(fields)
        columns = self._splits[split].columns
        columns.update({field: tf.convert_to_tensor(column) for field, column in columns.items()})
        return self._splits[split]

    def identity(self) -> str:
        digest = hashlib.sha256()
        for name, split in sorted(self._splits.items()):
            for field, column in sorted(split.columns.items()):
                array = np.asarray(column)
                digest.update(repr((name, field, tf.as_dtype(array.dtype).name, list(array.shape))).encode())
                for row in array.flat if array.dtype == object else [array.data]:
                    digest.update(hashlib.sha256(row).digest())
        return repr(("arrays", digest.hexdigest(), self._class_names))
