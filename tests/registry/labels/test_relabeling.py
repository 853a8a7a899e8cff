import numpy as np
import pytest
from scipy import stats
from step_support import SURPRISE, eagerly

import ginfeed
from support import arrays, noise, take


def labels(steps, *bindings, label):
    return eagerly(steps, *bindings, image=noise(len(label), 1), label=label)["label"]


def test_offset_matches_worked_labels():
    assert labels("@label.offset(), @label.one_hot()", "offset.by = -1", label=[1, 2]).tolist() == [[1, 0], [0, 1]]
    assert labels("@label.offset()", "offset.by = 2", label=[[0, 3], [2]]).tolist() == [[2, 5], [4, -1]]


def test_remap_matches_worked_labels():
    table = "remap.table = {0: 1, 1: 1, 2: 0}"
    assert labels("@label.remap()", table, label=[[2, 0], [1]]).tolist() == [[0, 1], [1, -1]]


def test_noise_matches_worked_labels(pin):
    pin(shift=2, corrupt=lambda ctx: ctx.index != 1)
    assert labels("@label.noise()", "noise.rate = 0.5", label=[0, 1, 2, 3]).tolist() == [2, 1, 0, 1]


def test_remap_updates_the_number_of_classes_and_its_table_is_saved():
    lines = ["Pipeline.labels = @label.remap()", "remap.table = {0: 1, 1: 1, 2: 0}"]
    pipe = ginfeed.load(data=arrays(3), batch_size=3, bindings=lines)
    assert pipe.batch_at("test", 0)["label"].tolist() == [1, 1, 0] and pipe.info("test").num_classes == 2
    assert ginfeed.load(data=arrays(3), bindings=pipe.to_config_dict()).fingerprint == pipe.fingerprint


@pytest.mark.slow
def test_label_noise_is_symmetric_and_fixed_across_epochs():
    lines = ["Pipeline.labels = @label.noise()", "label.noise.rate = 0.3"]
    pipe = ginfeed.load(data=arrays(4000, 1, 4), batch_size=4000, bindings=lines)
    first, second = (batch["label"][np.argsort(batch["index"])] for batch in take(pipe, 2))
    assert (first == second).all()
    assert stats.chisquare(np.bincount((first - np.arange(4000)) % 4), [2800, 400, 400, 400]).pvalue > SURPRISE
    assert (pipe.batch_at("test", 0)["label"] == np.arange(4000) % 4).all()


@pytest.mark.parametrize(
    ("step", "line", "names"),
    [
        ("offset", "by = 1", ("class_0", "cat", "dog", "eel")),
        ("offset", "by = -1", ("dog", "eel")),
        ("remap", "table = {0: 2, 1: 0, 2: 1}", ("dog", "eel", "cat")),
        ("remap", "table = {0: 0, 1: 0, 2: 1}", ("cat+dog", "eel")),
    ],
)
def test_class_names_stay_with_their_numbers(step, line, names):
    fields = {"image": np.zeros([1, 4, 4, 3], np.uint8), "label": [1]}
    data = ginfeed.from_arrays(train=fields, class_names=["cat", "dog", "eel"])
    pipe = ginfeed.load(
        data=data, batch_size=1, bindings=[f"Pipeline.labels = [@label.{step}()]", f"label.{step}.{line}"]
    )
    assert pipe.info("train").class_names == names and "dog" in names[pipe.batch_at("train", 0)["label"][0]]
