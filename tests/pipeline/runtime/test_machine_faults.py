"""Under `ON_ERROR = 'mask'`, only a record's own fault masks its row."""

import errno
import os
import urllib.error

import numpy as np
import pytest
import tensorflow as tf
from file_support import encoded, photo, record, write, write_shard
from PIL import ImageFile

import ginfeed
from support import noise

MASK = "ON_ERROR = 'mask'"


class Flaky(ginfeed.Source, ginfeed.Split):
    """Its `fault(stage, indices)` runs in `read` and in `fetch`."""

    splits = ("train", "test")

    def __init__(self, fault):
        self._fault = fault

    def open(self, split, fields):
        return self

    def identity(self):
        return "flaky"

    def __len__(self):
        return 4

    def describe(self, index):
        return f"flaky {index}"

    def _through(self, stage, indices):
        def call(values):
            self._fault(stage, np.ravel(values).tolist())
            return values

        return tf.ensure_shape(tf.numpy_function(call, [indices], tf.int64), indices.shape)

    def read(self, indices):
        return {"index": self._through("read", indices)}

    def fetch(self, row):
        index = self._through("fetch", row["index"])
        return {"image": tf.gather(noise(4), index), "label": index % 2}


def failing(wanted, error, times=10**9):
    left = [times]

    def fault(stage, indices):
        if stage == wanted and 2 in indices and left[0]:
            left[0] -= 1
            raise error

    return fault


def first_batch(data, split="test", *lines):
    return ginfeed.load(data=data, batch_size=4, bindings=[MASK, *lines]).batch_at(split, 0, training=False)


def test_a_record_s_own_fault_masks_its_row():
    assert first_batch(Flaky(failing("fetch", ValueError("bad"))))["valid"].tolist() == [True, True, False, True]


def test_running_out_of_memory_stops_the_stream():
    with pytest.raises(ginfeed.DataError, match="No record is at fault"):
        first_batch(Flaky(failing("fetch", MemoryError())))


def test_a_fault_that_has_passed_stops_the_stream_and_it_can_go_on():
    pipe = ginfeed.load(data=Flaky(failing("fetch", MemoryError(), times=2)), batch_size=4, bindings=MASK)
    batches = pipe.iterate("test")
    with pytest.raises(ginfeed.DataError, match="though it can be now"):
        next(batches)
    assert next(batches)["valid"].all()


@pytest.mark.parametrize("is_mixture", [False, True], ids=["join", "mixture"])
def test_a_failing_read_stops_a_join_and_a_mixture(is_mixture):
    flaky = Flaky(failing("read", ValueError("the database is down")))
    data, split = ({"a": flaky, "b": flaky}, "test") if is_mixture else (flaky, "train+test")
    with pytest.raises(ginfeed.DataError, match="the database is down"):
        first_batch(data, split)
    dataset = ginfeed.load(data=data, batch_size=4, bindings=MASK).make_input_fn(split, training=False)()
    with pytest.raises(tf.errors.OpError, match="the database is down"):
        next(iter(dataset.map(lambda batch: batch)))


def test_folds_do_not_depend_on_a_passing_fault():
    def held_out(fault):
        return first_batch(Flaky(fault), "train", "Pipeline.select = [@select.fold()]", "select.fold.count = 2")[
            "index"
        ]

    np.testing.assert_array_equal(held_out(failing("fetch", MemoryError(), times=1)), held_out(lambda *_: None))


def test_pillow_running_out_of_memory_is_no_damaged_file(monkeypatch):
    data = ginfeed.from_arrays(test={"image": [encoded(photo(), "BMP")] * 4})
    pipe = ginfeed.load(data=data, batch_size=4, bindings=MASK)
    pipe.info("test")

    def load(image):
        raise MemoryError

    monkeypatch.setattr(ImageFile.ImageFile, "load", load)
    with pytest.raises(ginfeed.DataError, match="No record is at fault"):
        pipe.batch_at("test", 0)


def test_a_folder_that_is_gone_stops_the_stream(tmp_path):
    write(tmp_path, {f"data/test/a/{n}.png": encoded(photo()) for n in range(4)})
    pipe = ginfeed.load(data=f"{tmp_path}/data", batch_size=4, bindings=MASK)
    pipe.info("test")
    (tmp_path / "data").rename(tmp_path / "moved")
    with pytest.raises(ginfeed.DataError, match="unmounted"):
        pipe.batch_at("test", 0)


def caused_by(cause):
    error = RuntimeError("it failed")
    error.__cause__ = cause
    return error


@pytest.mark.parametrize(
    "error",
    [
        MemoryError(),
        OSError(errno.EMFILE, "Too many open files"),
        OSError(errno.ENOTCONN, "Transport endpoint is not connected"),
        RuntimeError("DefaultCPUAllocator: can't allocate memory: you tried to allocate 281474976710656 bytes."),
        caused_by(OSError(errno.EIO, "Input/output error")),
        urllib.error.URLError(ConnectionRefusedError()),
    ],
)
def test_a_data_set_object_s_machine_faults_stop_the_stream(error):
    class Items(list):
        is_failing = False

        def __getitem__(self, index):
            if self.is_failing:
                raise error
            return super().__getitem__(index)

    items = Items(noise(4))
    pipe = ginfeed.load(data=ginfeed.from_dataset(test=items), batch_size=4, bindings=MASK)
    pipe.info("test")
    items.is_failing = True
    with pytest.raises(ginfeed.DataError, match="No record is at fault"):
        pipe.batch_at("test", 0)


@pytest.mark.parametrize("on_error", ["raise", "mask"])
def test_a_failure_whose_message_is_not_utf_8_is_a_named_bad_record(tmp_path, on_error, caplog):
    whole, name = record(image=encoded(photo()), label=0), os.fsdecode(b"caf\xe9.png")
    write_shard(tmp_path / "test-00000-of-00001.tfrecord", [whole, whole[:200], whole])
    write(tmp_path, {f"files/test/a/{each}": encoded(photo()) for each in ("b.png", "c.png", name)})
    for kind, data, where in [("tfrecord", "{split}-*.tfrecord", "record 1"), ("folder", "files", "caf")]:
        pipe = ginfeed.load(data=f"{kind}:{tmp_path / data}", batch_size=3, bindings=f"ON_ERROR = '{on_error}'")
        pipe.info("test")
        if data == "files":
            (tmp_path / "files/test/a" / name).unlink()
        if on_error == "mask":
            assert pipe.batch_at("test", 0)["valid"].sum() == 2 and where in caplog.text
        else:
            with pytest.raises(ginfeed.DataError, match=where):
                pipe.batch_at("test", 0)
