"""Each number of each built-in step takes a schedule, unless it is marked as deciding a shape."""

import contextlib
import typing

import numpy as np
import pytest
import tensorflow as tf
from step_support import built_in

from ginfeed.compiler import row_metadata
from ginfeed.compiler.step_runner import StepRunner
from ginfeed.config.type_checks import check_type
from ginfeed.registry.core import catalog
from ginfeed.registry.core.errors import ConfigError
from ginfeed.registry.geometry.lazy_image import at_once
from ginfeed.registry.steps.scheduling import Scheduled
from ginfeed.registry.steps.step import Step
from ginfeed.registry.steps.trace_state import TraceState
from support import noise

INVERT = Step(catalog.entries()["augment.invert"])
NEEDED = {"size": 20, "crop_size": 20, "steps": [INVERT], "op": INVERT, "rate": 0.5, "by": 1, "table": {1: 0}}
NEEDED |= {"longer_side": 20}
# For the parameters whose default is no number, or would leave them untried.
NUMBERS = {
    "probability": 0.9,
    "magnitude_std": 0.5,
    "depth": 2,
    "fraction": 0.5,
    "centre_y": 3,
    "centre_x": 4,
    "bins": 3,
}


def constant(value):
    return Scheduled(catalog.entries()["schedule.piecewise"], arguments={"values": {0: value}})


def cases():
    """For each step, all its numbers at once, since each trace takes long: as they are, and as schedules."""
    for entry in built_in("augment", "label", "mix"):
        numbers, schedules = {}, {}
        annotations = typing.get_type_hints(entry.function, include_extras=True)
        for name, parameter in entry.parameters.items():
            default = parameter.default
            default = default[-1] if isinstance(default, tuple) and default else default
            number = NUMBERS.get(name, NEEDED.get(name, default if type(default) in (int, float) else 1))
            with contextlib.suppress(ConfigError):
                both = [check_type(value, annotations[name], "") for value in (number, constant(number))]
                numbers[name], schedules[name] = both
        if numbers:
            yield pytest.param(entry, numbers, schedules, id=entry.name)


def outcome(entry, arguments, is_traced):
    """The step's result. A schedule has to be traced, since a tensor's value is at hand in eager mode."""
    required = {name: NEEDED[name] for name, each in entry.parameters.items() if each.default is each.empty}
    step, rows = Step(entry, arguments=required | arguments), [0, 1] * (entry.group_size // 2) or 0
    state = TraceState(True, 255, 3, lambda: 3, {}, None, {}, 2, {}, pixel_range=entry.accepted_ranges[0])
    example = {"image": noise(2, 12, 16)[rows], "label": np.int32(1)}
    if state.pixel_range == "0..1":
        example["image"] = example["image"] / np.float32(255)
    if entry.family == "mix":
        example["label"] = np.eye(2, 3, dtype=np.float32)[rows]
    if entry.name == "label.caption":
        state.kinds["caption"], example = "text", {"caption": "a, b, c, d"}
    if "boxes" in entry.name or entry.name == "augment.iou_crop":
        example |= {"boxes": np.float32([[0, 0, 0.5, 9], [1, 1, 7, 7]]), "boxes_valid": np.ones(2, bool)}
    if entry.name == "augment.random_crop":
        example["mask"] = np.int32(example["image"][..., :1] % 2)
    if entry.name == "mix.copy_paste":
        state.kinds["boxes_mask"] = "mask_bits"
        example |= {"boxes": np.ones([2, 2, 4], np.float32), "boxes_valid": np.eye(2, dtype=bool)}
        example["boxes_mask"] = np.int32(example["image"][..., :1] % 4)

    def run(example, number):
        metadata = row_metadata.metadata_of(0, rows, *[number + tf.zeros_like(rows)] * 4)
        runner = StepRunner(at_once, state, metadata, dict(example), {})
        runner.take([step])
        runner.materialize()
        return runner.views

    run = tf.function(run, autograph=False) if is_traced else run
    return run(tf.nest.map_structure(tf.constant, example), tf.constant(1))


@pytest.mark.slow
@pytest.mark.parametrize(("entry", "numbers", "schedules"), list(cases()))
def test_a_constant_schedule_gives_what_its_number_does(entry, numbers, schedules):
    found, expected = outcome(entry, schedules, True), outcome(entry, numbers, False)
    for one, other in zip(tf.nest.flatten(found), tf.nest.flatten(expected), strict=True):
        if one.dtype == tf.string:
            assert one == other
        else:
            np.testing.assert_allclose(np.asarray(one, float), np.asarray(other, float), atol=1e-3, strict=True)
