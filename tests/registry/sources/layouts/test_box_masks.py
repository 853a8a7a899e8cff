"""`boxes_mask` from `coco:` and `yolo:`."""

import io
import logging
import re

import numpy as np
import pytest
from annotation_support import at_once, coco_document, coco_mask, write_coco
from file_support import encoded, photo, write
from hypothesis import given
from hypothesis import strategies as st
from kernel_support import seeds
from PIL import Image
from record_support import fetch

import ginfeed
from ginfeed.registry.codecs import instance_masks, mask_strings
from ginfeed.registry.kernels import mask_bits
from ginfeed.registry.sources.files import coco, yolo
from ginfeed.registry.sources.formats import coco_masks

FIELDS = ["image", "boxes", "boxes_label", "image_id", "boxes_mask"]
SIZE = (24, 32)
SEGMENTATIONS = [
    [[1, 2, 11, 2, 11, 7], [1.5, 4, 4, 7, 1, 7.25]],
    {"size": [24, 32], "counts": [102, 12, 12, 5, 637]},
    {"size": [24, 32], "counts": "Z?>:00Lb6"},
]
TRIANGLE = b"1 .125 .25 .75 .25 .5 .875\n"


def document_with(segmentations):
    document = coco_document()
    for entry, segmentation in zip(document["annotations"], segmentations, strict=False):
        entry["segmentation"] = segmentation
    return document


def write_yolo(root, labels):
    files = {"data.yaml": b"names: [cat, dog]\nval: images\ntrain: images\n", "labels/a.txt": labels}
    return write(root, files | {f"images/{name}.png": encoded(photo()) for name in "ab"})


def masks_in(source):
    """The masks of each image, from the image with the fewest to the one with the most."""
    split = source.open("val", FIELDS)
    rows = sorted((fetch(split, index)["boxes_mask"] for index in range(len(split))), key=len)
    return [mask_bits.unpack(instance_masks.decode(row, SIZE, 3), 3).numpy()[: len(row)] for row in rows]


def advised(error):
    """The keywords of the binding that an error gives."""
    return dict(re.findall(r"bind source\.\w+\.(\w+) = '(\w+)'", str(error.value)))


def test_coco_streams_the_masks_of_pycocotools_beside_their_boxes(tmp_path):
    bindings = {"IMAGE_SIZE": 32, "MAX_BOXES": 2, "EXTRA_FIELDS": ["image_id", "boxes_mask"]}
    root = write_coco(tmp_path, document_with(SEGMENTATIONS))
    batch = ginfeed.load("detection.gin", data=root, batch_size=4, bindings=bindings).batch_at("validation", 0)
    found = dict(zip(batch["image_id"][:3].tolist(), batch["boxes_mask"][:3], strict=True))
    polygons, crowd, compressed = (np.pad(coco_mask(each, SIZE), [(0, 8), (0, 0)]) for each in SEGMENTATIONS)
    none = np.zeros([32, 32])
    np.testing.assert_equal(found, {10: np.stack([crowd, none]), 20: np.stack([none] * 2), 30: [polygons, compressed]})


@pytest.mark.parametrize("exif", ["apply", "ignore"])
def test_masks_are_in_the_frame_of_their_boxes_in_a_turned_jpeg(tmp_path, exif):
    """As stored, the image is 24 by 32. The annotations are for the image as the decoder gives it."""
    size, tags, file = SIZE[::-1] if exif == "apply" else SIZE, Image.Exif(), io.BytesIO()
    tags[0x0112], pixels = 6, np.zeros([*size, 3], np.uint8)
    pixels[:8, 8:16] = 255
    Image.fromarray(np.rot90(pixels) if exif == "apply" else pixels).save(file, "JPEG", exif=tags)
    rle = {"size": list(size), "counts": [8 * size[0], *[8, size[0] - 8] * 7, 8, 768 - 15 * size[0] - 8]}
    document = document_with([[[8, 0, 16, 0, 16, 8, 8, 8]], rle, rle])
    document["images"] = [{"id": 30, "file_name": "a.jpg"}]
    document["annotations"] = [entry | {"image_id": 30, "bbox": [8, 0, 8, 8]} for entry in document["annotations"]]
    root = write(write_coco(tmp_path, document), {"val2017/a.jpg": file.getvalue()})
    bindings = {"IMAGE_SIZE": 32, "MAX_BOXES": 3, "EXTRA_FIELDS": ["boxes_mask"], "decode.image.exif": exif}
    example = at_once(ginfeed.load("detection.gin", data=root, bindings=bindings | {"NORMALIZE": []}), "val")
    np.testing.assert_array_equal(example["boxes_mask"], [example["image"][..., 0] > 200] * 3)
    assert (example["boxes"].tolist(), example["boxes_mask"][0, :8, 8:16].sum()) == ([[8, 0, 16, 8]] * 3, 64)


def test_an_rle_of_another_size_is_a_bad_record(tmp_path):
    root = write_coco(tmp_path, document_with([{"size": [32, 24], "counts": [5, 763]}]))
    bindings = {"IMAGE_SIZE": 32, "MAX_BOXES": 2, "EXTRA_FIELDS": ["boxes_mask"]}
    with pytest.raises(
        ginfeed.DataError, match=r"30\.png.* RLE mask .*\[32 24\], and the image has \[24 32\].* = 'ignore'"
    ):
        ginfeed.load("detection.gin", data=root, batch_size=3, bindings=bindings).batch_at("val", 0)


@given(size=st.tuples(st.integers(1, 300), st.integers(1, 300)), seed=seeds, changes=st.integers(0, 40))
def test_compressed_rle_matches_pycocotools(size, seed, changes):
    places = np.unique(np.random.default_rng(seed).integers(size[0] * size[1], size=changes))
    plain = {"size": list(size), "counts": np.diff([0, *places, size[0] * size[1]]).tolist()}
    text = pytest.importorskip("pycocotools.mask").frPyObjects(plain, *size)["counts"].decode()
    assert coco_masks.encode(plain | {"counts": text}) == mask_strings.encode_rle(plain["counts"], *size)


@given(
    st.recursive(
        st.none() | st.integers() | st.floats() | st.text("0:?Lo~é", max_size=9),
        lambda inner: st.lists(inner, max_size=6) | st.fixed_dictionaries({"counts": inner, "size": st.just([2, 5])}),
    )
)
def test_any_json_is_a_mask_or_is_refused_with_what_it_must_be(segmentation):
    try:
        assert isinstance(coco_masks.encode(segmentation), bytes)
    except ValueError as error:
        assert re.search("must|may", str(error))


def test_a_bare_polygon_and_counts_with_a_point_are_read():
    assert coco_masks.encode([1, 2, 11, 2, 11, 7]) == coco_masks.encode([[1, 2, 11, 2, 11, 7], []]) != b""
    assert coco_masks.encode({"size": [2.0, 2], "counts": [1.0, 3]}) == mask_strings.encode_rle([1, 3], 2, 2)


@pytest.mark.parametrize(
    ("segmentation", "message"),
    [
        ("mask.png", "list of polygons"),
        ([[1, 2, 3, 4, 5, 6, 7]], "a y for each x"),
        ([[[1, 2], [3, 4], [5, 6]]], "list of numbers"),
        ([[1, 2, 3, 4, 5, float("nan")]], "must lie within"),
        ({"counts": [768]}, r"\[height, width\]"),
        ({"size": [24, 32], "counts": [5, 5]}, "add up to 24 by 32 pixels, and not to 10"),
        ({"size": [24, 32], "counts": [769, -1]}, "negative"),
        ({"size": [24, 32], "counts": "b'Z?>:00Lb6'"}, "decoded as ASCII"),
    ],
)
def test_a_malformed_segmentation_is_an_error_only_for_those_who_ask_for_masks(tmp_path, segmentation, message):
    source = coco(str(write_coco(tmp_path, document_with([SEGMENTATIONS[0], segmentation]))), missing_masks="box")
    with pytest.raises(ginfeed.DataError, match=rf"annotations\[1\] \(id 101\): 'segmentation' is .*{message}"):
        source.open("val", FIELDS)
    assert len(source.open("val", FIELDS[:-1])) == 3


@pytest.mark.parametrize("segmentation", [None, [], [[]], [[1, 2, 3, 4]], {}])
def test_an_annotation_with_no_mask_is_an_error_whose_advice_fills_its_box(tmp_path, segmentation):
    root = str(write_coco(tmp_path, document_with([segmentation])))
    with pytest.raises(ginfeed.DataError, match=r"annotations\[0\] \(id 100\).* 1 of 3") as error:
        coco(root).open("val", FIELDS)
    expected = np.pad(np.ones([5, 10]), [(2, 17), (1, 21)])
    np.testing.assert_array_equal(masks_in(coco(root, **advised(error)))[2][0], expected)


def test_yolo_gives_polygons_and_a_line_with_only_a_box_is_an_error_whose_advice_fills_it(tmp_path):
    root = str(write_yolo(tmp_path, TRIANGLE + b"0 .25 .5 .5 .5\n"))
    with pytest.raises(ginfeed.DataError, match=r"a\.txt, line 2, .* no polygon") as error:
        yolo(root).open("val", FIELDS)
    none, masks = masks_in(yolo(root, **advised(error)))
    triangle, box = coco_mask([[4, 6, 24, 6, 16, 21]], SIZE), np.pad(np.ones([12, 16]), [(6, 6), (0, 16)])
    np.testing.assert_equal([len(none), masks], [0, np.stack([triangle, box])])


def test_masks_count_in_the_identity_only_if_they_are_read(tmp_path):
    cocos = [coco(str(write_coco(tmp_path / f"c{x}", document_with([[[0, 0, x, 0, 4, 4]]])))) for x in (2, 3)]
    yolos = [yolo(str(write_yolo(tmp_path / x, TRIANGLE.replace(b".5", x.encode())))) for x in ("0.4", "0.6")]
    for first, second in (cocos, yolos):
        assert first.identity_with(FIELDS) != second.identity_with(FIELDS)
        assert first.identity_with(FIELDS[:-1]) == first.identity() == second.identity()


def test_masks_that_are_not_asked_for_are_mentioned_and_not_parsed(tmp_path, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG, "ginfeed")
    coco(str(write_coco(tmp_path / "asked"))).open("val", FIELDS)
    assert "segmentation" not in caplog.text
    monkeypatch.delattr(coco_masks, "encode")
    source = coco(str(write_coco(tmp_path / "not")))
    source.identity_with(FIELDS[:-1])
    assert "boxes_mask" not in fetch(source.open("val", FIELDS[:-1]), 0)
    assert "add 'boxes_mask' to EXTRA_FIELDS" in caplog.text


def test_masks_of_a_file_that_changed_after_its_boxes_were_read_are_refused(tmp_path):
    source, document = coco(str(write_coco(tmp_path))), coco_document()
    source.open("val", FIELDS[:-1])
    write_coco(tmp_path, document | {"annotations": document["annotations"][::-1]})
    with pytest.raises(ginfeed.DataError, match="has changed"):
        source.open("val", FIELDS)
