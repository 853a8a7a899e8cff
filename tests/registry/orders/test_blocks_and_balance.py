import numpy as np
import pytest
import tensorflow as tf
from file_support import encoded, record, write_shard
from record_support import rows

import ginfeed
from ginfeed.registry.core import hashing
from ginfeed.registry.orders.balanced import balanced
from ginfeed.registry.orders.block_shuffle import block_shuffle
from ginfeed.registry.sources.records import record_index, remote_reads
from ginfeed.registry.sources.records.tfrecord import tfrecord
from ginfeed.registry.sources.shapes import shapes
from ginfeed.registry.steps.order_context import OrderContext
from support import joined, noise, take

SKEWED = np.array([7] * 3 + [0] * 40 + [2] * 18)


def epoch_of(order, count, epoch=0, labels=None, **parameters):
    epochs = tf.fill([count], np.int64(epoch))
    ctx = OrderContext("order", epochs, lambda x: hashing.fold(tf.constant(np.uint64(1)), x), count, lambda: labels)
    run = tf.function(lambda: order(tf.range(count, dtype=tf.int64), ctx, **parameters), autograph=False)
    return tf.nest.flatten(run())[0].numpy()


@pytest.mark.parametrize(("count", "size", "interleave"), [(1, 8, 2), (15, 8, 2), (16, 8, 2), (997, 5, 3), (64, 1, 1)])
def test_block_shuffle_gives_every_example_once(count, size, interleave):
    assert sorted(epoch_of(block_shuffle, count, block_size=size, interleave=interleave)) == list(range(count))


def test_block_shuffle_reads_runs_yet_mixes_sorted_classes_anew_each_epoch():
    first, second = (epoch_of(block_shuffle, 12_800, epoch).reshape(-1, 128) for epoch in (0, 1))
    assert np.count_nonzero(np.diff(np.sort(first)) != 1, axis=1).max() <= 128 // 8
    classes = first // 128
    assert np.mean([len(set(batch)) for batch in classes]) > 14  # 16 draws from 100 give 14.9
    assert np.mean(classes[:, ::2] == classes[:, 1::2]) < 0.03  # partners in mixing, 0.01 by chance
    assert np.mean(first == second) < 0.01


@pytest.mark.slow
def test_balanced_shares_an_epoch_equally_among_classes_and_within_them():
    epochs = [epoch_of(balanced, len(SKEWED), epoch, SKEWED) for epoch in range(8)]
    for order in epochs:
        assert sorted(np.bincount(SKEWED[order])[[0, 2, 7]]) == [20, 20, 21]
        visits = np.bincount(order, minlength=len(SKEWED))
        assert all(np.ptp(visits[label == SKEWED]) <= 1 for label in (0, 2, 7))
    assert len(set(np.concatenate(epochs))) >= len(SKEWED) - 1


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shards")
    records = [record(image=encoded(x), label=y) for x, y in zip(noise(len(SKEWED)), SKEWED, strict=True)]
    for number, part in enumerate([records[:30], [], records[30:31], records[31:]]):
        write_shard(folder / f"train-{number}.tfrecord", part)
    return folder / "train-[0-9]*.tfrecord"  # the brackets say that an empty shard is meant


@pytest.mark.slow
@pytest.mark.parametrize(
    ("order", "split", "pinned"),
    [("block_shuffle", "train", [58, 18, 59, 19, 60, 20]), ("balanced", "train[1:50]", [2, 1, 19, 41, 2, 1])],
)
def test_order_is_pinned(shards, order, split, pinned):
    pipe = ginfeed.load(data=f"file://{shards}", batch_size=12, bindings=f"Pipeline.order = @order.{order}()")
    whole = take(pipe, 7, split, training=True)
    assert whole[0]["index"][:6].tolist() == pinned
    seen = joined(whole)
    np.testing.assert_array_equal(seen["image"], noise(len(SKEWED))[seen["index"]])
    np.testing.assert_array_equal(seen["label"], SKEWED[seen["index"]])
    if order == "balanced":
        assert sorted(np.bincount(seen["label"][:49])[[0, 2, 7]]) == [16, 16, 17] and 0 not in seen["index"]


def test_neighbours_in_a_remote_shard_take_one_request_of_just_their_bytes(shards, monkeypatch):
    sizes, request = [], remote_reads.request

    def noted(file, offset, size):
        with tf.control_dependencies([tf.numpy_function(lambda size: sizes.append(size) or size, [size], tf.int64)]):
            return request(file, offset, tf.identity(size))

    monkeypatch.setattr(remote_reads, "request", noted)
    indices, split = [29, 4, 3, 31, 30, 4, 28, 60, 5], tfrecord(f"file://{shards}").open("train", ["image"])
    stored = [each.numpy() for each in tf.data.TFRecordDataset(sorted(map(str, shards.parent.iterdir())))]
    assert list(split.read(tf.constant(indices, tf.int64))["record"]) == [stored[index] for index in indices]
    runs = [[3, 4, 5], [28, 29], [30], [31], [60]]
    assert sorted(sizes) == sorted(sum(len(stored[index]) + 16 for index in run) for run in runs)


def test_damaged_record_in_a_run_spoils_no_neighbour(tmp_path):
    path = write_shard(tmp_path / "train.tfrecord", [record(image=word) for word in (b"one", b"two", b"six")])
    path.write_bytes(path.read_bytes().replace(b"two", b"owt"))
    split = tfrecord(f"file://{path}").open("train", ["image"])
    assert remote_reads.read_ahead(record_index.Records([str(path)]), tf.constant([1], tf.int64)) == [b""]
    batch = split.read(tf.range(3, dtype=tf.int64))
    one, two, six = ({name: values[row] for name, values in batch.items()} for row in range(3))
    assert (split.fetch(one)["image"], split.fetch(six)["image"]) == (b"one", b"six")
    with pytest.raises(tf.errors.DataLossError):
        split.fetch(two)


@pytest.mark.slow
def test_any_split_gives_its_labels_by_reading_them():
    split = shapes("", train_examples=12).open("train", ["label"])
    assert split.labels().tolist() == [row["label"] for row in rows(split)]
    assert shapes("").open("train", ["image"]).labels() is None


@pytest.mark.parametrize(("fields", "message"), [({}, "one class number"), ({"label": [0, -1]}, "row 1 .* no label")])
def test_balanced_refuses_data_without_a_class_for_each_example(fields, message):
    data = ginfeed.from_arrays(train={"image": noise(2), **fields})
    with pytest.raises(ginfeed.Error, match=message):
        ginfeed.load(data=data, batch_size=2, bindings="Pipeline.order = @order.balanced()").iterate("train")
