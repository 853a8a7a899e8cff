"""Makes a `Table` of a file or of columns in memory, and tolerates the ways in which people save one.

CSV goes through Python's parser, since pyarrow's refuses short rows and quotes after a space, and counts no lines.
"""

import collections
import contextlib
import csv
import io
import itertools
import json
import os
import re
import threading
from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow

from ginfeed.registry.core.errors import DataError
from ginfeed.registry.sources import storage
from ginfeed.registry.sources.formats import parquet_files
from ginfeed.registry.sources.formats.table import (
    CHUNK_CELLS,
    FALLBACK_HEADINGS,
    HUGGING_FACE_HEADINGS,
    USUAL_HEADINGS,
    Cell,
    Table,
    normalized,
)

_JSON_LINES = (".jsonl", ".ndjson")
EXTENSIONS = (".csv", ".tsv", *_JSON_LINES)

MAX_CELL_CHARACTERS = 2**24
MAX_KEYS = 4096  # in all the rows of a JSON Lines file together

_DELIMITERS = ",;\t|"
_MAX_ROWS_ABOVE_HEADER = 20
_LIST_LINE = re.compile(rf"(?P<path>[^,;|]+\.(?:{'|'.join(storage.IMAGE_EXTENSIONS)}))\s+(?P<label>[^\s,;|]+)", re.I)
_MAX_LIST_LINE = 4096  # characters
_FIELD_SIZE_LOCK = threading.Lock()


def read(file: str, path_column: str | None, encoding: str, folder: str | None = None) -> Table:
    """The table in a file. `path_column` is the heading by which a CSV file's header is found, if not a usual one."""
    table = _read_parquet(file) if file.lower().endswith(".parquet") else _read_text(file, path_column, encoding)
    if not len(table):
        raise DataError(f"{file} has no rows. Add one for each image.")
    table.folder = folder
    return table


def in_memory(given: object, name: str) -> Table:
    """The table for one of pandas or Arrow, or for a dict of columns. What pandas counts as missing is empty."""
    if isinstance(given, pyarrow.Table):
        given = given.to_pydict()
    elif hasattr(given, "notna") and hasattr(given, "astype"):  # pandas, which need not be installed
        given = given.astype(object).where(given.notna(), None).to_dict("list")
    if not isinstance(given, Mapping) or any(isinstance(x, str) or not np.iterable(x) for x in given.values()):
        raise DataError(f"{name} must be a pandas or Arrow table, or a dict of columns, such as {{'path': paths}}.")
    by_heading = {str(heading): list(column) for heading, column in given.items()}
    lengths = {heading: len(column) for heading, column in by_heading.items()}
    if len(set(lengths.values())) > 1:
        raise DataError(f"The columns of {name} differ in length: {lengths}. Give each a cell for every image.")
    if not any(lengths.values()):
        raise DataError(f"{name} has no rows. Add one for each image.")
    table = Table(name, list(by_heading), is_json=True, unit="row")
    _append_columns(table, list(by_heading.values()))
    return table


def _read_parquet(file: str) -> Table:
    table = Table(file, [], is_json=True, unit="row")
    for batch in parquet_files.batches(file, CHUNK_CELLS):
        table.headings = batch.schema.names
        with parquet_files.as_damage(file):
            _append_columns(table, [column.to_pylist() for column in batch.columns])
    return table


def _append_columns(table: Table, by_column: list[list[object]]) -> None:
    """Rows count from 0, as in pandas."""
    first, count, at_once = len(table), len(by_column[0]), max(CHUNK_CELLS // len(by_column), 1)
    for start in range(0, count, at_once):
        end = min(start + at_once, count)
        table.append(range(first + start, first + end), (list(map(_as_cell, each[start:end])) for each in by_column))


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


def _read_text(file: str, path_column: str | None, encoding: str) -> Table:
    try:
        content = storage.read_bytes(file).decode(encoding).encode()  # `StringIO` would take four bytes a character
    except (UnicodeError, LookupError) as error:
        raise DataError(
            f"{file} is not {encoding} text: {error}. Save it as UTF-8, or bind source.csv.encoding."
        ) from None
    if file.lower().endswith((*_JSON_LINES, ".json")):
        return _parse_json_lines(file, content)
    if path_column is None and _is_list(content):
        return _parse_list(file, content)
    with _long_cells():
        return _parse_csv(file, content, path_column)


def _lines(content: bytes, first: int = 1) -> Iterator[str]:
    """The lines from `first` on, with their endings. Any may start with a BOM, since files may be joined end to end."""
    text = io.TextIOWrapper(io.BytesIO(content), "utf-8", newline="")
    return map(str.removeprefix, itertools.islice(text, first - 1, None), itertools.repeat("\ufeff"))


@contextlib.contextmanager
def _long_cells() -> Iterator[None]:
    """Raises the `csv` module's limit on a cell. It is the whole process's, so it is put back."""
    with _FIELD_SIZE_LOCK:
        before = csv.field_size_limit(MAX_CELL_CHARACTERS)
        try:
            yield
        finally:
            csv.field_size_limit(before)


def _is_list(content: bytes) -> bool:
    """Whether the text starts as Caffe's lists do, with an image's path and a label, and with no header."""
    return bool(_LIST_LINE.fullmatch(next(filter(None, map(str.strip, _lines(content))), "")[:_MAX_LIST_LINE]))


def _parse_list(file: str, content: bytes) -> Table:
    table = Table(file, ["path", "label"])
    lines = ((number, text) for number, text in enumerate(map(str.strip, _lines(content)), 1) if text)
    while chunk := dict(itertools.islice(lines, CHUNK_CELLS)):
        paths, labels = [], []
        for number, text in chunk.items():
            match = _LIST_LINE.fullmatch(text) if len(text) <= _MAX_LIST_LINE else None
            if not match:
                raise DataError(
                    f"{file}, line {number}: {text!r:.80} is not a path and a label, as 'a.jpg 0' is. Fix it."
                )
            paths.append(match["path"])
            labels.append(match["label"])
        table.append(list(chunk), [paths, labels])
    return table


def _parse_csv(file: str, content: bytes, path_column: str | None) -> Table:
    line, delimiter, header = _find_header(file, content, path_column)
    width = max(column for column, name in enumerate(header) if name) + 1
    table = Table(file, header[:width], delimiter=delimiter)
    lines: list[int] = []
    flat: list[str] = []  # a list for each row would keep the garbage collector busy

    def append_rows() -> None:
        table.append(lines, (list(map(str.strip, flat[column::width])) for column in range(width)))
        lines.clear()
        flat.clear()

    reader = csv.reader(_lines(content, line), delimiter=delimiter, skipinitialspace=True, strict=True)
    header_line, doubtful_starts = line, ("", header[0])
    try:
        for cells in reader:
            if len(cells) != width or cells[0].strip() in doubtful_starts:
                cells = _unusual_row(f"{file}, line {line}", cells, header, width)
            if cells:
                lines.append(line)
                flat += cells
                if len(flat) >= CHUNK_CELLS:
                    append_rows()
            line = header_line + reader.line_num
    except csv.Error as error:
        raise DataError(
            f"{file}, line {line}: {error}. Check the quotes from that line on. A cell can have up to "
            f"{MAX_CELL_CHARACTERS:,} characters."
        ) from None
    if lines:
        append_rows()
    return table


def _unusual_row(where: str, cells: list[str], header: list[str], width: int) -> list[str]:
    """`width` cells, or none for a blank row and for the header, which repeats in files that are joined."""
    cells = list(map(str.strip, cells))
    if not any(cells) or cells == header:
        return []
    if any(cells[width:]):
        raise DataError(f"{where} has more cells than the header's {width}. Quote a cell that holds the delimiter.")
    return (cells + [""] * width)[:width]


def _find_header(file: str, content: bytes, path_column: str | None) -> tuple[int, str, list[str]]:
    """The header's line, the delimiter and the headings. The header is the first row that names the path column."""
    usual = {*USUAL_HEADINGS["path"], *HUGGING_FACE_HEADINGS["path"], *FALLBACK_HEADINGS["path"]}
    wanted = {normalized(path_column)} if path_column else usual
    found = []
    for delimiter in _DELIMITERS:
        for line, cells in itertools.islice(_first_rows(content, delimiter), _MAX_ROWS_ABOVE_HEADER):
            if not wanted.isdisjoint(map(normalized, cells)):
                found.append((-sum(map(bool, cells)), line, delimiter, cells))
                break
    if not found:
        first = next(filter(None, map(str.strip, _lines(content))), "")[:200]
        raise DataError(
            f"{file} has no header with a column '{path_column or 'path'}'. It starts: {first!r}. "
            "Add a first line such as 'path,label', or bind source.csv.path_column."
        )
    return min(found, key=lambda each: each[:2])[1:]


def _first_rows(content: bytes, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not blank, with the numbers of their first lines, for as long as `delimiter` makes sense."""
    reader = csv.reader(_lines(content), delimiter=delimiter, skipinitialspace=True)
    line = 1
    with contextlib.suppress(csv.Error):
        for cells in reader:
            stripped = list(map(str.strip, cells))
            if any(stripped):
                yield line, stripped
            line = reader.line_num + 1


def _parse_json_lines(file: str, content: bytes) -> Table:
    table, objects = Table(file, [], is_json=True), _objects(file, content)
    while chunk := dict(itertools.islice(objects, CHUNK_CELLS // max(len(table.headings), 64))):
        table.headings = list(dict.fromkeys(itertools.chain(table.headings, *chunk.values())))
        if len(table.headings) > MAX_KEYS:
            raise DataError(
                f"{file} has more than {MAX_KEYS:,} different keys. Write an object for each image on a line of its "
                'own, with the same keys: {"file_name": "a.png", "label": "cat"}.'
            )
        table.append(list(chunk), ([row.get(key) for row in chunk.values()] for key in table.headings))
    return table


def _objects(file: str, content: bytes) -> Iterator[tuple[int, dict[str, Cell]]]:
    """The object on each line that is not blank, with the line's number."""
    decode = json.JSONDecoder(object_pairs_hook=_with_distinct_keys).decode
    for line, text in enumerate(map(str.strip, _lines(content)), 1):
        if not text:
            continue
        try:
            row = decode(text)
            if not isinstance(row, dict):
                raise ValueError("it is no object")
        except (ValueError, RecursionError) as error:
            cause = f"{error.msg} at character {error.colno}" if isinstance(error, json.JSONDecodeError) else error
            raise DataError(
                f"{file}, line {line}: {cause}. It starts: {text[:80]!r}. JSON Lines has one whole object on each "
                'line, with no comma after it: {"file_name": "a.png", "label": "cat"}.'
            ) from None
        yield line, row


def _with_distinct_keys(pairs: list[tuple[str, Cell]]) -> dict[str, Cell]:
    row = dict(pairs)
    if len(row) < len(pairs):
        [(key, _)] = collections.Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"it has the key {key!r} twice")
    return row
