"""`JoinedSplit`: several splits of one source as one, for `all` and `train+validation`."""

import bisect
import collections
import functools
import itertools
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from ginfeed.data.relabeling import as_files
from ginfeed.registry.core import faults
from ginfeed.registry.core.errors import DataError, MachineError
from ginfeed.registry.core.fields import Kind
from ginfeed.registry.core.tensor_types import Example
from ginfeed.registry.sources.file_split import FileSplit
from ginfeed.registry.steps.source import TILE_SHIFT, Split, example_at


class _Reader(NamedTuple):
    """A split that reads the parts with these names, one after another."""

    split: Split
    names: Sequence[str]


class JoinedSplit(Split):
    """The examples of `parts`, one split after another. `spans` holds the indices that each has here."""

    def __init__(self, parts: Mapping[str, Split]) -> None:
        bounds = itertools.pairwise(itertools.accumulate(map(len, parts.values()), initial=0))
        self.spans = {name: range(*each) for name, each in zip(parts, bounds, strict=True)}
        self.parts = {name: part for name, part in parts.items() if len(part)}
        self._starts = [self.spans[name].start for name in self.parts]
        self._readers = _readers_of(self.parts)
        self._agree()

    def _agree(self) -> None:
        """Checks that the parts have the same fields."""
        specs = self._specs()
        _refuse_different_fields(specs)
        labels = [each["label"] for each in specs.values() if "label" in each]
        # Lists of class numbers are padded to the longest in their own split.
        self._max_labels = max((x.shape[0] or 0 for x in labels if x.shape.rank == 1 and x.dtype.is_integer), default=0)

    def __len__(self) -> int:
        return sum(map(len, self.spans.values()))

    def describe(self, index: int) -> str:
        number = bisect.bisect(self._starts, index) - 1
        return list(self.parts.values())[number].describe(index - self._starts[number])

    def check_storage(self, index: int) -> None:
        number = bisect.bisect(self._starts, index) - 1
        part, own_index = list(self.parts.values())[number], index - self._starts[number]
        try:  # `fetch` calls the part's `read`, whose failure would stop a stream of that part alone
            part.read(tf.constant([own_index], tf.int64))
        except Exception as error:  # it may be a plugin's code
            cause = faults.plain_message(error)
            raise MachineError(f"Reading {part.describe(own_index)} failed: {cause}\n{faults.RESUME}") from error
        part.check_storage(own_index)

    def describe_in_graph(self, index: tf.Tensor) -> tf.Tensor:
        row = {name: rows[0] for name, rows in self.locate(index[None]).items()}

        def described(part: Split) -> tf.Tensor:
            with tf.control_dependencies(list(part.read(row["place"][None]).values())):  # as in `check_storage`
                return tf.identity(part.describe_in_graph(row["place"]))

        if len(self._readers) == 1:
            return self._readers[0].split.describe_in_graph(index)
        return tf.switch_case(row["part"], [functools.partial(described, part) for part in self.parts.values()])

    def locate(self, indices: tf.Tensor) -> Example:
        """The number of each example's `part`, and its `place` in that."""
        starts = np.array(self._starts, np.int64)
        numbers = tf.searchsorted(starts, indices, side="right") - 1
        return {"part": numbers, "place": indices - tf.gather(starts, numbers)}

    def read(self, indices: tf.Tensor) -> Example:
        if len(self._readers) == 1:
            return self._readers[0].split.read(indices)
        numbers, starts = np.zeros(len(self.parts), np.int32), np.zeros(len(self.parts), np.int64)
        order = list(self.parts)
        for number, reader in enumerate(self._readers):
            lengths = [len(self.parts[name]) for name in reader.names]
            places = [order.index(name) for name in reader.names]
            numbers[places], starts[places] = number, np.cumsum(lengths) - lengths
        located = self.locate(indices)
        return {
            "reader": tf.gather(numbers, located["part"]),
            "place": located["place"] + tf.gather(starts, located["part"]),
        }

    def fetch(self, row: Example) -> Example:
        if len(self._readers) == 1:
            return self._conformed(_in_one_form(self._readers[0].split.fetch(row)))
        shift = {TILE_SHIFT: row[TILE_SHIFT]} if TILE_SHIFT in row else {}

        def fetched(split: Split) -> Example:
            return self._conformed(_in_one_form(example_at(split, row["place"], shift)))

        return tf.switch_case(row["reader"], [functools.partial(fetched, each.split) for each in self._readers])

    def _specs(self) -> dict[str, Example]:
        """The fields of each part. Those that share a reader are stood for by the first."""
        return {reader.names[0]: specs_of(reader.split) for reader in self._readers}

    def _conformed(self, example: Example) -> Example:
        if self._max_labels and (length := example["label"].shape[0]):
            example["label"] = tf.pad(example["label"], [[0, self._max_labels - length]], constant_values=-1)
        return example

    @property
    def kinds(self) -> Mapping[str, Kind]:
        return {field: kind for part in self.parts.values() for field, kind in part.kinds.items()}

    @property
    def keypoint_pairs(self) -> Sequence[tuple[int, int]] | None:
        stated = {tuple(part.keypoint_pairs) for part in self.parts.values() if part.keypoint_pairs is not None}
        return list(stated.pop()) if len(stated) == 1 else None

    def labels(self) -> np.ndarray | None:
        if self._max_labels:
            return super().labels()
        found = [labels for part in self.parts.values() if (labels := part.labels()) is not None]
        return np.concatenate(found) if len(found) == len(self.parts) else None


def _readers_of(parts: Mapping[str, Split]) -> list[_Reader]:
    """Files that are read alike get one reader, since each reader is a branch of the graph."""
    groups = collections.defaultdict[Hashable, dict[str, FileSplit | None]](dict)
    for name, part in parts.items():
        files = as_files(part)
        groups[name if files is None else files.form][name] = files
    readers = []
    for group in groups.values():
        alike = [files for files in group.values() if files is not None]
        readers.append(_Reader(FileSplit.joined(alike) if len(alike) > 1 else parts[min(group)], list(group)))
    return readers


def _in_one_form(example: Example) -> Example:
    """With sorted fields and int64 labels, so that those of all splits agree."""
    example = dict(sorted(example.items()))
    if "label" in example and example["label"].dtype.is_integer:
        example["label"] = tf.cast(example["label"], tf.int64)
    return example


def specs_of(split: Split) -> Example:
    traced = tf.function(lambda index: _in_one_form(example_at(split, index)), autograph=False)
    return traced.get_concrete_function(tf.TensorSpec([], tf.int64)).structured_outputs


def _refuse_different_fields(specs: Mapping[str, Example]) -> None:
    def form(split: str, field: str) -> str:
        spec = specs[split].get(field)
        return "missing" if spec is None else f"{spec.dtype.name} of rank {spec.shape.rank}"

    for first, other in itertools.pairwise(specs):
        for field in sorted(specs[first].keys() | specs[other].keys()):
            if form(first, field) != form(other, field):
                model = max(specs, key=lambda split: len(specs[split]))
                alike = [x for x in specs if all(form(x, name) == form(model, name) for name in specs[model])]
                raise DataError(
                    f"'{first}' and '{other}' cannot be joined: '{field}' is {form(first, field)} in one, and "
                    f"{form(other, field)} in the other. Name the splits that agree: '{'+'.join(alike)}'."
                )
