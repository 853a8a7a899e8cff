"""`tf.function`, for functions that are made anew for each pipeline or each row that runs op by op."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import tensorflow as tf

Result = TypeVar("Result")


def traced(
    function: Callable[..., Result], signature: Sequence[object] | None = None, **options: object
) -> Callable[..., Result]:
    """The function, traced at its first call. With plain calls, TensorFlow warns of retracing at the fifth one."""
    wrapped = tf.function(function, signature, autograph=False, **options)

    def call(*arguments: object) -> Result:
        concrete = wrapped.get_concrete_function(*(arguments if signature is None else ()))
        return concrete(*arguments)

    return call
