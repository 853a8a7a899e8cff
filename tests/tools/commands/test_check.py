import json
import logging
import os

import numpy as np
import pytest
import tensorflow as tf
from file_support import encoded, photo, record, turned, write, write_shard

import ginfeed
from ginfeed.registry.codecs import npy_files
from ginfeed.registry.core import notices
from ginfeed.registry.sources.rules.classes import similar_classes
from ginfeed.registry.sources.rules.splits import similar_splits
from ginfeed.tools import cli
from support import advised_line


def jpeg(seed, **options):
    return encoded(photo(96, 64, seed), "JPEG", **options)


def check(capsys, *arguments):
    status = cli.main(["check", "--json", *arguments])
    report = json.loads(capsys.readouterr().out)
    return status, report, {(each["kind"], os.path.basename(each["where"])): each for each in report["findings"]}


def test_each_fault_in_a_folder_is_reported_with_its_file(tmp_path, capsys):
    files = {
        "train/cat/good.jpg": jpeg(0),
        "train/cat/wide.png": encoded(photo(10, 200)),
        "train/cat/cut.jpg": jpeg(1)[:-100],
        "train/cat/mended.jpg": jpeg(2)[:-100] + b"\xff\xd9",
        "train/cat/broken low.jpg": jpeg(3)[:-20] + b"\xff\xa0" + jpeg(3)[-20:],
        "train/dog/empty.jpg": b"",
        "train/dog/turned.jpg": jpeg(4, exif=turned(6)),
        "train/dog/12 bits.png": encoded(np.uint16([[0, 4095]] * 96).repeat(32, 1)),
        "val/cat/16 bits.png": encoded(np.uint16([[0, 30000]] * 96).repeat(32, 1)),
        "train/dog/ids.png": encoded(np.uint8([[0, 1]] * 96).repeat(32, 1)),
        "train/dog/black.png": encoded(np.zeros([96, 64], np.uint8)),
        "val/cat/logo.png": encoded(np.uint8([[[200, 0, 0, 0], [0, 200, 0, 255]]] * 96).repeat(32, 1)),
        "val/cat/opaque.png": encoded(photo(96, 64, 6).convert("RGBA")),
        "val/cat/pages.tif": encoded(photo(96, 64, 7), "TIFF", save_all=True, append_images=[photo(96, 64, 8)]),
        "val/cat/twin.jpg": jpeg(0),
        "val/fox/other.jpg": jpeg(5),
    }
    status, report, found = check(capsys, "imagenet.gin", f"--data={write(tmp_path, files)}")
    expected = {
        ("unreadable_example", "cut.jpg"): "the file is truncated.",
        ("unreadable_example", "empty.jpg"): "the file is empty.",
        ("unreadable_example", "broken low.jpg"): "jpeg::Uncompress failed",
        ("corrupt_jpeg", "mended.jpg"): "premature end",
        ("class_not_in_train", "val"): "it has '2 fox'",
        ("class_missing", "train"): "it has no example of '2 fox'",
        ("class_missing", "val"): "it has no example of '1 dog'",
        ("exif_ignored", "turned.jpg"): "it has the orientation 6",
        ("unreadable_example", "pages.tif"): "the TIFF has several pages",
        ("unreadable_example", "12 bits.png"): "it has 16 bits a sample and uses at most 14",
        ("dark_image", "ids.png"): "its highest value is 1 of 255",
        ("duplicate_across_splits", "twin.jpg"): f"it is the same as {tmp_path}/train/cat/good.jpg",
    }
    assert {key: each["problem"][: len(expected.get(key, ""))] for key, each in found.items()} == expected
    assert (status, report["errors"], report["warnings"]) == (1, 7, 5)
    assert report["splits"]["train"]["class_counts"] == {"0": 3, "1": 3}
    assert report["splits"]["train"]["sizes"] == {"height": [10, 96, 96], "width": [64, 64, 200]}


@pytest.mark.parametrize(("classes", "status"), [(3, 0), (2, 1)])
def test_labels_must_be_within_the_classes(tmp_path, capsys, classes, status):
    shard = write_shard(tmp_path / "test.tfrecord", [record(image=jpeg(n), label=n // 2) for n in range(5)])
    assert cli.main(["check", f"--data={shard}", f"--gin_param=NUM_CLASSES = {classes}"]) == status
    printed = capsys.readouterr().out
    assert "train: 5 examples" in printed and ["1", "2"] in [line.split() for line in printed.splitlines()]
    assert ("record 4: its label 2 is outside" in printed) == bool(status)
    assert printed.endswith(f"Errors: {status}. Warnings: {status}.\n")


@ginfeed.decoder("test.grey_mask")
def grey_mask(example, ctx):
    return {**example, "mask": tf.cast(tf.io.decode_png(example["mask"], 1), tf.int32)}


def test_masks_with_stray_values_or_nothing_labelled_are_reported(tmp_path, capsys):
    for name, values in {"good": [0, 1, 255], "stray": [0, 1, 7], "void": [255] * 3}.items():
        write(tmp_path, {f"images/{name}.png": encoded(photo(1, 3)), f"masks/{name}.png": encoded(np.uint8([values]))})
    lines = ["Pipeline.fields = ['image', 'mask']", "Pipeline.decode = [@decode.image(), @decode.test.grey_mask()]"]
    _, report, found = check(capsys, f"--data={tmp_path}", "--gin_param=" + "\n".join([*lines, "NUM_CLASSES = 2"]))
    assert found.keys() == {("mask_values", "stray.png"), ("empty_mask", "void.png")}
    assert report["splits"]["train"]["class_counts"] == {"0": 2, "1": 2}


def test_panoptic_ids_count_as_their_classes(tmp_path, capsys):
    write(tmp_path, {"images/a.png": encoded(photo(1, 3)), "masks/a.png": encoded(np.uint16([[0, 1001, 1002]]))})
    lines = ["Pipeline.fields = ['image', 'mask']", "Pipeline.decode = [@decode.image(), @decode.mask()]"]
    lines += ["decode.mask.divisor = 1000", "NUM_CLASSES = 2"]
    _, report, found = check(capsys, f"--data={tmp_path}", "--gin_param=" + "\n".join(lines))
    assert not found and report["splits"]["train"]["class_counts"] == {"0": 1, "1": 1}


def test_a_broken_split_leaves_the_report_on_the_others(tmp_path, capsys):
    write_shard(tmp_path / "test.tfrecord", [record(image=jpeg(0), label=0)])
    write(tmp_path, {"val.tfrecord": b"cut"})
    status, report, found = check(capsys, f"--data=tfrecord:{tmp_path}", "--gin_param=NUM_CLASSES = 1")
    assert (status, list(report["splits"]), list(found)) == (1, ["test"], [("unreadable_split", "val")])


def test_masks_of_0_and_255_get_a_threshold_that_works(tmp_path, capsys):
    for name, values in {"both": [0, 255, 255], "white": [255] * 3}.items():
        write(tmp_path, {f"images/{name}.png": encoded(photo(1, 3)), f"masks/{name}.png": encoded(np.uint8([values]))})
    lines = ["Pipeline.fields = ['image', 'mask']", "Pipeline.decode = [@decode.image(), @decode.mask()]"]
    arguments = f"--data={tmp_path}", *(f"--gin_param={line}" for line in [*lines, "NUM_CLASSES = 2"])
    ((kind, _), finding), *others = check(capsys, *arguments)[2].items()
    assert (kind, finding["level"], others) == ("grey_level_masks", "error", [])
    _, report, found = check(
        capsys, *arguments, f"--gin_param={advised_line(finding['problem'], 'decode.mask.threshold')}"
    )
    assert not found and report["splits"]["train"]["class_counts"] == {"0": 1, "1": 2}


@ginfeed.source("test.talkative")
def talkative(location):
    """21 examples with a class each. The last has the image of the one before it."""
    for _ in range(2):
        notices.understood("here", "Two shards are one split.")
    notices.unused("here", "The column 'age' is not read.", "Add it to EXTRA_FIELDS.")
    notices.warn("odd_shards", "there", "One is odd.", "Mend it.")
    logging.getLogger("ginfeed").warning("A plugin's %s.", "warning")
    boxes = [[[1, 2, 3, 4]], [[0.1, 0.2, 0.5, 1]], [[20, 10, 50, 30]], [[1, 2, 3, 2]], *[[[-1, 0, 33, 25]]] * 17]
    train = {"image": [np.asarray(photo(seed=min(n, 19))) for n in range(21)], "label": range(21), "boxes": boxes}
    return ginfeed.from_arrays(train=train, class_names=["sea lion", "Sea_Lion", *map(str, range(19))])


def test_the_report_starts_with_how_the_data_was_understood_and_warns_of_what_is_odd(capsys):
    assert cli.main(["check", "--data=test.talkative:x", "--gin_param=EXTRA_FIELDS = ['boxes']"]) == 0
    printed = capsys.readouterr().out
    assert printed.splitlines()[:10] == [
        "Read as test.talkative:x",
        "  here: Two shards are one split.",
        "  An example of train: row 0 of the arrays for 'train'",
        "    image: uint8 [24, 32, 3]",
        "    label: 0 sea lion",
        "    boxes: 1, the first from [1.0, 2.0] to [3.0, 4.0] in pixels",
        "",
        "Left unused",
        "  here: The column 'age' is not read. Add it to EXTRA_FIELDS.",
        "",
    ]
    expected = [
        "logged (1)\n  A plugin's warning.\n",
        "odd_shards (1)\n  there: One is odd.\n  Remedy: Mend it.",
        "class_per_example (1)\n  train: each of its 21",
        "similar_classes (1)\n  the classes: 'sea lion' and 'Sea_Lion'",
        "boxes_in_fractions (1)\n  row 1 ",
        "empty_box (1)\n  row 3 ",
        "box_outside (1)\n  row 2 ",
        "conflicting_labels (1)\n  row 20 of the arrays for 'train': it is the same as row 19 ",
    ]
    assert [x[: len(y)] for x, y in zip(printed.split("WARNING: ")[1:], expected, strict=True)] == expected
    assert logging.getLogger("ginfeed").propagate


def test_only_names_that_are_almost_surely_one_are_similar():
    splits = "train trian val validation test tset train2 trainval test_a test_b dev eval extra".split()
    assert list(similar_splits(splits)) == [("train", "trian"), ("val", "validation"), ("test", "tset")]
    classes = ["Dog", "dog ", "dogs", "a", "A", "C", "C++", "1-11", "11-1", "-1", "1", "B-", "B", "crane", "crane"]
    assert list(similar_classes(classes)) == [["Dog", "dog "]]


def test_good_deep_data_passes_and_a_bad_dense_file_is_named(tmp_path, capsys):
    files, gaps = {}, np.where(np.eye(8), np.nan, 2.5)
    for number, (name, depth) in enumerate({"good": np.ones([8, 8]), "gaps": gaps, "small": np.ones([4, 4])}.items()):
        files[f"images/{name}.png"] = encoded(np.arange(64, dtype=np.uint16).reshape(8, 8) + number)
        files[f"depth/{name}.npy"] = npy_files.encode(depth)
    lines = ["decode.image.channels = 1", "decode.image.value_range = (0, 4095)", "FIELD_KINDS = {'depth': 'dense'}"]
    lines += ["source.folder.patterns = {'image': 'images/{name}.png', 'depth': 'depth/{name}.npy'}"]
    lines += ["Pipeline.eval = [@augment.resize()]", "augment.resize.size = 4", "Pipeline.train = [@augment.resize()]"]
    _, report, found = check(capsys, f"--data={write(tmp_path, files)}", *(f"--gin_param={line}" for line in lines))
    assert found.keys() == {("bad_annotation", "gaps.npy"), ("unreadable_example", "small.npy")}
    assert report["samples"]["train"]["fields"]["depth"].endswith(" bytes")


def test_an_order_that_does_not_fit_the_batch_is_found_before_training(capsys):
    arguments = ["check", "cifar10.gin", "--data=shapes:", "--split=train[:4]"]
    arguments += ["--gin_param=Pipeline.order = @order.repeated()", "--gin_param=order.repeated.count = 2"]
    assert cli.main([*arguments, "--batch_size=2"]) and "give it 4 rows" in capsys.readouterr().err
    assert not cli.main([*arguments, "--batch_size=4"])
