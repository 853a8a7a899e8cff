"""Helpers for the tests of masks, boxes and keypoints."""

import json
import warnings

import numpy as np
import pytest
from file_support import encoded, photo, write

import ginfeed
from ginfeed.api import engine_of
from ginfeed.compiler import row_metadata
from ginfeed.compiler.planner import Planner
from ginfeed.runtime import reading


def planner_of(pipe, split="train"):
    """Unlike a loader's, it has traced nothing."""
    engine = engine_of(pipe)
    way = reading.of_stream(engine.config, engine.split(split))
    return Planner(
        engine.config,
        engine.selection(split),
        training=split == "train",
        reading=way,
        count_classes=lambda: engine.num_classes,
    )


def at_once(pipe, split="train", index=0):
    """One example through the steps in eager mode, which saves the seconds that planning and compiling take."""
    planner = planner_of(pipe, split)
    example = planner.replay(row_metadata.metadata_of(engine_of(pipe).config.seed, np.int64(index)), None)
    return {name: value.numpy() for name, value in example.items()}


def deeplab(location, *lines, preset="deeplab.gin", batch_size=1):
    bindings = ["Pipeline.order = @order.sequential()", *lines]
    return ginfeed.load(*preset.split(), data=location, batch_size=batch_size, bindings=bindings)


def ids(height, width, choices=range(5), seed=0, dtype=np.uint8):
    return np.random.RandomState(seed).choice(list(choices), (height, width)).astype(dtype)


def coco_document():
    """Three images of 24 by 32 pixels: with two boxes, with none, and with a crowd."""
    boxes = [(30, 7, [1, 2, 10, 5], 0), (10, 90, [4.5, 6, 8, 12], 1), (30, 3, [20, 10, 12, 14], 0)]
    return {
        "images": [{"id": n, "file_name": f"é{n}.png", "height": 24, "width": 32} for n in (30, 20, 10)],
        "annotations": [
            {"id": 100 + n, "image_id": image, "category_id": category, "bbox": box, "iscrowd": crowd}
            | {"keypoints": [box[0] + 1, box[1] + 2, 2, 0, 0, 0], "segmentation": [[0, 0, 1, 1, 0, 1]]}
            for n, (image, category, box, crowd) in enumerate(boxes)
        ],
        "categories": [{"id": 90, "name": "eel"}, {"id": 3, "name": "cat"}, {"id": 7, "name": "dog"}],
    }


def write_coco(root, document=None, file="annotations/instances_val2017.json", images="val2017"):
    files = {f"{images}/é{n}.png": encoded(photo(seed=n)) for n in (10, 20, 30)}
    return write(root, {**files, file: json.dumps(document or coco_document(), ensure_ascii=False).encode()})


def coco_mask(segmentation, size):
    """What pycocotools' `annToMask` gives for an image of this height and width."""
    reference = pytest.importorskip("pycocotools.coco").COCO()
    reference.imgs = {0: {"height": size[0], "width": size[1]}}
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # it is older than NumPy 2
        return reference.annToMask({"image_id": 0, "segmentation": segmentation})


def masks_of(data, *lines, split="train"):
    """The ids that a stream gives for each image, which must all have one size."""
    lines = ["Pipeline.fields = ['image', 'mask']", "Pipeline.decode = [@decode.image(), @decode.mask()]", *lines]
    pipe = ginfeed.load(data=data, batch_size=8, bindings=lines)
    (batch,) = pipe.iterate(split, training=False)
    paths = [pipe.describe(split, index).partition(" with ")[0] for index in batch["index"][batch["valid"]]]
    return {"/".join(path.split("/")[-2:]): mask[..., 0] for path, mask in zip(paths, batch["mask"], strict=False)}
