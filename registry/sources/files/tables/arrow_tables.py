"""Makes a `Table` of typed columns: those of a Parquet file, of a pandas or Arrow table, or of a dict."""

import collections
import os
from collections.abc import Mapping

import numpy as np

from ginfeed.registry.core.errors import DataError
from ginfeed.registry.sources import parquet_files
from ginfeed.registry.sources.files.tables.table import CHUNK_CELLS, Cell, Table


def read_parquet(file: str) -> Table:
    columns = collections.defaultdict[str, list[object]](list)
    for batch in parquet_files.batches(file, CHUNK_CELLS):
        with parquet_files.as_damage(file):
            for heading, cells in batch.to_pydict().items():
                columns[heading] += cells
    return as_table(file, columns)


def columns_of(given: object, name: str) -> dict[str, list[object]]:
    """The columns of a table in memory. What pandas counts as missing is None."""
    import pyarrow

    if isinstance(given, pyarrow.Table):
        return dict(given.to_pydict())
    if hasattr(given, "notna") and hasattr(given, "astype"):  # pandas, which need not be installed
        given = given.astype(object).where(given.notna(), None).to_dict("list")
    if not isinstance(given, Mapping) or any(isinstance(x, str) or not np.iterable(x) for x in given.values()):
        raise DataError(f"{name} must be a pandas or Arrow table, or a dict of columns, such as {{'path': paths}}.")
    columns = {str(heading): list(column) for heading, column in given.items()}
    lengths = {heading: len(column) for heading, column in columns.items()}
    if len(set(lengths.values())) > 1:
        raise DataError(f"The columns of {name} differ in length: {lengths}. Give each a cell for every image.")
    return columns


def as_table(name: str, columns: Mapping[str, list[object]]) -> Table:
    """Its rows count from 0, as in pandas."""
    table = Table(name, list(columns), is_json=True, unit="row")
    count = max(map(len, columns.values()), default=0)
    if not count:
        raise DataError(f"{name} has no rows. Add one for each image.")
    at_once = max(CHUNK_CELLS // len(columns), 1)
    for start in range(0, count, at_once):
        rows = range(start, min(start + at_once, count))
        table.append(rows, ([_as_cell(column[row]) for row in rows] for column in columns.values()))
    return table


def _as_cell(value: object) -> Cell:
    """A value as JSON could hold it. Dates and the like become text."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, bytes | os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, Mapping):
        return {str(key): _as_cell(each) for key, each in value.items()}
    return list(map(_as_cell, value)) if isinstance(value, list | tuple) else str(value)
