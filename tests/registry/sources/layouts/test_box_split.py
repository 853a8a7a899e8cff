import json

import numpy as np
import pytest
from annotation_support import at_once
from file_support import encoded, turned, write
from PIL import Image, ImageOps

import ginfeed
from ginfeed.registry.sources.files import coco

BINDINGS = ["Pipeline.fields = ['image', 'boxes']", "MAX_BOXES = 1"]


def annotated(root, form, orientation, *, is_upright):
    """Writes a JPEG with a white box, annotated where Pillow shows it or where it is stored. Returns the bindings."""
    (pixels := np.zeros([32, 64], np.uint8))[8:16, 8:40] = 255
    write(root, {"train/a.jpg": encoded(pixels, "JPEG", exif=turned(orientation))})
    with Image.open(root / "train/a.jpg") as stored:
        shown = (ImageOps.exif_transpose(stored) if is_upright else stored).point(lambda level: level > 127)
    (x0, y0, x1, y1), (width, height) = shown.getbbox(), shown.size
    if form == "yolo":
        line = f"0 {(x0 + x1) / 2 / width} {(y0 + y1) / 2 / height} {(x1 - x0) / width} {(y1 - y0) / height}"
        write(root, {"train/a.txt": line.encode(), "data.yaml": b"train: train\nnc: 1"})
        return BINDINGS
    if form == "coco":
        document = {
            "images": [{"id": 1, "file_name": "a.jpg", "width": width, "height": height}],
            "annotations": [{"image_id": 1, "category_id": 1, "bbox": [x0, y0, x1 - x0, y1 - y0]}],
            "categories": [{"id": 1, "name": "a"}],
        }
        write(root, {"train.json": json.dumps(document).encode()})
        return BINDINGS
    size = f"<size><width>{width}</width><height>{height}</height></size>"
    box = f"<bndbox><xmin>{x0 + 1}</xmin><ymin>{y0 + 1}</ymin><xmax>{x1}</xmax><ymax>{y1}</ymax></bndbox>"
    write(root, {"train/a.xml": f"<annotation>{size}<object><name>a</name>{box}</object></annotation>".encode()})
    return [*BINDINGS, "source.folder.patterns = {'image': '{split}/{name}.jpg', 'boxes': '{split}/{name}.xml'}"]


@pytest.mark.parametrize("form", ["coco", "yolo", "voc"])
@pytest.mark.parametrize(("orientation", "exif"), [(3, "apply"), (6, "apply"), (6, "ignore")])
def test_boxes_agree_with_the_pixels_of_a_turned_jpeg(tmp_path, form, orientation, exif):
    bindings = [*annotated(tmp_path, form, orientation, is_upright=exif == "apply"), f"decode.image.exif = {exif!r}"]
    example = at_once(ginfeed.load(data=tmp_path, batch_size=1, bindings=bindings))
    assert example["boxes"].tolist() == [list(Image.fromarray(example["image"][..., 0] > 127).getbbox())]


def test_boxes_that_a_classifier_leaves_unread_are_warned_of(tmp_path, caplog):
    annotated(tmp_path, "coco", 1, is_upright=True)
    coco(str(tmp_path)).open("train", ["image", "boxes"])
    assert not caplog.text
    coco(str(tmp_path)).open("train", ["image", "label"])
    assert "load 'detection.gin'" in caplog.text
