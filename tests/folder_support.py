"""Helpers for the tests of `folder:`, which make up trees of files and look at how they are paired."""

import ast
import re

import numpy as np
from file_support import encoded, photo, write

from ginfeed.registry.sources.files import folder

MASK_MARKS = r"(?i)mask|label|ann|gt|manual|segmentation|twin"
XML = (
    "<annotation><size><width>8</width><height>8</height></size><object><name>{}</name><difficult>1</difficult>"
    "<bndbox><xmin>2</xmin><ymin>3</ymin><xmax>6</xmax><ymax>7</ymax></bndbox></object></annotation>"
)


def tree(root, *paths):
    """Writes paths such as `{a,b}/1.jpg`, where equal braces take the same word. A box file holds one box."""
    contents = {".txt": "0 0.5 0.5 0.5 0.5\n", ".xml": XML.format("cat")}
    names = [name for path in paths for name in _expanded(path)]
    return write(root, {name: contents.get(name[-4:], name).encode() for name in names})


def pictures(root, *paths):
    """As `tree`, with photos that can be decoded. Files are masks if their names have `MASK_MARKS`."""
    mask, files = np.pad(np.ones([8, 8], np.uint8), [(8, 8), (12, 12)]), {}
    for seed, name in enumerate(name for path in paths for name in _expanded(path)):
        is_mask = re.search(MASK_MARKS, name) and not name.endswith(".jpg")
        form = {"jpg": "JPEG", "tif": "TIFF"}.get(name[-3:], name[-3:].upper())
        if form in ("JPEG", "TIFF", "PNG", "GIF"):
            files[name] = encoded(mask if is_mask else photo(seed=seed), form)
    return write(tree(root, *paths), files)


def _expanded(path):
    if not (braces := re.search(r"\{([^{}]*)\}", path)):
        return [path]
    return [name for word in braces[1].split(",") for name in _expanded(path.replace(braces[0], word))]


def examples(root, fields=("image", "label", "mask"), **parameters):
    """For each split, a sorted line for each example: its files, and then its class."""
    source, found = folder(str(root), **parameters), {}
    for name in source.splits:
        split = source.open(name, fields)
        lines = [split.describe(index).replace(f"{root}/", "").replace(" with ", " ") for index in range(len(split))]
        if (labels := split.labels()) is not None:
            lines = [f"{line} {source.class_names[label]}" for line, label in zip(lines, labels, strict=True)]
        found[name] = sorted(lines)
    return found


def advised(message):
    """The first patterns that a message suggests, with the lines that follow, as parameters of `folder`."""
    return all_advised(message)[0]


def all_advised(message):
    blocks = re.findall(r"source\.folder\.patterns = .*(?:\n  source\.folder\..*)*", str(message))
    return [
        {name: ast.literal_eval(text) for name, text in re.findall(r"folder\.(\w+) = (.*)", each)} for each in blocks
    ]
