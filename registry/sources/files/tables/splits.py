"""Sorts the rows of tables into splits, and warns of names of splits that are probably mistakes."""

import collections
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ginfeed.registry.core import notices
from ginfeed.registry.core.errors import DataError
from ginfeed.registry.core.similar_names import SPLIT_NAMES, VALIDATION_NAMES, is_same_split
from ginfeed.registry.sources.files.tables.table import MISSING_VALUE, Table, numbered
from ginfeed.registry.sources.rules import accounting

_MOST_NAMES_COMPARED = 50


class Part(NamedTuple):
    """Rows of one table that belong to one split."""

    table: Table
    split: str  # as these rows spell it, for `{split}` in a path
    rows: np.ndarray  # rising indices in the table


def whole(table: Table, split: str) -> Part:
    return Part(table, split, np.arange(len(table), dtype=np.int32))


def parts_by_name(table: Table, names: Iterator[str]) -> list[Part]:
    """A table's rows, grouped by a name for each."""
    distinct, name_of_row = numbered(names)
    rows = np.split(np.argsort(name_of_row, kind="stable").astype(np.int32), np.cumsum(np.bincount(name_of_row))[:-1])
    return [Part(table, name, some) for name, some in zip(distinct, rows, strict=True)]


def parts_by_column(table: Table, column: int) -> list[Part]:
    """A table's rows, grouped by their cells in a column of splits."""
    parts = parts_by_name(table, map(str.lower, itertools.chain.from_iterable(table.texts(column))))
    for part in (part for part in parts if not part.split):
        raise DataError(
            f"{table.where(part.rows[0])} has nothing under '{table.headings[column]}'. Fill it in, or drop it."
        )
    return parts


def by_split(parts: Sequence[Part], *, named_by_cells: bool) -> dict[str, list[Part]]:
    """The parts of each split. In cells, the spellings of `validation` are one split."""
    spelt = {part.split for part in parts}
    aliases = [name for name in VALIDATION_NAMES if name in spelt and named_by_cells]
    splits = collections.defaultdict(list)
    for part in parts:
        splits[aliases[0] if part.split in aliases else part.split].append(part)
    if len(aliases) > 1:
        text = f"The rows of {aliases} are read as the one split '{aliases[0]}'."
        notices.warn("merged_splits", parts[0].table.file, text, "Spell them alike or, if they are two, rename one.")
    if named_by_cells:
        accounting.check_split_names(parts[0].table.file, sorted(splits)[:_MOST_NAMES_COMPARED])
        _warn_of_near_names(splits)
    return dict(sorted(splits.items()))


def _warn_of_near_names(splits: Mapping[str, Sequence[Part]]) -> None:
    sizes = {name: sum(len(part.rows) for part in parts) for name, parts in splits.items()}
    names = sorted(sizes, key=lambda name: (name not in SPLIT_NAMES, -sizes[name], len(name)))[:_MOST_NAMES_COMPARED]
    for place, name in enumerate(names):
        others = [*names[:place], *(sorted(SPLIT_NAMES, key=len) if name not in SPLIT_NAMES else ())]
        if meant := next((other for other in others if is_same_split(name, other)), None):
            problem = f"which is nearly '{meant}'"
        elif MISSING_VALUE.fullmatch(name) or name == "na":
            problem = "which looks like a missing value"
        else:
            continue
        first = splits[name][0]
        notices.warn(
            "similar_splits",
            first.table.where(first.rows[0]),
            f"The split is {name!r}, {problem}, in {sizes[name]:,} of the rows. They are a split of their own.",
            "If that is not meant, mend these cells.",
        )
