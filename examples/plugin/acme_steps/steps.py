"""Each step is written for one example, and takes its randomness from `ctx`."""

import tensorflow as tf

import ginfeed


@ginfeed.decoder("acme.grey_bytes")
def grey_bytes(example: dict, ctx: ginfeed.Context, *, side: int = 16) -> dict:
    """Decodes square images that are stored as one byte a pixel, with no header."""

    def decode(data: tf.Tensor) -> tf.Tensor:
        grey = tf.reshape(tf.io.decode_raw(data, tf.uint8), [side, side, 1])  # another length makes a bad record
        return tf.tile(grey, [1, 1, 3])

    return ctx.map_images(example, decode)


@ginfeed.augmenter("acme.dim")
def dim(example: dict, ctx: ginfeed.Context, *, at_most: float = 0.5) -> dict:
    """Darkens every image of the example by one random share."""
    keep = 1 - ctx.uniform("share", 0.0, at_most)
    return ctx.map_images(example, lambda image: tf.cast(tf.cast(image, tf.float32) * keep, image.dtype))


@ginfeed.label_transform("acme.one_against_rest")
def one_against_rest(example: dict, ctx: ginfeed.Context, *, positive: int = 0) -> dict:
    """Leaves two classes: 1 for the class `positive`, and 0 for all others."""
    ctx.declare_classes(2)
    return {**example, "label": tf.cast(example["label"] == positive, tf.int32)}


@ginfeed.mixer("acme.splice")
def splice(group: dict, ctx: ginfeed.Context) -> dict:
    """Takes the columns right of a random cut from the partner, and weights the labels by the columns."""
    images, labels = group["image"], group["label"]  # two rows each; the labels are one-hot
    width = images.shape[2]
    cut = ctx.integer("cut", 1, width)  # one for each row
    is_own = tf.range(width) < cut[:, None]
    share = tf.cast(cut, tf.float32)[:, None] / width
    return {
        **group,
        "image": tf.where(is_own[:, None, :, None], images, images[::-1]),
        "label": share * labels + (1 - share) * labels[::-1],
    }
