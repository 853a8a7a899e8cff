"""Steps that change the shape of images but no pixel: concatenating on the channel axis, and flattening."""

import tensorflow as tf

from ginfeed.registry.core.catalog import augmenter
from ginfeed.registry.core.errors import ConfigError
from ginfeed.registry.core.fields import DENSE
from ginfeed.registry.core.tensor_types import Example
from ginfeed.registry.steps.context import Context


@augmenter("join_views", needs=None, joins_views=True)
def join_views(views: list[Example], ctx: Context) -> Example:
    """Concatenates the views on the channel axis, so that two give [H, W, 6], as Model Garden's SimCLR does.

    Masks and dense fields are concatenated too. All other fields must be the same in every view. torchvision and timm
    have no counterpart.
    """
    images = ctx.fields(views[0], "image", "mask", *DENSE)
    for name in views[0].keys() - {*images, *ctx.fields(views[0], "corners")}:
        if any(view[name] is not views[0][name] for view in views):
            raise ConfigError(f"the views differ in '{name}', which has no channel axis. Leave this step out.")
    return {**views[0], **{name: _concat_channels([view[name] for view in views]) for name in images}}


@augmenter("join_frames", needs=None)
def join_frames(example: Example, ctx: Context) -> Example:
    """Concatenates `image` and `prev_image` on the channel axis, to [H, W, 6], as DeepLab2 does for video.

    The result is `image`, and `prev_image` is removed. torchvision and timm have no counterpart.
    """
    if "prev_image" not in example:
        raise ConfigError("it needs a `prev_image`. Start from deeplab_video.gin.")
    rest = {name: value for name, value in example.items() if name != "prev_image"}
    return {**rest, "image": _concat_channels([example["image"], example["prev_image"]])}


@augmenter("flatten", needs=None)
def flatten(example: Example, ctx: Context) -> Example:
    """Flattens each image to a vector, like PyTorch's `torch.flatten`.

    The order is row, column, channel, so it differs from that of a flattened channels-first tensor.
    """
    return ctx.map_images(example, lambda image: tf.reshape(image, [-1]))


def _concat_channels(images: list[tf.Tensor]) -> tf.Tensor:
    dtypes_differ = len({image.dtype for image in images}) > 1
    return tf.concat([tf.cast(image, tf.float32) if dtypes_differ else image for image in images], -1)
