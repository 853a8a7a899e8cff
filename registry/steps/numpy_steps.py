"""Runs a `numpy=True` step from a graph. Its output's specs are inferred beforehand, from calls on probe examples."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from ginfeed.registry.core import faults
from ginfeed.registry.core.errors import ConfigError, DataError
from ginfeed.registry.core.tensor_types import Example
from ginfeed.registry.geometry.lazy_image import LazyImage
from ginfeed.registry.steps import numpy_fields, probe_examples
from ginfeed.registry.steps.bound_entry import BoundEntry
from ginfeed.registry.steps.context import Context, RowValues, row_values_of, scratch_context, state_of
from ginfeed.registry.steps.numpy_context import NumpyContext, Seed, to_numpy, to_tensors
from ginfeed.registry.steps.numpy_fields import Arrays, Specs, Value

_REPEATED_PROBES = 8  # how many of the probe examples are rerun to check for randomness


class _Signature(NamedTuple):
    """What probing tells about a step."""

    specs: Specs  # of its output
    bypassing: set[str]  # the fields that it leaves alone, which bypass it in the graph
    seed_names: list[str]  # what it passes to `ctx.seed`


def apply(step: BoundEntry, example: Example, ctx: Context, overrides: Mapping[str, object]) -> Example:
    """Applies a NumPy step to an example of tensors: directly when eager, else through `tf.numpy_function`."""
    example = {name: x.materialize() if isinstance(x, LazyImage) else x for name, x in example.items()}
    call = _NumpyCall(step, ctx, overrides)
    if not tf.executing_eagerly():
        return call.trace(to_tensors(example))
    example = to_tensors(example)
    arrays = {name: value.numpy() for name, value in example.items()}
    overrides = {name: to_numpy(value) for name, value in overrides.items()}
    if step.entry.family == "decode":
        return to_tensors(call.run_decoder(arrays, NumpyContext(ctx), numpy_fields.decoded_specs(example, ctx)))
    result = call.run(arrays, NumpyContext(ctx), overrides)
    return {name: example[name] if x is arrays.get(name) else tf.constant(x) for name, x in result.items()}


class _NumpyCall:
    """One use of a NumPy step: the step, its context, and the arguments that override its bound ones."""

    def __init__(self, step: BoundEntry, ctx: Context, overrides: Mapping[str, object]) -> None:
        self._step, self._ctx, self._initial_ctx = step, ctx, scratch_context(ctx)
        row = row_values_of(ctx)
        # Everything that the step gets from the graph besides its example.
        self._graph_values = row.metadata, row.folds, dict(overrides), row.inputs

    def run(self, arrays: Arrays, ctx: NumpyContext, overrides: Mapping[str, object]) -> Arrays:
        """Calls the step's function. A field that it leaves alone is returned as the same object as in `arrays`."""
        # The arrays may be TensorFlow's own memory, such as a cached split.
        given = {name: numpy_fields.writable_copy(value) for name, value in arrays.items()}
        result = self._step.entry.function(dict(given), ctx, **{**self._step.arguments, **overrides})
        if not isinstance(result, dict):
            raise ConfigError(f"it must return the example, a dict, and gave {type(result).__name__}.")
        untouched = {
            name
            for name, x in given.items()
            if name in result and result[name] is x and numpy_fields.is_equal(x, arrays[name])
        }
        return {
            name: arrays[name] if name in untouched else numpy_fields.as_array(x, ctx.kind(name))
            for name, x in result.items()
        }

    def run_decoder(self, arrays: Arrays, ctx: NumpyContext, specs: Specs) -> Arrays:
        """Calls a decoder, and checks it for randomness on this real file, since no file can be made up for it."""
        try:
            result = self.run(arrays, ctx, {})
        except (ConfigError, DataError):
            raise
        except Exception as error:
            faults.raise_if_machine_fault(error)
            raise DataError(f"{self._step!r} failed with {type(error).__name__}: {error}") from error
        self._refuse_randomness([lambda: self.run(arrays, NumpyContext(scratch_context(ctx.wrapped)), {})])
        return numpy_fields.cast_to_specs(
            result, specs, "A numpy=True decoder keeps the fields, and gives RGB images and integer masks."
        )

    def trace(self, example: Example) -> Example:
        """Adds the call to the graph that is being traced, and returns its output tensors."""
        ctx, family = self._ctx, self._step.entry.family
        if family == "decode":
            specs, bypassing, seed_names = numpy_fields.decoded_specs(example, ctx), set[str](), list[str]()
        else:
            with tf.init_scope():
                specs, bypassing, seed_names = self._probe(example)
        computed = {name: spec for name, spec in specs.items() if name not in bypassing}

        def in_python(*values: Value) -> list[Value]:
            arrays = dict(zip(example, values, strict=False))
            seeds = {name: np.asarray(x).tolist() for name, x in zip(seed_names, values[len(example) :], strict=False)}
            numpy_ctx, overrides = self._context(values[len(example) + len(seeds) :], seeds)
            try:
                with self._step.blamed():
                    if family == "decode":
                        result = self.run_decoder(arrays, numpy_ctx, specs)
                    else:
                        result = numpy_fields.cast_to_specs(
                            self.run(arrays, numpy_ctx, overrides), specs, numpy_fields.SAME_SPECS_HINT
                        )
                        numpy_fields.refuse_changes(result, arrays, bypassing)
            except DataError:  # from `ctx.require`
                if family in ("decode", "mix"):
                    raise
                return [
                    np.False_,
                    *(numpy_fields.placeholder(spec, arrays.get(name)) for name, spec in computed.items()),
                ]
            return [np.True_, *(result[name] for name in computed)]

        inputs = [*example.values(), *(ctx.seed(name)[..., 0] for name in seed_names), *self._tensors]
        dtypes = [tf.bool, *(spec.dtype for spec in computed.values())]
        holds, *outputs = tf.nest.flatten(tf.numpy_function(in_python, inputs, dtypes, stateful=False))
        state_of(ctx).conditions.append(tf.ensure_shape(holds, []))
        shaped = {name: tf.ensure_shape(x, computed[name].shape) for name, x in zip(computed, outputs, strict=True)}
        return {name: example[name] if name in bypassing else shaped[name] for name in specs}

    @functools.cached_property
    def _leaves(self) -> list[object]:
        return tf.nest.flatten(self._graph_values)

    @property
    def _tensors(self) -> list[tf.Tensor]:
        return [leaf for leaf in self._leaves if tf.is_tensor(leaf)]

    def _context(
        self, values: Sequence[Value], seeds: Mapping[str, Seed] | None
    ) -> tuple[NumpyContext, dict[str, object]]:
        """The context and overrides of one call, with `values` for `_tensors`. `seeds` is None for a probe."""
        remaining = iter(values)
        leaves = [next(remaining) if tf.is_tensor(leaf) else leaf for leaf in self._leaves]
        metadata, folds, overrides, inputs = tf.nest.pack_sequence_as(self._graph_values, leaves)
        metadata = metadata._replace(keys={per: tf.constant(key) for per, key in metadata.keys.items()})
        row = RowValues(metadata=metadata, folds=folds, inputs={} if seeds is None else inputs)
        return NumpyContext(scratch_context(self._initial_ctx, row), seeds, is_probe=seeds is None), overrides

    def _probe(self, example: Example) -> _Signature:
        """Calls the step on each probe example, to infer its signature and check it for randomness."""
        for name, value in example.items():
            if value.shape.rank is None:
                raise ConfigError(
                    f"it needs to know how many axes '{name}' has. Use tf.ensure_shape in the step before."
                )
        calls, results, failures, seed_names = [], [], [], dict[str, Seed]()
        # A label that an augmenter leaves alone stays one label for all views, and may pass through a loop.
        bypassing = set(self._ctx.fields(example, "label", "other") if self._step.entry.family == "augment" else ())

        def rerun(arrays: Arrays, values: Sequence[Value]) -> Arrays:
            return self.run(arrays, *self._context(values, None))

        for number in range(len(probe_examples.SIZES)):
            arrays = probe_examples.example_like(example, self._initial_ctx, number)
            values = [probe_examples.value_like(tensor, number) for tensor in self._tensors]
            ctx, overrides = self._context(values, None)
            try:
                results.append(self.run(arrays, ctx, overrides))
            except ConfigError:
                raise
            except Exception as error:  # such as a crop that does not fit this one
                failures.append(error)
                continue
            calls.append(functools.partial(rerun, arrays, values))
            bypassing = {name for name in bypassing if results[-1].get(name) is arrays[name]}
            seed_names |= ctx.seeds
            state, probed = state_of(self._ctx), state_of(ctx.wrapped)
            state.kinds.update(probed.kinds)
            state.declared_classes = probed.declared_classes
        if not results:
            raise ConfigError(
                f"it failed with {type(failures[0]).__name__}: {failures[0]}\nThat was on a made-up example, on which "
                "a numpy=True step is called to infer the shapes of its output."
            ) from failures[0]
        self._refuse_randomness(calls[:_REPEATED_PROBES])
        return _Signature(specs=numpy_fields.common_specs(results), bypassing=bypassing, seed_names=list(seed_names))

    def _refuse_randomness(self, calls: Sequence[Callable[[], Arrays]]) -> None:
        def digests(call: Callable[[], Arrays]) -> dict[str, bytes]:
            return {name: numpy_fields.digest(value) for name, value in call().items()}

        self._step.randomness_check.check_numpy(
            [functools.partial(digests, call) for call in calls], self._ctx.training
        )
