import json

import numpy as np
import pytest
from annotation_support import at_once
from file_support import encoded, write

import ginfeed
from support import noise

SIZES = [(40, 90), (77, 31), (120, 120)]
CATEGORY_IDS = [3, 17, 90]
BOXES = np.array([[[3, 5, 20, 14], [8, 2, 25, 18]]], np.float32)


@pytest.mark.parametrize(
    "lines",
    [[], ["augment.crop_or_pad.pad_at = 'center'", "Pipeline.labels = [@label.offset()]", "label.offset.by = 1"]],
)
def test_an_evaluations_own_boxes_score_an_ap_of_one(tmp_path, lines):
    coco, cocoeval = pytest.importorskip("pycocotools.coco"), pytest.importorskip("pycocotools.cocoeval")
    images = [{"id": 70 + n, "file_name": f"{n}.png", "height": h, "width": w} for n, (h, w) in enumerate(SIZES)]
    objects = [
        {
            "id": n + 1,
            "image_id": 70 + n % 3,
            "category_id": CATEGORY_IDS[n // 2],
            "bbox": [n, 2.5 * n, 9.5, 7],
            "area": 66,
            "iscrowd": 0,
        }
        for n in range(6)
    ]
    labels = {
        "images": images,
        "annotations": objects,
        "categories": [{"id": n, "name": f"c{n}"} for n in CATEGORY_IDS],
    }
    files = {f"val/{n}.png": encoded(noise(1, *size)[0]) for n, size in enumerate(SIZES)}
    write(tmp_path, files | {"val/_annotations.coco.json": json.dumps(labels | {"info": {}}).encode()})
    bindings = ["IMAGE_SIZE = 64", "EXTRA_FIELDS = ['image_id']", *lines]
    pipe = ginfeed.load("detection.gin", data=f"coco:{tmp_path}", batch_size=2, bindings=bindings)

    results, class_ids = [], pipe.info("val").class_ids
    for batch in pipe.iterate("val"):
        assert "image_corners" in batch
        boxes = ginfeed.restore_boxes(batch["boxes"], batch)
        for row, box in zip(*np.nonzero(batch["boxes_valid"]), strict=True):
            x0, y0, x1, y1 = boxes[row, box].tolist()
            found = {"image_id": int(batch["image_id"][row]), "category_id": class_ids[batch["boxes_label"][row, box]]}
            results.append(found | {"bbox": [x0, y0, x1 - x0, y1 - y0], "score": 1.0})
    truth = coco.COCO(str(tmp_path / "val/_annotations.coco.json"))
    scoring = cocoeval.COCOeval(truth, truth.loadRes(results), "bbox")
    scoring.evaluate(), scoring.accumulate(), scoring.summarize()
    assert scoring.stats[0] == pytest.approx(1.0)


def row_after(steps, *lines):
    data = ginfeed.from_arrays(test={"image": noise(1, 20, 30), "boxes": BOXES, "boxes_label": [[1, 2]]})
    bindings = [f"Pipeline.eval = [{steps}]", "Pipeline.fields = ['image', 'boxes']", "MAX_BOXES = 2", *lines]
    return at_once(ginfeed.load(data=data, batch_size=1, bindings=bindings), "test")


def boxed(*lines, files=(), training=False):
    data = ginfeed.from_arrays(
        train={"image": noise(4, 30, 40), "boxes": [[[4, 6, 20, 18]]] * 4, "boxes_label": [[0]] * 4}
    )
    return ginfeed.load(*files, data=data, batch_size=4, bindings=list(lines)).batch_at("train", 0, training=training)


@pytest.mark.parametrize(
    "lines",
    [
        ["Pipeline.eval = [@augment.resize()]", "resize.size = 16"],
        ["Pipeline.eval = [@augment.quarter_turn(), @augment.resize(), @augment.flip()]", "resize.size = 16"],
        [
            "Pipeline.eval = [@augment.resize_to_fit(), @augment.crop_or_pad()]",
            "resize_to_fit.longer_side = 80",
            "crop_or_pad.size = 76",
        ],
    ],
)
def test_any_geometry_of_evaluation_is_undone(lines):
    batch = boxed(*lines)
    np.testing.assert_allclose(ginfeed.restore_boxes(batch["boxes"], batch)[:, 0], [[4, 6, 20, 18]] * 4, atol=1e-3)


def test_a_training_batch_is_refused_until_it_has_its_corners():
    lines = ["IMAGE_SIZE = 64", "random_scale.max_scale = 1", "flip.probability = 1"]
    batch = boxed(*lines, files=["detection.gin"], training=True)
    with pytest.raises(ginfeed.DataError, match="add 'image_corners' to EXTRA_FIELDS"):
        ginfeed.restore_boxes(batch["boxes"], batch)
    batch = boxed(*lines, "EXTRA_FIELDS = ['image_corners']", files=["detection.gin"], training=True)
    np.testing.assert_allclose(ginfeed.restore_boxes(batch["boxes"], batch)[:, 0], [[4, 6, 20, 18]] * 4, atol=1e-3)


def test_a_mosaic_is_refused_even_with_its_corners():
    batch = boxed("IMAGE_SIZE = 64", "EXTRA_FIELDS = ['image_corners']", files=["yolo.gin"], training=True)
    with pytest.raises(ginfeed.DataError, match="mosaic"):
        ginfeed.restore_boxes(batch["boxes"], batch)


@pytest.mark.parametrize(("preset", "size"), [("segmentation.gin", (150, 250)), ("deeplab.gin", (600, 1000))])
def test_restore_size_undoes_each_preset_s_own_resize(preset, size):
    ramp = np.broadcast_to(np.arange(size[1], dtype=np.float32)[:, None], [*size, 3])
    lines = ["NORMALIZE = []", "decode.image.value_range = (0, 255)"]
    pipe = ginfeed.load(preset, data=ginfeed.from_arrays(test={"image": [ramp]}), batch_size=1, bindings=lines)
    batch = pipe.batch_at("test", 0)
    restored = ginfeed.restore_size(batch["image"][0], batch["resized_size"][0], batch["original_size"][0])
    np.testing.assert_allclose(restored[:, 1:-1], ramp[:, 1:-1], atol=0.01)


@pytest.mark.parametrize(
    ("padded", "resized"),
    [(64, (32, 64)), (512, (256, 384)), (1024, (683, 1024)), (1024, (513, 513)), (1025, (512, 692))],
)
def test_restore_size_asks_where_either_preset_could_have_given_the_sizes(padded, resized):
    with pytest.raises(ginfeed.DataError, match="align_corners=False"):
        ginfeed.restore_size(np.zeros([padded, padded]), resized, (100, 200))


def test_predictions_on_images_alone_are_restored_after_centred_padding():
    lines = ["IMAGE_SIZE = 80", "Pipeline.fields = ['image']", "augment.crop_or_pad.pad_at = 'center'"]
    data = ginfeed.from_arrays(test={"image": noise(1, 32, 40)})
    batch = ginfeed.load("detection.gin", data=data, batch_size=1, bindings=lines).batch_at("test", 0)
    np.testing.assert_allclose(ginfeed.restore_boxes([[[10, 18, 30, 38]]], batch), [[[5, 5, 15, 15]]], atol=1e-4)


def test_offset_names_the_labels_of_boxes_and_can_leave_them_alone():
    data = ginfeed.from_arrays(train={"image": noise(1, 20, 30), "label": [1], "boxes": BOXES, "boxes_label": [[0, 2]]})
    lines = ["Pipeline.labels = [@label.offset()]", "label.offset.by = -1", "NUM_CLASSES = 3"]
    with pytest.raises(ginfeed.DataError, match=r"its boxes_label \[0, 2\] is negative") as raised:
        at_once(ginfeed.load(data=data, batch_size=1, bindings=lines))
    row = at_once(ginfeed.load(data=data, batch_size=1, bindings=[*lines, str(raised.value).rpartition("bind ")[2]]))
    assert (row["label"], row["boxes_label"][:2].tolist()) == (0, [0, 2])


def test_remap_reaches_the_labels_of_valid_boxes():
    row = row_after("", "Pipeline.labels = [@label.remap()]", "label.remap.table = {1: 4, 2: 0}", "MAX_BOXES = 3")
    assert row["boxes_label"].tolist() == [4, 0, 0]
