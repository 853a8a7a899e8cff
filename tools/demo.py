"""Streams data through a preset, prints what it does and how fast, and saves a picture of a batch.

python -m ginfeed.tools.demo --data=/data/pets
"""

import math
import time
from collections.abc import Sequence

import numpy as np
from absl import flags
from PIL import Image, ImageDraw

import ginfeed
from ginfeed.tools import console

_DATA = flags.DEFINE_string("data", "shapes:", "A folder of images, or SOURCE:LOCATION.")
_OUT = flags.DEFINE_string("out", "demo.png", "Where to save the picture.")

_FILES = ("imagenet.gin", "augment/randaugment.gin")
_BINDINGS = ("BATCH_SIZE = 32", "IMAGE_SIZE = 128", "augment.randaugment.magnitude = 5")
_SECONDS = 3
_COLUMNS, _GAP, _CAPTION = 8, 4, 14


def main(arguments: Sequence[str]) -> None:
    pipe = ginfeed.load(*_FILES, data=_DATA.value, bindings=_BINDINGS)
    info, config = pipe.info("train"), pipe.to_config_dict()
    print(f"{' + '.join(_FILES)} on {_DATA.value}")
    print(f"{info.num_examples:,} training examples in {info.num_classes} classes\n\nSteps")
    for step in (config.Pipeline.order, *config.Pipeline.decode, *config.Pipeline.train):
        print(f"  {step}")
    print("\nA batch")
    for name, spec in info.element_spec.items():
        print(f"  {name:6} {spec.dtype.name:8} {spec.shape.as_list()}")

    batches = pipe.iterate("train")
    first = next(batches)
    start, images = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < _SECONDS:
        images += len(next(batches)["image"])
    print(f"\n{images / elapsed:,.0f} images a second")

    pixels = (first["image"] * config.augment.normalize.std + config.augment.normalize.mean) * 255
    captions = [info.class_names[label] if info.class_names else str(label) for label in first["label"]]
    _grid(np.clip(np.rint(pixels), 0, 255).astype(np.uint8), captions).save(_OUT.value)
    print(f"The first batch is in {_OUT.value}")


def _grid(images: np.ndarray, captions: Sequence[str]) -> Image.Image:
    count, height, width, _ = images.shape
    across, down = width + _GAP, height + _CAPTION + _GAP
    sheet = Image.new("RGB", (_COLUMNS * across + _GAP, math.ceil(count / _COLUMNS) * down + _GAP), "white")
    for number, (image, caption) in enumerate(zip(images, captions, strict=True)):
        tile = Image.new("RGB", (width, height + _CAPTION), "white")
        tile.paste(Image.fromarray(image))
        ImageDraw.Draw(tile).text((0, height), caption, "black")
        sheet.paste(tile, (_GAP + number % _COLUMNS * across, _GAP + number // _COLUMNS * down))
    return sheet


if __name__ == "__main__":
    console.run(main)
