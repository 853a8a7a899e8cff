"""Parses split specs such as `train[:90%]`, in the syntax of TFDS, and finds the examples that they select."""

import dataclasses
import functools
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import tensorflow as tf

from ginfeed.data.joined_split import JoinedSplit
from ginfeed.data.mixed_split import MixedSplit
from ginfeed.registry.core import hashing
from ginfeed.registry.core.errors import ConfigError, DataError, suggest
from ginfeed.registry.sources.rules.splits import find_split, usual_split_name
from ginfeed.registry.steps.source import Source, Split

MAX_EXAMPLES = 2**31 - 1

ALL = "all"  # every split, unless the data has one of this name
_BOUND = r"\s*(-?\d[\d_]*(?:\.\d+)?%?)?\s*"
_SLICE = re.compile(rf"\s*([^\[\]+]+?)\s*(?:\[{_BOUND}:{_BOUND}\])?\s*")


@dataclasses.dataclass(frozen=True)
class Selection:
    """The examples that a spec such as `train[:10%]+train[90%:]` selects from a split, or from joined ones."""

    name: str  # as it was written
    split: Split
    ranges: Sequence[range]  # of indices in `split`; none is empty
    kept: np.ndarray | None = None  # the indices of those that selectors keep, if they leave some out
    buckets: np.ndarray | None = None  # the number of each one's bucket, if batches go by aspect ratio

    def __len__(self) -> int:
        return sum(map(len, self.ranges)) if self.kept is None else len(self.kept)

    def __iter__(self) -> Iterator[int]:
        return itertools.chain(*self.ranges) if self.kept is None else map(int, self.kept)

    def __contains__(self, index: int) -> bool:
        return any(index in each for each in self.ranges) if self.kept is None else bool((self.kept == index).any())

    def all_indices(self) -> np.ndarray:
        return np.concatenate([np.arange(x.start, x.stop) for x in self.ranges]) if self.kept is None else self.kept

    def only(self, indices: np.ndarray) -> "Selection":
        return dataclasses.replace(self, kept=indices, buckets=None)

    def in_tiles(self, tiles: Split, counts: np.ndarray) -> "Selection":
        """All tiles of the selected images, of which each has so many."""
        starts = np.append(0, np.cumsum(counts))
        ranges = [range(starts[each.start], starts[each.stop]) for each in self.ranges]
        if self.kept is None:
            return Selection(self.name, tiles, ranges)
        own = counts[self.kept]
        shifts = starts[self.kept] - (np.cumsum(own) - own)
        return Selection(self.name, tiles, ranges, np.arange(own.sum()) + np.repeat(shifts, own))

    def indices(self, offsets: tf.Tensor) -> tf.Tensor:
        """Maps offsets in the selection to indices in the unsliced split."""
        if self.kept is not None:
            return tf.cast(tf.gather(self._kept_table, tf.clip_by_value(offsets, 0, len(self) - 1)), tf.int64)
        firsts = np.cumsum([0, *map(len, self.ranges[:-1])])
        shifts = [each.start for each in self.ranges] - firsts
        if (shifts == shifts[0]).all():
            return offsets + shifts[0]
        return offsets + tf.gather(shifts, tf.reduce_sum(tf.cast(offsets[..., None] >= firsts[1:], tf.int32), -1))

    @functools.cached_property
    def _kept_table(self) -> tf.Tensor:
        with tf.init_scope(), tf.device("CPU"):
            return tf.constant(self.kept, tf.int32)

    def overlaps(self, offsets: tf.Tensor) -> tf.Tensor | None:
        """Tells apart the copies of an example in a spec such as `train+train[:10%]`: -1 for its first, or the offset.

        It is None if no slices overlap.
        """
        if self._overlap_table is None:
            return None
        return tf.gather(self._overlap_table, tf.clip_by_value(offsets, 0, len(self) - 1))

    @functools.cached_property
    def _overlap_table(self) -> tf.Tensor | None:
        ranges = sorted(self.ranges, key=lambda each: each.start)
        if all(before.stop <= after.start for before, after in itertools.pairwise(ranges)):
            return None
        table = np.arange(len(self), dtype=np.int32)
        table[np.unique(self.all_indices(), return_index=True)[1]] = -1
        with tf.init_scope(), tf.device("CPU"):
            return tf.constant(table)

    def identify(self, records: tf.Tensor) -> dict[str, tf.Tensor]:
        """The fields of a batch that say which examples of `split` it holds."""
        return {"index": records}

    def records(self, batch: Mapping[str, tf.Tensor]) -> tf.Tensor:
        """The inverse of `identify`."""
        return batch["index"]

    def draw_numbers(self, records: tf.Tensor) -> tf.Tensor:
        """What an example's draws are hashed from."""
        return records


@dataclasses.dataclass(frozen=True, kw_only=True)
class MixedSelection(Selection):
    """The selections of a mixture's sources, one after another."""

    split: MixedSplit
    parts: Mapping[str, Selection]
    weights: np.ndarray  # of each part in training

    @classmethod
    def of(cls, name: str, split: MixedSplit, parts: Mapping[str, Selection], weights: np.ndarray) -> "MixedSelection":
        if len(split) > MAX_EXAMPLES:
            raise DataError(f"'{name}' has {len(split):,} examples, and the limit is {MAX_EXAMPLES:,}.")
        ranges = [split.spans[source][x.start : x.stop] for source, part in parts.items() for x in part.ranges]
        kept = None
        if any(part.kept is not None for part in parts.values()):
            kept = np.concatenate([split.spans[source].start + part.all_indices() for source, part in parts.items()])
        return cls(name=name, split=split, ranges=ranges, kept=kept, parts=parts, weights=weights)

    def identify(self, records: tf.Tensor) -> dict[str, tf.Tensor]:
        sources, indices = self.split.identify(records)
        return {"index": indices, "source": sources}

    def records(self, batch: Mapping[str, tf.Tensor]) -> tf.Tensor:
        return self.split.records(batch["source"], batch["index"])

    def draw_numbers(self, records: tf.Tensor) -> tf.Tensor:
        """They go by the source's name, so that another source's size or place changes none."""
        sources, indices = self.split.identify(records)
        return indices + tf.gather(np.array([hashing.of_text(x) >> 2 for x in self.split.names], np.int64), sources)


def split_names(spec: str, source: Source) -> list[str]:
    """The splits of `source` that a spec refers to, in the source's order."""
    names = {find_split(match[1], source.splits) for match in parse_slices(spec)}
    unknown = names - {*source.splits, ALL}
    if unknown:
        name = min(unknown)
        hint = suggest(name, source.splits, "splits")
        if list(source.splits) == ["train"]:
            hint += " To hold some of it out, use 'train[:90%]' and 'train[90%:]'."
        raise DataError(f"The data has no split '{name}'. {hint}")
    wants_all = ALL in names and ALL not in source.splits
    return [name for name in source.splits if wants_all or name in names]


def default_training(spec: str, source: Source) -> bool | None:
    """Whether a spec is for training: `train` is and other names are not. None if it slices or joins `train`."""
    train = find_split("train", source.splits)
    if train not in source.splits or all(find_split(match[1], source.splits) != train for match in parse_slices(spec)):
        return False
    return True if usual_split_name(spec.strip()) == "train" else None


def select(spec: str, split: Split) -> Selection:
    """Applies a spec's slices to the split that it names. It raises if they select nothing."""
    if (count := len(split)) > MAX_EXAMPLES:
        raise DataError(f"'{spec}' has {count:,} examples, and the limit is {MAX_EXAMPLES:,}.")
    spans, ranges = split.spans if isinstance(split, JoinedSplit) else {}, []
    for match in parse_slices(spec):
        span = spans.get(find_split(match[1], spans), range(count))
        start, stop = _parse_bound(match[2], 0, len(span), spec), _parse_bound(match[3], len(span), len(span), spec)
        ranges.append(span[start:stop])
    if not any(ranges):
        hint = f"The whole split has {count}; widen the slice." if count else "Check the data's location."
        raise DataError(f"The split '{spec}' is empty. {hint}")
    return Selection(spec, split, [selected for selected in ranges if selected])


def parse_slices(spec: str) -> list[re.Match[str]]:
    """A match for each part between plus signs. Its groups are the name, the start and the stop."""
    matches = [_SLICE.fullmatch(part) for part in spec.split("+")] if isinstance(spec, str) else [None]
    if not all(matches):
        raise ConfigError(f"{spec!r} is no split. Write a name or a slice: 'train', 'train[:90%]', 'test[:100]'.")
    return [match for match in matches if match]


def _parse_bound(text: str | None, default: int, count: int, spec: str) -> int:
    """A slice's start or stop as an index, in a split of `count` examples."""
    if text is None:
        return default
    number = float(text.rstrip("%").replace("_", ""))
    if text.endswith("%"):
        index = round(number * count / 100) if abs(number) <= 100 else None  # halves go to even, as in TFDS
    else:
        index = int(number) if abs(number) <= count and number.is_integer() else None
    if index is None:
        raise DataError(
            f"'{spec}': {text} is no place in a split of {count} examples. Use a count or a percentage within it."
        )
    return count + index if index < 0 else index
