"""`transform` and `export`, against the evaluation stream."""

import json
import shutil

import numpy as np
import pytest
from file_support import encoded, write
from PIL import Image

import ginfeed
from support import arrays, noise, run_python, shared

LOADER = """
import json, sys
sys.modules["ginfeed"] = None  # as if it were not installed
import numpy as np, tensorflow as tf
for folder, paths in json.loads(sys.argv[1]).items():
    model, files = tf.saved_model.load(folder), tf.constant([open(path, "rb").read() for path in paths])
    assert model.signatures["serving_default"](images=files).keys() == model(files).keys()
    np.savez(folder + ".npz", **model(files))
    try:
        model(tf.constant([b"no image"]))
    except tf.errors.InvalidArgumentError as error:
        assert "Give a JPEG or a PNG" in error.message
    else:
        sys.exit("it took a broken file")
"""


@ginfeed.augmenter("test.halve_in_numpy", numpy=True)
def halve_in_numpy(example, ctx):
    return example | {"image": example["image"] // 2}


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """Real ones, of which one is turned by EXIF and one is a PNG."""
    folder = tmp_path_factory.mktemp("photos") / "test/cat"
    folder.mkdir(parents=True)
    sources = sorted(shared("data/photos").glob("validation/*/*"))[::12][:4]
    for number, source in enumerate(sources[:2]):
        shutil.copy(source, folder / f"{number}.jpg")
    (exif := Image.Exif())[0x0112] = 6
    Image.open(sources[2]).save(folder / "2.jpg", exif=exif)
    Image.open(sources[3]).save(folder / "3.png")
    return folder.parents[1]


def evaluation(photos, preset):
    """A pipeline with no data, the paths of the photos, and their rows in a stream."""
    fields = ["image"] if preset in ("yolo.gin", "segmentation.gin") else ["image", "label"]
    batch = ginfeed.load(preset, data=photos, batch_size=4, bindings={"Pipeline.fields": fields}).batch_at("test", 0)
    pipe = ginfeed.load(preset, bindings="DATA = None")
    return pipe, sorted(photos.glob("test/cat/*")), batch


@pytest.mark.parametrize("preset", ["photos.gin", "imagenet.gin", "pretrained.gin", "yolo.gin", "segmentation.gin"])
def test_every_form_of_an_image_gives_the_bits_of_the_stream(photos, preset):
    pipe, paths, batch = evaluation(photos, preset)
    for number, path in enumerate(paths):
        forms = [path, str(path), path.read_bytes(), Image.open(path)]
        forms += [np.asarray(Image.open(path).convert("RGB"))] if number != 2 else []
        for image in forms:
            row = pipe.transform(image)
            assert "image" in row and not {"label", "valid"} & row.keys()
            for name, values in row.items():
                assert values.dtype == batch[name].dtype
                np.testing.assert_array_equal(values, batch[name][number], err_msg=f"{name} of {type(image)}")


def test_a_small_image_and_its_label_give_the_bits_of_a_cached_stream():
    pipe = ginfeed.load("cifar10.gin", "mix/mixup.gin", data=arrays(10, size=32), batch_size=2)
    row, batch = pipe.transform(noise(10, 32)[1], label=1), pipe.batch_at("test", 0)
    assert row.keys() == {"image", "label"}
    for name, values in row.items():
        np.testing.assert_array_equal(values, batch[name][1])


def test_boxes_and_masks_follow_and_can_be_restored():
    image, boxes = noise(1, 50, 200)[0], [[20, 10, 120, 40]]
    row = (detector := ginfeed.load("yolo.gin")).transform(image, boxes=boxes)
    np.testing.assert_allclose(row["boxes"][0], np.multiply(boxes[0], 3.2), rtol=1e-6)
    np.testing.assert_allclose(ginfeed.restore_boxes(row["boxes"][:1], detector.transform(image)), boxes, atol=1e-3)

    segmenter = ginfeed.load("segmentation.gin")
    for width, padded in ((200, (1024, 2048)), (60, (1024, 1024))):  # a long image gets more room
        mask = np.arange(width)[None].repeat(50, 0) // 20
        row = segmenter.transform(image[:, :width], mask=mask)
        assert row["image"].shape[:2] == padded
        restored = ginfeed.restore_size(row["mask"], row["resized_size"], row["original_size"])
        np.testing.assert_array_equal(restored[..., 0], mask)


def test_a_bad_image_says_why_and_spoils_no_other(tmp_path):
    pipe, good = ginfeed.load("photos.gin"), encoded(noise(1, 32)[0], "JPEG")
    write(tmp_path, {"cut.jpg": good[:-200]})
    for image, message in (
        (tmp_path / "cut.jpg", "cut.jpg .* truncated"),
        (tmp_path / "none", "none"),
        (3, "is a int"),
    ):
        with pytest.raises(ginfeed.DataError, match=message):
            pipe.transform(image)
    assert pipe.transform(good)["image"].shape == (224, 224, 3)


def test_a_saved_config_serves_when_its_data_is_gone(tmp_path):
    file = encoded(noise(1, 32)[0])
    write(data := tmp_path / "data", {"train/cat/0.png": file})
    pipe = ginfeed.load("photos.gin", data=data, batch_size=1, bindings="source.folder.class_names = ['cat']")
    expected, text, config_dict = pipe.batch_at("train", 0, training=False), pipe.config_str(), pipe.to_config_dict()
    shutil.rmtree(data)
    for saved in (ginfeed.load(bindings=text), ginfeed.load(bindings=config_dict)):
        np.testing.assert_array_equal(saved.transform(file)["image"], expected["image"][0])
        with pytest.raises(ginfeed.DataError, match="there is no data at"):
            saved.info("train")
    assert ginfeed.load(bindings=text).config_str() == text
    ginfeed.load(bindings=text).export(tmp_path / "model")
    with pytest.raises(ginfeed.DataError, match="there is no data at"):
        ginfeed.load(bindings=text, data=data)
    data.mkdir()  # as a mount point is with nothing on it
    np.testing.assert_array_equal(ginfeed.load(bindings=text).transform(file)["image"], expected["image"][0])


def test_an_export_loads_without_ginfeed_and_gives_the_same_batch(photos, tmp_path):
    batches, jobs = {}, {}
    for preset in ("photos.gin", "yolo.gin", "segmentation.gin"):
        pipe, paths, batches[preset] = evaluation(photos, preset)
        pipe.export(tmp_path / preset)
        jobs[str(tmp_path / preset)] = list(map(str, paths))
    pipe.export(tmp_path / preset)  # over an earlier one
    run_python("-c", LOADER, json.dumps(jobs), cwd=tmp_path)
    levels = {"photos.gin": 1e-4, "yolo.gin": 1.001 / 255, "segmentation.gin": 1.001 / 57}  # the last two round
    for preset, batch in batches.items():
        exported = np.load(tmp_path / f"{preset}.npz")
        assert set(exported) == pipe_fields(preset)
        for name, values in exported.items():
            np.testing.assert_allclose(values, batch[name], atol=levels[preset] if name == "image" else 1e-3, rtol=0)


def pipe_fields(preset):
    sizes = {"original_size", "resized_size"}
    return {"image"} | {"yolo.gin": sizes | {"image_corners"}, "segmentation.gin": sizes}.get(preset, set())


def test_an_export_refuses_python_and_a_folder_of_other_things(tmp_path):
    pipe = ginfeed.load("photos.gin", bindings="Pipeline.eval = [@augment.test.halve_in_numpy()]")
    with pytest.raises(ginfeed.ConfigError, match=r"halve_in_numpy' calls Python.* pipe\.transform"):
        pipe.export(tmp_path / "model")
    np.testing.assert_array_equal(pipe.transform(noise(1)[0])["image"], noise(1)[0] // 2)
    write(tmp_path, {"saved_model.pb": b"the user's own model"})
    with pytest.raises(ginfeed.ConfigError, match="Name a new folder"):
        ginfeed.load("photos.gin").export(tmp_path)
