"""Albumentations on images that OpenCV decodes, in DataLoader workers.

It has no RandAugment or AugMix, so both are put together from its nearest transforms. Pixels stay uint8 until the end.
"""

import collections
import random
from collections.abc import Callable
from typing import TypeAlias

import albumentations as A
import cv2
import numpy as np

from .job import CIFAR, IMAGENET, MAX_BOXES, Batches, Job
from .opencv import change_hsv, read_image, read_mask
from .torch_data import stream

Transform: TypeAlias = A.BasicTransform | A.BaseCompose

_FACTOR = (1.9, 1.9)  # at magnitude 10


def cifar(job: Job) -> Batches:
    return _cifar(job, _chain(*_pad_crop_flip(), A.Normalize(*CIFAR)))


def cifar_randaugment(job: Job) -> Batches:
    return _cifar(job, _chain(*_pad_crop_flip(), _randaugment(32), A.Normalize(*CIFAR)))


def cifar_augmix(job: Job) -> Batches:
    pad_crop_flip, normalize = _chain(*_pad_crop_flip()), A.Normalize(*CIFAR)
    ops = _baseline_ops(100)

    def views(image: np.ndarray) -> np.ndarray:
        image, share = pad_crop_flip(image), random.betavariate(0.5, 0.5)
        blend = np.float32(1 - share) * image
        for weight in np.random.dirichlet([0.5] * 3):
            branch = image
            for op in random.choices(ops, k=random.randint(1, 3)):
                branch = op(image=branch)["image"]
            blend += np.float32(share * weight) * branch
        return np.stack([normalize(image=view)["image"] for view in (image, blend)])

    return _cifar(job, views)


def imagenet(job: Job) -> Batches:
    return _imagenet(job)


def photos(job: Job) -> Batches:
    """Differs: it shrinks by area, which is how OpenCV antialiases, and it ignores EXIF orientations."""
    return _imagenet(job, area_for_downscale="image")


def large_photos(job: Job) -> Batches:
    return photos(job)


def imagenet_randaugment(job: Job) -> Batches:
    return _imagenet(job, _randaugment(224))


def simclr(job: Job) -> Batches:
    view = _chain(
        A.RandomResizedCrop((224, 224), (0.1, 1.0), interpolation=cv2.INTER_CUBIC),
        A.HorizontalFlip(),
        A.ColorJitter(0.8, 0.8, 0.8, 0.2, p=0.8),
        A.ToGray(p=0.2),
        A.GaussianBlur((23, 23), (0.1, 2.0), p=0.5),
        A.ToFloat(),
    )

    def prepare(path: str, label: int) -> tuple[np.ndarray, int]:
        image = read_image(path)
        return np.concatenate([view(image), view(image)], -1), label

    return stream(job, job.labelled(), prepare)


def deeplab(job: Job) -> Batches:
    """Differs: the scale is continuous."""
    crop = A.RandomCrop(513, 513, pad_if_needed=True, pad_position="random", fill=128, fill_mask=255)
    transform = A.Compose([A.RandomScale((-0.5, 1.0), p=1), crop, A.HorizontalFlip()])

    def prepare(image_path: str, mask_path: str) -> tuple[np.ndarray, np.ndarray]:
        example = transform(image=read_image(image_path), mask=read_mask(mask_path))
        return example["image"].astype(np.float32), example["mask"].astype(np.int32)

    return stream(job, job.masked(), prepare)


def segmentation(job: Job) -> Batches:
    """Albumentations has no step for the resize, the crop or the distortion, so those are written in OpenCV."""
    normalize, levels = A.Normalize(*IMAGENET), np.arange(256)

    def scale_levels(image: np.ndarray, gain: float, addition: float = 0) -> np.ndarray:
        table = ((levels + addition).clip(0, 255) * gain).clip(0, 255).astype(np.uint8)
        return image if (gain, addition) == (1, 0) else cv2.LUT(image, table)

    def prepare(image_path: str, mask_path: str) -> tuple[np.ndarray, np.ndarray]:
        image, mask, ratio = read_image(image_path), read_mask(mask_path), random.uniform(0.5, 2)
        scale = min(int(2048 * ratio) / max(mask.shape), int(512 * ratio) / min(mask.shape))
        size = [int(side * scale + 0.5) for side in mask.shape[::-1]]
        image, mask = cv2.resize(image, size), cv2.resize(mask, size, interpolation=cv2.INTER_NEAREST)
        window = _mixed_window(mask)
        image, mask = image[window], mask[window]
        if random.getrandbits(1):
            image, mask = cv2.flip(image, 1), cv2.flip(mask, 1)
        brightness, contrast, saturation, hue = (
            random.uniform(usual - reach, usual + reach) if random.getrandbits(1) else usual
            for usual, reach in ((0, 32), (1, 0.5), (1, 0.5), (0, 0.1))
        )
        first, last = random.choice([(contrast, 1), (1, contrast)])
        image = scale_levels(image, first, brightness)  # one table for both
        image = image if (hue, saturation) == (0, 1) else change_hsv(image, hue, saturation, 1)
        image = normalize(image=scale_levels(image, last))["image"]
        if mask.shape != (512, 512):
            margins = 0, 512 - mask.shape[0], 0, 512 - mask.shape[1]
            image = cv2.copyMakeBorder(image, *margins, cv2.BORDER_CONSTANT, value=0)
            mask = cv2.copyMakeBorder(mask, *margins, cv2.BORDER_CONSTANT, value=255)
        return image, mask.astype(np.int32)

    return stream(job, job.masked(), prepare)


def mosaic(job: Job) -> Batches:
    """In OpenCV, as Ultralytics does it: a sample decodes one image, and takes three from those decoded last."""
    recent: collections.deque[tuple[np.ndarray, np.ndarray]] = collections.deque(maxlen=8 * job.batch_size)
    canvas, to_float = np.empty((1280, 1280, 3), np.uint8), A.ToFloat()

    def prepare(path: str, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        image = read_image(path)
        width, height = (round(side * 640 / max(image.shape)) for side in image.shape[1::-1])
        recent.append((cv2.resize(image, (width, height)), rows * [width, height, width, height, 1]))
        rows = _tile([recent[-1], *random.choices(recent, k=3)], canvas)
        scale = random.uniform(0.5, 1.5)
        x, y = (640 * (random.uniform(0.4, 0.6) - scale) for _ in "xy")
        image = cv2.warpAffine(canvas, np.array([[scale, 0, x], [0, scale, y]]), (640, 640), borderValue=[114] * 3)
        whole = rows[:, :4] * scale + [x, y, x, y]
        boxes = whole.clip(0, 640)
        sides, areas = boxes[:, 2:] - boxes[:, :2], (whole[:, 2:] - whole[:, :2]).prod(1)
        is_kept = (sides.min(1) > 2) & (sides.prod(1) > 0.1 * areas) & (sides.max(1) < 100 * sides.min(1))
        image = change_hsv(image, random.uniform(-0.015, 0.015), random.uniform(0.3, 1.7), random.uniform(0.6, 1.4))
        if random.getrandbits(1):
            image, boxes[:, [2, 0]] = cv2.flip(image, 1), 640 - boxes[:, [0, 2]]
        padded = np.zeros((MAX_BOXES, 5), np.float32)
        padded[: is_kept.sum()] = np.column_stack([boxes, rows[:, 4]])[is_kept]
        return to_float(image=image)["image"], padded[:, :4], padded[:, 4].astype(np.int32)

    paths, labels = job.boxed()
    return stream(job, (paths, [_read_boxes(path) for path in labels]), prepare)


def _read_boxes(path: str) -> np.ndarray:
    """A YOLO label file as rows of x0, y0, x1, y1 in fractions, and the class."""
    classes, centres, sides = np.split(np.loadtxt(path, ndmin=2), [1, 3], axis=1)
    return np.hstack([centres - sides / 2, centres + sides / 2, classes])


def _tile(tiles: list[tuple[np.ndarray, np.ndarray]], canvas: np.ndarray) -> np.ndarray:
    """Draws four images around a random centre, and gives their boxes on the canvas."""
    canvas.fill(114)
    centre_x, centre_y, placed = random.randint(320, 960), random.randint(320, 960), []
    for number, (image, rows) in enumerate(tiles):
        height, width = image.shape[:2]
        x, y = centre_x - width * (number % 2 == 0), centre_y - height * (number < 2)
        left, top, right, bottom = max(x, 0), max(y, 0), min(x + width, 1280), min(y + height, 1280)
        canvas[top:bottom, left:right] = image[top - y : bottom - y, left - x : right - x]
        placed.append(np.add(rows, [x, y, x, y, 0]))
    return np.concatenate(placed).clip(0, [1280, 1280, 1280, 1280, np.inf])


def _mixed_window(mask: np.ndarray) -> tuple[slice, ...]:
    """A crop of 512, drawn again up to ten times while one class has three quarters of it."""

    def draw() -> tuple[slice, ...]:
        corner = [random.randint(0, max(side - 512, 0)) for side in mask.shape]
        return tuple(slice(start, start + 512) for start in corner)

    for _ in range(10):
        counts = cv2.calcHist([mask[window := draw()]], [0], None, [255], [0, 255])  # 255 is ignored
        if counts.max() < 0.75 * counts.sum():
            return window
    return draw()


def _chain(*transforms: Transform) -> Callable[[np.ndarray], np.ndarray]:
    composed = A.Compose(list(transforms))
    return lambda image: composed(image=image)["image"]


def _cifar(job: Job, transform: Callable[[np.ndarray], np.ndarray]) -> Batches:
    paths, labels = job.labelled()
    return stream(job, ([read_image(path) for path in paths], labels), lambda image, label: (transform(image), label))


def _imagenet(job: Job, *augment: Transform, area_for_downscale: str | None = None) -> Batches:
    crop = A.RandomResizedCrop((224, 224), area_for_downscale=area_for_downscale)
    transform = _chain(crop, A.HorizontalFlip(), *augment, A.Normalize(*IMAGENET))
    return stream(job, job.labelled(), lambda path, label: (transform(read_image(path)), label))


def _pad_crop_flip() -> list[Transform]:
    return [A.Pad(2), A.RandomCrop(32, 32), A.HorizontalFlip()]


def _randaugment(side: int) -> Transform:
    levels, hole = np.arange(256), 2 * (40 * side // 224)
    raised = np.where(levels < 128, levels + 110, levels).astype(np.uint8)
    ops = [
        *_baseline_ops(100 * side // 224),
        A.InvertImg(p=1),
        A.RandomBrightnessContrast((0, 0), (0.9, 0.9), p=1),
        A.MultiplicativeNoise(_FACTOR, p=1),
        A.Sharpen(p=1),
        A.CoarseDropout((1, 1), (hole, hole), (hole, hole), fill=128, p=1),
        A.Lambda(lambda image, **_: cv2.LUT(image, raised)),
    ]
    return A.SomeOf(ops, 2, replace=True)


def _baseline_ops(shift: int) -> list[Transform]:
    def warp(**parameters: object) -> Transform:
        return A.Affine(**parameters, interpolation=cv2.INTER_NEAREST, border_mode=cv2.BORDER_REFLECT, p=1)

    return [
        A.NoOp(p=1),
        A.AutoContrast(p=1),
        A.Equalize(p=1),
        warp(rotate=(-30, 30)),
        A.Posterize(4, p=1),
        A.Solarize((1.0, 1.0), p=1),
        A.ColorJitter((1, 1), (1, 1), _FACTOR, (0, 0), p=1),
        warp(shear={"x": (-17, 17), "y": (0, 0)}),
        warp(shear={"x": (0, 0), "y": (-17, 17)}),
        warp(translate_px={"x": (-shift, shift), "y": (0, 0)}),
        warp(translate_px={"x": (0, 0), "y": (-shift, shift)}),
    ]
