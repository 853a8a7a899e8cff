"""`shapes:`, a small synthetic data set that a model can learn, so that every preset runs with no download."""

from collections.abc import Sequence
from typing import Annotated

import tensorflow as tf

from ginfeed.registry.core import hashing
from ginfeed.registry.core.catalog import source
from ginfeed.registry.core.draws import Draws
from ginfeed.registry.core.errors import ConfigError
from ginfeed.registry.core.parameters import Between, Count
from ginfeed.registry.core.tensor_types import Example
from ginfeed.registry.steps.source import Source, Split

_CLASSES = ("background", "circle", "square", "triangle", "cross")
_SPLITS = ("train", "validation", "test")


@source("shapes")
def shapes(
    location: str,
    *,
    size: Annotated[int, Between(16, 2048)] = 64,
    train_examples: Count = 4096,
    eval_examples: Count = 500,
    panoptic_divisor: Count | None = None,
) -> Source:
    """Synthetic images of one bright shape, or none, on a dark background. Like torchvision's FakeData, but learnable.

    Each example has a class, a mask, a box, an instance mask, keypoints and a previous frame.

    Args:
        location: Must be empty.
        size: The images' height and width, in pixels.
        train_examples: The number of examples in `train`.
        eval_examples: The number of examples in each of `validation` and `test`.
        panoptic_divisor: If set, the shape's id in masks is its class times this, plus 1. Otherwise it is its class.
    """
    if location:
        raise ConfigError(f"'shapes:' takes no location, so drop '{location}'. Its size is source.shapes.size.")
    return _ShapesSource(size, train_examples, eval_examples, panoptic_divisor)


class _ShapesSource(Source):
    def __init__(self, size: int, train_examples: int, eval_examples: int, divisor: int | None) -> None:
        self._size, self._counts, self._divisor = size, (train_examples, eval_examples), divisor

    @property
    def splits(self) -> Sequence[str]:
        return _SPLITS

    @property
    def class_names(self) -> Sequence[str]:
        return _CLASSES

    def open(self, split: str, fields: Sequence[str]) -> Split:
        return _ShapesSplit(split, self._counts[split != "train"], self._size, self._divisor, fields)

    def identity(self) -> str:
        return repr(("shapes", self._size, self._counts, self._divisor))


class _KeyedDraws(Draws):
    """Random draws from one example's key, whatever the run's seed."""

    def __init__(self, key: tf.Tensor) -> None:
        self._key = key

    def _key_for(self, name: str) -> tf.Tensor:
        return hashing.named(self._key, name)


class _ShapesSplit(Split):
    """Renders each example on demand, in integer arithmetic only, so that every machine gets the same data."""

    def __init__(self, name: str, count: int, size: int, divisor: int | None, fields: Sequence[str]) -> None:
        self._name, self._count, self._size, self._divisor, self._fields = name, count, size, divisor, fields

    def __len__(self) -> int:
        return self._count

    def describe(self, index: int) -> str:
        return f"shapes:{self._name}/{index}"

    def read(self, indices: tf.Tensor) -> Example:
        return {"number": indices}

    def fetch(self, row: Example) -> Example:
        size, number = self._size, row["number"]
        draws = _KeyedDraws(hashing.fold(tf.constant(hashing.of_text("shapes", self._name)), number))
        label = tf.cast(number % len(_CLASSES), tf.int32)
        radius = draws.integer("radius", size // 5, size // 3 + 1)
        x, y = tf.unstack(draws.integer("centre", radius + 2, size - radius - 2, [2]))
        color, left, right = (draws.integer(n, low, low + 96, [3]) for n, low in (("ink", 160), ("l", 0), ("r", 0)))
        coordinates = tf.range(size)
        background = left + (right - left) * coordinates[:, None] // size

        def frame(x: tf.Tensor, y: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            inside = _inside(label, coordinates - x, coordinates[:, None] - y, radius)[..., None]
            mask = tf.where(inside, label if self._divisor is None else label * self._divisor + 1, 0)
            return tf.cast(tf.where(inside, color, background), tf.uint8), mask

        example = {"label": label, "shuffled_label": draws.integer("shuffled", 0, len(_CLASSES))}
        example["image"], example["mask"] = frame(x, y)
        example["prev_image"], example["prev_mask"] = frame(x - 2, y - 1)
        example["boxes"] = tf.cast([[x - radius, y - radius, x + radius + 1, y + radius + 1]], tf.float32)
        example["boxes_label"], example["boxes_valid"] = label[None], label[None] > 0
        example["boxes_mask"] = example["mask"][None, ..., 0] > 0
        # The centres of two pixels inside the shape, left and right of its middle.
        points = [[x - radius // 3, y, 2], [x + radius // 3, y, 2]]
        example["keypoints"] = tf.cast([points], tf.float32) + (0.5, 0.5, 0.0)
        if "file_name" in self._fields:
            example["file_name"] = tf.strings.join([f"{self._name}/", tf.strings.as_string(number)])
        wanted = {*self._fields, *(["boxes_valid"] if "boxes" in self._fields else [])}
        return {name: value for name, value in example.items() if name in wanted}


def _inside(label: tf.Tensor, x: tf.Tensor, y: tf.Tensor, radius: tf.Tensor) -> tf.Tensor:
    """Whether each pixel, at `x` and `y` from the centre, belongs to the shape of class `label`."""
    square = tf.maximum(tf.abs(x), tf.abs(y)) <= radius
    circle = x * x + y * y <= radius * radius
    triangle = 2 * tf.abs(x) <= y + radius
    cross = 3 * tf.minimum(tf.abs(x), tf.abs(y)) <= radius
    return square & (((label == 1) & circle) | (label == 2) | ((label == 3) & triangle) | ((label == 4) & cross))
