"""`Source` and `Split`: the base classes of every data source."""

import abc
from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow as tf

from ginfeed.registry.core import faults
from ginfeed.registry.core.errors import ConfigError
from ginfeed.registry.core.fields import Kind
from ginfeed.registry.core.tensor_types import Example

TILE_SHIFT = "/tile_shift"  # int32 [2], which the engine adds to a row before `fetch` if tiles are jittered


class Split(abc.ABC):
    """One whole split, with random access. The engine does the slicing, ordering and sharding.

    An example is read in two stages. `read` runs once a batch and should not fail. `fetch` then runs
    on each row in parallel; it is the place for I/O, and if it fails, that row is a bad record.

    An example's `image` is an encoded file (a string scalar) or uint8 pixels. Its `label` is an integer
    scalar or, if there can be several, an integer vector of fixed length, padded with -1.
    """

    tile_counts: np.ndarray | None = None  # if its examples are tiles: how many each image has, in their order

    @abc.abstractmethod
    def __len__(self) -> int:
        """The number of examples."""

    @abc.abstractmethod
    def describe(self, index: int) -> str:
        """Where an example comes from, for messages: its path, or its shard and record."""

    def describe_in_graph(self, index: tf.Tensor) -> tf.Tensor:
        """`describe` in TensorFlow ops, for the errors of a dataset that runs without Python."""
        return tf.constant("")

    def check_storage(self, index: int) -> None:  # noqa: B027 (most splits have nothing to check)
        """Runs before a bad record is reported. Raises a `DataError` if the fault is not the record's own.

        That ends the stream whatever `ON_ERROR` is. It is for a shard that was replaced, or a store that is down.
        """

    @abc.abstractmethod
    def read(self, indices: tf.Tensor) -> Example:
        """Reads a batch of int64 indices [B] as tensors [B, ...]: the examples, or what `fetch` needs to get them."""

    def fetch(self, row: Example) -> Example:
        """Turns one row of `read` into the example."""
        return row

    @property
    def kinds(self) -> Mapping[str, Kind]:
        """The kind of each field whose name does not imply it."""
        return {}

    def labels(self) -> np.ndarray | None:
        """Every example's `label`, -1 where it cannot be read, or None if examples have none.

        Only orders that sample by class call it. It reads the whole split; override it if there is a faster way.
        """
        return _column(self, "label", -1) if "label" in fields_of(self) else None

    @property
    def keypoint_pairs(self) -> Sequence[tuple[int, int]] | None:
        """The left and right keypoints that the data names, which are the default of `KEYPOINT_PAIRS`."""
        return None

    def box_counts(self) -> np.ndarray | None:
        """[N, 2]: each example's number of boxes, and of crowds among them. None if only reading it would tell."""
        return None


class Source(abc.ABC):
    """A data set: named splits that share one list of classes.

    Subclass it to read your own format, and pass an instance to `load` as `data`. To name it in gin or on the command
    line, register a function that makes it with `ginfeed.source`. It must not be random, and nothing checks that.
    """

    needs_content_sample = False  # true where `identity` goes by the names and sizes of files, and reads none

    @property
    @abc.abstractmethod
    def splits(self) -> Sequence[str]:
        """The names of the splits."""

    @abc.abstractmethod
    def open(self, split: str, fields: Sequence[str]) -> Split:
        """Opens one of `splits`. Its examples hold those of `fields` that the data has."""

    @abc.abstractmethod
    def identity(self) -> str:
        """Text for the fingerprint, which changes when the data does but not when it is copied or moved."""

    def identity_with(self, fields: Sequence[str]) -> str:
        """`identity`, for a pipeline that reads these fields. Override it if that leaves some fields out."""
        return self.identity()

    @property
    def class_names(self) -> Sequence[str] | None:
        """The name of each class, in the order of their numbers, or None if they are unknown."""
        return None

    @property
    def class_ids(self) -> Sequence[int] | None:
        """The data's own id of each class, such as COCO's, or None if labels are those ids."""
        return None

    @property
    def num_classes(self) -> int | None:
        """The number of classes, or None if it is unknown."""
        return None if self.class_names is None else len(self.class_names)


def fields_of(split: Split) -> list[str]:
    """The names of the fields that a split's examples have. It reads nothing."""
    rows = tf.data.Dataset.range(1).batch(1).map(tf.autograph.experimental.do_not_convert(split.read)).unbatch()
    return list(rows.map(tf.autograph.experimental.do_not_convert(lambda row: dict(split.fetch(row)))).element_spec)


def example_at(split: Split, index: tf.Tensor | int, more: Example | None = None) -> Example:
    """One example, as its source gives it. `more` is added to the row that `fetch` gets."""
    rows = split.read(tf.cast(index, tf.int64)[None])
    with faults.running_user_code():
        return dict(split.fetch({name: values[0] for name, values in rows.items()} | (more or {})))


def values_of(split: Split, field: str) -> np.ndarray:
    """Every example's value of a field, or zero if it cannot be read. It fetches only if `read` does not give it."""
    is_read: list[bool] = []

    def look_at(row: Example) -> tf.Tensor:
        example = split.fetch(row)
        if field not in example:
            raise ConfigError(f"the data has no field '{field}'. Add it to EXTRA_FIELDS.")
        is_read.append(example[field] is row.get(field))
        return example[field]

    plain = tf.autograph.experimental.do_not_convert
    tf.data.Dataset.range(1).batch(1).map(plain(split.read)).unbatch().map(plain(look_at))
    if all(is_read):
        return split.read(tf.range(len(split), dtype=tf.int64))[field].numpy()
    return _column(split, field, None)


def _column(split: Split, field: str, unreadable: int | None) -> np.ndarray:
    """Fetches every example for its value of a field. A bad record has `unreadable`, or zero for None."""
    plain = tf.autograph.experimental.do_not_convert
    rows = tf.data.Dataset.range(len(split)).batch(1024).map(plain(lambda indices: (indices, split.read(indices))))
    fetched = rows.unbatch().map(plain(lambda index, row: (index, split.fetch(row)[field])), tf.data.AUTOTUNE)
    spec = fetched.element_spec[1]
    values, is_found = tf.zeros([len(split), *spec.shape], spec.dtype).numpy(), np.zeros(len(split), bool)
    if unreadable is not None:
        values[:] = unreadable
    for indices, found in fetched.ignore_errors().batch(1024):
        values[indices.numpy()], is_found[indices.numpy()] = found.numpy(), True
    # tf.data does not say why it skipped an example. Folds and orders must not depend on a fault of the machine.
    for index in np.flatnonzero(~is_found).tolist():
        split.check_storage(index)
        with faults.skipping_bad_record():
            values[index] = example_at(split, index)[field].numpy()
    return values
