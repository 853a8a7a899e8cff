"""The workloads of `speed.py`, called rows: each one's data, and the batch that it must give."""

import itertools
import random
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from PIL import Image, ImageFilter

import ginfeed
from ginfeed.tools.benchmarks.peers.job import MAX_BOXES, ArraySpec, Job

_LARGE_PHOTOS, _LARGE_SIZE, _TILE = 32, (4032, 3024), 300


class Row(NamedTuple):
    """A workload. `image` and `mask` are the shapes in one example."""

    title: str
    data: str  # the flag that names its folder
    batch_size: int
    image: tuple[int, ...]
    mask: tuple[int, ...] = ()
    mixes_labels: bool = False
    local_image: tuple[int, ...] = ()
    has_boxes: bool = False

    def accepts(self, arrays: Sequence[ArraySpec]) -> bool:
        """Whether a batch fits. Channels may come first or last, and a mask or a label may have an axis of one."""

        def sides(shape: Sequence[int]) -> list[int]:
            return sorted(side for side in shape if side != 1)

        wanted: list[tuple[Sequence[int], str]] = [(self.image, "float32"), (self.mask, "int")]
        if self.has_boxes:
            wanted[1:] = [((MAX_BOXES, 4), "float32"), ((MAX_BOXES,), "int")]
        if self.local_image:
            wanted.insert(1, (self.local_image, "float32"))
        if self.mixes_labels and len(arrays) == len(wanted):  # a weight for each class, however many there are
            wanted[1] = (arrays[1][0][-1:], "float32")
        return len(arrays) == len(wanted) and all(
            shape[:1] == [self.batch_size] and sides(shape[1:]) == sides(example) and kind in dtype
            for (shape, dtype), (example, kind) in zip(arrays, wanted, strict=True)
        )


def _cifar(title: str, image: tuple[int, ...] = (32, 32, 3)) -> Row:
    return Row(title=title, data="cifar", batch_size=128, image=image)


def _imagenet(title: str, mixes_labels: bool = False) -> Row:
    return Row(title=title, data="photos", batch_size=128, image=(224, 224, 3), mixes_labels=mixes_labels)


ROWS = {
    "cifar": _cifar("CIFAR: pad, crop, flip"),
    "cifar_randaugment": _cifar("CIFAR, RandAugment"),
    "cifar_augmix": _cifar("CIFAR, AugMix", image=(2, 32, 32, 3)),
    "imagenet": _imagenet("ImageNet 224"),
    "photos": _imagenet("Photos 224, antialiased"),
    "large_photos": Row(title="Photos of 12 megapixels", data="photos", batch_size=16, image=(224, 224, 3)),
    "imagenet_mixed": _imagenet("ImageNet 224, mixup and CutMix", mixes_labels=True),
    "imagenet_randaugment": _imagenet("ImageNet 224, RandAugment"),
    "imagenet_raw": _imagenet("ImageNet 224, packed raw at 256"),
    "imagenet_cached": _imagenet("ImageNet 224, a later epoch from the disk cache"),
    "deit": _imagenet("DeiT", mixes_labels=True),
    "dino": Row(
        title="DINO, ten views", data="photos", batch_size=32, image=(2, 224, 224, 3), local_image=(8, 96, 96, 3)
    ),
    "simclr": Row(title="SimCLR, two views", data="photos", batch_size=32, image=(224, 224, 6)),
    "deeplab": Row(title="DeepLab 513", data="photos", batch_size=16, image=(513, 513, 3), mask=(513, 513)),
    "segmentation": Row(title="mmsegmentation 512", data="photos", batch_size=16, image=(512, 512, 3), mask=(512, 512)),
    "mosaic": Row(title="YOLO's mosaic 640", data="photos", batch_size=16, image=(640, 640, 3), has_boxes=True),
}


def prepare(name: str, job: Job) -> Job:
    """Derives what the row needs from the user's folder."""
    if name == "imagenet_raw":
        _pack(job)
    if name == "imagenet_cached":
        _run(job, "cache", "-m", "ginfeed.tools.benchmarks.ours", job.to_json())
    if name == "large_photos":
        return _enlarged(job)
    if ROWS[name].has_boxes:
        return _with_boxes(job)
    return _with_masks(job) if ROWS[name].mask else job


def _pack(job: Job) -> None:
    options = [f"--data=folder:{job.folder}", f"--out={job.raw_records}", "--max_side=256", "--encoding=raw"]
    _run(job, "pack", "-m", "ginfeed.tools", "pack", "imagenet.gin", *options)


def _run(job: Job, verb: str, *arguments: str) -> None:
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    if done.returncode:
        raise ginfeed.DataError(f"Could not {verb} {job.folder}:\n{done.stderr}")


def _enlarged(job: Job) -> Job:
    """Collages of the photos at their own scale. One that is scaled up would be too smooth, and so too quick."""
    paths, draws = job.labelled()[0], random.Random(0)
    for number in range(_LARGE_PHOTOS):
        collage = Image.new("RGB", _LARGE_SIZE)
        for top, left in itertools.product(range(0, collage.height, _TILE), range(0, collage.width, _TILE)):
            collage.paste(Image.open(draws.choice(paths)), (left, top))
        (folder := Path(job.scratch, "large", "train", str(number % 2))).mkdir(parents=True, exist_ok=True)
        collage.save(folder / f"{number}.jpg", quality=90)
    return job._replace(folder=str(Path(job.scratch, "large")))


def _with_masks(job: Job) -> Job:
    """Each photo's mask is its blurred brightness in eight levels, which gives regions like real ones."""
    split = Path(job.scratch, "segmented", "train")
    for kind in ("images", "masks"):
        (split / kind).mkdir(parents=True)
    for number, path in enumerate(job.labelled()[0]):
        shutil.copy(path, split / f"images/{number}.jpg")
        blurred = Image.open(path).convert("L").filter(ImageFilter.GaussianBlur(12))
        blurred.point(lambda level: level // 32).save(split / f"masks/{number}.png", icc_profile=None)
    return job._replace(folder=str(split.parent))


def _with_boxes(job: Job) -> Job:
    """In YOLO's layout. Each photo gets 1 to 13 made-up boxes of 80 classes, 7 on average as in COCO."""
    split, draws = Path(job.scratch, "boxed", "train"), random.Random(0)
    for kind in ("images", "labels"):
        (split / kind).mkdir(parents=True)

    def line() -> str:
        width, height = draws.uniform(0.03, 0.5), draws.uniform(0.03, 0.5)
        x, y = (draws.uniform(side / 2, 1 - side / 2) for side in (width, height))
        return f"{draws.randrange(80)} {x:.6f} {y:.6f} {width:.6f} {height:.6f}\n"

    for number, path in enumerate(job.labelled()[0]):
        shutil.copy(path, split / f"images/{number}.jpg")
        (split / f"labels/{number}.txt").write_text("".join(line() for _ in range(draws.randint(1, 13))))
    (split.parent / "data.yaml").write_text("train: train/images\nnc: 80\n")
    return job._replace(folder=str(split.parent))
