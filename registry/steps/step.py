"""`Step`: what a reference such as `@augment.flip()` resolves to in gin."""

import contextlib
import dataclasses
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import tensorflow as tf

from ginfeed.registry.core import faults
from ginfeed.registry.core.draws import Draws
from ginfeed.registry.core.entry import PixelRange
from ginfeed.registry.core.errors import ConfigError, Error
from ginfeed.registry.core.tensor_types import Example
from ginfeed.registry.steps import box_rows, numpy_steps, scheduling
from ginfeed.registry.steps.bound_entry import BoundEntry
from ginfeed.registry.steps.context import Context, enter_step, running_step, scratch_context, state_of
from ginfeed.registry.steps.order_context import OrderContext


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Step(BoundEntry):
    """A registered function with its parameters bound by gin. Call it as `step(example, ctx)`.

    To call a step from a step, annotate a parameter with this class, and have gin pass the other step to yours:
    `augment.acme.training_only.step = @augment.flip()`. `Sequence[ginfeed.Step]` takes a list of them. The inner step
    keeps its own bindings and draws, and keywords of the call replace its bound arguments.

    Example:
        @ginfeed.augmenter("acme.training_only")
        def training_only(example, ctx, *, step: ginfeed.Step):
            return step(example, ctx) if ctx.training else example
    """

    def __call__(self, example: Example | list[Example], ctx: Context, **overrides: object) -> Any:
        """Applies the step, with `overrides` replacing its bound arguments.

        It returns what the function does: an example or, from a step that makes views, a list of them.
        """
        state = state_of(ctx)
        with self.blamed():
            if state.pixel_range not in self.entry.accepted_ranges:
                raise ConfigError(
                    f"it needs pixels in {' or '.join(self.entry.accepted_ranges)}, but after "
                    f"{state.range_set_by} they are {state.pixel_range}. {_range_hint(state.pixel_range)}"
                )
            if self.entry.makes_branches and (state.branch or running_step(ctx)):
                raise ConfigError("it cannot stand inside another step. Put it in Pipeline.train or Pipeline.eval.")
            ctx = enter_step(ctx, self)
            scheduled = scheduling.current_values(self, ctx)
            with _refusing_schedules(
                scheduled.keys() - overrides.keys(),
                lambda: self._apply(example, scratch_context(ctx), scheduling.values_at(self, 0) | overrides),
            ):
                result = self._apply(example, ctx, scheduled | overrides)
        if self.entry.gives:
            state.pixel_range, state.range_set_by = self.entry.gives, repr(self)
        return result

    def _apply(self, example: Example | list[Example], ctx: Context, overrides: Mapping[str, object]) -> Any:
        state = state_of(ctx)
        if not self.entry.is_built_in and isinstance(example, dict) and state.names(example, "mask_bits"):
            return box_rows.call_with_plain_masks(lambda plain: self._apply(plain, ctx, overrides), example, state)
        if self.entry.numpy:
            assert not isinstance(example, list)  # the catalog refuses numpy=True with joins_views
            return numpy_steps.apply(self, example, ctx, overrides)
        if not self.entry.is_built_in and not tf.executing_eagerly():
            self.randomness_check.check_graph(
                lambda: self._invoke(example, scratch_context(ctx), overrides), ctx.training
            )
        return self._invoke(example, ctx, overrides)

    def order(self, places: tf.Tensor, ctx: OrderContext) -> tf.Tensor:
        """Calls an order: maps positions within an epoch to the indices of their examples."""
        if not self.entry.is_built_in:
            self.randomness_check.check_graph(lambda: self._invoke(places, ctx, {}), training=True)
        return self._invoke(places, ctx, {})

    def _invoke(self, value: object, ctx: Draws, overrides: Mapping[str, object]) -> Any:
        try:
            return self.entry.function(_shallow_copy(value), ctx, **{**self.arguments, **overrides})
        except tf.errors.OperatorNotAllowedInGraphError:
            # A Python `if` on a tensor needs AutoGraph. Converting every step would add seconds to each start-up.
            converted = tf.autograph.to_graph(self.entry.function, recursive=False)
            return converted(_shallow_copy(value), ctx, **{**self.arguments, **overrides})


@contextlib.contextmanager
def _refusing_schedules(names: Collection[str], with_numbers: Callable[[], object]) -> Iterator[None]:
    """A step that needs a Python number fails in any number of ways when it gets a tensor."""
    try:
        yield
    except Exception as error:
        if not names or isinstance(error, (Error, *faults.FAILURES)):
            raise
        with_numbers()  # if this fails too, the schedule is not at fault
        raise ConfigError(
            f"{' or '.join(sorted(names))} cannot be scheduled, as the step needs a plain number there "
            f"({type(error).__name__}: {str(error).partition(chr(10))[0][:200]}). Bind a number, and load a pipeline "
            "for each value, with start_step."
        ) from error


def _shallow_copy(value: object) -> object:
    """A copy of an example or of its views, so that a step may assign to the dict that it gets."""
    if isinstance(value, list):
        return [dict(view) for view in value]
    return dict(value) if isinstance(value, dict) else value


def _range_hint(pixel_range: PixelRange) -> str:
    return "Put @augment.rescale() before it." if pixel_range == "0..255" else "Move it before that step."
