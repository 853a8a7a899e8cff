"""The promise of a stream, which every kind of source, every order and every adapter keeps.

A batch is the same from any starting step and on any number of hosts, and evaluation counts each example once. Each
case joins a source, an order and an adapter, so that few pipelines cover them all.
"""

import io
import itertools
import tarfile
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
from file_support import encoded, npy, photo, record, write, write_shard
from step_support import built_in
from video_support import moving, video

import ginfeed
from support import assert_same, joined, noise

pytestmark = pytest.mark.slow

COUNT, BATCH_SIZE = 10, 6
LABELS = [0, 1, 2, 0, 1, 2, 0, 0, 1, 0]
FILES = [encoded(photo(200 + 50 * (n % 3), 250, n), "JPEG") for n in range(COUNT)]
PHOTOS = "imagenet.gin", "IMAGE_SIZE = 112"  # too large for a compiled loop, so rows run apart


def in_arrays(root):
    return ginfeed.from_arrays(train={"image": noise(COUNT), "label": LABELS}, class_names=["a", "b", "c"])


def in_a_data_set(root):
    return ginfeed.from_dataset(train=list(zip(noise(COUNT), LABELS, strict=True)))


def in_a_folder(root):
    files = {f"train/c{LABELS[n]}/{n}.jpg": FILES[n] for n in range(COUNT)}
    return str(write(root, files | {name.replace("jpg", "txt"): b"a, b, c\nd, e" for name in files}))


def in_records(root):
    write_shard(root / "train.tfrecord", [record(image=x, label=y) for x, y in zip(FILES, LABELS, strict=True)])
    return str(root)


def in_a_tar(root):
    with tarfile.open(root / "train.tar", "w") as tar:
        for number in range(COUNT):
            for suffix, data in {"jpg": FILES[number], "cls": b"%d" % LABELS[number]}.items():
                member = tarfile.TarInfo(f"{number}.{suffix}")
                member.size = len(data)
                tar.addfile(member, io.BytesIO(data))
    return str(root)


def in_parquet(root):
    pyarrow.parquet.write_table(pyarrow.table({"image": FILES, "label": LABELS}), root / "train.parquet")
    return str(root)


def in_a_mixture(root):
    return {"arrays": in_arrays(root), "files": in_a_folder(root)}


def in_videos(root):
    return str(write(root, {f"train/c{n % 2}/{n}.mp4": video(moving(8, seed=n)) for n in range(COUNT)}))


def in_large_images(root):
    return str(write(root, {f"train/{n}.npy": npy(noise(1, 20, 30, n)[0]) for n in range(2)}))


def by_numpy(pipe, **options):
    return pipe.iterate("train", **options)


def by_batch_at(pipe, start_step, **options):
    return (pipe.batch_at("train", step, **options) for step in itertools.count(start_step))


def by_tf_data(pipe, **options):
    return pipe.make_input_fn("train", **options)().as_numpy_iterator()


def by_torch(pipe, **options):
    pytest.importorskip("torch")
    return iter(pipe.iterate_torch("train", **options))


def by_jax(pipe, **options):
    """It gives whole batches only. test_hosts.py runs it on several processes."""
    pytest.importorskip("jax")
    return by_numpy(pipe, **options) if "host_index" in options else pipe.iterate_jax("train", **options)


class Case(NamedTuple):
    data: Callable
    order: str
    adapter: Callable
    config: tuple  # gin files and lines
    hosts: int = 2  # with three rows each, the second starts inside a mixer's group


CASES = {
    "small images": Case(in_arrays, "shuffle", by_jax, ("cifar10.gin", "augment/randaugment.gin"), hosts=6),
    "one share for a batch": Case(
        in_a_data_set,
        "sequential",
        by_batch_at,
        ("cifar10.gin", "mix/mixup.gin", "mixup.per = 'batch'", "NUM_CLASSES = 3"),
    ),
    "photos": Case(in_records, "block_shuffle", by_tf_data, (*PHOTOS, "block_shuffle.block_size = 2"), hosts=6),
    "tar": Case(in_a_tar, "balanced", by_torch, PHOTOS),
    "sizes": Case(
        in_parquet, "weighted", by_tf_data, ("imagenet.gin", "IMAGE_SIZE = @schedule.sizes()", "sizes.sizes = [8, 12]")
    ),
    "mixture": Case(in_a_mixture, "shuffle", by_numpy, PHOTOS),
    "by class": Case(in_arrays, "per_class", by_torch, ("cifar10.gin", "order.per_class.count = 2")),
    "buckets and captions": Case(
        in_a_folder,
        "shuffle",
        by_tf_data,
        ("buckets.gin", "captions.gin", "BUCKETS = [(16, 20), (20, 16)]", "caption.shuffle_tags = True"),
    ),
    "clips": Case(in_videos, "repeated", by_numpy, ("video.gin", "IMAGE_SIZE = 16", "FRAMES = 2", "AUGMENT = []")),
    "tiles": Case(
        in_large_images,
        "shuffle",
        by_numpy,
        ("Pipeline.select = [@select.tiles()]", "select.tiles.size = 12", "select.tiles.jitter = 3"),
    ),
    "mosaic": Case(lambda root: "shapes:", "shuffle", by_numpy, ("yolo.gin", "IMAGE_SIZE = 32", "MAX_BOXES = 8")),
}


def test_every_order_has_a_case():
    assert {case.order for case in CASES.values()} == {entry.short_name for entry in built_in("order")}


@pytest.mark.parametrize("name", CASES)
def test_a_batch_depends_only_on_its_step(name, tmp_path):
    case = CASES[name]
    files = [part for part in case.config if part.endswith(".gin")]
    lines = [*(part for part in case.config if part not in files), f"Pipeline.order = @order.{case.order}()"]
    pipe = ginfeed.load(*files, data=case.data(tmp_path), batch_size=BATCH_SIZE, bindings=lines)

    def assert_gives(start, unbroken, rows=slice(None), **options):
        for found, whole in zip(case.adapter(pipe, start_step=start, **options), unbroken, strict=False):
            assert found.keys() == whole.keys()
            for field, values in whole.items():  # a framework may widen or narrow an integer
                np.testing.assert_array_equal(np.asarray(found[field]), values[rows], err_msg=field)

    unbroken = list(itertools.islice(pipe.iterate("train"), 24))
    assert all(batch["valid"].all() for batch in unbroken)
    assert_gives(17, unbroken[17:])
    share = BATCH_SIZE // case.hosts
    assert_gives(3, unbroken[3:], slice(share, 2 * share), host_index=1, host_count=case.hosts)
    far = itertools.islice(pipe.iterate("train", start_step=10**9 - 2), 2, None)
    assert_same(pipe.batch_at("train", 10**9), next(far))


@pytest.mark.parametrize("adapter", [by_numpy, by_tf_data, by_torch])
def test_hosts_evaluate_each_example_once_in_as_many_steps(adapter, evaluated):
    hosts = [list(adapter(evaluated, training=False, host_index=n, host_count=3)) for n in range(3)]
    rows = joined([batch for step in zip(*hosts, strict=True) for batch in step])
    assert rows["index"][rows["valid"]].tolist() == list(range(COUNT))


@pytest.fixture(scope="module")
def evaluated():
    return ginfeed.load("cifar10.gin", data=in_arrays(None), batch_size=BATCH_SIZE)
