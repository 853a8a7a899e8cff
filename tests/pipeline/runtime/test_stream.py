import hashlib

import numpy as np
import pytest
import tensorflow as tf

import ginfeed
from support import arrays, assert_same, joined, noise, run_python, shared, take


@ginfeed.augmenter("test.record_draw")
def record_draw(example, ctx):
    return {**example, "draw": ctx.uniform("value"), "epoch": ctx.epoch, "step": ctx.step}


@ginfeed.mixer("test.swap", group_size=2)
def swap(group, ctx):
    draws = {per: ctx.per(per).uniform("value") for per in ("row", "group", "batch")}
    return {**group, "partner": group["image"][::-1], **draws}


@pytest.fixture(scope="module")
def plain():
    return ginfeed.load(
        "cifar10.gin", data=arrays(23), batch_size=6, bindings=["AUGMENT = @augment.test.record_draw()"]
    )


@pytest.fixture(scope="module")
def photos():
    return ginfeed.load("imagenet.gin", data=shared("data/photos"), batch_size=4, bindings=["IMAGE_SIZE = 112"])


def on_hosts(pipe, count, steps, split="train", **options):
    slices = [take(pipe, steps, split, host_index=host, host_count=count, **options) for host in range(count)]
    assert len({len(each) for each in slices}) == 1
    return [joined(step) for step in zip(*slices, strict=True)]


def test_a_far_step_has_its_own_epoch(plain):
    step = 10**12
    batch = plain.batch_at("train", step)
    assert batch["epoch"].tolist() == [(step * 6 + row) // 23 for row in range(6)]
    assert batch["step"].tolist() == [step] * 6
    assert_same(take(plain, 3, start_step=step - 2)[2], batch)


def test_a_new_process_with_other_thread_counts_keeps_the_bytes(photos):
    script = f"""
import hashlib, os, sys, tensorflow as tf, ginfeed
if sys.argv[1] == "1" and hasattr(os, "sched_setaffinity"):
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
tf.config.threading.set_inter_op_parallelism_threads(int(sys.argv[1]))
tf.config.threading.set_intra_op_parallelism_threads(int(sys.argv[1]))
pipe = ginfeed.load("imagenet.gin", data={str(shared("data/photos"))!r}, batch_size=4, bindings=["IMAGE_SIZE = 112"])
print(hashlib.sha256(pipe.batch_at("train", 77)["image"].tobytes()).hexdigest(), pipe.fingerprint)
"""
    expected = [hashlib.sha256(photos.batch_at("train", 77)["image"].tobytes()).hexdigest(), photos.fingerprint]
    for threads in ("1", "7"):
        assert run_python("-c", script, threads, env={"PYTHONHASHSEED": threads}).split() == expected


def test_batches_run_across_epochs_that_each_hold_every_example(plain):
    rows = joined(take(plain, 23))
    epochs = rows["index"].reshape(6, 23)
    assert (np.sort(epochs) == np.arange(23)).all()
    assert len({tuple(epoch) for epoch in epochs}) == 6
    assert (rows["label"] == rows["index"] % 3).all()
    assert len(set(rows["draw"][rows["index"] == 0])) == 6


def test_a_new_seed_gives_a_new_order_and_new_draws(plain):
    other = ginfeed.load(bindings=plain.config_str(), data=arrays(23), seed=1)
    ours, theirs = joined(take(plain, 8)), joined(take(other, 8))
    assert ours["index"][:23].tolist() != theirs["index"][:23].tolist()
    assert ours["index"][23:46].tolist() != theirs["index"][:23].tolist()
    assert not set(ours["draw"]) & set(theirs["draw"])


def test_adding_a_step_leaves_the_order_and_other_draws_alone(plain):
    line = "AUGMENT = [@extra/augment.flip(), @augment.test.record_draw()]"
    longer = joined(take(ginfeed.load("cifar10.gin", data=arrays(23), batch_size=6, bindings=[line]), 8))
    shorter = joined(take(plain, 8))
    for name in ("index", "draw"):
        np.testing.assert_array_equal(longer[name], shorter[name])
    same = (longer["image"] == shorter["image"]).all((1, 2, 3))
    mirrored = (longer["image"][:, :, ::-1] == shorter["image"]).all((1, 2, 3))
    assert (same ^ mirrored).all() and same.any() and mirrored.any()


def test_the_batch_size_only_cuts_one_sequence_of_rows(plain):
    other = ginfeed.load(bindings=plain.config_str(), data=arrays(23), batch_size=4)
    np.testing.assert_array_equal(joined(take(other, 9))["image"], joined(take(plain, 6))["image"])


@pytest.mark.parametrize(("split", "wanted"), [("test", range(23)), ("test[3:5]", [3, 4])])
def test_evaluation_yields_each_example_once_with_equal_steps(plain, split, wanted):
    batches = on_hosts(plain, 3, 99, split)
    rows = joined(batches)
    assert len(batches) == plain.info(split).steps_per_epoch == -(-len(wanted) // 6)
    assert rows["index"].tolist() == [*wanted] + [-1] * (-len(wanted) % 6)
    assert (rows["valid"] == (rows["index"] >= 0)).all()
    assert not rows["image"][~rows["valid"]].any() and not rows["label"][~rows["valid"]].any()
    expected = (noise(23)[list(wanted)] / 255 - (0.4914, 0.4822, 0.4465)) / (0.2470, 0.2435, 0.2616)
    np.testing.assert_allclose(rows["image"][rows["valid"]], expected, atol=1e-5)


def test_evaluation_without_padding_ends_on_a_short_batch(plain):
    for batches in (plain.iterate("test", pad=False), plain.make_input_fn("test", pad=False)()):
        assert [len(batch["index"]) for batch in batches] == [6, 6, 6, 5]


def test_evaluation_resumes_and_ends(plain):
    assert_same(list(plain.iterate("test", start_step=3)), plain.batch_at("test", 3))
    assert not list(plain.iterate("test", start_step=4)) and not list(plain.make_input_fn("test", start_step=9)())


def test_slices_select_as_in_tfds_and_keep_the_unsliced_index(plain):
    assert plain.info("train[:90%]", training=True).num_examples == 21
    rows = joined(list(plain.iterate("train[:2]+train[90%:]", training=False, pad=False)))
    assert rows["index"].tolist() == [0, 1, 21, 22]
    assert plain.describe("train[90%:]", 22) == "row 22 of the arrays for 'train'"


@pytest.mark.parametrize("split", ["train", "test"])
def test_a_dataset_gives_the_batches_that_iterate_does(plain, split):
    dataset = plain.make_input_fn(split, start_step=1)()
    assert dataset.element_spec == plain.info(split).element_spec
    assert dataset.cardinality() == (tf.data.INFINITE_CARDINALITY if split == "train" else 3)
    assert_same(list(dataset.take(30)), take(plain, 30, split, start_step=1))


def test_an_input_context_gives_per_replica_batches(plain):
    context = tf.distribute.InputContext(num_input_pipelines=2, input_pipeline_id=1, num_replicas_in_sync=6)
    dataset = plain.make_input_fn("train")(context)
    assert dataset.element_spec["image"].shape == [1, 8, 8, 3]
    assert_same(list(dataset.take(6)), take(plain, 2, host_index=1, host_count=2))


def test_a_host_reads_only_its_own_rows():
    asked = []

    class Counting(ginfeed.Source, ginfeed.Split):
        splits = ("train",)
        open = lambda self, split, fields: self  # noqa: E731
        identity = describe = lambda self, *_: "counting"
        __len__ = lambda self: 100  # noqa: E731

        def read(self, indices):
            noted = tf.numpy_function(lambda given: asked.extend(given) or given, [indices], tf.int64)
            return {"number": tf.reshape(noted, [-1])}

    pipe = ginfeed.load(data=Counting(), batch_size=8, bindings=["Pipeline.fields = []"])
    batch = pipe.batch_at("train", 5, host_index=3, host_count=4)
    assert asked == batch["number"].tolist() == batch["index"].tolist()


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "uint8"])
def test_the_output_dtype_is_a_cast_done_last(dtype):
    bindings = [f"DTYPE = '{dtype}'", "NORMALIZE = []" if dtype == "uint8" else ""]
    image = ginfeed.load("cifar10.gin", data=arrays(4), batch_size=4, bindings=bindings).batch_at("test", 0)["image"]
    normalized = (noise(4) / 255 - (0.4914, 0.4822, 0.4465)) / (0.2470, 0.2435, 0.2616)
    assert image.dtype.name == dtype
    np.testing.assert_allclose(image.astype(float), noise(4) if dtype == "uint8" else normalized, rtol=2**-8, atol=1e-5)


def test_a_host_that_splits_a_mixers_group_computes_the_missing_row():
    pipe = ginfeed.load(data=arrays(23), batch_size=6, bindings=["MIX = @mix.test.swap()"])
    batch = pipe.batch_at("train", 2)
    assert_same(on_hosts(pipe, 2, 3), take(pipe, 3))
    np.testing.assert_array_equal(batch["partner"], batch["image"][[1, 0, 3, 2, 5, 4]])
    assert [len(set(batch[per])) for per in ("row", "group", "batch")] == [6, 3, 1]
    np.testing.assert_array_equal(pipe.batch_at("test", 0)["label"], np.eye(3)[[0, 1, 2, 0, 1, 2]])
