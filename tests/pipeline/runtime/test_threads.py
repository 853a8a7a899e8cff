import os
import threading

import numpy as np
import pytest
from file_support import write

import ginfeed
from ginfeed.runtime import cgroups, threads
from support import arrays, assert_same, take

V2, V1 = {"own": b"0::/a/b\n"}, {"own": b"4:memory:/\n3:cpu,cpuacct:/job\n"}
seen = set()


@ginfeed.augmenter("test.note_thread", numpy=True)
def note_thread(example, ctx):
    seen.add(threading.get_native_id())
    return example


@pytest.mark.parametrize(
    ("files", "own", "ranks", "expected"),
    [
        ({}, 96, None, 96),
        ({}, 96, "8", 12),
        ({}, 12, "8", 12),  # pinned by the launcher
        ({}, 4, None, 4),
        ({}, 96, "200", 1),
        ({}, 96, "", 96),
        (V2 | {"a/b/cpu.max": b"max 100000\n"}, 96, None, 96),
        (V2 | {"a/b/cpu.max": b"max 100000\n", "a/cpu.max": b"250000 100000\n"}, 96, None, 3),
        (V2 | {"cpu.max": b"1600000 100000\n"}, 96, "8", 2),
        (V1 | {"cpu/job/cpu.cfs_quota_us": b"-1\n", "cpu/job/cpu.cfs_period_us": b"100000\n"}, 96, None, 96),
        (V1 | {"cpu/cpu.cfs_quota_us": b"50000\n", "cpu/cpu.cfs_period_us": b"100000\n"}, 96, None, 1),
    ],
)
def test_a_process_takes_its_share_of_what_the_container_may_use(tmp_path, monkeypatch, files, own, ranks, expected):
    monkeypatch.setattr(cgroups, "_CGROUPS", write(tmp_path, files))
    monkeypatch.setattr(cgroups, "_MEMBERSHIP", tmp_path / "own")
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: set(range(96 if process else own)), raising=False)
    if ranks is not None:
        monkeypatch.setenv("LOCAL_WORLD_SIZE", ranks)
    assert threads.cores() == expected


@pytest.mark.parametrize("value", ["0", "-2", "two", "1.5", "99999"])
def test_a_wrong_number_of_threads_is_refused(monkeypatch, value):
    monkeypatch.setenv("GINFEED_THREADS", value)
    with pytest.raises(ginfeed.ConfigError, match="GINFEED_THREADS"):
        ginfeed.load(data=arrays(), batch_size=2).batch_at("train", 0)


def test_rows_run_on_that_many_threads_and_the_batches_stay(monkeypatch):
    streams = {}
    for count in (1, 5):
        monkeypatch.setenv("GINFEED_THREADS", str(count))
        steps = "Pipeline.train = [@augment.pad_crop(), @augment.test.note_thread()]"
        pipe = ginfeed.load(data=arrays(64), batch_size=32, bindings=steps)
        batches, dataset = pipe.iterate("train"), pipe.make_input_fn("train")()
        seen.clear()
        streams[count] = [next(batches) for _ in range(8)]
        assert 0 < len(seen) <= count
        indices = [batch["index"] for batch in dataset.take(8)]
        np.testing.assert_array_equal(indices, [batch["index"] for batch in take(pipe, 8)])
        assert len(seen) <= 2 * count  # a dataset has its own
    assert_same(streams[1], streams[5])
