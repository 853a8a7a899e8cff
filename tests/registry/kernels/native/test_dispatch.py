"""Which images take a native op, and that the ops refuse what they cannot take."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from kernel_support import native_ops

from ginfeed.registry.kernels import blur, color_float, color_pillow, color_uint8, native
from ginfeed.registry.kernels.affine import affine
from ginfeed.registry.kernels.edits import Edit

IDENTITY = np.eye(2, 3, dtype=np.float32)
KERNELS = [
    *(
        (kernel, tf.uint8, ())
        for kernel in (color_uint8.invert, color_uint8.grayscale, color_uint8.autocontrast, color_uint8.equalize)
    ),
    *((kernel, tf.uint8, (4,)) for kernel in (color_uint8.posterize, color_uint8.solarize, color_uint8.solarize_add)),
    *(
        (kernel, tf.uint8, (0.5,))
        for kernel in (color_uint8.brightness, color_uint8.color, color_uint8.contrast, color_uint8.sharpness)
    ),
    (color_uint8.cutout, tf.uint8, (1, 2, 3, 4)),
    *((kernel, tf.float32, ()) for kernel in (color_uint8.to_uint8, color_float.grayscale)),
    *(
        (k, tf.float32, (0.5,))
        for k in (color_float.add, color_float.multiply, color_float.contrast, color_float.saturation, color_float.hue)
    ),
    (lambda image: blur.blur(image, tf.ones(2), "mirror"), tf.float32, ()),
    (color_pillow.hue, tf.uint8, (0.5,)),
    *((affine, dtype, (IDENTITY, 0)) for dtype in (tf.uint8, tf.int32, tf.float32)),
]

FLOAT = np.ones([4, 5, 3], np.float32)
VALID_INPUTS = {
    "edit": [FLOAT, np.float32([Edit.FLOAT_CLIP, 1, 255])],
    "affine": [FLOAT, IDENTITY, np.ones(3, np.float32), np.int32(1), np.int32(1), np.zeros(2, np.int32)],
}


@pytest.fixture(autouse=True)
def native_path(monkeypatch):
    native_ops()
    monkeypatch.setenv("GINFEED_KERNELS", "native")


def is_traced_natively(kernel, shape, dtype, arguments):
    """Also checks that a native result keeps the static shape."""
    with tf.Graph().as_default() as graph:
        result = kernel(tf.compat.v1.placeholder(dtype, shape), *arguments)
    is_native = result.op.type.startswith(native.OP_PREFIX)
    assert is_native == any(op.type.startswith(native.OP_PREFIX) for op in graph.get_operations())
    assert not is_native or result.shape.as_list() == shape
    return is_native


@pytest.mark.parametrize(("kernel", "dtype", "arguments"), KERNELS)
def test_large_images_and_unknown_sizes_are_native_and_small_ones_are_not(kernel, dtype, arguments, monkeypatch):
    assert is_traced_natively(kernel, [224, 200, 3], dtype, arguments)
    assert is_traced_natively(kernel, [None, None, 3], dtype, arguments)
    assert not is_traced_natively(kernel, [32, 32, 3], dtype, arguments)
    monkeypatch.setenv("GINFEED_KERNELS", "tensorflow")
    assert not is_traced_natively(kernel, [224, 200, 3], dtype, arguments)


def test_other_dtypes_ranks_and_channels_take_the_twin():
    assert not is_traced_natively(affine, [224, 224, 3], tf.float16, (IDENTITY, 0))
    assert not is_traced_natively(color_uint8.to_uint8, [224, 224, 3], tf.int32, ())
    assert not is_traced_natively(color_uint8.invert, [224, 224, 6], tf.uint8, ())
    assert not is_traced_natively(color_float.multiply, [2, 224, 224, 3], tf.float32, (2.0,))


def run(name, inputs):
    attributes = {"dtype": tf.float32} if name == "edit" else {}
    return getattr(native_ops(), f"ginfeed_{name}")(*map(tf.convert_to_tensor, inputs), **attributes)


@pytest.mark.parametrize("name", VALID_INPUTS)
@given(data=st.data(), shape=st.lists(st.sampled_from([0, 1, 2, 3, 4, 255]), max_size=3) | st.just([1, 4, 5, 3]))
def test_an_input_of_a_wrong_shape_is_an_error(name, data, shape):
    inputs = list(VALID_INPUTS[name])
    number = data.draw(st.integers(0, len(inputs) - 1))
    if name == "edit":
        is_valid = len(shape) == (3, 1)[number]
    else:
        is_image = number == 0 and len(shape) == 3 and shape[2] == 3
        is_valid = is_image or (number == 1 and shape == [3, 3]) or tuple(shape) == inputs[number].shape
    inputs[number] = np.full(shape, name != "edit" or number == 0, inputs[number].dtype)
    if is_valid and name == "edit" and number == 0 and shape[2] != 3:
        inputs[1] = np.float32([])  # the edit needs RGB
    if is_valid:
        run(name, inputs)
    else:
        with pytest.raises(tf.errors.InvalidArgumentError, match=r"has the shape .* and needs|must be 2 by 3"):
            run(name, inputs)


@pytest.mark.parametrize("name", VALID_INPUTS)
def test_an_input_of_a_wrong_dtype_is_an_error(name):
    inputs = VALID_INPUTS[name]
    for number, valid in enumerate(inputs):
        for dtype in (np.int16, bytes):
            with pytest.raises(tf.errors.InvalidArgumentError):
                run(name, [*inputs[:number], np.asarray(valid).astype(dtype), *inputs[number + 1 :]])


@pytest.mark.parametrize("name", VALID_INPUTS)
def test_an_empty_image_with_a_huge_side_takes_no_time_or_memory(name):
    image, *others = VALID_INPUTS[name]
    for shape in ([2**40, 0, 3], [0, 2**40, 3]):
        assert run(name, [tf.zeros(shape, image.dtype), *others]).shape == shape


@pytest.mark.parametrize("number", [3, 4])
@pytest.mark.parametrize("value", [-1, 5])
def test_a_border_or_a_filter_out_of_range_is_an_error(number, value):
    inputs = list(VALID_INPUTS["affine"])
    inputs[number] = np.int32(value)
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"unknown kind|must be"):
        run("affine", inputs)
