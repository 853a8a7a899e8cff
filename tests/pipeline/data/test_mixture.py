import pickle
import re

import hypothesis
import hypothesis.strategies as st
import numpy as np
import pytest
import tensorflow as tf
from annotation_support import write_coco
from file_support import encoded, photo, record, write, write_shard

import ginfeed
from ginfeed.registry.codecs import npy_files
from ginfeed.runtime import shares
from ginfeed.tools import cli
from support import assert_same, joined, noise, take


@ginfeed.augmenter("test.tells")
def tells(example, ctx):
    return {**example, "drawn": ctx.integer("x", 0, 2**31 - 1), "epoch": ctx.epoch, "own_index": ctx.index}


def part(count, class_names=None, **fields):
    split = {"image": noise(count, 4, seed=count), **fields}
    split |= {"label": np.arange(count) % len(class_names)} if class_names else {}
    return ginfeed.from_arrays(train=split, test=split, class_names=class_names)


def load(data, *lines, batch_size=8):
    return ginfeed.load(data=data, batch_size=batch_size, bindings=list(lines))


@pytest.fixture(scope="module")
def pipe():
    data = {"pets": part(7, ["cat", "dog"]), "web": part(3, ["eel", "cat"])}
    return load(data, "DATA_WEIGHTS = {'pets': 3, 'web': 1}", "Pipeline.train = [@test.tells()]")


@hypothesis.settings(max_examples=10)
@hypothesis.given(
    st.lists(st.integers(0, 1000), min_size=1, max_size=5).filter(any),
    st.integers(1, 24),
    st.sampled_from([0, shares.PERIOD - 9, 10**9]),
)
def test_each_batch_has_each_share_to_within_a_row_and_no_turn_is_lost(weights, batch_size, first):
    table, steps = tf.constant(shares.rows_before(np.array(weights, float), batch_size)), first + np.arange(40)
    sources, turns = map(np.array, shares.dealt(table, batch_size, tf.constant(steps), tf.constant(steps, tf.uint64)))
    for number, weight in enumerate(weights):
        share, own = batch_size * weight / sum(weights), turns[sources == number]
        assert np.abs((sources == number).sum(1) - share).max() < 1 and abs(len(own) - 40 * share) < 4
        assert (np.diff(own) == 1).all() and all(abs(own[:1] - first * share) <= 6 + first / shares.PERIOD)


def test_each_source_goes_through_its_own_epochs_and_draws_anew(pipe):
    batches = take(pipe, 21)
    rows = joined(batches)
    assert {tuple(np.bincount(batch["source"])) for batch in batches} == {(6, 2)} and rows["source"].dtype == np.int32
    assert len(set(rows["drawn"])) == 168 and (rows["own_index"] == rows["index"]).all()
    assert {*map(tuple, rows["source"].reshape(-1, 2))} == {(0, 0), (0, 1), (1, 0), (1, 1)}
    for number, (size, labels) in enumerate([(7, [0, 1]), (3, [2, 0])]):
        own = {name: values[rows["source"] == number] for name, values in rows.items()}
        epochs = own["index"].reshape(-1, size)
        assert (np.sort(epochs) == range(size)).all() and len(np.unique(epochs, axis=0)) > 3
        assert (range(len(epochs)) == own["epoch"].reshape(-1, size).T).all()
        assert (own["label"] == np.take(labels, own["index"] % 2)).all()
        assert (own["image"] == noise(size, 4, seed=size)[own["index"]]).all()
    assert pipe.info("train").class_names == ("cat", "dog", "eel")


def test_a_far_row_is_explained_and_a_copy_is_the_same(pipe):
    whole = pipe.batch_at("train", 10**9)
    assert pickle.loads(pickle.dumps(pipe)).fingerprint == pipe.fingerprint
    explanation = pipe.explain("train", 10**9, 5)
    assert (explanation.index, explanation.draws[0].value) == (whole["index"][5], whole["drawn"][5])
    assert explanation.origin == pipe.describe("train", whole["index"][5], whole["source"][5])


@pytest.mark.parametrize(
    ("split", "expected"),
    [
        ("test", [*((0, n) for n in range(7)), (1, 0), (1, 1), (1, 2)]),
        ("web/test[1:]+pets/test[:1]", [(0, 0), (1, 1), (1, 2)]),
        ("web/test", [(1, 0), (1, 1), (1, 2)]),
    ],
)
def test_evaluation_has_each_example_once(pipe, split, expected):
    rows = joined(list(pipe.iterate(split)))
    assert list(zip(rows["source"], rows["index"], strict=True)) == expected + [(-1, -1)] * (-len(expected) % 8)


def test_rows_without_a_label_stay_without_one():
    data = {"known": part(2, ["cat", "dog"]), "unknown": part(2)}
    batch = load(data, "Pipeline.labels = [@label.offset()]", "label.offset.by = 1", batch_size=4).batch_at("test", 0)
    assert [batch[name].tolist() for name in ("label", "has_label", "valid")] == [[1, 2, -1, -1], [1, 1, 0, 0], [1] * 4]
    _, label, weight = load(data, "Pipeline.labels = [@label.smooth()]").batch_at("test", 0, as_tuple=True, pad=False)
    np.testing.assert_allclose(label, [[0.95, 0.05], [0.05, 0.95], [0, 0], [0, 0]], rtol=1e-6)
    assert weight.tolist() == [1, 1, 0, 0]
    with pytest.raises(ginfeed.ConfigError, match="rows that have none"):
        load(data, "MIX = [@mix.mixup()]").info("train")


def test_selectors_and_orders_apply_to_each_source():
    data = {"a": part(12, ["cat", "dog", "eel"]), "b": part(6, ["dog", "fox"])}
    lines = ["Pipeline.select = [@select.classes(), @select.per_class()]", "select.classes.names = ['eel', 'dog']"]
    lines += ["select.per_class.count = 2", "Pipeline.order = @order.repeated()", "order.repeated.count = 2"]
    rows = joined(take(load(data, *lines, batch_size=12), 1))
    found, counts = np.unique([rows["source"], rows["label"], rows["index"]], axis=1, return_counts=True)
    assert found[:2].T.tolist() == [[0, 0], [0, 0], [0, 1], [0, 1], [1, 1], [1, 1]] and set(counts) == {2}
    pairs = (rows["source"] * 100 + rows["index"]).reshape(-1, 2)
    assert (pairs[:, 0] != pairs[:, 1]).all()


@pytest.fixture
def files(tmp_path):
    write(
        tmp_path / "pets",
        {f"{split}/cat/{n}.png": encoded(photo(4, 4, n)) for split in ("train", "val") for n in (0, 1)},
    )
    (tmp_path / "web").mkdir()
    write_shard(
        tmp_path / "web/train.tfrecord", [record(jpeg=data, label=1) for data in (encoded(photo(4, 4)), b"bad")]
    )
    return [
        f"DATA = {{'pets': '{tmp_path}/pets', 'web': 'tfrecord:{tmp_path}/web'}}",
        "web/source.tfrecord.features = {'image': 'jpeg'}",
        "Pipeline.train = [@augment.resize()]",
        "Pipeline.eval = [@augment.resize()]",
        "augment.resize.size = 4",
    ]


NAMES = "DATA_CLASS_NAMES = {'web': ['dog', 'cat']}"


def test_unnamed_classes_need_names_and_a_saved_config_keeps_all(files):
    with pytest.raises(ginfeed.ConfigError, match=r"Bind DATA_CLASS_NAMES = {'web'"):
        load(None, *files).info("train")
    pipe = load(None, *files, NAMES, batch_size=4)
    with pytest.raises(ginfeed.DataError, match=r"train.tfrecord, record 1 \(example 1 of"):
        pipe.batch_at("train", 0)
    assert pipe.describe("pets/validation", 0).endswith(".png") and pipe.info("validation").num_examples == 2
    for saved in pipe.config_str(), pipe.to_config_dict():
        assert ginfeed.load(bindings=saved).fingerprint == pipe.fingerprint
    weighted = load(None, *files, NAMES, "DATA_WEIGHTS = {'pets': 1, 'web': 2}", batch_size=4)
    assert weighted.fingerprint != pipe.fingerprint


@pytest.mark.slow
def test_the_commands_take_a_mixture(files, tmp_path, capsys):
    flags = ["--batch_size=4", *(f"--gin_param={line}" for line in [*files, NAMES])]
    assert cli.main(["check", *flags]) == 1 and "train.tfrecord, record 1" in capsys.readouterr().out
    flags += [
        "--gin_param=Pipeline.select = [@select.exclude()]",
        "--gin_param=select.exclude.names = ['train.tfrecord, record 1']",
    ]
    assert not cli.main(["preview", *flags, f"--out={tmp_path}/a.png"]) and not cli.main(["index", *flags])
    assert not cli.main(["explain", *flags, "--file=train/cat/1.png", "--epochs=2"])
    step, row = map(int, re.search(r"epoch 1: --step=(\d+) --row=(\d+)", capsys.readouterr().out).groups())
    pipe = load(None, *(flag.partition("=")[2] for flag in flags[1:]), batch_size=4)
    assert pipe.explain("train", step, row).origin.endswith("train/cat/1.png")
    assert not cli.main(["pack", *flags, f"--out={tmp_path}/out"])
    data, advice = capsys.readouterr().out.partition("Read it with ")[2].splitlines()
    assert "remove Pipeline.select and the selectors' bindings" in advice
    packed = load(None, data, *files[2:], batch_size=4)
    assert_same(packed.batch_at("train", 0, training=False), pipe.batch_at("train", 0, training=False))


def test_files_mix_with_pixels_and_boxes_in_fractions_with_boxes_in_pixels(tmp_path):
    yolo = {
        "data.yaml": b"train: images\nnames: [fox]",
        "images/a.png": encoded(photo()),
        "labels/a.txt": b"0 .5 .5 .5 1",
    }
    own = {"image": noise(1, 24, 32), "boxes": [[[1, 2, 3, 4]]], "boxes_label": [[0]]}
    data = {
        "coco": write_coco(tmp_path / "coco"),
        "yolo": write(tmp_path / "yolo", yolo),
        "own": ginfeed.from_arrays(train=own, class_names=["dog"]),
    }
    pipe = ginfeed.load("detection.gin", data=data, batch_size=5, bindings={"IMAGE_SIZE": 32, "MAX_BOXES": 2})
    batch = pipe.batch_at("all", 0)
    assert batch["boxes"][3:, 0].tolist() == [[8, 0, 24, 24], [1, 2, 3, 4]] and batch["valid"].all()
    assert batch["boxes_label"][3:, 0].tolist() == [3, 1] and [4.5, 6, 12.5, 18] in batch["boxes"][:3, 0].tolist()


@pytest.mark.parametrize(
    ("data", "lines", "message"),
    [
        ({"a": part(2, age=[1, 2]), "b": part(2)}, ["EXTRA_FIELDS = ['age']"], "'a' has 'age', and 'b' has not"),
        ({"a": part(2, age=[1, 2]), "b": part(2, age=["x", "y"])}, [], "differ in 'age'"),
        ({"a": part(2), "b": part(2)}, ["DATA_WEIGHTS = {'a': 1}"], "give each of"),
        ({"a": part(2)}, ["DATA_WEIGHTS = {'c': 1}"], "has 'c', which DATA has not"),
        ({"a b": part(2)}, [], "named by a word"),
        ({"image": noise(2)}, [], "from_arrays"),
    ],
)
def test_mistakes_are_named(data, lines, message):
    with pytest.raises(ginfeed.ConfigError, match=message):
        load(data, *lines).info("train")


def test_a_source_with_a_share_is_not_emptied_in_silence_and_one_without_is_left_out():
    data = {"a": part(18, ["cat", "dog"]), "b": part(18, ["dog"])}
    lines = (
        "Pipeline.select = [@select.classes()]",
        "select.classes.names = ['cat']",
        "Pipeline.order = @order.repeated()",
    )
    for split in ("train", "a/train+b/train"):
        with pytest.raises(ginfeed.DataError, match=r"selectors leave no example of the source 'b'.* Make that 0"):
            load(data, "DATA_WEIGHTS = {'a': 1, 'b': 1}", *lines).info(split, training=True)
    assert not load(data, "DATA_WEIGHTS = {'a': 1, 'b': 0}", *lines).batch_at("train", 0)["source"].any()


def test_an_order_by_class_takes_an_unlabelled_source_and_nearly_equal_classes_are_named(caplog):
    pipe = load({"a": part(4, ["cat"]), "b": part(2, ["Cat"]), "c": part(2)}, "Pipeline.order = @order.weighted()")
    assert sorted(pipe.batch_at("train", 0)["label"]) == [-1, -1, 0, 0, 0, 0, 1, 1] and "almost alike" in caplog.text


def test_arrays_keep_their_bits_and_bands_beside_files_and_beside_other_dtypes(tmp_path):
    image, depth = np.random.RandomState(0).randint(0, 4096, (3, 4, 6, 5)).astype(np.uint16), np.arange(72.0) / 8
    depth = depth.reshape(3, 4, 6)
    write_shard(
        tmp_path / "train.tfrecord", [record(image=npy_files.encode(image[0]), depth=npy_files.encode(depth[0]))]
    )
    data = {
        "files": str(tmp_path / "train.tfrecord"),
        "integers": ginfeed.from_arrays(train={"image": image[1:2], "depth": depth[1:2].astype(np.float32)}),
        "floats": ginfeed.from_arrays(train={"image": image[2:].astype(np.float32), "depth": depth[2:, ..., None]}),
    }
    lines = ["decode.image.channels = 'keep'", "decode.image.value_range = (0, 255)", "Pipeline.fields = ['image']"]
    batch = load(data, *lines, "FIELD_KINDS = {'depth': 'dense'}", batch_size=3).batch_at("train", 0, training=False)
    np.testing.assert_array_equal(batch["image"], image)
    np.testing.assert_array_equal(batch["depth"][..., 0], depth)


def test_folders_that_are_alike_share_one_reader_and_keep_their_own_files_and_classes(tmp_path):
    kinds = {"a": ["cat", "dog"], "b": ["dog", "emu"], "c": ["ant"]}
    for shade, (name, label) in enumerate((each, own) for each in kinds for own in kinds[each]):
        write(tmp_path / name, {f"train/{label}/1.png": encoded(np.full([4, 4, 3], shade, np.uint8))})
    arrays = ginfeed.from_arrays(train={"image": np.full([1, 4, 4, 3], 9, np.uint8), "label": [0]}, class_names=["emu"])
    expected = [(0, 0, "cat"), (0, 1, "dog"), (1, 2, "dog"), (1, 3, "emu"), (2, 4, "ant")]
    for more in ({}, {"d": arrays}):
        pipe = ginfeed.load(data={**{name: tmp_path / name for name in kinds}, **more}, batch_size=8)
        (batch,) = pipe.iterate("train", training=False)
        rows, names = np.flatnonzero(batch["valid"]), pipe.info("train").class_names
        found = [(batch["source"][n], batch["image"][n, 0, 0, 0], names[batch["label"][n]]) for n in rows]
        assert sorted(found) == expected + [(3, 9, "emu")] * len(more)
        assert len(ginfeed.api.engine_of(pipe).split("train")._readers) == 1 + len(more)
