"""Turns the members of a WebDataset sample into values. A key is a suffix, or `json/a/b` inside JSON."""

import codecs
import contextlib
import json
import re
import reprlib
from collections.abc import Iterator, Sequence

import numpy as np
import tensorflow as tf

from ginfeed.registry.core.errors import DataError
from ginfeed.registry.sources import file_fields
from ginfeed.registry.sources.records.record_fields import LABELS

_LABEL_TEXT = re.compile(rb"\s*(-?\d{1,18}(?:[\s,]+-?\d{1,18})*)\s*")


def by_key(content: bytes, suffix: str) -> dict[str, object]:
    """A member's values by key: its bytes under its suffix and, if it is JSON, each leaf under `suffix/a/b`."""

    def leaves(key: str, value: object) -> Iterator[tuple[str, object]]:
        if not isinstance(value, dict):
            yield key, value
            return
        for name, inner in value.items():
            yield from leaves(f"{key}/{name}", inner)

    values: dict[str, object] = {suffix: content}
    if suffix.rpartition(".")[2] == "json":
        with contextlib.suppress(ValueError, RecursionError):
            values |= leaves(suffix, json.loads(content))
    return values


def decoded(content: bytes, key: str) -> object:
    """The value under `key` in a member's bytes."""
    suffix = key.partition("/")[0]
    if key not in (values := by_key(content, suffix)):
        raise DataError(f"the sample's .{suffix} is malformed, or lacks '{key}'.")
    return values[key]


def labels_in(value: object) -> list[int] | None:
    """The labels in a value, or None unless it is one or more integers, as text or from JSON."""
    if isinstance(value, bytes):
        text = _LABEL_TEXT.fullmatch(value)
        return list(map(int, text[1].replace(b",", b" ").split())) if text else None
    values = value if isinstance(value, list) else [value]
    labels = [each for each in values if type(each) is int and abs(each) < 2**63]
    return labels if len(labels) == len(values) else None


def spec(fields: Sequence[str], field: str, first: object, where: str) -> tf.TensorSpec:
    """The dtype and shape of a field, given its value in the first sample."""
    if field in LABELS:
        return tf.TensorSpec([None], tf.int64)
    if field in file_fields.texts(fields):
        return tf.TensorSpec([None], tf.string)
    if isinstance(first, bytes | str) or file_fields.is_file(fields, field):
        file_fields.warn_of_undecoded(fields, field, first, where)
        return tf.TensorSpec([], tf.string)
    if (numbers := _numbers(first)) is None:
        raise DataError(f"{where}: '{field}' is {reprlib.repr(first)}. A field must be text or numbers.")
    return tf.TensorSpec(numbers.shape, tf.float32 if numbers.dtype.kind == "f" else tf.int64)


def array(field: str, value: object, expected: tf.TensorSpec) -> np.ndarray:
    """A value as an array of the `expected` spec, or a `DataError`."""
    if field in LABELS:
        if (labels := labels_in(value)) is None:
            raise DataError(f"'{field}' is {reprlib.repr(value)}, and a label must be a whole number.")
        return np.array(labels, np.int64)
    if expected.dtype == tf.string and expected.shape.rank:  # the choices of a text
        choices = value if isinstance(value, list) else [] if value is None else [value]
        encoded = [each.encode(errors="replace") if isinstance(each, str) else each for each in choices]
        texts = [each.removeprefix(codecs.BOM_UTF8).strip() for each in encoded if isinstance(each, bytes)]
        if len(texts) == len(choices):
            return np.array(texts, object)
    elif expected.dtype == tf.string:
        if isinstance(value, bytes | str):
            return np.array(value.encode(errors="replace") if isinstance(value, str) else value, object)
    elif (numbers := _numbers(value)) is not None:
        loses_fraction = numbers.dtype.kind == "f" and expected.dtype.is_integer
        if expected.shape == numbers.shape and not loses_fraction:
            return numbers.astype(expected.dtype.as_numpy_dtype)
    raise DataError(
        f"'{field}' is {reprlib.repr(value)}, but in the first sample it is {expected.dtype.name} {expected.shape}."
    )


def _numbers(value: object) -> np.ndarray | None:
    with contextlib.suppress(ValueError):
        if (numbers := np.array(value)).dtype.kind in "bif":
            return numbers
    return None
