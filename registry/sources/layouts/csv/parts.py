"""`Part`: the rows of one table that belong to one split."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ginfeed.registry.sources.formats.table import Table


class Part(NamedTuple):
    table: Table
    split: str  # as these rows spell it, for `{split}` in a path
    rows: np.ndarray  # rising indices in the table


def whole(table: Table, split: str) -> Part:
    return Part(table, split, np.arange(len(table), dtype=np.int32))


def by_name(table: Table, names: Sequence[str], name_of_row: np.ndarray) -> list[Part]:
    """A table's rows, grouped by their indices in `names`, which may repeat."""
    place_of = {name: place for place, name in enumerate(dict.fromkeys(names))}
    places = np.array([place_of[name] for name in names], np.int32)[name_of_row]
    rows = np.split(np.argsort(places, kind="stable").astype(np.int32), np.cumsum(np.bincount(places))[:-1])
    return [Part(table, name, some) for name, some in zip(place_of, rows, strict=True)]
