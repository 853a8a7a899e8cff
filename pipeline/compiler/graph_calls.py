"""Calls, parallel loops and dataset transformations whose functions TensorFlow runs as they are traced.

Its graph optimizer, Grappler, finds little to gain in them. But it would copy every step's graph dozens of times for
each function that holds them, and turn the loops inside compiled functions into ops that XLA lacks.
"""

from collections.abc import Callable, Sequence

import tensorflow as tf

# These inline calls and drop the idle ops that this leaves. Unlike the other passes, they cannot change a bit.
_PASSES = {"optimizers": ["function", "dependency"], "meta_optimizer_iterations": "ONE"}
_CONFIG = tf.compat.v1.ConfigProto(graph_options={"rewrite_options": _PASSES})

without_autograph = tf.autograph.experimental.do_not_convert  # tf.data would rewrite a function, which is slow


def call(function: Callable[..., Sequence[tf.Tensor]], *arguments: object) -> list[tf.Tensor]:
    """Calls a function in a graph of its own, into which all that it calls is inlined."""
    specs = tf.nest.map_structure(lambda x: tf.TensorSpec(x.shape, x.dtype), arguments)
    traced = tf.function(function, autograph=False, experimental_attributes={"_noinline": True})
    traced = traced.get_concrete_function(*specs)
    results = tf.raw_ops.PartitionedCall(
        args=[*tf.nest.flatten(arguments), *traced.captured_inputs],
        Tout=[output.dtype for output in traced.outputs],
        f=traced,
        config_proto=_CONFIG.SerializeToString(),
    )
    for result, output in zip(results, traced.outputs, strict=True):
        result.set_shape(output.shape)
    return results


def in_parallel(
    function: Callable[..., Sequence[tf.Tensor]], numbers: tf.Tensor, *arguments: object
) -> list[tf.Tensor]:
    """Stacks `call(function, number, *arguments)` for each of `numbers`.

    In a parallel `tf.while_loop`, a call that fails would cancel the others, whose error could then hide its own.
    """
    traced = tf.function(lambda number: call(function, number, *arguments), autograph=False)
    traced = traced.get_concrete_function(tf.TensorSpec([], numbers.dtype))
    return tf.raw_ops.MapDefun(
        arguments=[numbers],
        captured_inputs=traced.captured_inputs,
        output_types=[output.dtype for output in traced.outputs],
        output_shapes=[output.shape for output in traced.outputs],
        f=traced,
    )


def mapped(dataset: tf.data.Dataset, function: Callable[..., object]) -> tf.data.Dataset:
    """`Dataset.map`, for elements that are a tensor or a tuple of them."""
    return flat_mapped(dataset, lambda *element: tf.data.Dataset.from_tensors(function(*element)))


def flat_mapped(dataset: tf.data.Dataset, function: Callable[..., tf.data.Dataset], ahead: int = 0) -> tf.data.Dataset:
    """`Dataset.flat_map`, which also works on the next `ahead` elements: a tensor each, or a tuple of them."""
    return FlatMap(dataset.element_spec, function, ahead)(dataset)


class FlatMap:
    """`flat_mapped`, traced once for any dataset whose elements have this spec."""

    def __init__(self, spec: object, function: Callable[..., tf.data.Dataset], ahead: int) -> None:
        inner_specs = []

        def variant_of(*element: tf.Tensor) -> tf.Tensor:
            # tf.data calls this under a lock, so work that should overlap has to wait in a dataset of its own.
            inner = flat_mapped(tf.data.Dataset.from_tensors(element), function) if ahead else function(*element)
            inner_specs.append(inner.element_spec)
            return tf.data.experimental.to_variant(inner)

        # With the second attribute, tf.data neither places nor optimizes a function. On a CPU it means nothing else.
        attributes = {"_tf_data_function": True, "experimental_ints_on_device": True}
        traced = tf.function(variant_of, autograph=False, experimental_attributes=attributes)
        self._traced = traced.get_concrete_function(*tf.nest.flatten(spec))
        self._spec, self.ahead = inner_specs[0], ahead

    def __call__(self, dataset: tf.data.Dataset) -> tf.data.Dataset:
        return self._applied(dataset, self.ahead)

    def in_turn(self, dataset: tf.data.Dataset) -> tf.data.Dataset:
        """The same elements, with no work ahead."""
        return self._applied(dataset, 0)

    def _applied(self, dataset: tf.data.Dataset, ahead: int) -> tf.data.Dataset:
        arguments = {
            "input_dataset": tf.data.experimental.to_variant(dataset),
            "other_arguments": self._traced.captured_inputs,
            "f": self._traced,
            "output_types": [spec.dtype for spec in tf.nest.flatten(self._spec)],
            "output_shapes": [spec.shape for spec in tf.nest.flatten(self._spec)],
        }
        if ahead:  # `Dataset.interleave` has no say in how many elements it starts early
            ones = dict.fromkeys(["cycle_length", "block_length", "buffer_output_elements", "num_parallel_calls"], 1)
            variant = tf.raw_ops.ParallelInterleaveDatasetV4(
                **arguments, **ones, prefetch_input_elements=ahead, deterministic="true"
            )
        else:
            variant = tf.raw_ops.FlatMapDataset(**arguments)
        result = tf.data.experimental.from_variant(variant, self._spec)
        result.made_from = dataset, self._traced  # a `numpy_function` lives only as long as the graph that holds it
        return result
