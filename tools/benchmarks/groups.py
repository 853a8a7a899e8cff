"""What buckets and tokenizing cost: 25 shapes against one, and clip.gin with token ids against plain text.

python -m ginfeed.tools.benchmarks.groups --photos=FOLDER --tokenizer=NAME

Both streams of the first comparison read the same photos, resized to 5/4 of their batch's shape, so that each decodes
as many pixels for one that it gives. Shapes are about 512 by 512. Each first batch is that of a new pipeline.
"""

import functools
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from absl import flags
from PIL import Image

import ginfeed
from ginfeed.tools.benchmarks import turns
from ginfeed.tools.support import console

_PHOTOS = flags.DEFINE_string("photos", None, "A folder of JPEG photos.", required=True)
_TOKENIZER = flags.DEFINE_string("tokenizer", None, "A tokenizer.json, or a name on the Hub.", required=True)

_BUCKETS = [(512 + 16 * step, 512 - 16 * step) for step in range(-12, 13)]
_CAPTION = "a brown dog with a red collar runs across a wet lawn, chasing a tennis ball in the evening light"
_COUNT = 1000


def main(arguments: Sequence[str]) -> None:
    photos = sorted(Path(_PHOTOS.value).rglob("*.[jJ][pP]*[gG]"))
    with tempfile.TemporaryDirectory() as scratch:
        shapes, captioned = {"one shape": [(512, 512)], "25 buckets": _BUCKETS}, Path(scratch, "captioned")
        for name, sizes in shapes.items():
            _save_resized(photos, sizes, Path(scratch, name, "train/all"))
        _link_with_captions(photos, captioned / "train")

        def bucketed(name: str) -> "ginfeed.Pipeline":
            bindings = {"BUCKETS": shapes[name]}
            return ginfeed.load("buckets.gin", data=Path(scratch, name), batch_size=16, bindings=bindings)

        pipes = {name: bucketed(name) for name in shapes}
        turns.compare("Kilopixels a second", {name: functools.partial(_rate, x, 1e-3) for name, x in pipes.items()})

        def first_batch(name: str, step: int) -> float:
            began = time.perf_counter()
            bucketed(name).batch_at("train", step)
            return 1000 * (time.perf_counter() - began)

        starts = {f"{name}, step {step:,}": (name, step) for name in shapes for step in (0, 10**9)}
        turns.compare(
            "Milliseconds to a first batch", {k: functools.partial(first_batch, *x) for k, x in starts.items()}
        )
        load = functools.partial(ginfeed.load, "clip.gin", data=captioned, batch_size=64)
        pipes = {"text": load(), "token ids": load(bindings={"TOKENIZER": _TOKENIZER.value})}
        rates = {name: functools.partial(_rate, pipe, 224**-2) for name, pipe in pipes.items()}
        turns.compare("Images a second of clip.gin", rates)


def _save_resized(photos: Sequence[Path], sizes: Sequence[tuple[int, int]], folder: Path) -> None:
    folder.mkdir(parents=True)
    for number in range(_COUNT):
        height, width = sizes[number % len(sizes)]
        with Image.open(photos[number % len(photos)]) as image:
            image.convert("RGB").resize((width * 5 // 4, height * 5 // 4)).save(folder / f"{number}.jpg", quality=90)


def _link_with_captions(photos: Sequence[Path], folder: Path) -> None:
    folder.mkdir(parents=True)
    for number in range(_COUNT):
        (folder / f"{number}.jpg").symlink_to(photos[number % len(photos)].resolve())
        (folder / f"{number}.txt").write_text(f"{_CAPTION}, take {number}", "utf-8")


def _rate(pipe: "ginfeed.Pipeline", per_pixel: float) -> float:
    return turns.rate_of(float(np.prod(batch["image"].shape[:3])) * per_pixel for batch in pipe.iterate("train"))


if __name__ == "__main__":
    console.run(main)
