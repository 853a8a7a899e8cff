"""Opening detection data: the seconds of a first start, and of a second, which finds the annotations in the cache.

python -m ginfeed.tools.benchmarks.annotations [--images=100000] [--baseline=PYTHON]

Each image has 7 boxes, as in COCO. A start is timed from `load` until the split is open, in a new process.
Each figure is the median of three runs. Linux only.
"""

import json
import os
import pathlib
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence

import numpy as np
from absl import flags

import ginfeed
from ginfeed.tools.benchmarks.process import own_memory
from ginfeed.tools.support import console

_IMAGES = flags.DEFINE_integer("images", 100_000, "The number of images.", lower_bound=1)
_BASELINE = flags.DEFINE_string("baseline", None, "The Python of an environment that has another release of ginfeed.")
_MEASURE = flags.DEFINE_string("measure", None, "Measure this data alone, in this process.")

_RUNS = 3
_BOXES, _CLASSES, _SIDE = 7, 80, 500
_POLYGON_POINTS = 24  # in COCO's JSON only
_VOC_PATTERNS = {"image": "images/{split}/{name}.jpg", "boxes": "xml/{split}/{name}.xml"}


def main(arguments: Sequence[str]) -> None:
    if _MEASURE.value:
        _measure(_MEASURE.value)
        return
    print(f"{'':16}{'first, s':>10}{'MB at the peak':>16}{'second, s':>11}{'MB at the peak':>16}")
    with tempfile.TemporaryDirectory() as scratch:
        _write_data(root := pathlib.Path(scratch, "data"))
        for name, data in {"COCO": f"coco:{root}/train.json", "YOLO": f"yolo:{root}", "VOC": f"folder:{root}"}.items():
            pythons = {name: sys.executable, **({"  baseline": _BASELINE.value} if _BASELINE.value else {})}
            runs = [[_two_starts(python, data, root) for python in pythons.values()] for _ in range(_RUNS)]
            for label, figures in zip(pythons, np.median(runs, 0), strict=True):
                print("{:16}{:10.2f}{:16.0f}{:11.2f}{:16.0f}".format(label, *figures), flush=True)


def _two_starts(python: str, data: str, root: pathlib.Path) -> list[float]:
    """The seconds and megabytes of each. The files are read before, so that no one waits for the disk."""
    for path in root.glob("*/train/*"):
        path.read_bytes()
    with tempfile.TemporaryDirectory() as cache:
        command, environment = [python, "-P", __file__, f"--measure={data}"], os.environ | {"GINFEED_CACHE": cache}
        return [float(x) for _ in range(2) for x in subprocess.check_output(command, env=environment).split()]


def _write_data(root: pathlib.Path) -> None:
    """Writes the same boxes in all three formats. The images are empty files, since a start reads none."""
    for folder in ("images", "labels", "xml"):
        (root / folder / "train").mkdir(parents=True)
    draw, images = random.Random(0), []
    annotations: list[dict[str, object]] = []
    polygon = [[round(draw.uniform(0, _SIDE), 2) for _ in range(2 * _POLYGON_POINTS)]]
    for number in range(_IMAGES.value):
        lines, objects = [], []
        for _ in range(_BOXES):
            label, (x, y, w, h) = draw.randrange(_CLASSES), (draw.randrange(1, _SIDE // 2) for _ in range(4))
            entry = {"id": len(annotations), "image_id": number, "category_id": label, "bbox": [x, y, w, h]}
            annotations.append(entry | {"area": w * h, "iscrowd": 0, "segmentation": polygon})
            lines.append(f"{label} {' '.join(f'{value / _SIDE:.6f}' for value in (x + w / 2, y + h / 2, w, h))}\n")
            corners = f"<xmin>{x + 1}</xmin><ymin>{y + 1}</ymin><xmax>{x + w}</xmax><ymax>{y + h}</ymax>"
            objects.append(f"<object><name>c{label}</name><difficult>0</difficult><bndbox>{corners}</bndbox></object>")
        images.append({"id": number, "file_name": f"{number:012}.jpg", "height": _SIDE, "width": _SIDE})
        (root / f"images/train/{number:012}.jpg").touch()
        (root / f"labels/train/{number:012}.txt").write_text("".join(lines))
        (root / f"xml/train/{number:012}.xml").write_text(f"<annotation>{''.join(objects)}</annotation>")
    categories = [{"id": label, "name": f"c{label}"} for label in range(_CLASSES)]
    (root / "train.json").write_text(
        json.dumps({"images": images, "annotations": annotations, "categories": categories})
    )
    (root / "data.yaml").write_text(f"train: images/train\nnc: {_CLASSES}\n")


def _measure(data: str) -> None:
    from ginfeed.api import engine_of

    ginfeed.load("detection.gin", data="shapes:")  # imports every step
    bindings = {"source.folder.patterns": _VOC_PATTERNS} if data.startswith("folder:") else {}
    pathlib.Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before, began = own_memory("VmRSS"), time.perf_counter()
    engine_of(ginfeed.load("detection.gin", data=data, bindings=bindings)).split("train")
    print(time.perf_counter() - began, (own_memory("VmHWM") - before) / 1e6)


if __name__ == "__main__":
    console.run(main)
