import contextlib
import itertools
import json
import pickle
import signal
import sys
import types

import keras
import numpy as np
import pytest
import tensorflow as tf
from process_support import optional

import ginfeed
from ginfeed.runtime import hosts, split_loader
from support import arrays, assert_same, noise, run_python, take

MASKS = np.random.RandomState(0).choice([0, 1, 2, 255], (5, 8, 8, 1)).astype(np.uint8)


@pytest.fixture(scope="module")
def pipe():
    return ginfeed.load("cifar10.gin", data=arrays(10), batch_size=4)


@pytest.fixture(scope="module")
def masked():
    data = ginfeed.from_arrays(test={"image": noise(5), "mask": MASKS})
    bindings = ["Pipeline.fields = ['image', 'mask']", "IGNORE_LABEL = 255", "DTYPE = 'bfloat16'"]
    return ginfeed.load(data=data, batch_size=4, bindings=bindings)


def test_a_tuple_is_image_label_and_valid_as_a_weight(pipe):
    whole = pipe.batch_at("test", 2)
    for options, weights in (({"pad": True}, [1, 1, 0, 0]), ({}, [1, 1]), ({"host_count": 1}, [1, 1])):
        for image, label, weight in (
            pipe.batch_at("test", 2, as_tuple=True, **options),
            list(pipe.iterate("test", as_tuple=True, **options))[2],
            list(pipe.make_input_fn("test", as_tuple=True, **options)().as_numpy_iterator())[2],
        ):
            expected = {name: whole[name][: len(weights)] for name in ("image", "label")}
            assert_same({"image": image, "label": label}, expected)
            assert weight.dtype == np.float32 and weight.tolist() == weights


def test_hosts_and_replicas_keep_the_padding_of_tuples(pipe):
    assert pipe.batch_at("test", 2, as_tuple=True, host_index=1, host_count=2)[2].tolist() == [0, 0]
    replicas = tf.distribute.InputContext(num_replicas_in_sync=2)
    weights = [weight.numpy().tolist() for _, _, weight in pipe.make_input_fn("test", as_tuple=True)(replicas)]
    assert weights == [[1, 1]] * 5 + [[0, 0]]


def numbered(count):
    """Every pixel of an example is its number, and so is its label."""
    split = {"image": np.arange(count, dtype=np.uint8).reshape(-1, 1, 1, 1).repeat(3, 3), "label": np.arange(count)}
    return ginfeed.from_arrays(train=split, test=split)


@pytest.mark.slow
def test_a_perfect_model_scores_one_in_keras_and_predicts_each_example_once():
    perfect = keras.layers.Lambda(lambda images: keras.ops.one_hot(keras.ops.cast(images[:, 0, 0, 0] + 1, "int32"), 11))
    model = keras.Sequential([keras.Input([1, 1, 3]), perfect, keras.layers.Lambda(lambda scores: scores[:, 1:])])
    model.compile(loss="sparse_categorical_crossentropy", metrics=["accuracy"], jit_compile=False)
    dataset = ginfeed.load(data=numbered(10), batch_size=8).make_input_fn("test", as_tuple=True)()
    assert model.evaluate(dataset, verbose=0)[1] == 1
    assert model.predict(dataset, verbose=0).argmax(1).tolist() == [*range(10)]


@pytest.mark.slow
def test_keras_resumes_from_a_backup_at_the_next_batch(tmp_path):
    pipe = ginfeed.load(data=numbered(10), batch_size=2)

    class Interruption(keras.callbacks.Callback):
        def on_epoch_begin(self, epoch, logs=None):
            if epoch == 2:
                raise InterruptedError

    def weights_after(*callbacks):
        keras.utils.set_random_seed(0)
        model = keras.Sequential([keras.Input([1, 1, 3]), keras.layers.Flatten(), keras.layers.Dense(10, "softmax")])
        model.compile("adam", "sparse_categorical_crossentropy", jit_compile=False)
        backup = keras.callbacks.BackupAndRestore(str(tmp_path))
        backup.set_model(model)
        backup.on_train_begin()
        batches = pipe.make_input_fn("train", as_tuple=True, start_step=model.optimizer.iterations)()
        model.fit(batches, epochs=4, steps_per_epoch=3, callbacks=[backup, *callbacks], shuffle=False, verbose=0)
        return model.get_weights()[0]

    unbroken = weights_after()
    with pytest.raises(InterruptedError):
        weights_after(Interruption())
    np.testing.assert_array_equal(weights_after(), unbroken)


@pytest.mark.slow
def test_keras_counts_neither_padding_nor_ignored_pixels(masked):
    always_one = keras.layers.Dense(3, kernel_initializer="zeros", bias_initializer=lambda *_, **__: tf.eye(3)[1])
    model = keras.Sequential([keras.Input([8, 8, 3]), always_one])
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(loss=loss, weighted_metrics=["accuracy"], jit_compile=False)
    dataset = masked.make_input_fn("test", as_tuple=True)()
    _, accuracy = model.evaluate(dataset, verbose=0)
    assert accuracy == pytest.approx((MASKS == 1).sum() / (MASKS != 255).sum())
    _, mask, weight = masked.batch_at("test", 0, as_tuple=True)
    np.testing.assert_array_equal(mask, np.where(MASKS == 255, 0, MASKS)[:4])
    np.testing.assert_array_equal(weight, MASKS[:4, :, :, 0] != 255)


def test_a_tuple_needs_a_target():
    pipe = ginfeed.load(
        data=ginfeed.from_arrays(train={"image": noise(2)}), batch_size=2, bindings=["Pipeline.fields = ['image']"]
    )
    with pytest.raises(ginfeed.ConfigError, match="as_tuple needs 'image', and 'label' or 'mask'"):
        pipe.make_input_fn("train", as_tuple=True)


@pytest.mark.slow
def test_jax_gets_every_batch_once(pipe, masked):
    jax = optional("jax")
    for each, split in ((pipe, "train"), (pipe, "test"), (masked, "test")):
        batches, expected = list(itertools.islice(each.iterate_jax(split), 5)), take(each, 5, split)
        assert all(isinstance(rows, jax.Array) for rows in batches[0].values())
        assert_same(batches, [{**batch, "index": batch["index"].astype(np.int32)} for batch in expected])
    with pytest.raises(ginfeed.ConfigError, match="Drop host_index"):
        pipe.iterate_jax("train", host_index=0, host_count=2)


def test_jax_has_the_next_batch_on_its_way_and_raises_at_the_right_step():
    optional("jax")
    from ginfeed.adapters import jax_adapter

    def two_then_bad():
        for step in range(2):
            started.append(step)
            yield step
        raise ginfeed.DataError("bad")

    started = []
    batches = jax_adapter._one_ahead(two_then_bad())
    assert (next(batches), started, next(batches)) == (0, [0, 1], 1)
    with pytest.raises(ginfeed.DataError):
        next(batches)


@pytest.mark.slow
def test_each_jax_device_holds_the_rows_that_the_sharding_gives_it():
    optional("jax")
    script = """
import jax, numpy as np, ginfeed
from jax.sharding import Mesh, NamedSharding, PartitionSpec as P
jax.config.update("jax_num_cpu_devices", 4)
pipe = ginfeed.load(data=ginfeed.from_arrays(test={"image": np.zeros([6, 2, 2, 3], "uint8")}), batch_size=6,
                    bindings=["Pipeline.fields = ['image']"])
mesh = Mesh(np.array(jax.devices()[::-1]).reshape(2, 2), ("model", "data"))
for spec in P("data"), P(), P(("model", "data")), P("data", "model"):
    try:
        index = next(pipe.iterate_jax("test", NamedSharding(mesh, spec)))["index"]
        print([shard.data.tolist() for shard in sorted(index.addressable_shards, key=lambda shard: shard.device.id)])
    except ginfeed.ConfigError as error:
        print(error)
with jax.set_mesh(Mesh(np.array(jax.devices()), ("other",))):
    on_host = NamedSharding(mesh, P("data"), memory_kind="pinned_host")
    index = next(pipe.iterate_jax("test", on_host))["index"]
    print(index.sharding.memory_kind, np.asarray(index).tolist())
"""
    by_data, whole, uneven, deeper, pinned = run_python("-c", script).splitlines()
    assert pinned == "pinned_host [0, 1, 2, 3, 4, 5]"
    assert by_data == str([[3, 4, 5], [0, 1, 2]] * 2) and whole == str([[*range(6)]] * 4)
    assert "4 devices cannot share a batch of 6" in uneven and "splits only the batch axis" in deeper


@pytest.mark.slow
def test_torch_gets_tensors_that_it_may_change(pipe):
    torch = optional("torch")
    batches = pipe.iterate_torch("train", start_step=3)
    for expected in take(pipe, 3, start_step=3):
        batch = next(iter(batches))  # each new loop goes on from the last
        assert batch["label"].dtype == torch.int64
        assert_same(batch, {**expected, "label": expected["label"].astype(np.int64)})
        batch["image"].zero_()
    copied = pickle.loads(pickle.dumps(batches))  # as for a spawned rank
    np.testing.assert_array_equal(next(iter(copied))["index"], pipe.batch_at("train", 6)["index"])


@pytest.mark.slow
def test_torch_gets_channels_first_in_bfloat16_and_evaluates_again(masked):
    torch = optional("torch")
    batches = masked.iterate_torch("test", channels_first=True)
    for first, _ in (batches, torch.utils.data.DataLoader(batches, batch_size=None)):
        assert first["image"].dtype == torch.bfloat16 and first["image"].is_contiguous()
        np.testing.assert_array_equal(first["image"].float(), noise(5)[:4].transpose(0, 3, 1, 2))
        np.testing.assert_array_equal(first["mask"], MASKS[:4].transpose(0, 3, 1, 2))
    image, mask, weight = next(iter(masked.iterate_torch("test", channels_first=True, as_tuple=True)))
    assert (image.shape, mask.shape, weight.shape) == ((4, 3, 8, 8), (4, 1, 8, 8), (4, 8, 8))


@pytest.mark.slow
def test_dataloader_workers_cannot_duplicate_the_stream(pipe):
    torch = optional("torch")
    batches = pipe.iterate_torch("train")
    with pytest.raises(ginfeed.ConfigError, match="num_workers=0"):
        next(iter(torch.utils.data.DataLoader(batches, batch_size=None, num_workers=1)))


def test_a_missing_framework_names_its_extra(pipe, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(ginfeed.ConfigError, match=r"pip install 'ginfeed\[torch\]'"):
        pipe.iterate_torch("train")


@pytest.mark.slow
def test_gpus_are_hidden_from_tensorflow_only_when_another_framework_trains(pipe, monkeypatch, caplog):
    optional("torch")
    hidden = []
    monkeypatch.setattr(tf.config, "set_visible_devices", lambda *arguments: hidden.append(arguments))
    ginfeed.load(data=arrays(), batch_size=2).make_input_fn("train")
    take(pipe, 1)
    assert not hidden
    pipe.iterate_torch("train")
    assert hidden == [([], "GPU")]
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "torch.cuda", types.SimpleNamespace(is_initialized=lambda: True))
        ginfeed.load(data=arrays(), batch_size=2).describe("train", 0)
    assert len(hidden) > 1

    def too_late(*_):
        raise RuntimeError("Visible devices cannot be modified after being initialized")

    monkeypatch.setattr(tf.config, "set_visible_devices", too_late)
    pipe.iterate_torch("train")
    assert "may hold GPU memory that torch needs" in caplog.text


def indices(batches):
    return [np.asarray(batch["index"]).tolist() for batch in batches]


@pytest.mark.parametrize("method", ["iterate", "iterate_jax", "iterate_torch"])
def test_a_second_loop_goes_on_after_ctrl_c(pipe, monkeypatch, method):
    optional("jax"), optional("torch")
    expected, batches, seen = indices(take(pipe, 40)), getattr(pipe, method)("train"), []
    read_only = split_loader._read_only

    def interrupted(tensor):
        monkeypatch.setattr(split_loader, "_read_only", read_only)
        signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        for batch in batches:
            seen += indices([batch])
            monkeypatch.setattr(split_loader, "_read_only", interrupted)
    assert seen + indices(itertools.islice(batches, 40 - len(seen))) == expected


def test_keras_takes_an_iterator_and_a_closed_one_stays_closed(pipe, caplog):
    batches = pipe.iterate("train", as_tuple=True)
    adapter = keras.src.trainers.data_adapters.get_data_adapter(batches)
    np.testing.assert_array_equal(next(adapter.get_numpy_iterator())[1], pipe.batch_at("train", 0)["label"])
    batches.close()
    assert list(batches) == []
    with pytest.raises(TypeError, match="Pass the pipeline"):
        pickle.dumps(batches)
    list(evaluation := pipe.iterate("test"))
    assert not caplog.text and list(evaluation) == [] and "has ended" in caplog.text


@pytest.mark.parametrize(
    ("options", "length"),
    [({}, 3), ({"start_step": 1}, 2), ({"start_step": 9}, 0), ({"host_index": 1, "host_count": 2, "pad": False}, 2)],
)
def test_every_evaluation_stream_knows_its_length(pipe, options, length):
    optional("jax"), optional("torch")
    streams = [pipe.iterate("test", **options), pipe.iterate_torch("test", **options)]
    streams += [pipe.make_input_fn("test", **options)()]
    streams += [] if "pad" in options else [pipe.iterate_jax("test", **options)]
    assert [(len(stream), sum(1 for _ in stream)) for stream in streams] == [(length, length)] * len(streams)
    for endless in pipe.iterate("train"), pipe.iterate_torch("train"):
        assert not hasattr(endless, "__len__")


def test_each_loop_is_an_epoch_and_a_state_goes_on_in_its_middle(pipe):
    optional("torch")
    expected, epochs = indices(take(pipe, 8)), pipe.iterate_torch("train", per_epoch=True)
    assert len(epochs) == 2 and indices(epochs) + indices(epochs) == expected[:4]
    next(iter(epochs))
    state = json.loads(json.dumps(epochs.state_dict()))
    assert indices(epochs) == expected[5:7]  # a loop that was left is not made up for
    epochs.set_epoch(1)
    assert indices(epochs) == expected[2:4]

    resumed = pipe.iterate_torch("train", per_epoch=True, host_index=1, host_count=2)
    resumed.load_state_dict(state)
    resumed.set_epoch(2)
    assert [indices(resumed), indices(resumed)] == [[expected[5][2:]], [rows[2:] for rows in expected[6:]]]
    assert indices(pipe.iterate_torch("train", per_epoch=True, start_step=5)) == expected[5:6]
    for change, message in (
        ({"fingerprint": "v1-0"}, "has changed"),
        ({"split": "x"}, "'x'"),
        ({"format": 2}, "upgrade"),
    ):
        with pytest.raises(ginfeed.ConfigError, match=message):
            resumed.load_state_dict(state | change)
    with pytest.raises(ginfeed.ConfigError, match="fewer than a batch"):
        ginfeed.load(data=arrays(3), batch_size=4).iterate_torch("train", per_epoch=True)


def test_the_rank_is_that_of_the_process_group_when_a_batch_is_read(pipe, monkeypatch):
    optional("torch")
    expected, early, loop = indices(take(pipe, 3)), pipe.iterate("train"), iter(pipe.iterate_torch("train"))
    assert indices([next(loop)]) == expected[:1]
    monkeypatch.setenv("WORLD_SIZE", "2")
    waiting = pipe.iterate_torch("train", per_epoch=True)
    for stream in early, waiting:
        with pytest.raises(ginfeed.ConfigError, match="Call init_process_group"):
            next(iter(stream))
    assert indices(take(pipe, 1, host_count=1)) == expected[:1]
    for step, host in enumerate([(1, 2), None], 1):  # the group starts, and ends
        monkeypatch.setattr(hosts, "torch_host", lambda: host)  # noqa: B023
        assert indices([next(loop)]) == [expected[step][2:]]


@pytest.mark.parametrize(
    ("jobs", "task", "message"),
    [
        ({"worker": 2}, "worker", "running on 2 workers"),
        ({"chief": 1, "worker": 1}, "chief", "running on 2 workers"),
        ({"chief": 1, "worker": 2, "ps": 1}, "chief", "ParameterServerStrategy"),
        ({"worker": 2}, "evaluator", None),
        ({"master": 1, "worker": 1}, "master", "running on 2 workers"),
        ({"worker": 1}, "worker", None),
    ],
)
def test_workers_of_a_tensorflow_cluster_cannot_all_take_the_whole_batch(pipe, monkeypatch, jobs, task, message):
    cluster = {job: [f"127.0.0.1:{port}" for port in range(count)] for job, count in jobs.items()}
    monkeypatch.setenv("TF_CONFIG", json.dumps({"cluster": cluster, "task": {"type": task, "index": 0}}))
    with pytest.raises(ginfeed.ConfigError, match=message) if message else contextlib.nullcontext():
        pipe.make_input_fn("train")(tf.distribute.InputContext() if "ps" in jobs else None)
    assert indices(take(pipe, 1, **({} if "ps" in jobs else {"host_count": 1})))


def test_ids_too_large_for_jax_are_refused_until_its_64_bit_mode_is_on(request):
    jax = optional("jax")
    data = ginfeed.from_arrays(test={"image": noise(2), "id": [1, 4294967306]})
    pipe = ginfeed.load(data=data, batch_size=2)
    with pytest.raises(ginfeed.DataError, match=r"batch\['id'\] holds 4294967306.*jax_enable_x64"):
        next(pipe.iterate_jax("test"))
    request.addfinalizer(lambda: jax.config.update("jax_enable_x64", False))
    jax.config.update("jax_enable_x64", True)
    assert next(pipe.iterate_jax("test"))["id"].tolist() == [1, 4294967306]


@pytest.mark.parametrize(("steps", "name"), [("", "boxes_label"), ("@augment.branches()", "a_boxes_label")])
def test_the_labels_of_boxes_are_int64_for_torch(steps, name):
    torch = optional("torch")
    lines = ["EXTRA_FIELDS = ['boxes', 'boxes_label']", f"Pipeline.eval = [{steps}]"]
    lines += ["augment.branches.steps = {'a': [@augment.invert(), @augment.flip()]}"] if steps else []
    pipe = ginfeed.load(data="shapes:", batch_size=2, bindings=lines)
    assert next(iter(pipe.iterate_torch("test")))[name].dtype == torch.int64


def test_class_weight_scales_the_weight_of_rows_and_pixels(pipe):
    def weights(pipe, split, class_weight):
        options = {"as_tuple": True, "class_weight": class_weight, "pad": True}
        weight = pipe.batch_at(split, 0, **options)[2]
        np.testing.assert_allclose(next(iter(pipe.make_input_fn(split, **options)()))[2], weight, rtol=1e-6)
        return weight

    assert weights(pipe, "test[-2:]", {0: 0.5}).tolist() == [1, 0.5, 0, 0]
    soft = ginfeed.from_arrays(test={"image": noise(3), "label": np.float32([[0.25, 0.75], [1, 1], [0, 0]])})
    assert weights(ginfeed.load(data=soft, batch_size=4), "test", [2, 4]).tolist() == [3.5, 3, 1, 0]
    masks = ginfeed.from_arrays(test={"image": noise(5), "mask": MASKS})
    expected = np.select([MASKS == 0, MASKS == 1, MASKS == 2], [3, 0.5, 1])[:4, ..., 0]
    masked = ginfeed.load(data=masks, batch_size=4, bindings=["NUM_CLASSES = 3"])
    np.testing.assert_array_equal(weights(masked, "test", np.array([3, 0.5, 1])), expected)
    for wrong in 3, [1, 2], {3: 1}, {0: -1}, {0: "1"}:
        with pytest.raises(ginfeed.ConfigError, match="class_weight must be"):
            pipe.iterate("test", as_tuple=True, class_weight=wrong)
    with pytest.raises(ginfeed.ConfigError, match="Pass as_tuple=True"):
        pipe.iterate("test", class_weight=[1, 1, 1])


def test_each_field_of_a_torch_batch_has_memory_of_its_own():
    lines = ["DTYPE = 'uint8'", "Pipeline.train = [@augment.branches()]", "branches.steps = {'a': [], 'b': []}"]
    batch = next(iter(ginfeed.load(data=arrays(), batch_size=4, bindings=lines).iterate_torch("train")))
    expected = batch["b_image"].clone()
    batch["a_image"].zero_()
    assert expected.any() and batch["b_image"].equal(expected)


def test_an_endless_loader_has_a_state_too(pipe):
    optional("torch")
    expected, endless = indices(take(pipe, 6)), pipe.iterate_torch("train")
    assert indices(itertools.islice(endless, 3)) == expected[:3]
    for per_epoch in (False, True):
        resumed = pipe.iterate_torch("train", per_epoch=per_epoch)
        resumed.load_state_dict(endless.state_dict())
        assert indices(itertools.islice(resumed, 1)) + indices(itertools.islice(resumed, 2)) == expected[3:]
