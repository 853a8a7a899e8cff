"""Images with no mask file, and with several."""

import numpy as np
import pytest
from annotation_support import masks_of
from file_support import encoded, photo, write
from folder_support import advised
from PIL import Image

import ginfeed

LEFT, RIGHT = (np.pad(np.full([8, 6], 255, np.uint8), [(4, 12), sides]) for sides in [(2, 24), (20, 6)])
PHOTO, THRESHOLD = encoded(photo()), "decode.mask.threshold = 128"


def lines_of(error):
    return [f"source.folder.{name} = {value!r}" for name, value in advised(error.value).items()]


def defects(root):
    """Only the faulty parts of the test set have masks."""
    photos = dict.fromkeys(
        ["train/good/000.png", "test/good/000.png", "test/crack/000.png", "test/dent/000.png"], PHOTO
    )
    masks = {f"ground_truth/{name}/000_mask.png": encoded(x) for name, x in {"crack": LEFT, "dent": RIGHT}.items()}
    return write(root, photos | masks)


def test_the_advice_for_masks_of_only_some_images_fills_the_others(tmp_path):
    with pytest.raises(ginfeed.DataError) as error:
        masks_of(defects(tmp_path), THRESHOLD, split="test")
    expected = {"good/000.png": 0 * LEFT, "crack/000.png": LEFT // 255, "dent/000.png": RIGHT // 255}
    np.testing.assert_equal(masks_of(tmp_path, THRESHOLD, *lines_of(error), split="test"), expected)
    np.testing.assert_equal(masks_of(tmp_path, THRESHOLD, *lines_of(error)), {"good/000.png": 0 * LEFT})


@pytest.mark.parametrize(
    ("line", "mode"),
    [
        (THRESHOLD, "L"),
        ("decode.mask.remap = {0: 0, 255: 1}", "L"),
        ("decode.mask.colors = {(0, 0, 0): 0, (255, 255, 255): 1}", "RGB"),
    ],
)
def test_the_missing_mask_is_an_id_whatever_the_files_hold(tmp_path, line, mode):
    write(
        tmp_path,
        {"images/a.png": PHOTO, "images/b.png": PHOTO, "masks/a.png": encoded(Image.fromarray(LEFT).convert(mode))},
    )
    found = masks_of(tmp_path, line, "source.folder.missing_mask = 255")
    np.testing.assert_equal(found, {"images/a.png": LEFT // 255, "images/b.png": np.full([24, 32], 255)})


def test_the_missing_mask_counts_in_the_fingerprint_and_hides_no_misnamed_file(tmp_path):
    def load(fill):
        return ginfeed.load("segmentation.gin", data=tmp_path, bindings=[f"source.folder.missing_mask = {fill}"])

    write(tmp_path, {"images/a.png": PHOTO, "images/b.png": PHOTO, "masks/a.png": encoded(LEFT // 255)})
    assert load(0).fingerprint != load(255).fingerprint
    write(tmp_path, {"masks/B.png": encoded(LEFT // 255)})
    with pytest.raises(ginfeed.DataError, match=r"images/b\.png has no mask.*masks/B\.png belongs to no image"):
        load(0).info("train")


def lesions(root):
    """One mask is of single bits, and one has alpha, as drawing programs save them."""
    forms = {"_mask": Image.fromarray(LEFT).convert("1"), "_mask_1": Image.fromarray(RIGHT).convert("RGBA")}
    files = {f"benign/b (1){end}.png": encoded(image) for end, image in forms.items()}
    files |= {"benign/b (2)_mask.png": encoded(RIGHT), "normal/n (1)_mask.png": encoded(0 * LEFT)}
    return write(root, files | dict.fromkeys(["benign/b (1).png", "benign/b (2).png", "normal/n (1).png"], PHOTO))


@pytest.mark.parametrize(
    "lines", [[], ["source.folder.patterns = {'image': '*/{name}.png', 'mask': '*/{name}_mask.png'}"]]
)
def test_the_advice_for_several_masks_of_one_image_joins_them(tmp_path, lines):
    with pytest.raises(ginfeed.DataError) as error:
        masks_of(lesions(tmp_path), THRESHOLD, *lines)
    expected = {
        "benign/b (1).png": (LEFT | RIGHT) // 255,
        "benign/b (2).png": RIGHT // 255,
        "normal/n (1).png": 0 * LEFT,
    }
    np.testing.assert_equal(masks_of(tmp_path, THRESHOLD, *lines_of(error)), expected)


def test_each_file_of_a_mask_counts_in_the_fingerprint(tmp_path):
    lines = ["source.folder.patterns = {'image': '*/{name}.png', 'mask': '*/{name}_mask*.png'}"]
    before = ginfeed.load("segmentation.gin", data=lesions(tmp_path), bindings=lines).fingerprint
    write(tmp_path, {"benign/b (1)_mask_1.png": encoded(RIGHT)})
    assert ginfeed.load("segmentation.gin", data=tmp_path, bindings=lines).fingerprint != before


def test_files_that_differ_in_words_are_not_joined(tmp_path):
    write(tmp_path, {"a.jpg": PHOTO, "a_classes.png": encoded(LEFT), "a_instances.png": encoded(LEFT)})
    with pytest.raises(ginfeed.DataError, match="both the mask of the same image"):
        masks_of(tmp_path, "source.folder.patterns = {'image': '{name}.jpg', 'mask': '{name}_*.png'}")
