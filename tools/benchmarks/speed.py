"""Images a second, beside the same recipes written as ordinary tf.data maps, taking turns in one run.

python -m ginfeed.tools.benchmarks.speed --cifar=FOLDER --photos=FOLDER [ROW ...]

Each folder holds train/CLASS/FILE: JPEGs of 32 by 32 pixels in the first, and photos in the second.
"""

import shutil
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from absl import flags
from PIL import Image, ImageFilter

import ginfeed
from ginfeed.tools import console

_CIFAR = flags.DEFINE_string("cifar", None, "A folder of CIFAR-sized JPEGs.", required=True)
_PHOTOS = flags.DEFINE_string("photos", None, "A folder of JPEG photos.", required=True)
_ROUNDS = flags.DEFINE_integer("rounds", 5, "How many turns each side gets.", lower_bound=1)
_SECONDS = flags.DEFINE_float("seconds", 4, "How long a turn lasts.")

_FAR_STEP = 10**9

Start = Callable[[], Iterator[Any]]


def main(arguments: Sequence[str]) -> None:
    from ginfeed.tools.benchmarks import published

    def row(folder: str, preset: str, reference: Callable[..., Any], augment: str) -> Any:
        return folder, [preset, f"augment/{augment}.gin"], partial(reference, augment=augment), 128

    with tempfile.TemporaryDirectory() as segmented:
        rows = {
            "cifar": (_CIFAR.value, ["cifar10.gin"], published.cifar, 128),
            "cifar_randaugment": row(_CIFAR.value, "cifar10.gin", published.cifar, "randaugment"),
            "cifar_augmix": row(_CIFAR.value, "cifar10.gin", published.cifar, "augmix"),
            "imagenet": (_PHOTOS.value, ["imagenet.gin"], published.imagenet, 128),
            "imagenet_randaugment": row(_PHOTOS.value, "imagenet.gin", published.imagenet, "randaugment"),
            "deeplab": (segmented, ["deeplab.gin"], published.deeplab, 16),
            "deeplab_to_decoding": (segmented, ["deeplab.gin"], published.decoding, 16),
        }
        for name in set(arguments) - rows.keys():
            raise ginfeed.ConfigError(f"There is no row '{name}'. The rows are: {', '.join(rows)}.")
        if any(name.startswith("deeplab") for name in arguments or rows):
            _add_masks(Path(_PHOTOS.value), Path(segmented, "train"))
        print("Median images a second (lowest-highest), and seconds to a new iterator's first batch.")
        print(f"{'':22}{'ginfeed':>28}{'published':>28}{'ratio':>8}{'step 0':>9}{'step 1e9':>10}")
        for name in arguments or rows:
            print(f"{name:22}{_compared(*rows[name])}", flush=True)


def _compared(folder: str, files: list[str], reference: Callable[..., Any], batch_size: int) -> str:
    pipe, turns = ginfeed.load(*files, data=folder, batch_size=batch_size), range(_ROUNDS.value)
    sides: list[Start] = [partial(pipe.iterate, "train"), reference(folder, batch_size).as_numpy_iterator]
    ours, theirs = zip(*([_rate(side) for side in sides] for _ in turns), strict=True)
    near, far = zip(*([_wait(pipe, step) for step in (0, _FAR_STEP)] for _ in turns[:3]), strict=True)
    ratio = statistics.median(ours) / statistics.median(theirs)
    waits = f"{statistics.median(near):9.2f}{statistics.median(far):10.2f}"
    return f"{_spread(ours):>28}{_spread(theirs):>28}{ratio:8.2f}{waits}"


def _add_masks(photos: Path, split: Path) -> None:
    """Each photo's mask is its blurred brightness in eight levels, which gives regions like real ones."""
    for kind in ("images", "masks"):
        (split / kind).mkdir(parents=True)
    for number, path in enumerate(sorted(photos.glob("train/*/*"))):
        shutil.copy(path, split / f"images/{number}.jpg")
        blurred = Image.open(path).convert("L").filter(ImageFilter.GaussianBlur(12))
        blurred.point(lambda level: level // 32).save(split / f"masks/{number}.png")


def _rate(start: Start) -> float:
    """Each turn has an iterator of its own, so that none prefetches during another's turn."""
    batches = start()
    next(batches)
    _images_in(batches, _SECONDS.value / 4)  # lets autotuning settle, and empties what was prefetched
    began = time.perf_counter()
    return _images_in(batches, _SECONDS.value) / (time.perf_counter() - began)


def _images_in(batches: Iterator[Any], seconds: float) -> int:
    end, images = time.perf_counter() + seconds, 0
    while time.perf_counter() < end:
        images += len(next(batches)["image"])
    return images


def _wait(pipe: "ginfeed.Pipeline", step: int) -> float:
    began = time.perf_counter()
    batches = pipe.iterate("train", start_step=step)
    next(batches)
    return time.perf_counter() - began


def _spread(rates: Sequence[float]) -> str:
    return f"{statistics.median(rates):,.0f} ({min(rates):,.0f}-{max(rates):,.0f})"


if __name__ == "__main__":
    console.run(main)
