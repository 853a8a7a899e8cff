"""Gives an editing step (`steps/editing.py`) drafts in place of its images, and takes its edits back."""

import tensorflow as tf

from ginfeed.registry.core.tensor_types import Example
from ginfeed.registry.geometry.lazy_image import LazyImage
from ginfeed.registry.kernels.edits import Draft
from ginfeed.registry.steps.context import Context, TraceState
from ginfeed.registry.steps.step import Step


def fits(name: str, value: tf.Tensor | LazyImage, state: TraceState) -> bool:
    """Whether the native edits take a field: an image in RGB, or anything else that only has to be moved."""
    spec = value.origin_spec if isinstance(value, LazyImage) else value
    if spec.shape.rank != 3 or not spec.shape[2] or state.kind(name) == "flow":
        return False
    if state.kind(name) == "image":
        return spec.shape[2] == 3 and spec.dtype in (tf.uint8, tf.float32)
    fill = state.nearest_fill(name)
    is_exact = spec.dtype == tf.float32 or fill is None or abs(fill) <= 2**24  # a table holds float32
    return spec.dtype in (tf.uint8, tf.int32, tf.float32) and is_exact


def call(step: Step, example: Example, ctx: Context) -> Example | list[Example]:
    """The step's result, whose lazy images hold its edits."""
    images = {name: value for name, value in example.items() if isinstance(value, LazyImage)}
    result = step(example | {name: image.draft() for name, image in images.items()}, ctx)

    def with_images(view: Example) -> Example:
        return {name: images[name].edited(x) if isinstance(x, Draft) else x for name, x in view.items()}

    return [with_images(view) for view in result] if isinstance(result, list) else with_images(result)
