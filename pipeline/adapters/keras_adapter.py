"""`as_tuple`: a batch as the (image, target, weight) that Keras's `fit` and `evaluate` take."""

import dataclasses
import numbers
import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from ginfeed.options import ClassWeight
from ginfeed.registry.core.errors import ConfigError
from ginfeed.registry.core.fields import HAS_LABEL
from ginfeed.registry.core.tensor_types import Example
from ginfeed.runtime.request import Request
from ginfeed.runtime.split_loader import SplitLoader

Batch = Any  # a dict of arrays or, with `as_tuple`, a tuple of them; the adapter decides which kind of array


def converter(loader: SplitLoader, request: Request) -> Callable[[Example], Batch]:
    """A function that gives a batch the form that was requested. It takes arrays or tensors, and gives that kind."""
    spec, ignore_label = loader.element_spec, loader.config.ignore_label
    if not request.as_tuple:
        if request.class_weight is not None:
            raise ConfigError("class_weight scales the weight that as_tuple gives. Pass as_tuple=True too.")
        return lambda batch: batch
    if "image" not in spec or not spec.keys() & {"label", "mask"}:
        raise ConfigError(
            f"as_tuple needs 'image', and 'label' or 'mask', and the batch has {', '.join(spec)}. "
            "Drop as_tuple, and pick the fields with a map of your own."
        )

    is_number = "label" in spec and spec["label"].shape.rank == 1 and spec["label"].dtype.is_integer
    factors = None if request.class_weight is None else _class_factors(request.class_weight, loader)

    def as_tuple(batch: Example) -> Batch:
        if "mask" in batch:
            # Rows that are not valid hold only the ignore label. Keras refuses it as a class, even at weight zero.
            counts = batch["mask"] != ignore_label
            target, weight = batch["mask"] * _cast(counts, spec["mask"].dtype), _cast(counts[..., 0], tf.float32)
        elif HAS_LABEL in batch:  # Keras refuses -1 likewise
            target = batch["label"] * _cast(batch["label"] >= 0, spec["label"].dtype) if is_number else batch["label"]
            weight = _cast(batch["valid"] & batch[HAS_LABEL], tf.float32)
        else:
            target, weight = batch["label"], _cast(batch["valid"], tf.float32)
        if factors is not None:
            weight = weight * _factors_of(target[..., 0] if "mask" in batch else target, factors)
        return batch["image"], target, weight

    return as_tuple


def on_one_host(request: Request) -> Request:
    """Keras counts the padding of tuples in plain metrics and in `predict`, so one host gets none by default."""
    keras = sys.modules.get("keras")
    needs_equal_shares = request.host[1] not in (None, 1) or bool(keras and keras.distribution.distribution())
    if not request.as_tuple or request.states_pad or needs_equal_shares:
        return request
    return dataclasses.replace(request, pad=False)


def _class_factors(class_weight: ClassWeight, loader: SplitLoader) -> np.ndarray:
    """float32 [C]. As in Keras, a class that a dict leaves out has 1."""
    spec, count = loader.element_spec, loader.plan.state.num_classes
    rank, is_integer = spec[name := "mask" if "mask" in spec else "label"].shape.rank, spec[name].dtype.is_integer
    is_soft = not is_integer and spec[name].shape[1:] == [count]
    if not count or not (is_soft or (is_integer and (name == "mask" or rank == 1))):
        raise ConfigError(
            f"class_weight needs class numbers or a value for each class, and '{name}' is {spec[name].dtype.name} "
            f"{spec[name].shape}. Bind NUM_CLASSES and, for several labels an example, use @label.multi_hot()."
        )
    is_dict = isinstance(class_weight, Mapping)
    given = dict(class_weight.items() if isinstance(class_weight, Mapping) else enumerate(np.ravel(class_weight)))
    if not given.keys() <= set(range(count)) or (not is_dict and len(given) != count):
        raise ConfigError(f"class_weight must be a list of {count} numbers, or a dict with keys from 0 to {count - 1}.")
    if not all(isinstance(np.asarray(x)[()], numbers.Real) and 0 <= x < np.inf for x in given.values()):
        raise ConfigError(f"Each class_weight must be a finite number, 0 or more: {class_weight!r}.")
    return np.array([given.get(number, 1) for number in range(count)], np.float32)


def _factors_of(classes: tf.Tensor, factors: np.ndarray) -> tf.Tensor:
    """Each class number's factor. A row of floats, as from a mixer, gets the mean of its classes' by their shares."""
    if tf.as_dtype(classes.dtype).is_integer:
        return tf.gather(factors, classes) if tf.is_tensor(classes) else factors[classes]
    shares = _cast(classes, tf.float32)
    total, weighted = shares @ np.ones([len(factors), 1], np.float32), shares @ factors[:, None]
    is_empty = _cast(total == 0, tf.float32)
    return ((weighted + is_empty) / (total + is_empty))[:, 0]


def _cast(values: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    return tf.cast(values, dtype) if tf.is_tensor(values) else values.astype(dtype.as_numpy_dtype)
