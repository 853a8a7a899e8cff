"""Prints hashes of what the native kernels give. `.ci/check-kernels` compares them between two builds."""

import hashlib

import numpy as np
import tensorflow as tf
from jpeg_support import seeds
from kernel_support import random_image

import ginfeed
from ginfeed.registry.kernels import (
    blur,
    color_float,
    color_hsv,
    color_pillow,
    color_uint8,
    mask_bits,
    matrices,
    native,
)
from ginfeed.registry.kernels.affine import affine

SIZE = (131, 157)  # large enough to be native, and no multiple of a vector's width


def results():
    uint8, floats = (tf.constant(random_image(SIZE, dtype, seed=1)) for dtype in (np.uint8, np.float32))
    yield "to_uint8", color_uint8.to_uint8(floats * 400 - 50)
    for kernel in (color_uint8.color, color_uint8.contrast, color_uint8.sharpness):
        yield f"uint8 {kernel.__name__}", kernel(uint8, 1.7)
    for kernel in (
        color_float.add,
        color_float.multiply,
        color_float.contrast,
        color_float.saturation,
        color_float.hue,
    ):
        yield f"float {kernel.__name__}", kernel(floats, 0.7)
    yield "grayscale", color_float.grayscale(floats)
    yield "blur", blur.blur(floats, blur.gaussian(1.7, 9), "constant")
    yield "uint8 blur", blur.blur(uint8, blur.three_boxes(1.7, 6), "mirror")
    yield "jitter", color_pillow.jitter(uint8, [0, 1, 2, 3], [1.2, 0.7, 1.3, 0.1])
    yield "hsv", color_hsv.distort(uint8, color_hsv.Amounts(9.5, 1.1, 0.3, 1.4, 0.9, 1.2))
    yield "bicubic", affine(uint8, matrices.rotation(30, SIZE), "reflect", "bicubic")
    yield "zoom", affine(uint8, [[0.7, 0, 3], [0, 1.3, -2]], 9, "bilinear", (50, 61))
    yield "affine", affine(uint8, matrices.rotation(30, SIZE), "mirror")
    bits = mask_bits.pack(tf.tile(tf.transpose(uint8, [2, 0, 1]) > 100, [12, 1, 1]), 36)
    yield "select masks", mask_bits.select(bits, [35, -1, 0, 1])
    yield "unpack masks", mask_bits.unpack(bits, 36)
    yield "mask areas", mask_bits.extents(bits, 36)[1]
    yield "fill masks", mask_bits.fill(np.array([[5, 9000], [700, 20_000]]), np.array([0, 33]), SIZE, 36)
    for number, file in enumerate(seeds()):
        pixels, is_decoded = native.ops().ginfeed_decode_jpeg(file, [], 1)
        yield f"JPEG {number} {bool(is_decoded)}", pixels
    for preset in ("imagenet.gin", "photos.gin", "simclr.gin", "segmentation.gin", "deit.gin"):  # each has its resize
        yield preset, ginfeed.load(preset, data="shapes:", batch_size=10).batch_at("train", 0)["image"]


if __name__ == "__main__":
    for name, result in results():
        print(name, hashlib.sha256(np.asarray(result).tobytes()).hexdigest())
