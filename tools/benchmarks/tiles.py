"""Tiles a second from one huge TIFF against tifffile alone, and the memory that reading them adds.

python -m ginfeed.tools.benchmarks.tiles --photos=FOLDER --side=10000

The TIFF is a mosaic of the photos, in tiles of 256 pixels. Windows are as large, and overlap by 32. tifffile alone
decodes the file's tiles that the same windows touch, on a thread for each core.
"""

import functools
import itertools
import os
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import tifffile
from absl import flags
from PIL import Image

import ginfeed
from ginfeed.tools.benchmarks import turns
from ginfeed.tools.support import console

_PHOTOS = flags.DEFINE_string("photos", None, "A folder of JPEG photos.", required=True)
_SIDE = flags.DEFINE_integer("side", 10_000, "The height and width of the TIFF.")
_COMPRESSION = flags.DEFINE_enum("compression", "zlib", ["zlib", "jpeg", "none"], "That of its tiles.")

_TILE = 256
_BINDINGS = ["Pipeline.select = [@select.tiles()]", f"select.tiles.size = {_TILE}", "select.tiles.overlap = 32"]


def main(arguments: Sequence[str]) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "train", "scene.tif")
        _write(path)
        pipe = ginfeed.load(data=scratch, batch_size=32, bindings=[*_BINDINGS, "DTYPE = 'uint8'"])
        before = psutil.Process().memory_info().rss
        corners = np.concatenate([batch["tile_corner"] for batch in itertools.islice(pipe.iterate("train"), 64)])
        with tifffile.TiffFile(path) as file:
            rows: dict[str, Callable[[], float]] = {
                "tifffile alone": functools.partial(_rate_of_tifffile, file, corners.tolist()),
                "ginfeed": lambda: turns.rate_of(len(batch["image"]) for batch in pipe.iterate("train")),
            }
            turns.compare(f"Tiles a second from {path.stat().st_size / 1e9:.2f} GB", rows)
        print(f"Memory grew by {(psutil.Process().memory_info().rss - before) / 1e6:.0f} MB.")


def _write(path: Path) -> None:
    files = itertools.islice(
        sorted(Path(_PHOTOS.value).rglob("*.JPEG")) or sorted(Path(_PHOTOS.value).rglob("*.jpg")), 61
    )
    photos = [np.asarray(Image.open(file).convert("RGB").resize((_TILE, _TILE))) for file in files]
    path.parent.mkdir()
    tifffile.imwrite(
        path,
        itertools.islice(itertools.cycle(photos), (-(-_SIDE.value // _TILE)) ** 2),
        shape=(_SIDE.value, _SIDE.value, 3),
        dtype=np.uint8,
        tile=(_TILE, _TILE),
        compression=None if _COMPRESSION.value == "none" else _COMPRESSION.value,
        compressionargs={"level": 1} if _COMPRESSION.value == "zlib" else None,
        maxworkers=os.cpu_count(),
    )


def _rate_of_tifffile(file: Any, corners: Sequence[Sequence[int]]) -> float:
    from ginfeed.runtime.threads import cores

    page, descriptor = file.pages.first, file.filehandle.fileno()

    def window(top: int, left: int) -> np.ndarray:
        rows, columns = (range(start // _TILE, (start + _TILE - 1) // _TILE + 1) for start in (top, left))
        result = np.empty([_TILE, _TILE, 3], np.uint8)
        for row, column in itertools.product(rows, columns):
            number = row * page.chunked[1] + column
            data = os.pread(descriptor, page.databytecounts[number], page.dataoffsets[number])
            tile, y, x = (
                page.decode(data, number, jpegtables=page.jpegtables)[0][0],
                row * _TILE - top,
                column * _TILE - left,
            )
            result[max(y, 0) : y + _TILE, max(x, 0) : x + _TILE] = tile[max(-y, 0) : _TILE - y, max(-x, 0) : _TILE - x]
        return result

    def windows(some: Sequence[Sequence[int]]) -> int:
        return len([window(*corner) for corner in some])

    chunks = [corners[start : start + 16] for start in range(0, 512, 16)]
    with ThreadPoolExecutor(cores()) as pool:
        return turns.rate_of((sum(pool.map(windows, chunks)) for _ in itertools.count()), warm_up=0)


if __name__ == "__main__":
    console.run(main)
