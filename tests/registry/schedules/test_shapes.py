"""Buckets, and sizes that are drawn or scheduled."""

import collections
import json

import numpy as np
import pytest
import tensorflow as tf
from file_support import encoded, photo, turned, write
from hypothesis import given, settings
from hypothesis import strategies as st
from step_support import assert_close

import ginfeed
from ginfeed.data.selection import Selection
from ginfeed.registry.schedules import shapes
from ginfeed.runtime.groups import Groups
from ginfeed.tools import cli
from support import assert_same, noise, take

BUCKETS = "BUCKETS = [(32, 16), (24, 24), (16, 32), (8, 64)]"
SIZES = [(60, 30)] * 5 + [(40, 44)] * 9 + [(30, 70)]  # of which the first is stored on its side
SHAPE_OF = {(60, 30): (32, 16), (40, 44): (24, 24), (30, 70): (16, 32)}


def test_buckets_matches_kohya():
    found = shapes.buckets(True, sizes=512, multiple=128)
    wide = [(512, 512), (384, 640), (256, 768), (256, 896), (256, 1024), (384, 640), (640, 384)]
    assert set(found.sizes) == {*wide, *(size[::-1] for size in wide)}
    sizes = np.random.RandomState(0).randint(1, 2000, [500, 2])
    errors = np.array([width / height for height, width in found.sizes]) - (sizes[:, 1] / sizes[:, 0])[:, None]
    assert found.buckets_of(sizes).tolist() == np.abs(errors).argmin(1).tolist()
    assert {(1024, 1024), (768, 1344), (1152, 896), (512, 2048)} <= set(shapes.buckets(True, sizes=1024).sizes)


def test_two_buckets_by_ratio_part_the_wide_images_from_the_others():
    found = shapes.buckets(True, sizes=[(1344, 800), (800, 1344)], rule="ratio")
    assert found.buckets_of(np.array([[500, 501], [500, 500], [501, 500]])).tolist() == [1, 0, 0]


@settings(max_examples=12)
@given(st.lists(st.integers(0, 9), min_size=1, max_size=9).filter(any), st.integers(1, 4), st.sampled_from([0, 10**9]))
def test_each_bucket_has_its_share_of_steps_and_goes_through_its_own_stream(sizes, batch_size, periods):
    count = sum(sizes)
    groups = Groups(Selection("train", None, [range(count)], buckets=np.repeat(np.arange(len(sizes)), sizes)))
    period = count * 13  # steps are shuffled in blocks of 13
    steps = tf.range(period, dtype=tf.int64) + periods * period
    dealt = groups.dealt(steps, tf.zeros_like(steps), batch_size, tf.constant(np.uint64(5)))
    for bucket, size in enumerate(sizes):
        share = period // count * size
        own = np.sort(dealt.positions[dealt.buckets == bucket])
        np.testing.assert_array_equal(own, (periods * share + np.arange(share)) * batch_size)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    files = {f"train/a/{n}.jpg": encoded(photo(*size, n), "JPEG") for n, size in enumerate(SIZES)}
    files["train/a/0.jpg"] = encoded(photo(30, 60), "JPEG", exif=turned(6))
    return write(tmp_path_factory.mktemp("buckets"), files)


@pytest.fixture(scope="module")
def pipe(folder):
    return ginfeed.load("buckets.gin", data=str(folder), batch_size=3, bindings=[BUCKETS])


def assert_in_own_bucket(batch):
    for size in batch["original_size"][batch["valid"]]:
        assert SHAPE_OF[tuple(size)] == batch["image"].shape[1:3]


def test_every_example_comes_equally_often_in_its_own_bucket(pipe):
    assert pipe.info("train").shapes == ((32, 16), (24, 24), (16, 32))
    assert pipe.info("train").element_spec["image"].shape.as_list() == [3, None, None, 3]
    batches = take(pipe, 15 * 13, start_step=15 * 13 * 10**7)
    for batch in batches:
        assert_in_own_bucket(batch)
    counts = collections.Counter(index for batch in batches for index in batch["index"].tolist())
    assert counts == dict.fromkeys(range(15), 3 * 13)


def test_evaluation_gives_each_once_and_transform_takes_the_same_bucket(pipe):
    batches = list(pipe.iterate("train", training=False))
    assert len(batches) == pipe.info("train", training=False).steps_per_epoch == 2 + 3 + 1
    assert sorted(index for batch in batches for index in batch["index"][batch["valid"]]) == list(range(15))
    for batch in batches:
        assert_in_own_bucket(batch)
        assert_close(pipe.transform(pipe.describe("train", batch["index"][0]))["image"], batch["image"][0])


def test_explain_shows_the_rows_own_crop(pipe):
    explanation = pipe.explain("train", 4, 1)
    assert_close(explanation.stages[-1].views[0]["image"], pipe.batch_at("train", 4)["image"][1], atol=0.01)


@pytest.mark.parametrize("kernels", ["native", "tensorflow"])
def test_a_bad_record_keeps_its_batchs_shape(tmp_path, kernels, monkeypatch):
    monkeypatch.setenv("GINFEED_KERNELS", kernels)
    files = {f"train/a/{n}.png": encoded(photo(60, 30, n)) for n in range(3)}
    files["train/a/1.png"] = files["train/a/1.png"][:200]
    lines = [BUCKETS, "ON_ERROR = 'mask'"]
    batch = ginfeed.load("buckets.gin", data=str(write(tmp_path, files)), batch_size=3, bindings=lines).batch_at(
        "train", 0
    )
    assert (batch["image"].shape, batch["valid"].sum()) == ((3, 32, 16, 3), 2)


def test_a_mixture_keeps_its_weights_across_buckets():
    def source(*sizes):
        return ginfeed.from_arrays(train={"image": [noise(1, *size)[0] for size in sizes]})

    data = {"many": source(*SIZES), "few": source((60, 30), (30, 70))}
    lines = [BUCKETS, "DATA_WEIGHTS = {'many': 1, 'few': 3}"]
    batches = take(ginfeed.load("buckets.gin", data=data, batch_size=4, bindings=lines), 100)
    for batch in batches:
        assert_in_own_bucket(batch)
    assert np.mean([batch["source"] for batch in batches]) == pytest.approx(0.75, abs=0.02)


def test_check_counts_buckets(folder, capsys):
    cli.main(["check", "buckets.gin", f"--data={folder}", f"--gin_param={BUCKETS}", "--json"])
    assert json.loads(capsys.readouterr().out)["splits"]["train"]["buckets"] == {"32x16": 5, "24x24": 9, "16x32": 1}


def test_sizes_matches_a_pipeline_of_each_size():
    def load(*lines):
        data = ginfeed.from_arrays(train={"image": noise(6, 90, 100), "label": [0, 1] * 3})
        files = "imagenet.gin", "augment/randaugment.gin", "mix/cutmix.gin"
        return ginfeed.load(*files, data=data, batch_size=4, bindings=list(lines))

    pipe = load("IMAGE_SIZE = @schedule.sizes()", "schedule.sizes.sizes = {0: 16, 3: (72, 80)}")
    assert [batch["image"].shape[1] for batch in take(pipe, 5)] == [16, 16, 16, 72, 72]
    assert_same(pipe.batch_at("train", 4), load("IMAGE_SIZE = (72, 80)").batch_at("train", 4))
    assert pipe.info("train", training=False).shapes == ((72, 80),)


def test_rt_detr_draws_a_size_for_each_step_and_its_boxes_follow():
    image = np.zeros([40, 60, 3], np.uint8)
    image[10:30, 20:44] = 255
    data = ginfeed.from_arrays(train={"image": [image], "boxes": [[[20, 10, 44, 30]]], "boxes_label": [[0]]})
    lines = ["TRAIN_SIZES = [48, 64, 64]", "photometric_jitter.probability = 0"]
    batches = take(ginfeed.load("rt_detr.gin", data=data, batch_size=1, bindings=lines), 90)
    assert 45 < sum(batch["image"].shape[1] == 64 for batch in batches) < 75
    for batch in batches:
        ys, xs = np.nonzero(batch["image"][0, ..., 0] > 0.5)
        assert_close(batch["boxes"][0, 0], [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1], atol=1)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("Pipeline.order = @order.balanced()", "does not go with buckets"),
        ("AUGMENT = [@augment.quarter_turn()]", "leaves the shape of 'image' unfixed"),
        ("augment.normalize.mean = @schedule.buckets()", "must be"),
        ("BUCKETS = []", "needs 1 to 1,024 sizes"),
    ],
)
def test_what_cannot_work_is_refused(folder, line, message):
    with pytest.raises(ginfeed.ConfigError, match=message):
        take(ginfeed.load("buckets.gin", data=str(folder), bindings=[BUCKETS, line]), 1)


@pytest.mark.parametrize(("batch_size", "warns"), [(8, True), (2, False)])
def test_buckets_that_cannot_fill_half_a_batch_get_a_warning(batch_size, warns, caplog):
    data = ginfeed.from_arrays(train={"image": [*noise(8, 8, 12), *noise(1, 12, 8)]})
    ginfeed.load("buckets.gin", data=data, batch_size=batch_size, bindings="BUCKETS = [(8, 12), (12, 8)]").info("train")
    assert ("1 images are in buckets that cannot fill" in caplog.text) == warns
