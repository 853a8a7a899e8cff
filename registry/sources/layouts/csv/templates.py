"""What `source.csv.path_template` may hold beside `{path}` and `{split}`: other columns, and `{frame}`."""

import itertools
import re
from collections.abc import Iterator, Sequence

from ginfeed.registry.core.errors import DataError
from ginfeed.registry.sources import columns, listing
from ginfeed.registry.sources.layouts.csv.parts import Part
from ginfeed.registry.sources.manifest import FRAMES, Manifest
from ginfeed.registry.sources.rules import frames

FRAME = "{frame}"

_COLUMN = re.compile(r"\{(?!(?:path|split|frame)\})([^{}:]+)(?::0([1-9]\d?)d?)?\}")  # {start}, or {start:06d}


def has_columns(part: Part, template: str) -> bool:
    return bool(_columns_in(part, template))


def filled(part: Part, pieces: Sequence[str]) -> Iterator[Sequence[str]]:
    """For each row, the pieces of a template with the cells of the columns that they name."""
    named = _columns_in(part, "".join(pieces))
    if not named:
        return itertools.repeat(pieces)
    cells = [itertools.chain.from_iterable(part.table.texts(column, part.rows)) for column in named.values()]

    def of_row(*row: str) -> list[str]:
        values = dict(zip(named, row, strict=True))

        def value(found: re.Match[str]) -> str:
            return values[found[1]].zfill(int(found[2] or 0)) if found[1] in values else found[0]

        return [_COLUMN.sub(value, piece) for piece in pieces]

    return map(of_row, *cells)


def _columns_in(part: Part, template: str) -> dict[str, int]:
    found = {heading: part.table.named(heading) for heading, _ in _COLUMN.findall(template)}
    return {heading: column for heading, column in found.items() if column is not None}


def with_frames(manifest: Manifest) -> Manifest:
    """A manifest whose paths hold `{frame}`, with the files that fit. A row that has none is a bad record."""
    for field in manifest.files:
        videos = [_frames_of(manifest.root, path) for path in manifest.paths(field)]
        manifest = manifest.with_files(field, columns.of_texts([video.first for video in videos]))
        manifest = manifest.with_columns({FRAMES + field: columns.of_texts([video.cell() for video in videos])})
    return manifest


def _frames_of(root: str, path: str) -> frames.Frames:
    before, _, after = path.partition(FRAME)
    if "/" in after:
        raise DataError(f"In '{path}', {FRAME} must stand in the file's name. Mend source.csv.path_template.")
    folder, _, start = before.rpartition("/")
    regex = re.compile(f"{re.escape(start)}(.+){re.escape(after)}", re.S)
    inside = listing.contents_if_any(root + folder)
    texts = [found[1] for found in map(regex.fullmatch, inside.images + inside.others) if found]
    videos = frames.grouped((before, text, after) for text in texts)
    return videos[0] if videos else frames.Frames(before, after, [FRAME])
