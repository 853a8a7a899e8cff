"""JPEG files of every kind that the native decoder takes. As a script, it writes them as seeds for the fuzzer."""

import io
import itertools
import pathlib
import sys

import numpy as np
from PIL import Image

SAMPLINGS = ("grey", "4:4:4", "4:2:2", "4:2:0")


def picture(size, seed=0):
    """Smooth colours, noise and hard edges, so that blocks end early, late, and with their last coefficient."""
    random = np.random.default_rng(seed)
    coarse = Image.fromarray(random.integers(0, 256, [4, 4, 3], np.uint8))
    pixels = np.array(coarse.resize(size[::-1], Image.Resampling.BICUBIC))
    height, width = size
    pixels[: height // 3] = random.integers(0, 256, [height // 3, width, 3])
    pixels[:, : width // 4] = 255 * random.integers(0, 2, [height, width // 4, 3])
    return pixels


def jpeg(size, sampling="4:2:0", seed=0, orientation=None, **options):
    image, file = Image.fromarray(picture(size, seed)), io.BytesIO()
    if orientation is not None:
        options["exif"] = Image.Exif()
        options["exif"][0x112] = orientation
    if sampling == "grey":
        image.convert("L").save(file, "JPEG", **options)
    else:
        image.save(file, "JPEG", subsampling=sampling, **options)
    return file.getvalue()


def seeds():
    kinds = [{}, {"optimize": True}, {"restart_marker_blocks": 2, "optimize": True}, {"orientation": 6}]
    for sampling, quality, options in itertools.product(SAMPLINGS, (10, 75, 100), kinds):
        for size in ((9, 7), (35, 50)):
            yield jpeg(size, sampling, quality=quality, **options)


if __name__ == "__main__":
    for number, file in enumerate(seeds()):
        pathlib.Path(sys.argv[1], f"seed{number}.jpg").write_bytes(file)
