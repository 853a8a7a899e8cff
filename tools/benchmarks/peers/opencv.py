"""Decoding and colour changes, for the peers that have none of their own."""

import cv2
import numpy as np

from .job import Statistics, to_0_255

cv2.setNumThreads(0)  # the loader's workers already fill the cores


def read_image(path: str) -> np.ndarray:
    return np.asarray(cv2.imread(path, cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION))


def read_mask(path: str) -> np.ndarray:
    return np.asarray(cv2.imread(path, cv2.IMREAD_GRAYSCALE))


def change_hsv(image: np.ndarray, turns: float, saturation: float, value: float) -> np.ndarray:
    """Shifts the hue and scales the saturation and value, with one table for all three."""
    levels = np.arange(256)
    table = np.stack([(levels + 180 * turns) % 180, levels * saturation, levels * value], -1).clip(0, 255)
    hsv = cv2.cvtColor(image, cv2.COLOR_RGB2HSV)
    return cv2.cvtColor(cv2.LUT(hsv, table[None].astype(np.uint8), dst=hsv), cv2.COLOR_HSV2RGB, dst=hsv)


def normalization_table(statistics: Statistics) -> np.ndarray:
    mean, std = to_0_255(statistics)
    return ((np.arange(256)[:, None, None] - mean) / std).astype(np.float32)
