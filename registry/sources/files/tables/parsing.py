"""Parses a CSV or JSON Lines file into a `Table`, and tolerates the ways in which spreadsheets and people save one."""

import collections
import contextlib
import csv
import dataclasses
import io
import itertools
import json
import re
import threading
from collections.abc import Iterator

from ginfeed.registry.core.errors import DataError
from ginfeed.registry.sources import filesystem
from ginfeed.registry.sources.files.tables import arrow_tables
from ginfeed.registry.sources.files.tables.table import (
    CHUNK_CELLS,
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
_LIST_LINE = re.compile(rf"(?P<path>[^,;|]+\.(?:{'|'.join(filesystem.IMAGE_EXTENSIONS)}))\s+(?P<label>[^\s,;|]+)", re.I)
_MAX_LIST_LINE = 4096  # characters
_FIELD_SIZE_LOCK = threading.Lock()


def read(file: str, path_column: str | None, encoding: str, folder: str | None = None) -> Table:
    """The table in a file. `path_column` is the heading by which a CSV file's header is found, if not a usual one."""
    if file.lower().endswith(".parquet"):
        return dataclasses.replace(arrow_tables.read_parquet(file), folder=folder)
    with filesystem.open_file(file) as opened:
        try:
            content = opened.read().decode(encoding).encode()  # `StringIO` would take four bytes a character
        except (UnicodeError, LookupError) as error:
            raise DataError(
                f"{file} is not {encoding} text: {error}. Save it as UTF-8, or bind source.csv.encoding."
            ) from None
    if file.lower().endswith((*_JSON_LINES, ".json")):
        table = _parse_json_lines(file, content)
    elif path_column is None and _is_list(content):
        table = _parse_list(file, content)
    else:
        with _long_cells():
            table = _parse_csv(file, content, path_column)
    if not len(table):
        raise DataError(f"{file} has no rows. Add one for each image.")
    table.folder = folder
    return table


def _lines(content: bytes) -> Iterator[str]:
    """Each line, with its ending. Any may start with a BOM, since files may be joined end to end."""
    text = io.TextIOWrapper(io.BytesIO(content), "utf-8", newline="")
    return map(str.removeprefix, text, itertools.repeat("\ufeff"))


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
    start, delimiter = _find_header(file, content, path_column)
    rows = itertools.dropwhile(lambda row: row[0] < start, _rows(file, content, delimiter, strict=True))
    header = next(rows)[1]
    width = max(column for column, name in enumerate(header) if name) + 1
    table = Table(file, header[:width])
    while True:
        lines: list[int] = []
        flat: list[str] = []  # a list for each row would keep the garbage collector busy
        for line, cells in rows:
            if cells == header:
                continue  # files joined end to end
            if len(cells) != width:
                if any(cells[width:]):
                    raise DataError(
                        f"{file}, line {line} has more cells than the header's {width}. Quote a cell that holds the "
                        "delimiter."
                    )
                cells = (cells + [""] * width)[:width]
            lines.append(line)
            flat += cells
            if len(flat) >= CHUNK_CELLS:
                break
        if not lines:
            return table
        table.append(lines, (flat[column::width] for column in range(width)))


def _find_header(file: str, content: bytes, path_column: str | None) -> tuple[int, str]:
    """The header's line and the delimiter. The header is the first row that names the path column."""
    wanted = {normalized(path_column)} if path_column else {*USUAL_HEADINGS["path"], *HUGGING_FACE_HEADINGS["path"]}
    found = []
    for delimiter in _DELIMITERS:
        for line, cells in itertools.islice(_rows(file, content, delimiter, strict=False), _MAX_ROWS_ABOVE_HEADER):
            if not wanted.isdisjoint(map(normalized, cells)):
                found.append((-sum(map(bool, cells)), line, delimiter))
                break
    if not found:
        first = next(filter(None, map(str.strip, _lines(content))), "")[:200]
        raise DataError(
            f"{file} has no header with a column '{path_column or 'path'}'. It starts: {first!r}. "
            "Add a first line such as 'path,label', or bind source.csv.path_column."
        )
    return min(found, key=lambda each: each[:2])[1:]


def _rows(file: str, content: bytes, delimiter: str, strict: bool) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not blank, each with the number of its first line."""
    reader = csv.reader(_lines(content), delimiter=delimiter, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for cells in reader:
            if any(cells := [*map(str.strip, cells)]):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        if strict:
            raise DataError(
                f"{file}, line {line}: {error}. Check the quotes from that line on. A cell can have up to "
                f"{MAX_CELL_CHARACTERS:,} characters."
            ) from None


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
            if not isinstance(row := decode(text), dict):
                raise ValueError("it is no object")
        except (ValueError, RecursionError) as error:
            cause = f"{error.msg} at character {error.colno}" if isinstance(error, json.JSONDecodeError) else error
            raise DataError(
                f"{file}, line {line}: {cause}. It starts: {text[:80]!r}. JSON Lines has one whole object on each "
                'line, with no comma after it: {"file_name": "a.png", "label": "cat"}.'
            ) from None
        yield line, row


def _with_distinct_keys(pairs: list[tuple[str, Cell]]) -> dict[str, Cell]:
    if len(row := dict(pairs)) < len(pairs):
        [(key, _)] = collections.Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"it has the key {key!r} twice")
    return row
