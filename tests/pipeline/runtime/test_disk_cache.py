"""`CACHE = 'disk'`. Whatever happens to the cache, the reference is the same run without it."""

import collections
import errno
import itertools
import os
import pathlib
import shutil
import signal
import threading

import numpy as np
import pytest
import tensorflow as tf
from file_support import encoded, photo, record, turned, write, write_shard
from process_support import Process, eventually

import ginfeed
from ginfeed.api import engine_of
from ginfeed.data.selection import select
from ginfeed.registry.codecs import raw_pixels
from ginfeed.registry.kernels import native
from ginfeed.runtime import cache_folder, disk_filling, service
from ginfeed.runtime.disk_cache import DiskCache
from ginfeed.runtime.disk_filling import Filler
from ginfeed.tools import cli
from support import arrays, assert_same, joined, noise, take

DISK = "CACHE = 'disk'"
STEPS = ["Pipeline.train = [@augment.area_crop(), @augment.resize()]", "augment.resize.size = 12", "ON_ERROR = 'mask'"]
JPEGS = [encoded(noise(1, 24, 32, seed)[0], "JPEG") for seed in range(12)]
ENTRY_BYTES = 24 + 24 * (32 * 3 + 8)
STEPS_AHEAD = 5  # more than a stream prefetches
PROGRESSIVE = encoded(noise(1, 48, 96)[0], "JPEG", progressive=True)
CACHED = [
    *JPEGS[:2],
    PROGRESSIVE,
    JPEGS[2][:-200] + b"\xff\xd9",
    JPEGS[3] + b"more",
    encoded(photo(40, 20), "JPEG", exif=turned(6)),
    encoded(photo().convert("CMYK"), "JPEG"),
    encoded(photo(1, 1), "JPEG"),
    encoded(photo(1, 500)),
    encoded(photo(seed=1), "WEBP"),
    encoded(photo(seed=2), "TIFF"),
]
NOT_CACHED = [PROGRESSIVE[:1500] + b"\xff\xd9", raw_pixels.encode(np.asarray(photo()))]
# The last has a second start of image below most windows.
BAD = [b"", b"words", JPEGS[4][:-40], JPEGS[5][:-20] + b"\xff\xd8" + JPEGS[5][-18:]]
FILES = [*CACHED, *NOT_CACHED, *BAD]


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("GINFEED_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def folder(tmp_path):
    return write(tmp_path / "data", {f"train/cat/{number:02}.jpg": each for number, each in enumerate(JPEGS)})


def entries(root):
    return sorted(root.glob("pixels-1/*/*"))


def filled(source, *lines, split="train", **options):
    """How many entries a new run writes."""
    pipe = ginfeed.load(data=source, batch_size=1, bindings=[DISK, *lines])
    (filler := Filler(engine_of(pipe).config, select(split, engine_of(pipe).split(split)))).fill(**options)
    return filler.written


def intact(files=JPEGS):
    cache = DiskCache("accurate", True)
    return [bool(cache.holds(tf.constant(each))) for each in files]


def flipped(content, place):
    return content[:place] + bytes([content[place] ^ 0x80]) + content[place + 1 or len(content) :]


DAMAGE = {
    "a flipped version": lambda own, other: flipped(own, 7),
    "a flipped height": lambda own, other: flipped(own, 11),
    "a flipped width": lambda own, other: flipped(own, 12),
    "a flipped header hash": lambda own, other: flipped(own, 16),
    "a flipped pixel": lambda own, other: flipped(own, len(own) // 2),
    "a flipped checksum": lambda own, other: flipped(own, -1),
    "emptied": lambda own, other: b"",
    "halved": lambda own, other: own[: len(own) // 2],
    "a byte short": lambda own, other: own[:-1],
    "zeroed": lambda own, other: bytes(len(own)),
    "zeroed after its header": lambda own, other: own[:24].ljust(len(own), b"\0"),
    "swapped": lambda own, other: other,
    "swapped after its header": lambda own, other: own[:24] + other[24:],
}


@pytest.mark.parametrize(
    ("kernels", "decoding"),
    [("native", []), ("tensorflow", ["decode.image.dct = 'fast'", "decode.image.exif = 'ignore'"])],
)
def test_the_stream_is_the_uncached_one_whatever_befalls_the_entries(root, monkeypatch, caplog, kernels, decoding):
    if kernels == "native" and isinstance(problem := native.library(), str):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(problem)
    monkeypatch.setenv("GINFEED_KERNELS", kernels)
    source = ginfeed.from_arrays(train={"image": FILES})
    plain, cached = (
        ginfeed.load(data=source, batch_size=len(FILES), bindings=[*STEPS, *decoding, *more]) for more in ([], [DISK])
    )
    expected = iter(take(plain, STEPS_AHEAD * (len(DAMAGE) + 2)))
    findings = set(caplog.messages)
    caplog.clear()
    batches = cached.iterate("train")

    def assert_same_past_those_prefetched():
        assert_same(*(list(itertools.islice(each, STEPS_AHEAD)) for each in (batches, expected)))

    assert_same_past_those_prefetched()
    contents = {path: path.read_bytes() for path in entries(root)}
    assert len(contents) == len(CACHED)
    for damage in DAMAGE.values():
        for (path, own), other in zip(contents.items(), [*contents.values()][1:] * 2, strict=False):
            path.write_bytes(damage(own, other))
        assert_same_past_those_prefetched()
    assert cache_folder.clear("pixels").num_files == len(CACHED)
    assert_same_past_those_prefetched()
    assert set(caplog.messages) == findings and len(findings) >= len(BAD) - 1
    assert cached.fingerprint == plain.fingerprint
    service.refuse_local_parts(engine_of(cached).loader("train", True).stages.plan, {})


def test_a_sample_of_many_pngs_gets_no_warning_of_retracing(caplog):
    """Each is decoded op by op for its size, through a function that is made anew."""
    source = ginfeed.from_arrays(train={"image": list(map(encoded, noise(8)))})
    ginfeed.load(data=source, batch_size=1, bindings=DISK).info("train")
    assert not caplog.messages


def test_the_stream_takes_its_pixels_from_the_entries(tmp_path, root, monkeypatch):
    """The entries are forged, and come out white. That is so in a shard with raw images too, which stay as they are."""
    black = np.zeros([24, 32, 3], np.uint8)
    files = [raw_pixels.encode(black), encoded(black, "JPEG"), encoded(black), encoded(black, "WEBP")]
    shard = write_shard(tmp_path / "train.tfrecord", [record(image=each, label=0) for each in files])
    decode = DiskCache("accurate", True)._decode

    def forged(file):
        name, is_by_window, _, _ = decode(file)
        return name, is_by_window, *decode(tf.constant(encoded(~black)))[2:]

    monkeypatch.setattr(DiskCache, "_decode", staticmethod(forged))
    batch = ginfeed.load(data=shard, batch_size=4, bindings=[*STEPS, DISK]).batch_at("train", 0)
    np.testing.assert_allclose(batch["image"].mean((1, 2, 3)), 255 * (batch["index"] > 0), atol=1e-3)


def test_a_source_that_changes_with_the_same_size_and_time_gives_its_new_pixels(tmp_path):
    files = [encoded(pixels, "BMP") for pixels in noise(2)]
    path = write(tmp_path / "data", {"test/cat/a.bmp": files[0]}) / "test/cat/a.bmp"
    pipe = ginfeed.load(data=tmp_path / "data", batch_size=1, bindings=[DISK, "DTYPE = 'uint8'"])
    np.testing.assert_array_equal(joined(list(pipe.iterate("test")))["image"], noise(2)[:1])
    before = path.stat()
    path.write_bytes(files[1])
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    np.testing.assert_array_equal(joined(list(pipe.iterate("test")))["image"], noise(2)[1:])
    assert intact(files) == [True, False]
    assert filled(tmp_path / "data", split="test") == 1 and intact(files) == [True, True]


def test_each_damage_is_found_and_a_later_run_mends_it(folder, root):
    assert filled(folder) == len(JPEGS) and all(intact())
    path = root / "pixels-1" / DiskCache("accurate", True).name_of(tf.constant(JPEGS[0])).numpy().decode()
    own, other = path.read_bytes(), next(each for each in entries(root) if each != path).read_bytes()
    assert len(own) == len(other) == ENTRY_BYTES
    rows_swapped = own[:24] + own[120:216] + own[24:120] + own[216:-192] + own[-184:-176] + own[-192:-184] + own[-176:]
    for name, content in ({name: damage(own, other) for name, damage in DAMAGE.items()} | {"": rows_swapped}).items():
        path.write_bytes(content)
        assert intact(JPEGS[:1]) == [False], name
    entries(root)[entries(root).index(path) - 1].unlink()
    assert filled(folder) == 2 and all(intact()) and path.read_bytes() == own


def test_damage_that_the_sample_finds_is_mended_though_another_sample_would_miss_it(folder, root, monkeypatch):
    filled(folder)
    entries(root)[0].unlink()
    verdicts = iter([False])
    monkeypatch.setattr(Filler, "_sample_holds", lambda *_: next(verdicts, True))
    assert filled(folder) == 1 and all(intact())


def test_a_later_run_reads_only_a_sample_and_the_command_reads_all(folder, root, monkeypatch, capsys):
    filled(folder)
    looked_at, missing = [], Filler._missing_entries
    monkeypatch.setattr(Filler, "_missing_entries", lambda self, at: looked_at.append(at) or missing(self, at))
    monkeypatch.setattr(disk_filling, "_SAMPLED", 2)
    with cache_folder.locked():  # nor does it wait for a process that fills in other data
        assert filled(folder) == 0 and len(looked_at) == 2
    monkeypatch.setattr(disk_filling, "_SAMPLED", 0)
    entries(root)[0].write_bytes(b"")
    assert cli.main(["cache", "--fill", f"--data={folder}"]) == 0
    assert "train: wrote 1 images" in capsys.readouterr().out and all(intact())


def test_each_way_of_decoding_has_its_own_entries(monkeypatch):
    caches = [DiskCache("accurate", True), DiskCache("fast", True), DiskCache("accurate", False)]
    for module in ("tensorflow", "PIL"):
        monkeypatch.setattr(f"{module}.__version__", "99")
        caches.append(DiskCache("accurate", True))
    assert len({cache.name_of(tf.constant(JPEGS[0])).numpy() for cache in caches}) == len(caches)


def test_the_budget_bounds_all_data_sets_together_and_can_be_raised(folder, root, caplog):
    budget = f"CACHE_GB = {5.5 * ENTRY_BYTES / 1e9:.12f}"
    assert filled(folder, budget) == 5 == sum(intact())
    (warning,) = caplog.messages
    assert "CACHE_GB" in warning and "of the 12 examples of 'train'" in warning
    assert filled(folder, budget) == filled(ginfeed.from_arrays(train={"image": [PROGRESSIVE]}), budget) == 0
    assert sum(path.stat().st_size for path in entries(root)) == 5 * ENTRY_BYTES
    assert filled(folder, "CACHE_GB = 1") == 7 and all(intact())


def test_a_disk_that_is_nearly_full_full_or_unwritable_is_a_warning(folder, root, monkeypatch, caplog):
    def replace(draft, path, replace=os.replace):
        if len(entries(root)) >= 3:
            raise OSError(errno.ENOSPC, "No space left on device")
        replace(draft, path)

    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda _: collections.namedtuple("Usage", "total free")(10**9, 10**7))
        assert filled(folder) == 0
    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", replace)
        assert 3 <= filled(folder) == sum(intact()) < len(JPEGS) and not list(root.rglob("*.draft"))
    with monkeypatch.context() as patch:
        patch.setenv("GINFEED_CACHE", str(folder / "train/cat/00.jpg/cache"))
        assert filled(folder) == 0
    for message, reason in zip(caplog.messages, ["nearly full", "No space left", "Not a directory"], strict=True):
        assert reason in message and "Set GINFEED_CACHE" in message
    assert filled(folder) and all(intact())


STALLING = """
import os, sys, threading
from ginfeed.tools import cli

def replace(draft, path, replace=os.replace, allowed=iter(range(5))):
    if next(allowed, None) is None:
        print("stalled", flush=True)
        threading.Event().wait()
    replace(draft, path)

os.replace = replace
cli.main(["cache", "--fill", f"--data={sys.argv[1]}"])
"""


def test_a_second_process_waits_and_finishes_the_work_of_one_that_is_killed(folder, root, caplog):
    written = []
    with Process("-c", STALLING, folder) as first:
        first.line_with("stalled")
        (second := threading.Thread(target=lambda: written.append(filled(folder)))).start()
        eventually(lambda: "Waiting for another process" in caplog.text)
        assert len(entries(root)) == 5 and list(root.rglob("*.draft"))
        first.popen.send_signal(signal.SIGKILL)
        second.join()
    assert written == [7] and all(intact()) and not list(root.rglob("*.draft"))


def test_two_fillings_at_once_share_the_work_and_the_budget(folder):
    written, budget = [], f"CACHE_GB = {9.5 * ENTRY_BYTES / 1e9:.12f}"
    threads = [threading.Thread(target=lambda: written.append(filled(folder, budget))) for _ in range(2)]
    for action in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            action(thread)
    assert sorted(written) == [0, 9] and sum(intact()) == 9


def test_looking_fills_nothing_and_pixels_are_not_copied(folder, tmp_path, root):
    pipe = ginfeed.load(data=folder, batch_size=2, bindings=[*STEPS, DISK])
    assert pipe.info("train").num_examples == len(JPEGS) and pipe.explain("train", 0, 0).index >= 0
    pipe._repr_html_()
    shard = write_shard(tmp_path / "train.tfrecord", [record(image=raw_pixels.encode(x), label=0) for x in noise(2)])
    assert filled(arrays()) == filled(shard) == 0 and not entries(root)


def test_the_settings_are_checked_and_saved():
    pipe = ginfeed.load("imagenet.gin", bindings=[DISK, "CACHE_GB = 0.5"])
    for saved in (pipe.config_str(), pipe.to_config_dict()):
        assert (config := engine_of(ginfeed.load(bindings=saved)).config).cache == "disk" and config.cache_gb == 0.5
    for lines, message in (
        (["CACHE = 'disc'"], "Did you mean 'disk'"),
        (["CACHE_GB = 0"], "above 0"),
        ([DISK, "Pipeline.decode = []"], "must start with that step"),
    ):
        with pytest.raises(ginfeed.ConfigError, match=message):
            ginfeed.load(batch_size=1, bindings=lines)


def test_the_command_lists_and_clears_only_what_is_ours(folder, tmp_path, root, capsys):
    def listed(*arguments):
        assert cli.main(["cache", *arguments]) == 0
        return {line.split()[0]: int(line.split()[1]) for line in capsys.readouterr().out.splitlines()[1:]}

    assert (
        listed() == listed("--clear") == {"pixels": 0, "indexes": 0, "annotations": 0, "copies": 0}
        and not root.exists()
    )
    with tf.io.TFRecordWriter(str(shard := tmp_path / "train.tfrecord.gz"), "GZIP") as writer:
        writer.write(record(image=NOT_CACHED[1], label=0))
    engine_of(ginfeed.load(data=shard, batch_size=1)).split("train")
    filled(folder)
    like_ours = entries(root)[0].name
    foreign = [
        "notes.txt",
        "pixels-1/notes.txt",
        "pixels-1/7/notes.txt",
        f"pixels-1/mine/{like_ours}",
        "records-1/a.records",
    ]
    write(root, foreign)
    (root / "pixels-1/999").symlink_to(write(tmp_path / "elsewhere", [like_ours]))
    assert listed() == {"pixels": 12, "indexes": 1 + native.enabled(), "annotations": 0, "copies": 1}
    assert cache_folder.usage("pixels").num_bytes == 12 * ENTRY_BYTES
    assert listed("--clear", "--only=pixels") == {"pixels": 12} and listed("--clear")["copies"] == 1
    left = {pathlib.Path(top, name) for top, _, names in os.walk(root) for name in names}
    assert (
        left == {root / name for name in [*foreign, "pixels-1/lock"]} and (tmp_path / "elsewhere" / like_ours).exists()
    )
    for arguments in (["--clear", f"--data={folder}"], ["--clear", "--fill"]):
        assert cli.main(["cache", *arguments]) == 1 and "--fill" in capsys.readouterr().err
