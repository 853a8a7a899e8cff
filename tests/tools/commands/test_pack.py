import io
import shutil

import numpy as np
import pytest
import tensorflow as tf
from file_support import by_pillow, encoded, photo, turned, write, write_shard
from PIL import Image, ImageOps
from record_support import fetch

import ginfeed
from ginfeed.api import engine_of
from ginfeed.registry.codecs import raw_pixels
from ginfeed.registry.sources.records.tfrecord import tfrecord
from ginfeed.tools import cli
from ginfeed.tools.support import pack_images, pack_shards
from support import assert_same, noise, take

FILES = {
    "train/cat/a.jpg": encoded(photo(40, 60), "JPEG"),
    "train/cat/b.png": encoded(photo(12, 16, 1)),
    "train/dog/c.jpg": encoded(photo(40, 60, 2), "JPEG", exif=turned(6)),
    "test/d.webp": encoded(photo(seed=3), "WEBP"),
}


@pytest.fixture
def pack(tmp_path):
    def packed(*arguments, files=FILES):
        return cli.main(["pack", f"--data={write(tmp_path / 'in', files)}", f"--out={tmp_path}/out", *arguments])

    return packed


def stored(folder, split="train"):
    """Each file's features, read without ginfeed."""
    records = tf.data.TFRecordDataset(sorted(map(str, folder.glob(f"{split}-*")))).as_numpy_iterator()
    found = [tf.train.Example.FromString(each).features.feature for each in records]
    return {each["image/filename"].bytes_list.value[0].decode(): each for each in found}


@pytest.mark.parametrize("encoding", ["keep", "raw"])
def test_packed_data_streams_the_same_batches_with_no_further_settings(pack, tmp_path, encoding):
    assert pack("imagenet.gin", f"--encoding={encoding}") == 0
    before, after = (
        ginfeed.load("imagenet.gin", data=tmp_path / name, batch_size=4, bindings="IMAGE_SIZE = 16")
        for name in ("in", "out")
    )
    assert_same(take(before, 3), take(after, 3))
    assert after.info("train").class_names == ("cat", "dog")
    assert "label" not in fetch(tfrecord(str(tmp_path / "out")).open("test", ["image", "label"]), 0)


@pytest.mark.parametrize("encoding", ["keep", "jpeg", "raw"])
def test_max_side_shrinks_upright_images_and_enlarges_none(pack, tmp_path, encoding):
    assert pack("imagenet.gin", "--gin_param=decode.image.exif='apply'", "--max_side=30", f"--encoding={encoding}") == 0
    found = {name: each["image/encoded"].bytes_list.value[0] for name, each in stored(tmp_path / "out").items()}
    for name, size in zip(FILES, [(30, 20), (16, 12), (20, 30)], strict=False):
        expected = np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(FILES[name]))).resize(size), int)
        pixels = raw_pixels.decode(found[name]).numpy() if encoding == "raw" else by_pillow(found[name])
        assert np.abs(pixels - expected).mean() <= (0 if encoding == "raw" else 10)  # JPEG halves the colours' detail
    assert (found["train/cat/b.png"] == FILES["train/cat/b.png"]) == (encoding == "keep")


@pytest.mark.parametrize("form", ["pixels", "palette", "16-bit", "raw"])
def test_masks_shrink_by_nearest_and_boxes_with_them(form):
    small = np.arange(6).reshape(2, 3) * (40 if form in ("pixels", "palette") else 1000)
    mask = small.repeat(4, 0).repeat(4, 1)
    palette = Image.fromarray(mask.astype(np.uint8))
    palette.putpalette(noise(1, 16).tobytes())
    forms = {"pixels": mask[..., None], "palette": encoded(palette), "16-bit": encoded(mask.astype(np.uint16))}
    example = {"image": noise(1, 8, 12)[0], "mask": forms.get(form, mask.astype("<i4").tobytes())}
    example |= {"boxes": np.array([[4.0, 0, 12, 8]]), "keypoints": np.array([[[6.0, 2, 2]]])}
    config = engine_of(ginfeed.load(batch_size=1)).config
    found = pack_images.Repacker(config, encoding="keep", max_side=3, quality=95)(example)
    values = np.frombuffer(found["mask"], "<i4") if form == "raw" else np.asarray(Image.open(io.BytesIO(found["mask"])))
    assert values.ravel().tolist() == small.ravel().tolist()
    assert (found["boxes"].tolist(), found["keypoints"].tolist()) == ([[1, 0, 3, 2]], [[[1.5, 0.5, 2]]])


def test_several_labels_and_other_fields_survive_across_shards(tmp_path):
    fields = {"image": noise(3), "label": [[2, 0], [], [1]], "id": [b"a\0", b"", b"c"], "weight": [0.5, 1.0, 2.0]}
    pipe = ginfeed.load(data=ginfeed.from_arrays(train=fields), batch_size=1)
    repack = pack_images.Repacker(engine_of(pipe).config, encoding="keep", max_side=None, quality=95)
    pack_shards.pack(engine_of(pipe), ["train"], out=str(tmp_path), repack=repack, shard_bytes=1)
    split = tfrecord(str(tmp_path)).open("train", list(fields))
    found = [fetch(split, index) for index in range(3)]
    assert [row["label"].tolist() for row in found] == [[2, 0], [-1, -1], [1, -1]]
    assert [(row["id"], row["weight"]) for row in found] == [(b"a\0", 0.5), (b"", 1.0), (b"c", 2.0)]
    np.testing.assert_array_equal([by_pillow(row["image"]) for row in found], fields["image"])
    assert len(list(tmp_path.glob("train-*-of-00003.tfrecord"))) == 3


def test_packed_shard_that_lost_records_is_refused(pack, tmp_path):
    assert pack() == 0
    shard = tmp_path / "out/train-00000-of-00001.tfrecord"
    write_shard(shard, list(tf.data.TFRecordDataset(str(shard)).as_numpy_iterator())[:2])
    with pytest.raises(ginfeed.DataError, match=r"00001\.tfrecord has 2 records, and 3 were written"):
        tfrecord(str(tmp_path / "out")).open("train", ["image"])


def test_interrupted_pack_is_refused_and_can_be_run_again_but_a_whole_one_is_kept(pack, tmp_path, capsys):
    files = {**FILES, "train/dog/bad.jpg": b"words"}
    assert pack(files=files) == 1 and "bad.jpg: the file is not an image" in capsys.readouterr().err
    for location, message in (("out", "interrupted"), ("out/test-*", "no TFRecord shards")):
        with pytest.raises(ginfeed.DataError, match=message):
            tfrecord(str(tmp_path / location))
    assert pack("--gin_param=ON_ERROR = 'mask'") == 0
    assert stored(tmp_path / "out").keys() == {*list(FILES)[:3], "train/dog/bad.jpg"} and not list(
        tmp_path.glob("out/*.part")
    )
    assert pack() == 1 and "is not empty" in capsys.readouterr().err
    assert len(tfrecord(str(tmp_path / "out")).open("train", ["image"])) == 4


def test_a_running_pack_keeps_its_folder_and_a_killed_one_does_not(pack, tmp_path, capsys, monkeypatch):
    write_parts, out = pack_shards._write_parts, tmp_path / "out"

    def with_a_second_pack(*arguments):
        monkeypatch.undo()
        parts = write_parts(*arguments)
        assert pack() == 1 and "Another pack is writing" in capsys.readouterr().err
        shutil.copytree(out, tmp_path / "killed")  # the same files, and no process that holds their lock
        return parts

    monkeypatch.setattr(pack_shards, "_write_parts", with_a_second_pack)
    assert pack() == 0 and stored(out, "*").keys() == FILES.keys() and not list(out.glob(".*"))
    shutil.rmtree(out)
    (tmp_path / "killed").rename(out)
    assert pack() == 0 and stored(out, "*").keys() == FILES.keys() and not list(out.glob("*.part"))


def test_the_advice_after_packing_a_selection_works(tmp_path, capsys):
    write(tmp_path / "data", FILES)
    selected = ["Pipeline.select = [@select.exclude()]", "select.exclude.names = ['cat/a.jpg']"]
    flags = [f"--data={tmp_path}/data", f"--out={tmp_path}/out", "--split=train"]
    assert not cli.main(["pack", *flags, *(f"--gin_param={line}" for line in selected)])
    *_, data, advice = capsys.readouterr().out.splitlines()
    assert "remove Pipeline.select and the selectors' bindings" in advice
    assert ginfeed.load("pretrained.gin", data=data.partition("--data=")[2]).info("train").num_examples == 2


@pytest.mark.parametrize("is_missing", [False, True], ids=["cut", "missing"])
def test_a_bad_record_keeps_its_label_so_the_pack_has_the_folder_s_folds_and_orders(tmp_path, is_missing):
    files = {f"{n}.jpg": encoded(photo(8, 8, n), "JPEG") for n in range(30)}
    files["t.csv"] = b"path,label\n" + b"".join(b"%d.jpg,%d\n" % (n, n % 3) for n in range(30))
    files["29.jpg"] = files["29.jpg"][:400]
    if is_missing:
        del files["29.jpg"]
    table = write(tmp_path / "in", files) / "t.csv"
    masking = ["BATCH_SIZE = 10", "ON_ERROR = 'mask'"]
    assert cli.main(["pack", f"--data={table}", f"--out={tmp_path}/out", *(f"--gin_param={x}" for x in masking)]) == 0
    lines = [*masking, "Pipeline.select = [@select.fold()]", "Pipeline.order = @order.balanced()"]
    ours, packed = (ginfeed.load(data=data, bindings=lines) for data in (table, tmp_path / "out"))
    for training in (True, False):
        assert_same(packed.batch_at("train", 0, training=training), ours.batch_at("train", 0, training=training))
