"""`from_dataset`, a source for Python objects that have `__len__` and `__getitem__`."""

import contextlib
import functools
import hashlib
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol, runtime_checkable

import numpy as np
import tensorflow as tf

from ginfeed.registry.core import faults, notices
from ginfeed.registry.core.errors import DataError
from ginfeed.registry.core.fields import kind_by_name, kind_in
from ginfeed.registry.core.tensor_types import Example
from ginfeed.registry.sources import dataset_items
from ginfeed.registry.sources.dataset_items import Arrays
from ginfeed.registry.steps.source import Source, Split

_PROBED_ITEMS = 16  # that tell the fields and their forms
_HASHED_ITEMS = 256  # in the fingerprint, so this never changes
_USUAL_KEYS = {
    "image": "im|pixel|jp|png|webp",
    "label": "label|class|target|cls|^y$",
    "mask": "mask|annot|seg",
    "boxes": "box",
    "boxes_label": "label|class|categor",
}
_RENAME = "Rename its key, as with Hugging Face's `ds.rename_column('{}', '{}')`."


@runtime_checkable
class Dataset(Protocol):
    """A data set with random access, which PyTorch calls map-style."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> object: ...


def from_dataset(*, class_names: Sequence[str] | None = None, **splits: Dataset) -> Source:
    """Makes data for `load` from PyTorch, Hugging Face or Grain data sets: anything with `__len__` and `__getitem__`.

    For example: `from_dataset(train=torchvision.datasets.CIFAR10(root))`. Items are read on several threads at once. An
    item that raises is a bad record. Batches repeat and resume only if an index always gives the same item, so leave
    random transforms to the config.

    Args:
        class_names: The classes' names, in the order of their labels. By default, torchvision's `classes` or the names
            of Hugging Face's `label` feature.
        **splits: For each split, a data set. An item is a dict of fields, (image, label), (image, mask), (image, dict)
            or an image. An image is a Pillow image, pixels with the channels first or last, or a file's bytes.
    """
    if not splits:
        raise DataError("from_dataset needs a split, as in from_dataset(train=dataset).")
    for name, dataset in splits.items():
        if isinstance(dataset, Mapping):
            remedy = "For a dict of splits, write from_dataset(**splits), and for a dict of arrays, use from_arrays."
        elif isinstance(dataset, str | bytes):
            remedy = "Give a path to load, as data=PATH."
        elif not isinstance(dataset, Dataset):
            remedy = "A stream cannot be shuffled or resumed exactly. Of a DataLoader, pass its `dataset`."
        else:
            continue
        found = type(dataset).__name__
        raise DataError(f"from_dataset: {name} must have a length and give items by index, and is a {found}. {remedy}")
    return _DatasetSource(splits, _own_class_names(splits) if class_names is None else tuple(map(str, class_names)))


def _own_class_names(splits: Mapping[str, Dataset]) -> tuple[str, ...] | None:
    """The names that the data sets declare. It raises if they differ, since a label would have two meanings."""
    found: dict[tuple[str, ...], str] = {}
    for split, dataset in splits.items():
        features = getattr(dataset, "features", None)
        if isinstance(features, Mapping):
            names = getattr(features.get("label"), "names", None)
        else:
            names = None if getattr(dataset, "target_transform", None) else getattr(dataset, "classes", None)
        if isinstance(names, list | tuple) and names and all(isinstance(name, str) for name in names):
            found.setdefault(tuple(names), split)
    if len(found) > 1:
        (first, one), (second, other), *_ = found.items()
        odd = sorted(set(first) ^ set(second))
        how = f"only one has {odd[0]!r}" if odd else "in another order"
        raise DataError(
            f"from_dataset: {one} and {other} list different classes ({how}), so a label could mean two things. "
            "Number them alike. If they are, pass class_names=."
        )
    return next(iter(found), None)


class _DatasetSource(Source):
    def __init__(self, splits: Mapping[str, Dataset], class_names: Sequence[str] | None) -> None:
        self._splits, self._class_names = splits, class_names
        self._identities: dict[str, tuple[int, str]] = {}  # of each split, as it was first seen

    @property
    def splits(self) -> Sequence[str]:
        return list(self._splits)

    @property
    def class_names(self) -> Sequence[str] | None:
        return self._class_names

    def open(self, split: str, fields: Sequence[str]) -> Split:
        opened, found = _DatasetSplit(split, self._splits[split], fields), _identity(self._splits[split])
        first = self._identities.setdefault(split, found)
        if first[0] != len(opened) or (first != found and not opened.is_random):
            raise DataError(
                f"The data set for '{split}' has changed since it was first read. To use it as it is, call "
                "from_dataset again, and load a new pipeline."
            )
        return opened

    def identity(self) -> str:
        for name in self._splits.keys() - self._identities.keys():
            self._identities[name] = _identity(self._splits[name])
        parts = [(name, *each) for name, each in sorted(self._identities.items())]
        return repr(("dataset", parts, self._class_names))


class _DatasetSplit(Split):
    """One data set. A few items are read on opening, to learn the form of each field that is wanted."""

    def __init__(self, name: str, dataset: Dataset, fields: Sequence[str]) -> None:
        self._name, self._dataset, self._fields, self._length = name, dataset, fields, len(dataset)
        self._kinds = {field: kind_in(fields, field) for field in fields}
        self._where = f"the data set for '{name}'"
        self.is_random = False  # whether an item differed when it was read again
        self._specs = self._probe() if self._length else {}

    def __len__(self) -> int:
        return self._length

    def describe(self, index: int) -> str:
        return f"item {index} of {self._where}"

    def read(self, indices: tf.Tensor) -> Example:
        return {"item": indices}

    def fetch(self, row: Example) -> Example:
        dtypes = [tf.string, *(spec.dtype for spec in self._specs.values())]
        error, *values = tf.numpy_function(self._values_or_error, [row["item"]], dtypes, stateful=False)
        with tf.control_dependencies([tf.raw_ops.Assert(condition=tf.reshape(error == b"", []), data=[error])]):
            return {
                name: tf.ensure_shape(x, self._specs[name].shape) for name, x in zip(self._specs, values, strict=True)
            }

    def _values_or_error(self, index: np.int64) -> list[bytes | np.ndarray]:
        """An error message, empty on success, and the fields. Raising would make TensorFlow log a traceback."""
        try:
            arrays, _ = self._arrays(int(index))
            unshared = arrays.keys() ^ self._specs.keys()
            if unshared:
                field = min(unshared)
                raise DataError(f"it has {'a' if field in arrays else 'no'} '{field}', unlike the other items.")
            return [b"", *(dataset_items.conformed(k, self._kinds[k], arrays[k], x) for k, x in self._specs.items())]
        except DataError as error:
            faults.raise_if_machine_fault(error)
            return [str(error).encode(errors="backslashreplace"), *map(dataset_items.blank, self._specs.values())]

    def _arrays(self, index: int) -> tuple[Arrays, list[str]]:
        """An item's fields that are wanted, and the names of all that it has."""
        with _as_data_error():
            if (length := len(self._dataset)) != self._length:
                raise DataError(f"the data set had {self._length:,} items when it was opened, and now has {length:,}.")
            item = dataset_items.fields_of(self._dataset[index])
            kinds = {name: kind for name, kind in self._kinds.items() if name in item}
            return {name: dataset_items.as_array(name, kind, item[name]) for name, kind in kinds.items()}, list(item)

    def _probe(self) -> dict[str, tf.TensorSpec]:
        items, keys, errors = [], dict[str, None](), []
        for index in (indices := _spread(len(self), _PROBED_ITEMS)):
            try:
                arrays, names = self._arrays(index)
            except DataError as error:  # a bad record is reported when its turn comes
                errors.append(f"{self.describe(index)}: {faults.cause_of(error)}")
                continue
            items.append(arrays)
            keys |= dict.fromkeys(names)
        if not items:
            raise DataError(f"None of the {len(errors)} items tried can be read. The first is {errors[0]}")
        self._account_for(keys)
        if any(_digest(self._dataset, index) != _digest(self._dataset, index) for index in indices):
            self.is_random = True
            notices.warn(
                "random_items",
                self._where,
                "reading an item twice gave two results, so batches will not repeat, resume or agree between hosts, "
                "and the fingerprint will differ from run to run.",
                "Take the random transforms out of the data set, and let the config's steps draw.",
            )
        columns = {field: [arrays[field] for arrays in items if field in arrays] for field in self._fields}
        try:
            return {k: dataset_items.common_spec(k, self._kinds[k], arrays) for k, arrays in columns.items() if arrays}
        except DataError as error:
            raise DataError(f"In each item of {self._where}, {error}") from None

    def _account_for(self, keys: Collection[str]) -> None:
        """Reports the keys that are not read, and above all one that seems to be a wanted field by another name."""
        unread = [key for key in keys if key not in self._fields]
        for field, pattern in _USUAL_KEYS.items():
            if field not in self._fields or field in keys:
                continue
            alike = [key for key in unread if re.search(pattern, key, re.I) and not key.startswith("boxes_")]
            problem, remedy = (
                f"its items have no '{field}', only {list(keys)}.",
                _RENAME.format([*alike, "KEY"][0], field),
            )
            if field == "image" or (alike and field != "label"):
                raise DataError(f"{self._where}: {problem} {remedy}")
            if alike:
                notices.warn("unread_labels", self._where, problem, remedy)
        if unread:
            notices.unused(self._where, f"the keys {unread} are not read.", "To have one, add it to EXTRA_FIELDS.")


def _spread(length: int, count: int) -> list[int]:
    """Up to `count` indices, spread evenly from the first to the last."""
    return sorted({number * (length - 1) // (count - 1) for number in range(count)}) if length else []


def _identity(dataset: Dataset) -> tuple[int, str]:
    """A data set's length, and a hash of some of its items."""
    with ThreadPoolExecutor() as pool:
        digests = pool.map(functools.partial(_digest, dataset), _spread(length := len(dataset), _HASHED_ITEMS))
        return length, hashlib.sha256(b"".join(digests)).hexdigest()


def _digest(dataset: Dataset, index: int) -> bytes:
    """A hash of an item. It leaves out the paths that Hugging Face's items hold, and what cannot be read."""
    digest = hashlib.sha256()
    with faults.skipping_bad_record(), _as_data_error():
        for field, value in sorted(dataset_items.fields_of(dataset[index]).items()):
            with faults.skipping_bad_record(), _as_data_error():
                if not field.endswith("path"):
                    array = dataset_items.as_array(field, kind_by_name(field), value)
                    digest.update(repr((field, array.dtype.name, array.shape)).encode())
                    for part in array.flat if array.dtype == object else [array.tobytes()]:
                        digest.update(hashlib.sha256(part).digest())
    return digest.digest()


@contextlib.contextmanager
def _as_data_error() -> Iterator[None]:
    try:
        yield
    except DataError:
        raise
    except Exception as error:  # the data set is the user's code
        faults.raise_if_machine_fault(error)
        raise DataError(f"reading it failed with {type(error).__name__}: {error}") from error
