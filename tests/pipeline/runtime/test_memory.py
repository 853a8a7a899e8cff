import psutil
import pytest
from file_support import encoded, write

import ginfeed
from ginfeed.data.selection import Selection
from ginfeed.runtime import cgroups, memory, memory_cache
from support import assert_same, noise, take


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, None),
        ({"own": b"0::/\n", "memory.max": b"max\n"}, None),
        ({"own": b"0::/\n", "memory.max": b"1000\n"}, 1000),
        ({"own": b"0::/a/b\n", "a/b/memory.max": b"900\n", "a/memory.max": b"500\n", "c/memory.max": b"1\n"}, 500),
        ({"own": b"5:cpu:/\n4:memory:/docker/a\n", "memory/memory.limit_in_bytes": b"700\n"}, 700),
        ({"own": b"4:memory:/\n", "memory/memory.limit_in_bytes": b"9223372036854771712\n"}, None),
    ],
)
def test_the_limit_is_the_lowest_of_physical_memory_and_the_cgroups(tmp_path, monkeypatch, files, expected):
    monkeypatch.setattr(cgroups, "_CGROUPS", write(tmp_path, files))
    monkeypatch.setattr(cgroups, "_MEMBERSHIP", tmp_path / "own")
    assert memory.limit() == (expected or psutil.virtual_memory().total)


@pytest.mark.parametrize(("last_side", "size"), [(500, "15.0 GB. .* 30.0"), (9, "7.5 GB, going by a sample. .* 15.0")])
def test_a_memory_cache_that_cannot_fit_is_refused_with_its_size(tmp_path, monkeypatch, last_side, size):
    files = [encoded(noise(1, side)[0], "BMP") for side in (500, last_side)]
    write(tmp_path, {f"train/cat/{number}.bmp": data for number, data in enumerate(files)})
    monkeypatch.setattr(memory, "limit", lambda: 5 * 10**9)
    monkeypatch.setattr(memory_cache, "_filled", None)
    steps = ["Pipeline.train = [@augment.resize()]", "augment.resize.size = 4"] if last_side != 500 else []
    pipe = ginfeed.load(data=tmp_path, batch_size=2, bindings=["CACHE = True", *steps])
    monkeypatch.setattr(Selection, "__len__", lambda self: 20_000)
    monkeypatch.setattr(Selection, "indices", lambda self, offsets: offsets // 10_000)
    with pytest.raises(ginfeed.ConfigError, match=f"20,000 examples of 'train' are {size} GB.* 5.0 GB.*'disk'"):
        pipe.batch_at("train", 0)


def test_a_memory_cache_that_is_filled_in_uneven_chunks_changes_no_byte(tmp_path, monkeypatch):
    write(tmp_path, {f"train/c{n % 2}/{n}.png": encoded(pixels) for n, pixels in enumerate(noise(7))})
    monkeypatch.setattr(memory_cache, "_ROWS_AT_ONCE", 3)
    lines = ["EXTRA_FIELDS = ['file_name']", "DTYPE = 'uint8'"]
    plain, cached = (
        ginfeed.load(data=tmp_path, batch_size=7, bindings=[*lines, f"CACHE = {on}"]) for on in (False, True)
    )
    assert_same(take(cached, 2), take(plain, 2))
