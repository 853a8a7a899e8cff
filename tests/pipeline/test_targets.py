import numpy as np
import pytest

import ginfeed

BATCH = {
    "image": np.zeros([2, 40, 80, 3], np.float32),
    "boxes": np.float32([[[8, 4, 24, 12], [0, 0, 9, 9], [0, 0, 0, 0]], [[0, 0, 0, 0]] * 3]),
    "boxes_label": np.int64([[0, 5, 0], [0, 0, 0]]),
    "boxes_valid": np.array([[True, True, False], [False] * 3]),
    "boxes_crowd": np.array([[False, True, False], [False] * 3]),
}


@pytest.fixture(params=["numpy", "torch"])
def batch(request):
    if request.param == "numpy":
        return BATCH
    tensors = {name: pytest.importorskip("torch").tensor(rows) for name, rows in BATCH.items()}
    return tensors | {"image": tensors["image"].permute(0, 3, 1, 2)}


def test_torchvision_gets_pixels_and_a_background_class(batch):
    first, second = ginfeed.to_targets(batch, "torchvision")
    assert {name: rows.tolist() for name, rows in first.items()} == {"boxes": [[8, 4, 24, 12]], "labels": [1]}
    assert type(second["boxes"]) is type(batch["boxes"]) and second["boxes"].shape == (0, 4)
    assert batch["boxes_label"][0, 0] == 0


def test_detr_gets_fractions_of_the_image_without_its_padding(batch):
    first = ginfeed.to_targets(batch, "detr")[0]
    np.testing.assert_allclose(first["boxes"], [[0.2, 0.2, 0.2, 0.2]])
    assert first["class_labels"].tolist() == [0]
    mask = batch["boxes_valid"][:, :1, None] & (batch["image"].reshape(2, 40, 80, 3)[..., 0] == 0)
    mask[:, 16:], mask[:, :, 32:] = False, False
    np.testing.assert_allclose(ginfeed.to_targets(batch | {"pixel_mask": mask}, "detr")[0]["boxes"], [[0.5] * 4])


def test_a_batch_without_boxes_is_refused():
    with pytest.raises(ginfeed.DataError, match="one list of boxes"):
        ginfeed.to_targets({"image": BATCH["image"]}, "detr")
