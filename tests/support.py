"""Helpers that tests share."""

import itertools
import os
import pathlib
import re
import subprocess
import sys

import numpy as np
import pytest

import ginfeed

ROOT = pathlib.Path(__file__).resolve().parents[1]


def shared(relative):
    """A path in the reference material beside the checkout. Without it, users skip the test and CI fails."""
    path = ROOT.parent / "shared" / relative
    if not path.exists():
        reason = f"needs ../shared/{relative}: reference data that may not be distributed with ginfeed"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    return path


def noise(count, height=8, width=None, seed=0):
    return np.random.RandomState(seed).randint(0, 256, (count, height, width or height, 3), np.uint8)


def arrays(count=10, size=8, classes=3):
    """Noise images, the same in both splits. Example i has the label i % classes."""
    split = {"image": noise(count, size), "label": np.arange(count) % classes}
    return ginfeed.from_arrays(train=split, test=split)


def take(pipe, count, split="train", **options):
    return list(itertools.islice(pipe.iterate(split, **options), count))


def joined(batches):
    return {name: np.concatenate([np.asarray(batch[name]) for batch in batches]) for name in batches[0]}


def assert_same(first, second):
    """Two batches, or lists of them, hold the same bytes."""
    first, second = (joined(each if isinstance(each, list) else [each]) for each in (first, second))
    assert first.keys() == second.keys()
    for name in first:
        assert (first[name].dtype, first[name].shape) == (second[name].dtype, second[name].shape), name
        np.testing.assert_array_equal(first[name], second[name], err_msg=name)


def through(steps, *bindings, count=None, **fields):
    """The first `count` rows of training with these steps, in order. Each field holds one row an example."""
    lines = [f"Pipeline.train = [{steps}]", "Pipeline.order = @order.sequential()", *bindings]
    size = count or len(fields["image"])
    return ginfeed.load(data=ginfeed.from_arrays(train=fields), batch_size=size, bindings=lines).batch_at("train", 0)


def run_python(*arguments, cwd=None, env=None, python=sys.executable):
    """What a new process prints."""
    done = subprocess.run(
        [python, *map(str, arguments)],
        cwd=cwd,
        env={**os.environ, **(env or {})},
        capture_output=True,
        text=True,
        timeout=800,
    )
    assert done.returncode == 0, done.stderr[-4000:]
    return done.stdout


def advised_line(error, name):
    """The first binding of a name that a message offers, as a line of gin."""
    return re.search(rf"{re.escape(name)} = (\{{.*?\}}|\(.*?\)|'.*?'|[\w.]*\w)", str(error))[0]


def following_advice(load, name):
    """`load()` must be refused with a binding of this name. Gives `load(that binding)`."""
    with pytest.raises(ginfeed.Error) as refusal:
        load()
    return load(advised_line(refusal.value, name))


def evaluated(data, *bindings, files=(), count=1):
    """The first `count` examples of `train`, after the evaluation steps."""
    pipe = ginfeed.load(*files, data=data, batch_size=count, bindings=list(bindings))
    return pipe.batch_at("train", 0, training=False)
