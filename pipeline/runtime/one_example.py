"""Plans the evaluation steps for one example that is no part of the data, as `transform` and `export` need."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import tensorflow as tf

from ginfeed.compiler import program, row_metadata
from ginfeed.compiler.plan import Plan
from ginfeed.compiler.planner import Planner
from ginfeed.compiler.program import Values
from ginfeed.compiler.step_runner import Reading
from ginfeed.config.settings import Config
from ginfeed.data.selection import Selection
from ginfeed.registry.core.errors import Error
from ginfeed.registry.core.fields import CORNERS, Fields
from ginfeed.registry.core.tensor_types import Example
from ginfeed.registry.sources.dataset_items import Arrays
from ginfeed.registry.steps.samples import Samples
from ginfeed.registry.steps.source import Split


class OneExample(Split):
    """A split for the planner. Traced, it has only the shapes of `specs`, so that the plan serves other examples."""

    def __init__(self, arrays: Arrays, specs: Mapping[str, tf.TensorSpec]) -> None:
        self._arrays, self.specs = arrays, specs

    def __len__(self) -> int:
        return 1

    def describe(self, index: int) -> str:
        return "the image"

    def read(self, indices: tf.Tensor) -> Example:
        return {
            name: tf.raw_ops.PlaceholderWithDefault(input=self._arrays[name][None], shape=[None, *spec.shape])
            for name, spec in self.specs.items()
        }


class SizelessSamples(Samples):
    """Samples that do not tell the images' sizes, so that no plan depends on which image came first."""

    def all_of(self, field: str) -> Iterator[Any]:
        return iter(())


class ExamplePlanner:
    """Makes the planners, and says what goes into their plans and comes out. It opens the data only if a step asks."""

    def __init__(self, config: Config, count_classes: Callable[[], int | None]) -> None:
        self.config, self._count_classes = config, count_classes

    def planner(self, split: OneExample, samples: Samples) -> Planner:
        kinds = {name: kind for name, kind in self.config.field_kinds.items() if name in split.specs}
        return Planner(
            dataclasses.replace(self.config, fields=Fields(split.specs, kinds, self.config.fields.parts), cache=False),
            Selection("transform", split, [range(1)]),
            training=False,
            reading=Reading(split.fetch, self.config.steps["decode"]),
            count_classes=self._classes_if_known,
            samples=samples,
            needs_fixed_shapes=False,
        )

    def fields(self, plan: Plan) -> dict[str, program.SymbolicTensor]:
        """With no label at hand, any image looks as if it were for a detector."""
        fields = self.config.fields
        has_corners = self.config.gives_corners or "boxes" in (*fields, *plan.row) or not {"label", "mask"} & {*fields}
        return {name: symbol for name, symbol in plan.fields.items() if name != CORNERS or has_corners}

    def constants(self, plan: Plan) -> Values:
        """All that a row starts from, but the example. Its draws are those of the first example of a split."""
        metadata = row_metadata.metadata_of(self.config.seed, 0)
        values = dict(zip(tf.nest.flatten(plan.metadata), tf.nest.flatten(metadata), strict=True))
        return (
            values | {symbol: tf.constant(x) for symbol, x in plan.inputs.values()} | {plan.opened: tf.constant(True)}
        )

    def _classes_if_known(self) -> int | None:
        try:
            return self._count_classes()
        except Error:  # the data is gone
            return None
