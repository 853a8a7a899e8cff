"""Helpers for testing steps.

Compiling takes most of a test's time. So `eagerly` runs steps without it, and `results_of` compiles many at once.
"""

import hashlib
import json

import numpy as np
import tensorflow as tf
from annotation_support import planner_of

import ginfeed
from ginfeed.api import engine_of
from ginfeed.compiler import mixing, row_metadata
from ginfeed.registry.core import catalog
from support import noise, shared, through

IMAGE = noise(1, 20, 28)[0] // 2 + np.uint8([30, 60, 90])  # not square, and each channel has a range of its own
SURPRISE = 1e-4  # the least p-value that passes. The seeds are fixed, so a test that passes once always does.
DRAWS = ("bits", "seed", "uniform", "integer", "bernoulli", "normal", "beta", "dirichlet")  # the methods of `ctx`


def built_in(*families):
    """The registry's entries for the built-in steps of these families, such as 'augment'."""
    entries = catalog.entries().values()
    return [e for e in entries if e.family in families and e.function.__module__.startswith("ginfeed.registry.")]


def op_by_op(pipe, indices, split="train", *, seed=0, epochs=None, step=0, inputs=None):
    """The examples at `indices` after all steps, uncompiled. Only after mixers are they cast to DTYPE.

    This costs a tenth of tracing, but takes only the branches that are drawn.
    """
    config, wanted = engine_of(pipe).config, len(indices)
    indices = np.resize(indices, wanted + -wanted % mixing.group_size_of(config))  # a last group wraps around
    planner, count = planner_of(pipe, split), len(indices)
    positions = step * count + np.arange(count)
    metadata = row_metadata.metadata_of(seed, indices, epochs or [0] * count, [step] * count, [0] * count, positions)
    examples = []
    for row in range(count):
        state = planner.new_state()
        examples.append(planner.replay(row_metadata.rows_of(metadata, row), None, state=state))
    if split == "train" and config.steps["mix"]:
        examples = mixing.mix_at_once(config, state, metadata, examples, inputs or {})
    return {name: tf.stack([example[name] for example in examples[:wanted]]).numpy() for name in examples[0]}


def eagerly(steps, *bindings, inputs=None, **fields):
    """The training examples after these steps, op by op. Each field holds one row an example."""
    lines = [f"Pipeline.train = [{steps}]", *bindings]
    pipe = ginfeed.load(data=ginfeed.from_arrays(train=fields), batch_size=2, bindings=lines)
    return op_by_op(pipe, list(range(len(fields["image"]))), inputs=inputs)


def augmented(name, image=IMAGE, *, before="", **parameters):
    """One image after `@augment.NAME()` with these parameters, op by op. `before` is gin for a step to run first."""
    steps = ", ".join(filter(None, [before, f"@augment.{name}()"]))
    return eagerly(steps, *binding_lines(f"augment.{name}", parameters), image=image[None])["image"][0]


def assert_close(found, expected, atol=0):
    """Two images have one shape, and no value differs by more than `atol`."""
    np.testing.assert_allclose(np.asarray(found, float), np.asarray(expected, float), rtol=0, atol=atol, strict=True)


def binding_lines(step, parameters):
    """Gin that binds a step's parameters. A value that starts with @ or [@ is gin already."""
    return [
        f"{step}.{key} = {value if isinstance(value, str) and value.lstrip('[').startswith('@') else repr(value)}"
        for key, value in parameters.items()
    ]


def text_key(*parts):
    """With `fold`, the hash behind every draw, in plain Python."""
    return int.from_bytes(hashlib.sha256("\0".join(parts).encode()).digest()[:8], "little")


def fold(key, number):
    """SplitMix64's output number `number` for the seed `key`."""
    value = (key + (number + 1) * 0x9E3779B97F4A7C15) % 2**64
    value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    value = (value ^ value >> 27) * 0x94D049BB133111EB % 2**64
    return value ^ value >> 31


@ginfeed.augmenter("test.each", needs=None)
def each(example, ctx, *, steps=(), rescaled=()):
    """Applies each step to the same example, and keeps the images as `0`, `1`, ...; views are stacked."""
    results = {}
    for number, step in enumerate(steps):
        start = example
        ctx._state.pixel_range = "0..1" if number in rescaled else "0..255"
        if number in rescaled:
            start = ctx.map_images(example, lambda image: tf.cast(image, tf.float32) / 255)
        result = step(start, ctx)
        images = [tf.cast(view["image"], tf.float32) for view in result] if isinstance(result, list) else None
        results[str(number)] = result["image"] if images is None else tf.stack(images)
    ctx._state.pixel_range = "0..255"
    return {**example, **results}


each.__module__ = "ginfeed.tests"  # it only holds built-ins, so like them it need not be tried for hidden randomness


def each_lines(calls, rescaled=()):
    """Gin for `test.each`, from (step name, parameters)."""
    lines = [f"augment.test.each.steps = [{', '.join(f'@s{n}/augment.{name}()' for n, (name, _) in enumerate(calls))}]"]
    for number, (name, parameters) in enumerate(calls):
        lines += binding_lines(f"s{number}/augment.{name}", parameters)
    return [*lines, f"augment.test.each.rescaled = {list(rescaled)}"]


def results_of(calls, images, *bindings, rescaled=(), count=None):
    """For each call, its result on the images (repeated to `count` rows), through the public, compiled path."""
    batch = through("@augment.test.each()", *each_lines(calls, rescaled), *bindings, image=images, count=count)
    return [batch[str(number)] for number in range(len(calls))]


def golden_cases(*kinds):
    cases = json.loads(shared("golden/index.json").read_bytes())["cases"]
    found = [case for case in cases if case["kind"] in kinds]
    assert {case["kind"] for case in found} == set(kinds)
    return found


def golden_file(name):
    return shared(f"golden/{name}").read_bytes()


def golden_pixels(name):
    return tf.io.decode_image(golden_file(name), 3).numpy()


def golden_output(case, name):
    return np.load(shared(f"golden/{case['npz']}"))[case["outputs"][name]["key"]]


def assert_golden(case, name, found):
    expected, tolerance = golden_output(case, name), case["tolerance"]
    assert np.shape(found) == expected.shape, case["name"]
    errors = np.abs(np.asarray(found, float) - expected)
    assert np.mean(~(errors <= tolerance["atol"])) <= tolerance["max_fraction_over"], (case["name"], name, errors.max())
