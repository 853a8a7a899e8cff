"""What writing rows in place into recycled buffers must not break."""

import gc
import io

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from process_support import optional

import ginfeed
from ginfeed.api import engine_of
from ginfeed.runtime import in_place, memory
from ginfeed.tools.benchmarks import parallelism
from support import arrays, assert_same, joined, noise, run_python, take


@ginfeed.augmenter("test.stray_crop", lazy=True)
def stray_crop(example, ctx):
    return ctx.warp(example, ginfeed.Crop(tf.where(example["label"] == 1, 5, 0), 0, 4, 4))


@ginfeed.augmenter("test.shrink")
def shrink(example, ctx):
    return ctx.warp(example, ginfeed.Resize(50, 70, "bicubic", antialias=True))


def jpegs():
    files = []
    for number in range(7):
        Image.fromarray(noise(1, 130 + 9 * number, 170, seed=number)[0]).save(file := io.BytesIO(), "JPEG")
        files.append(file.getvalue())
    return ginfeed.from_arrays(train={"image": files, "label": np.arange(7) % 3, "name": list("abcdefg")})


def photos(*overlays, **bindings):
    lines = {"IMAGE_SIZE": 112, "EXTRA_FIELDS": ["name"], **bindings}
    return ginfeed.load("photos.gin", *overlays, data=jpegs(), batch_size=6, bindings=lines)


@pytest.fixture(scope="module", params=["photos", "mixed", "small"])
def pipe(request):
    if request.param == "small":
        return ginfeed.load("cifar10.gin", data=arrays(50), batch_size=256)
    return photos(*(["mix/mixup_cutmix.gin"] if request.param == "mixed" else []))


@pytest.mark.parametrize("way", ["numpy", "tensorflow", "torch", "jax"])
def test_a_batch_that_is_held_is_never_written_again(pipe, way):
    if way in ("torch", "jax"):
        optional(way)
    starts = {"numpy": pipe.iterate, "torch": pipe.iterate_torch, "jax": pipe.iterate_jax}
    batches, held = iter(starts[way]("train") if way in starts else pipe.make_input_fn("train")()), []
    for step in range(60):
        image = next(batches)["image"]
        if step % 13 == 0:
            held.append((image[1:], np.asarray(image[1:]).copy()))  # a view alone must keep the buffer
        del image
        gc.collect(0)
    del batches
    for view, copy in held:
        np.testing.assert_array_equal(np.asarray(view), copy)
    assert len({copy.tobytes() for _, copy in held}) == len(held)


def test_buffers_are_recycled_and_a_torch_trainer_may_change_its_batches(pipe):
    optional("torch")
    # Small batches share a buffer, and the stream must outlast all those that it works on at once.
    addresses, expected = set(), take(pipe, 48 if pipe.info("train").element_spec["image"].shape[0] < 256 else 192)
    for wanted, batch in zip(expected, pipe.iterate_torch("train"), strict=False):
        np.testing.assert_array_equal(batch["image"], wanted["image"])
        addresses.add(batch["image"].zero_().data_ptr())
    assert len(addresses) < len(expected) * 2 // 3


def test_a_checkpoint_of_the_iterator_holds_whole_batches(tmp_path):
    pipe = ginfeed.load("photos.gin", data=arrays(size=120), batch_size=16)
    checkpoint = tf.train.Checkpoint(iterator=iter(pipe.make_input_fn("train")()))
    next(checkpoint.iterator)
    path = checkpoint.write(tmp_path / "iterator")
    expected = joined([next(checkpoint.iterator) for _ in range(5)])
    checkpoint.read(path)
    assert_same([next(checkpoint.iterator) for _ in range(5)], expected)


@pytest.mark.parametrize("overlays", [(), ("mix/mixup.gin",)])
def test_the_bytes_are_those_of_any_core_count_and_near_those_of_plain_tensorflow(monkeypatch, overlays):
    expected = joined(take(photos(*overlays), 3))
    monkeypatch.setattr(in_place, "cores", lambda: 1)
    assert_same(take(photos(*overlays), 3), expected)
    monkeypatch.setenv("GINFEED_KERNELS", "tensorflow")
    twin = photos(*overlays)
    found = joined(take(twin, 3))
    assert "Ginfeed" not in str([node.operations for node in engine_of(twin).loader("train").plan.nodes])
    for name in ("image", "label"):
        np.testing.assert_allclose(found.pop(name), expected.pop(name), atol=1e-4)
    assert_same(found, expected)


@pytest.mark.parametrize("method", ["bilinear", "nearest"])
def test_a_resize_of_one_fixed_size_is_the_same_where_xla_may_compile_its_twin(monkeypatch, method):
    def resized():
        lines = ["Pipeline.train = [@augment.resize()]", "resize.size = 21", f"resize.method = '{method}'"]
        return ginfeed.load(data=arrays(4, size=32), batch_size=4, bindings=lines).batch_at("train", 0)["image"]

    expected = resized()
    monkeypatch.setenv("GINFEED_KERNELS", "tensorflow")
    np.testing.assert_allclose(resized(), expected, atol=2e-3)


def test_no_row_calls_python():
    with parallelism.python_calls() as counts:
        take(photos(), 3)
    assert counts["calls"] and not counts["callbacks"]


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "uint8"])
def test_the_last_pass_casts(dtype):
    exact = tf.constant(photos(NORMALIZE=[]).batch_at("train", 0)["image"])
    pipe = photos(NORMALIZE=[], DTYPE=dtype)
    assert engine_of(pipe).loader("train", None).plan.nodes[-1].sampler.dtype == dtype
    expected = tf.cast(tf.round(exact) if dtype == "uint8" else exact, dtype)
    np.testing.assert_array_equal(pipe.batch_at("train", 0)["image"], expected.numpy(), strict=True)


def test_a_plugins_warp_is_native():
    images = noise(2, 120)
    lines = ["Pipeline.eval = @augment.test.shrink()"]
    pipe = ginfeed.load(data=ginfeed.from_arrays(test={"image": images}), batch_size=2, bindings=lines)
    assert any("GinfeedRender" in node.operations for node in engine_of(pipe).loader("test", None).plan.nodes)
    expected = tf.image.resize(images, (50, 70), "bicubic", antialias=True)
    np.testing.assert_allclose(pipe.batch_at("test", 0)["image"], expected, atol=0.01)


def test_a_crop_outside_its_image_is_a_bad_record(caplog):
    lines = ["Pipeline.eval = @augment.test.stray_crop()", "ON_ERROR = 'mask'"]
    batch = ginfeed.load(data=arrays(3), batch_size=3, bindings=lines).batch_at("test", 0)
    assert batch["valid"].tolist() == [True, False, True] and "does not fit its image" in caplog.text
    np.testing.assert_array_equal(batch["image"][::2], noise(3)[::2, :4, :4])


def test_batches_that_cannot_fit_in_memory_are_refused_with_their_size(monkeypatch):
    with pytest.raises(ginfeed.ConfigError, match=r"image \[16000, 16000, 3\].* is 3,072.0 GB.*smaller IMAGE_SIZE"):
        ginfeed.load("photos.gin", data=jpegs(), batch_size=1000, bindings={"IMAGE_SIZE": 16_000}).iterate("train")
    monkeypatch.setattr(memory, "limit", lambda: 2 * 6 * 112 * 112 * 3 * 4)
    with pytest.raises(ginfeed.ConfigError, match="Lower the batch size"):
        photos().make_input_fn("train")()
    assert next(photos(IMAGE_SIZE=64).iterate("train"))["image"].shape == (6, 64, 64, 3)


def test_a_pipeline_leaves_the_trainers_random_numbers_and_xla_flags_alone():
    script = """if True:
        import os, random, numpy as np, tensorflow as tf, ginfeed
        def draws():
            return tf.random.normal([2]).numpy().tolist(), np.random.rand(), random.random()
        def seed():
            tf.random.set_seed(1), np.random.seed(1), random.seed(1)
        def stream(*files):
            return next(ginfeed.load(*files, data="shapes:", batch_size=4).iterate("train"))
        tf.config.experimental.enable_op_determinism()
        stream("cifar10.gin", "augment/random_erasing.gin")
        seed()
        expected = draws()
        seed()
        stream("imagenet.gin", "mix/mixup.gin")
        print(draws() == expected, os.environ["XLA_FLAGS"])
    """
    assert run_python("-c", script, env={"XLA_FLAGS": ""}).split() == ["True"]
