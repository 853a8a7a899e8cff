"""`Relabeled`: a source whose classes are numbered anew, for a mixture or a choice of classes."""

from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow as tf

from ginfeed.registry.core.errors import ConfigError
from ginfeed.registry.core.fields import Kind, kind_by_name
from ginfeed.registry.core.tensor_types import Example
from ginfeed.registry.sources import file_fields
from ginfeed.registry.sources.file_split import FileSplit
from ginfeed.registry.steps.source import Source, Split


class Relabeled(Source):
    """`source` with the classes `names`. `table` has the new number of each old class, or -1 to drop it.

    `prefix` goes before each example's origin.
    """

    def __init__(self, source: Source, names: Sequence[str], table: Sequence[int], prefix: str = "") -> None:
        self._source, self._names, self._table, self._prefix = source, tuple(names), list(table), prefix
        self.needs_content_sample = source.needs_content_sample

    @property
    def splits(self) -> Sequence[str]:
        return self._source.splits

    @property
    def class_names(self) -> Sequence[str] | None:
        return self._names or None

    @property
    def class_ids(self) -> Sequence[int] | None:
        if not self._names or not set(self._table) >= set(range(len(self._names))):
            return None
        ids = self._source.class_ids or range(len(self._table))
        return [ids[self._table.index(label)] for label in range(len(self._names))]

    def open(self, split: str, fields: Sequence[str]) -> Split:
        opened = self._source.open(split, fields)
        relabeled = _RelabeledSplit(opened, fields, self._table, len(self._names), self._prefix)
        return opened if relabeled.is_same and not self._prefix else relabeled

    def identity(self) -> str:
        return self.identity_with(("label",))

    def identity_with(self, fields: Sequence[str]) -> str:
        return repr((self._source.identity_with(fields), self._names, self._table))


def as_files(split: Split) -> FileSplit | None:
    """A `FileSplit` that has the same examples, if there is one."""
    if isinstance(split, _RelabeledSplit):
        return split.as_files()
    return split if isinstance(split, FileSplit) else None


class _RelabeledSplit(Split):
    def __init__(self, split: Split, fields: Sequence[str], table: Sequence[int], count: int, prefix: str) -> None:
        self._kinds = {**split.kinds, **file_fields.declared(fields)}
        self.tile_counts = split.tile_counts
        self._prefix, self.is_same = prefix, table == list(range(count))
        # -1 stays, and a label outside the old classes lies outside the new ones, so that it is still a bad record.
        self._split, self._table, self._count = split, np.array([count, -1, *table, count], np.int64), count

    def __len__(self) -> int:
        return len(self._split)

    def describe(self, index: int) -> str:
        return self._prefix + self._split.describe(index)

    def describe_in_graph(self, index: tf.Tensor) -> tf.Tensor:
        return self._prefix + self._split.describe_in_graph(index)

    def check_storage(self, index: int) -> None:
        self._split.check_storage(index)

    @property
    def kinds(self) -> Mapping[str, Kind]:
        return self._kinds

    @property
    def keypoint_pairs(self) -> Sequence[tuple[int, int]] | None:
        return self._split.keypoint_pairs

    def box_counts(self) -> np.ndarray | None:
        drops_classes = (self._table[2:-1] < 0).any()
        return None if drops_classes else self._split.box_counts()

    @property
    def unwrapped(self) -> Split:
        return self if self._prefix else getattr(self._split, "unwrapped", self._split)

    def read(self, indices: tf.Tensor) -> Example:
        return self._split.read(indices)

    def fetch(self, row: Example) -> Example:
        example = dict(self._split.fetch(row))
        masks = [name for name in example if self.kinds.get(name, kind_by_name(name)) == "mask"]
        old = self._table[2:-1]
        if masks and "label" not in example and not self.is_same and (old != np.arange(len(old))).any():
            raise ConfigError(
                f"The classes would be numbered anew, but the ids in '{masks[0]}' would not. Give all sources one list "
                "of classes, and use decode.mask.remap in place of @select.classes()."
            )
        return self._relabeled(example)

    def as_files(self) -> FileSplit | None:
        inner, old = as_files(self._split), self._table[2:-1]
        has_masks = inner is not None and (inner.has_masks or "mask" in self.kinds.values())
        if inner is None or (has_masks and (old != np.arange(len(old))).any()):  # `fetch` may have to refuse it
            return None
        return inner.mapped(self._relabeled)

    def _relabeled(self, fields: Example) -> Example:
        """For one example, or for whole columns."""
        if self.is_same:
            return fields
        fields = fields | {name: self._renumbered(fields[name]) for name in fields.keys() & {"label", "boxes_label"}}
        if "boxes_label" in fields:
            fields["boxes_valid"] = tf.cast(fields.get("boxes_valid", True), tf.bool) & (fields["boxes_label"] >= 0)
        return fields

    def labels(self) -> np.ndarray | None:
        return None if (labels := self._split.labels()) is None else self._renumbered(tf.constant(labels)).numpy()

    def _renumbered(self, label: tf.Tensor) -> tf.Tensor:
        if self.is_same:
            return label
        if label.dtype.is_integer:
            places = tf.clip_by_value(tf.cast(label, tf.int64) + 2, 0, len(self._table) - 1)
            return tf.gather(self._table, places)
        old = self._table[2:-1].tolist()
        if label.shape[-1:] != [len(old)] or not set(old) >= set(range(self._count)):
            raise ConfigError("A label of floats needs a value for every class. Give all sources the same classes.")
        return tf.gather(label, [old.index(number) for number in range(self._count)], axis=-1)
