"""`export`: the evaluation steps as a SavedModel that takes image files."""

import os
from collections.abc import Callable
from pathlib import Path

import numpy as np
import tensorflow as tf

from ginfeed.compiler import graph_calls, program
from ginfeed.compiler.plan import Plan
from ginfeed.config import saving
from ginfeed.registry.core import cluster
from ginfeed.registry.core.errors import ConfigError, Error
from ginfeed.registry.core.tensor_types import Example
from ginfeed.registry.steps.samples import Samples
from ginfeed.registry.steps.source import Split
from ginfeed.runtime.frameworks import eagerly_on_cpu
from ginfeed.runtime.one_example import ExamplePlanner, OneExample, SizelessSamples

_MARK = "assets.extra/pipeline.gin"  # the config, for the record
_FAILED = (
    "an image fails a check of the evaluation steps, and pipe.transform tells why. If that takes it, it is larger "
    "than the size that all are padded to: export with a larger one, such as EVAL_SIZE = 2048."
)


def export(folder: str | os.PathLike[str], planning: ExamplePlanner, open_split: Callable[[], Split]) -> None:
    path = Path(folder).expanduser()
    if path.exists() and not (path.is_dir() and (not any(path.iterdir()) or (path / _MARK).exists())):
        raise ConfigError(f"'{folder}' holds something else than an export. Name a new folder.")
    with eagerly_on_cpu(), cluster.exporting():
        plan = _portable_plan(planning, open_split)
        if plan.shapes:
            raise ConfigError("An export gives one batch for any images, so it cannot have buckets. Bind one size.")
        start = planning.constants(plan)

        def one(file: tf.Tensor) -> Example:
            values = {symbol: tf.constant(x.numpy()) for symbol, x in start.items()} | {plan.row["image"]: file}
            values = program.run(plan.nodes, values)
            holds = tf.reduce_all(program.fill(list(plan.conditions), values))
            with tf.control_dependencies([tf.raw_ops.Assert(condition=holds, data=[_FAILED])]):
                return {name: tf.identity(values[symbol]) for name, symbol in planning.fields(plan).items()}

        @tf.function(input_signature=[tf.TensorSpec([None], tf.string, "images")], autograph=False)
        def batch(images: tf.Tensor) -> Example:
            specs = {name: symbol.spec for name, symbol in planning.fields(plan).items()}
            with tf.device("CPU"):
                return tf.map_fn(graph_calls.without_autograph(one), images, fn_output_signature=specs)

        model = tf.Module()
        model.__call__ = batch
        tf.saved_model.save(model, str(path), signatures=batch)
    (path / _MARK).parent.mkdir(exist_ok=True)
    (path / _MARK).write_text(saving.config_text(planning.config), encoding="utf-8")


def _portable_plan(planning: ExamplePlanner, open_split: Callable[[], Split]) -> Plan:
    split = OneExample({"image": np.array(b"", object)}, {"image": tf.TensorSpec([], tf.string)})
    try:
        plan = planning.planner(split, Samples()).plan()
    except Error as error:  # such as that the number of bands is unknown
        try:
            samples = SizelessSamples(open_split())
        except Error:
            raise error from None
        plan = planning.planner(split, samples).plan()
    if python := [node.name for node in plan.nodes if node.calls_python]:
        raise ConfigError(
            f"The step '{python[0]}' calls Python, which a SavedModel cannot. Write it in TensorFlow ops, or serve "
            "with pipe.transform."
        )
    return plan
