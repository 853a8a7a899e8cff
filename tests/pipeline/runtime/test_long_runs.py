import ctypes
import gc
import json
import os
import pathlib
import sys

import numpy as np
import pytest
import tensorflow as tf

import ginfeed
from ginfeed.runtime import stream
from support import run_python


@pytest.mark.skipif(sys.platform != "linux" or not hasattr(ctypes.CDLL(None), "mallinfo2"), reason="needs glibc 2.33")
def test_memory_is_flat_and_threads_end_with_their_iterator():
    script = pathlib.Path(__file__).with_name("long_run.py")
    found = json.loads(run_python(script, env={"PYTHONPATH": os.pathsep.join(sys.path)}))
    assert found["megabytes over steps"] < 10  # 100 bytes a step
    assert found["megabytes over ten iterators"] < 0.4
    assert found["megabytes a pipeline"] < 1 and found["mappings a pipeline"] < 3
    assert found["threads while running"] > 0
    assert not found["loading starts TensorFlow"] and not found["torch"]


def test_work_ahead_is_bounded_in_bytes_however_many_cores_there_are(monkeypatch):
    asked = []

    class Counting(ginfeed.Source, ginfeed.Split):
        splits = ("train",)
        open = lambda self, split, fields: self  # noqa: E731
        identity = describe = lambda self, *_: "counting"
        __len__ = lambda self: 100  # noqa: E731

        def read(self, indices):
            def kilobyte_each(given):
                asked.append(given)
                return np.zeros([len(given), 1024], np.uint8)

            return {"bytes": tf.reshape(tf.numpy_function(kilobyte_each, [indices], tf.uint8), [-1, 1024])}

    monkeypatch.setattr(stream, "cores", lambda: 64)
    monkeypatch.setattr(stream, "_BYTES_IN_FLIGHT", 3 * 4096)
    batches = ginfeed.load(data=Counting(), batch_size=4, bindings=["Pipeline.fields = []"]).iterate("train")
    gc.collect()  # TensorFlow forgets a `numpy_function` once nothing holds the graph that it was traced in
    for taken in range(1, 200):
        next(batches)
        assert len(asked) <= taken + 3
