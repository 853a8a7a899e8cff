"""Grain. It has no image operations, so these are OpenCV's and NumPy's, and rows that need many are left out."""

import math
from collections.abc import Callable

import cv2
import grain
import numpy as np
from absl import flags

from .job import CIFAR, IMAGENET, Batches, Columns, Job
from .opencv import normalization_table, read_image, read_mask

flags.FLAGS.mark_as_parsed()  # Grain reads flags of its own


def cifar(job: Job) -> Batches:
    (paths, labels), table = job.labelled(), normalization_table(CIFAR)

    def prepare(image: np.ndarray, label: int, random: np.random.Generator) -> tuple[np.ndarray, int]:
        padded, (top, left) = cv2.copyMakeBorder(image, 2, 2, 2, 2, cv2.BORDER_CONSTANT), random.integers(5, size=2)
        image = padded[top : top + 32, left : left + 32]
        return cv2.LUT(cv2.flip(image, 1) if random.random() < 0.5 else image, table), label

    return _stream(job, ([read_image(path) for path in paths], labels), prepare)


def imagenet(job: Job) -> Batches:
    table = normalization_table(IMAGENET)

    def prepare(path: str, label: int, random: np.random.Generator) -> tuple[np.ndarray, int]:
        image = cv2.resize(_area_crop(read_image(path), random), (224, 224))
        return cv2.LUT(cv2.flip(image, 1) if random.random() < 0.5 else image, table), label

    return _stream(job, job.labelled(), prepare)


def deeplab(job: Job) -> Batches:
    def prepare(image_path: str, mask_path: str, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        image, scale, flips = read_image(image_path), random.integers(2, 9) / 4, random.random() < 0.5
        height, width = (int(side * scale) for side in image.shape[:2])
        y, x = (int(random.integers(abs(side - 513) + 1)) for side in (height, width))

        def resized_and_cropped(pixels: np.ndarray, method: int, fill: int) -> np.ndarray:
            pixels = cv2.resize(pixels, (width, height), interpolation=method)
            pixels = pixels[y * (height > 513) :, x * (width > 513) :][:513, :513]
            below, beside = 513 - pixels.shape[0], 513 - pixels.shape[1]
            margins = min(y, below), below - min(y, below), min(x, beside), beside - min(x, beside)
            pixels = cv2.copyMakeBorder(pixels, *margins, cv2.BORDER_CONSTANT, value=(fill,) * 3)
            return cv2.flip(pixels, 1) if flips else pixels

        mask = resized_and_cropped(read_mask(mask_path), cv2.INTER_NEAREST, 255)
        return resized_and_cropped(image, cv2.INTER_LINEAR, 128).astype(np.float32), mask.astype(np.int32)

    return _stream(job, job.masked(), prepare)


def _stream(job: Job, columns: Columns, prepare: Callable[..., object]) -> Batches:
    examples = grain.MapDataset.source(list(zip(*columns, strict=True))).seed(0).shuffle().repeat()
    prepared = examples.random_map(lambda row, random: prepare(*row, random))
    batches = prepared.to_iter_dataset(grain.ReadOptions(0, 0)).batch(job.batch_size)
    return iter(batches.mp_prefetch(grain.MultiprocessingOptions(job.workers)))


def _area_crop(image: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """TensorFlow's distribution: an aspect, then a height among those that fit."""
    (height, width), aspect = image.shape[:2], random.uniform(3 / 4, 4 / 3)
    tallest = min(height, width / aspect)
    rows = int(random.uniform(min(math.sqrt(0.08 * height * width / aspect), tallest), tallest))
    columns = int(rows * aspect)
    top, left = random.integers(height - rows + 1), random.integers(width - columns + 1)
    return image[top : top + rows, left : left + columns]
