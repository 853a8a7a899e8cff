"""Infers and checks the shapes and dtypes of a `numpy=True` step's output."""

import hashlib
from collections.abc import Iterable, Sequence
from typing import TypeAlias

import numpy as np
import tensorflow as tf

from ginfeed.registry.core.errors import ConfigError
from ginfeed.registry.core.fields import Kind
from ginfeed.registry.core.tensor_types import Example
from ginfeed.registry.steps.context import Context

Value: TypeAlias = np.ndarray | np.generic | bytes  # a tensor in NumPy, where one string is bytes
Arrays: TypeAlias = dict[str, Value]  # an example in NumPy
Specs: TypeAlias = dict[str, tf.TensorSpec]

SAME_SPECS_HINT = (
    "That is what it gave for made-up examples. Make it give the same fields, shapes and dtypes every time."
)


def writable_copy(value: Value) -> Value:
    """A copy for a step to work on: bytes for one string, and a writable array for all else."""
    array = np.array(value, object if isinstance(value, bytes) else None)
    return array.item() if array.dtype == object and not array.ndim else array


def as_array(value: object, kind: Kind) -> np.ndarray:
    """A step's output as an array, with NumPy's 64-bit defaults narrowed to the dtypes of a batch."""
    if isinstance(value, bytes | str) or (array := np.asarray(value)).dtype.kind in "SUO":
        texts = np.array(value, object)
        if not all(isinstance(text, bytes | str) for text in texts.flat):
            raise ConfigError(f"a field must be an array, a number or text, and it gave {type(value).__name__}.")
        return np.array([x.encode() if isinstance(x, str) else x for x in texts.flat], object).reshape(texts.shape)
    if array.dtype == np.float64:
        return array.astype(np.float32)
    return array.astype(np.int32) if kind in ("label", "mask") and array.dtype.kind in "iu" else array


def is_equal(first: Value, second: Value) -> bool:
    first, second = _to_array(first), _to_array(second)
    return np.array_equal(first, second, equal_nan=first.dtype.kind == "f")


def digest(value: Value) -> bytes:
    """A hash of a value's shape, dtype and content."""
    array = _to_array(value)
    content = repr(array.tolist()).encode() if array.dtype == object else array.tobytes()
    return hashlib.sha256(f"{array.shape}{array.dtype}".encode() + content).digest()


def common_specs(results: Sequence[Arrays]) -> Specs:
    """The specs that fit all of `results`. An axis has a static length if they all agree on it."""
    specs = {}
    for name in dict.fromkeys(name for result in results for name in result):
        arrays = [_to_array(result[name]) for result in results if name in result]
        if len(arrays) < len(results) or len({array.ndim for array in arrays}) > 1:
            raise ConfigError(f"it must give '{name}' every time, with the same number of axes, or never.")
        sides = [side[0] if len(set(side)) == 1 else None for side in zip(*(x.shape for x in arrays), strict=True)]
        dtype = np.result_type(*(array.dtype for array in arrays))
        specs[name] = tf.TensorSpec(sides, tf.as_dtype(np.float32 if dtype == np.float64 else dtype))
    return specs


def decoded_specs(example: Example, ctx: Context) -> Specs:
    """The specs that a NumPy decoder must give for an example: its encoded images and masks become pixels."""
    images = {"image": tf.TensorSpec([None, None, 3], tf.uint8), "mask": tf.TensorSpec([None, None, 1], tf.int32)}

    def spec(name: str, value: tf.Tensor) -> tf.TensorSpec:
        if value.dtype == tf.string and ctx.kind(name) in images:
            return images[ctx.kind(name)]
        return tf.TensorSpec(value.shape, value.dtype)

    return {name: spec(name, value) for name, value in example.items()}


def cast_to_specs(result: Arrays, specs: Specs, hint: str) -> Arrays:
    """The result in the dtypes of `specs`. If it does not match them, the error's message ends in `hint`."""
    if result.keys() != specs.keys():
        raise ConfigError(f"it gave the fields {', '.join(result)}, and must give {', '.join(specs)}. {hint}")
    arrays = {name: _to_array(value) for name, value in result.items()}
    for name, spec in specs.items():
        array, dtype = arrays[name], spec.dtype.as_numpy_dtype
        can_cast = np.can_cast(array.dtype, dtype) or (array.dtype.kind in "iu" and spec.dtype.is_floating)
        if not spec.shape.is_compatible_with(array.shape) or not can_cast:
            found, wanted = f"{array.dtype} {array.shape}", f"{spec.dtype.name} {spec.shape}"
            raise ConfigError(f"it gave '{name}' as {found}, and must give {wanted}. {hint}")
    return {name: arrays[name].astype(spec.dtype.as_numpy_dtype, "C", copy=False) for name, spec in specs.items()}


def refuse_changes(result: Arrays, given: Arrays, names: Iterable[str]) -> None:
    """Raises if the step changed one of the named fields, which bypass it in the graph."""
    for name in sorted(names):
        if not is_equal(result[name], given[name]):
            raise ConfigError(
                f"it changed '{name}', which it left alone in made-up examples. Return a copy of that field every time."
            )


def placeholder(spec: tf.TensorSpec, given: Value | None) -> np.ndarray:
    """A blank field for a bad record. It keeps the input's shape if it can, so that later crops still fit."""
    shape = () if given is None else np.shape(given)
    if not spec.shape.is_compatible_with(shape):
        shape = tuple(1 if side is None else side for side in spec.shape)
    return np.full(shape, b"" if spec.dtype == tf.string else 0, spec.dtype.as_numpy_dtype)


def _to_array(value: Value) -> np.ndarray:
    return np.asarray(value, object if isinstance(value, bytes) else None)  # as 'S', it would lose trailing zeros
