"""Turns the cells of a table's columns of paths into the files of a manifest."""

import dataclasses
import itertools
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from ginfeed.registry.core.errors import DataError
from ginfeed.registry.sources import columns, listing, storage
from ginfeed.registry.sources.formats.table import Column, as_text
from ginfeed.registry.sources.layouts.base import ImagesNotFoundError, Place
from ginfeed.registry.sources.layouts.csv import templates
from ginfeed.registry.sources.layouts.csv.parts import Part
from ginfeed.registry.sources.manifest import HASH, ROW, Manifest, path_hashes

_WORDS = re.compile(r"[^\d./\\]+")
_NO_PATH = re.compile("[\0\ud800-\udc7f\udd00-\udfff]")  # what no file's name can be encoded with


def check_cells(column: Column, *, may_be_empty: bool = False) -> None:
    """Raises for a cell that cannot be a path."""
    chunks = (chunk for table, index in column.indices.items() for chunk in table.texts(index)) if column else ()
    start = 0
    for cells in chunks:
        if not may_be_empty and "" in cells:
            where = column.where(start + cells.index(""))
            raise DataError(f"{where} has nothing under '{column.heading}'. Fill it in, or drop it.")
        text = "".join(cells)
        if ("\0" in text or not text.isascii()) and _NO_PATH.search(text):
            row, cell = next((row, cell) for row, cell in enumerate(cells, start) if _NO_PATH.search(cell))
            raise DataError(f"{column.where(row)}: {cell!r:.200} has a character that no path can have. Mend it.")
        start += len(cells)


def names_images(column: Column) -> bool:
    """Whether a column's first cells are the paths of images or arrays."""
    cells = list(filter(None, map(as_text, itertools.islice(column.cells(), listing.FILES_PROBED))))
    return bool(cells) and all(storage.IMAGE_NAME.fullmatch(cell) or cell.endswith(".npy") for cell in cells)


def paths_in(part: Part, column: Column, template: str = "{path}") -> Iterator[list[str]]:
    """The paths in some rows, in lists: absolute, or from the folder of the table or of its data set."""
    pieces = template.replace("{split}", part.split).split("{path}")
    filled = templates.filled(part, pieces)
    for cells in part.table.texts(column.indices[part.table], part.rows):
        text = "\0".join(cells)
        if "\\" in text or "./" in text:
            cells = [cell.replace("\\", "/").removeprefix("./") for cell in cells]
        paths = cells if template == "{path}" else [cell.join(next(filled)) for cell in cells]
        yield from_folder(part.table.folder, paths) if part.table.folder else paths


def from_folder(folder: str, paths: Iterable[str]) -> list[str]:
    """The paths, with `folder` before each that is relative."""
    return [path if storage.is_absolute(path) else folder + path for path in paths]


def manifest_of(
    parts: Sequence[Part], rows: np.ndarray, root: str, by_field: Mapping[str, Column], template: str
) -> Manifest:
    """The files that some rows name, in the manifest's order.

    Args:
        parts: The rows.
        rows: Their numbers.
        root: The folder from which `paths_in` starts.
        by_field: The column of `image`, and then of each other field that is a file.
        template: `source.csv.path_template`.
    """

    def chunks(field: str, template: str) -> Iterator[list[str]]:
        return (chunk for part in parts for chunk in paths_in(part, by_field[field], template))

    # Where other cells complete a path, as the times of Kinetics do, its own cell may repeat.
    hashes = path_hashes(chunks("image", template if templates.has_columns(parts[0], template) else "{path}"))
    manifest = Manifest.of_images(storage.join(root, ""), columns.of_chunks(chunks("image", template)), hashes)
    for field, column in by_field.items():
        if field != "image" and column and _have_files(parts, rows, field, column):
            manifest = manifest.with_files(field, columns.of_chunks(chunks(field, template)))
            manifest = manifest.with_values(f"{HASH}/{field}", path_hashes(chunks(field, "{path}")))
    if any(_has_absolute(manifest.table[field]) for field in manifest.files):  # with one such path, all are made so
        for field in manifest.files:
            absolute = (from_folder(manifest.root, chunk) for chunk in manifest.paths(field).chunks())
            manifest = manifest.with_files(field, columns.of_chunks(absolute))
        manifest = dataclasses.replace(manifest, root="")
    if templates.FRAME in template:
        manifest = templates.with_frames(manifest)
    last_path, last_cell = manifest.paths()[len(manifest) - 1], _last_cell(parts[-1], by_field["image"])
    manifest = manifest.with_values(ROW, rows).ordered()
    first_cells = next(filter(None, chunks("image", "{path}")))
    _check_files_exist(manifest, root, by_field, first_cells)
    early_cells = first_cells[: max(len(first_cells) // 2, 1)]
    is_unlike_others = _WORDS.fullmatch(last_cell) and not any(map(_WORDS.fullmatch, early_cells))
    if is_unlike_others and not storage.exists(manifest.root + last_path):
        where = by_field["image"].where(rows[-1])
        raise DataError(f"{where} names no file, and may be a row of totals or a note. Drop it, or add {last_path}.")
    return manifest


def check_duplicates_agree(manifest: Manifest, images: Column, labels: np.ndarray) -> None:
    """Raises if a file has two labels. Its rows are adjacent. Listing a file twice is a way to weight it."""
    hashes, rows, paths = manifest.values(HASH), manifest.values(ROW), manifest.paths()
    repeats = np.flatnonzero(hashes[:-1] == hashes[1:])
    for place in repeats[(labels[repeats] != labels[repeats + 1]).any(tuple(range(1, labels.ndim)))]:
        if paths[place] == paths[place + 1]:
            first, second = map(images.where, rows[place : place + 2])
            file = second.rpartition(", ")[0]
            raise DataError(
                f"{second} gives {paths[place]} another label than {first.removeprefix(f'{file}, ')} does. Drop one "
                "row, or put both labels in one cell and bind source.csv.label_separator. If each row is a box, load "
                "'detection.gin'."
            )


def _last_cell(part: Part, column: Column) -> str:
    return "".join(itertools.chain(*part.table.texts(column.indices[part.table], part.rows[-1:])))


def _has_absolute(paths: columns.Column) -> bool:
    text, bounds = columns.packed(paths)
    starts = np.frombuffer(text, np.uint8)[bounds[:-1]]
    return bool((starts == ord("/")).any() or re.search(b"://", text))


def _have_files(parts: Sequence[Part], rows: np.ndarray, field: str, column: Column) -> bool:
    """Whether the rows have a file for a field. All must, or none."""
    chunks = (chunk for part in parts for chunk in part.table.texts(column.indices[part.table], part.rows))
    has_file = np.fromiter(map(bool, itertools.chain.from_iterable(chunks)), bool)
    if has_file.any() and not has_file.all():
        remedy = "masks: bind source.csv.mask_column = ''" if field == "mask" else "it: take it out of FIELD_KINDS"
        raise DataError(
            f"{column.where(rows[has_file.argmin()])} has no {field}, though other rows have. Fill it in, drop it, or "
            f"go without {remedy}."
        )
    return bool(has_file.any())


def _check_files_exist(manifest: Manifest, root: str, by_field: Mapping[str, Column], cells: Sequence[str]) -> None:
    """Raises if none of the first files of a field is there. `cells` are some images, without the template."""

    def problem(field: str, others: str) -> str:
        where = by_field[field].where(manifest.values(ROW)[0])
        return f"{where}: there is no file {manifest.root}{manifest.paths(field)[0]}, nor are the {others} there."

    def remedy(places: Sequence[Place]) -> str:
        lines = []
        for place in places:
            found = f"That of '{cells[0]}' is {storage.join(place.folder, place.path)}{place.extension}"
            template = os.path.normpath(f"{os.path.relpath(place.folder, root)}/{{path}}{place.extension}")
            dropped = cells[0].removesuffix(place.path)
            first = f"take {dropped!r} off the paths, and " if dropped else ""
            lines.append(f"{found}, so {first}bind source.csv.path_template = {template!r}. It may hold {{split}}.")
        return "\n".join(lines) + " If this table is no split, as a sample submission is not, move it away."

    if not listing.holds_any(manifest.root, manifest.paths()):
        otherwise = "Have source.csv.path_template lead from there to the files, as '../images/{path}.jpg' might."
        start = f"{problem('image', 'others')} Paths start from the table's folder."
        raise ImagesNotFoundError(start, root, cells, remedy, otherwise)
    for field in sorted(set(manifest.files) - {"image", "mask"}):
        if not listing.holds_any(manifest.root, manifest.paths(field)):
            raise DataError(
                f"{problem(field, f'others of {field!r}')} Write their paths from the table's folder. "
                "source.csv.path_template holds for all."
            )
