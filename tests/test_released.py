"""What 0.1.0 and 0.2.0 stored still opens, and their right streams have not moved. fixtures/*/record.py made it."""

import json
import runpy
import shutil
import types

import numpy as np
import pytest
import scipy.ndimage
from annotation_support import write_coco
from file_support import encoded, photo, turned, write

import ginfeed
from ginfeed.config.gin_search import presets
from ginfeed.debug import replay
from support import ROOT, advised_line, assert_same

FOLDER, SECOND = ROOT / "tests/fixtures/0.1.0", ROOT / "tests/fixtures/0.2.0"
record, second = (types.SimpleNamespace(**runpy.run_path(str(each / "record.py"))) for each in (FOLDER, SECOND))
SECOND_STREAMS = json.loads((SECOND / "streams.json").read_text())

# Floats may differ by this much of one level in 255, since sums may be taken in another order.
ROUNDING = 0.02
# Where a step truncates to whole levels or casts to bfloat16, rounding can tip a value to the next, and where it takes
# the nearest pixel, to a neighbour's. This share of each row's values may be off by that, and by no more.
TIPPED_SHARE = {"randaugment": 0.02, "cifar_randaugment": 0.02, "bfloat16": 0.002}
TIPPED_LEVELS = 2  # one for each of RandAugment's two ops
# One level, in the units of the batch. Normalising divides by a deviation, of which 0.224 is the least.
LEVEL = {"simclr": 1 / 255, "deeplab": 1.0}
NORMALIZED_LEVEL = 1 / 255 / 0.224
# With these, a preset whose default was wrong for the recorded data gives what it gave.
AS_BEFORE = {"pretrained.gin": ["decode.image.exif = 'ignore'"]}


def accepts(pipe, fingerprint):
    try:
        pipe.make_input_fn("no such split", expect_fingerprint=fingerprint)
    except ginfeed.Error as error:
        return "no such split" in str(error)


def assert_close_to_recorded(image, recorded_values, sample, level, tipped_share):
    """`sample` picks from an image the values that were recorded."""
    image = image.astype(np.float32)
    is_off = ~(np.abs(sample(image) - recorded_values) <= ROUNDING * level)
    assert is_off.mean(1).max() <= tipped_share
    window = [1] * (image.ndim - 3) + [3, 3, 1]
    if is_off.any():
        assert (recorded_values >= sample(scipy.ndimage.minimum_filter(image, window)) - TIPPED_LEVELS * level).all()
        assert (recorded_values <= sample(scipy.ndimage.maximum_filter(image, window)) + TIPPED_LEVELS * level).all()


def recorded(relative):
    return json.loads((FOLDER / relative).read_text())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "kernels"), [*((name, "") for name in record.STREAMS), ("deeplab", "tensorflow"), ("cifar", "tensorflow")]
)
def test_a_stream_keeps_its_fingerprint_order_draws_labels_and_pixels_up_to_rounding(name, kernels, monkeypatch):
    if kernels:
        monkeypatch.setenv("GINFEED_KERNELS", kernels)
    monkeypatch.setattr(replay, "_real_row", lambda *_: (None, None))  # it would trace each stream again
    pipe, split = record.stream_pipeline(name), record.STREAMS[name][2]
    about, arrays = recorded(f"streams/{name}.json"), np.load(FOLDER / f"streams/{name}.npz")
    assert accepts(pipe, about["fingerprint"])
    for step in record.stream_steps(name):
        batch = pipe.batch_at(split, step)
        assert record.forms(batch) == about["forms"]
        assert record.draws(pipe, split, step) == about["draws"][str(step)]
        now, then = record.kept(batch), {field: arrays[f"{step}/{field}"] for field in batch}
        del now["image"]
        tolerances = LEVEL.get(name, NORMALIZED_LEVEL), TIPPED_SHARE.get(name, 0)
        assert_close_to_recorded(
            batch["image"], then.pop("image"), lambda image: record.kept({"image": image})["image"], *tolerances
        )
        assert_same(now, then)


@pytest.mark.parametrize(("files", "fingerprint"), recorded("configs/fingerprints.json").items())
def test_a_preset_and_its_saved_config_keep_their_fingerprint(files, fingerprint):
    saved, data = FOLDER / "configs" / files.split()[-1].rpartition("/")[2], record.data_for(files)
    assert accepts(ginfeed.load(*files.split(), data=data), fingerprint)
    assert accepts(ginfeed.load(saved, data=data), fingerprint)
    assert not accepts(ginfeed.load(saved, data=data, seed=1), fingerprint)


def test_a_saved_config_dict_keeps_its_fingerprint():
    pipe = ginfeed.load(bindings=recorded("configs/simclr.json"), data=record.data_for("simclr.gin"))
    assert accepts(pipe, recorded("configs/fingerprints.json")["simclr.gin"])


@pytest.mark.slow
@pytest.mark.parametrize("name", record.PACKS)
def test_a_pack_keeps_its_fingerprint_and_gives_the_same_bytes(name):
    pipe = record.pack_pipeline(name)
    assert accepts(pipe, recorded("packs/fingerprints.json")[name])
    assert_same(pipe.batch_at("train", 0, training=False), dict(np.load(FOLDER / f"packs/{name}.npz")))


@pytest.mark.parametrize("source", record.INDEXED)
@pytest.mark.parametrize("is_local", [False, True], ids=["remote", "local"])
def test_an_index_is_used_and_not_built_again(source, is_local, tmp_path, monkeypatch):
    monkeypatch.setenv("GINFEED_CACHE", str(shutil.copytree(FOLDER / "cache", tmp_path / "cache")))
    indexes = tmp_path / "cache/records-1"
    shard = record.copy_shard(source, f"{tmp_path if is_local else record.IN_MEMORY}/{source}")
    for name, content in record.local_indexes(source, shard).items() if is_local else ():
        (indexes / name).write_bytes(content)

    def files_written_by_opening():
        before = {(path, path.stat().st_ino) for path in indexes.iterdir()}
        now, then = record.open_shard(source, shard), recorded("indexes.json")[source]
        assert (now["examples"], now["classes"]) == (then["examples"], then["classes"])
        assert accepts(ginfeed.load(data=f"{source}:{shard}", batch_size=1), then["fingerprint"])
        return {(path, path.stat().st_ino) for path in indexes.iterdir()} - before

    assert {path.suffix for path, _ in files_written_by_opening()} <= {".members"}  # 0.1.0's may count metadata
    for path in indexes.iterdir():  # had they been refused, it would have shown
        path.write_bytes(path.read_bytes() + b"damage")
    assert len(files_written_by_opening()) == len(record.INDEXED[source][1])


@pytest.mark.slow
def test_the_report_of_check_keeps_its_keys_and_findings():
    now, then = record.check_report(), recorded("check.json")

    def stable(report):  # the wording may change
        return sorted((finding["level"], finding["kind"], finding["where"]) for finding in report["findings"])

    assert stable(now) == stable(then)
    assert all(finding.keys() >= then["findings"][0].keys() for finding in now["findings"])
    assert all(now[key] == value for key, value in then.items() if key != "findings")


def same_evaluation(name, other):
    """Whether two recordings hold one evaluation batch. An overlay changes only training, so its preset checks that."""
    first, then = (np.load(SECOND / f"streams/{each.replace('/', '-')}.npz") for each in (name, other))
    return all(np.array_equal(first[key], then.get(key)) for key in first if key.startswith("eval/"))


def assert_as_recorded(name, pipe, fields=None):
    arrays = np.load(SECOND / f"streams/{name.replace('/', '-')}.npz")
    for mode, forms in SECOND_STREAMS[name]["forms"].items():
        if mode == "eval" and name.startswith("augment/") and same_evaluation(name, second.files_of(name)[0]):
            continue
        batch = pipe.batch_at("train", second.STEP) if mode == "train" else pipe.batch_at("train", 0, training=False)
        if mode == "eval" and "image_corners" not in forms:  # detection's evaluation has gained it
            batch.pop("image_corners", None)
        assert second.forms(batch) == forms
        for field, now in second.kept(batch).items():
            then = arrays[f"{mode}/{field}"]
            if fields and field not in fields:
                continue
            if field == "image" or field.endswith("_image"):
                level = 1.0 if np.abs(then).max() > 50 else NORMALIZED_LEVEL if then.min() < 0 else 1 / 255
                assert_close_to_recorded(batch[field], then, lambda x: second.kept({"": x})[""], level, 0.02)
            elif now.dtype.kind == "f":
                np.testing.assert_allclose(now, then, atol=1e-4, err_msg=field)
            else:
                np.testing.assert_array_equal(now, then, err_msg=field)


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in SECOND_STREAMS if not name.endswith(".gin")])
def test_each_source_order_and_pack_of_the_second_release_keeps_its_fingerprint_and_batch(name):
    pipe, is_corrected = second.source_pipeline(name), name == "order_balanced"
    assert accepts(pipe, SECOND_STREAMS[name]["fingerprint"]) != is_corrected
    assert_as_recorded(name, pipe, ["index", "label"] if is_corrected else None)


@pytest.mark.slow
@pytest.mark.parametrize("preset", [name for name in SECOND_STREAMS if name.endswith(".gin")])
def test_each_preset_of_the_second_release_keeps_its_batches(preset):
    assert_as_recorded(preset, second.preset_pipeline(preset, *AS_BEFORE.get(preset, ())))


@pytest.mark.parametrize("preset", [name for name in presets() if second.saved_config(name).exists()])
def test_each_preset_of_the_second_release_and_its_saved_config_keep_their_fingerprint(preset):
    if preset.startswith("data/"):  # test_released_layouts.py has their data
        assert ginfeed.load(second.saved_config(preset)).config_str()
        return
    fingerprint = SECOND_STREAMS[preset]["fingerprint"]
    assert accepts(second.preset_pipeline(preset, *AS_BEFORE.get(preset, ())), fingerprint)
    assert accepts(ginfeed.load(second.saved_config(preset), data=second.settings_of(preset)[0]), fingerprint)


def test_a_pytorch_loader_goes_on_from_its_state_of_the_second_release():
    stored, loader = json.loads((SECOND / "torch_state.json").read_text()), second.torch_loader()
    loader.load_state_dict(stored["state"])
    assert next(iter(loader))["index"].tolist() == stored["next_index"]


def corrected_runs(root):
    """By name: the arguments of `load` for a run whose batches were wrong, and the binding that keeps them."""
    wide = {"train/images/a.png": encoded(photo(10, 30)), "train/masks/a.png": encoded(np.ones([10, 30], np.uint8))}
    turned_photo = {"train/a/a.jpg": encoded(photo(), "JPEG", exif=turned(3))}
    return {
        "exif": (["pretrained.gin"], write(root / "turned", turned_photo), "decode.image.exif"),
        "evaluation": (["segmentation.gin"], write(root / "wide", wide), "EVAL_SIZE"),
        "mosaic": (["yolo.gin"], second.YOLO, "mix.mosaic.max_aspect"),
        "crowds": (["detection.gin"], f"coco:{write_coco(root / 'coco')}", None),
    }


@pytest.mark.parametrize(("name", "fingerprint"), json.loads((SECOND / "corrected.json").read_text()).items())
def test_the_fingerprint_of_a_corrected_stream_is_refused_with_the_way_to_finish_its_run(tmp_path, name, fingerprint):
    files, data, binding = corrected_runs(tmp_path)[name]
    with pytest.raises(ginfeed.ConfigError, match="this release corrects") as refusal:
        ginfeed.load(*files, data=data).iterate("train", expect_fingerprint=fingerprint)
    if binding:
        assert accepts(ginfeed.load(*files, data=data, bindings=advised_line(refusal.value, binding)), fingerprint)
