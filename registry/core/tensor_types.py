"""Type aliases for an example, and for arguments that may be Python values or tensors."""

from typing import TypeAlias

import tensorflow as tf

IntLike: TypeAlias = int | tf.Tensor  # an int or an integer tensor, usually an int32 scalar
FloatLike: TypeAlias = float | tf.Tensor  # a number or a float32 tensor, usually a scalar
BoolLike: TypeAlias = bool | tf.Tensor  # a bool or a bool scalar tensor

# Fields by name. Only in a `lazy=True` step is an image or a mask a `LazyImage` instead of a tensor.
Example: TypeAlias = dict[str, tf.Tensor]
