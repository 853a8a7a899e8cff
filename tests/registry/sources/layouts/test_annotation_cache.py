import json
import os

import pytest
from annotation_support import coco_document
from file_support import write

from ginfeed.registry.sources import columns
from ginfeed.registry.sources.formats import annotation_cache, box_files, coco_json, voc_xml, yolo_text
from ginfeed.registry.sources.manifest import ANNOTATION, Manifest

BOX = "<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>12</xmax><ymax>9</ymax></bndbox>"
FORMATS = {
    "a.json": (coco_json, "_parse", json.dumps(coco_document())),
    "a.txt": (yolo_text, "parse", "0 .5 .5 .12 .5\n" * 2),
    "a.xml": (voc_xml, "parse", f"<annotation><object><name>cat</name>{BOX}</object></annotation>"),
}


def read(file):
    if file.suffix == ".json":
        return coco_json.read(str(file)).manifest
    manifest = Manifest.of_images(f"{file.parent}/", columns.of_texts(["a.png"]))
    manifest = manifest.with_columns({ANNOTATION: columns.of_texts([file.name])})
    return box_files.read_voc(manifest)[0] if file.suffix == ".xml" else box_files.read_yolo(manifest)


@pytest.mark.parametrize("name", FORMATS)
def test_a_file_is_parsed_again_only_if_it_or_the_cache_has_changed(tmp_path, monkeypatch, name):
    module, function, text = FORMATS[name]
    parse, calls, file = getattr(module, function), [], write(tmp_path, {name: text.encode()}) / name
    monkeypatch.setattr(module, function, lambda *arguments: calls.append(1) or parse(*arguments))
    monkeypatch.setenv("GINFEED_CACHE", str(tmp_path / "cache"))

    def boxes():
        return read(file).values("boxes").tolist()

    first, before = boxes(), file.stat()
    assert (boxes(), len(calls)) == (first, 1)
    (entry,) = (tmp_path / "cache").rglob("*.annotations")
    entry.write_bytes(entry.read_bytes()[:-1] + b"x")
    assert (boxes(), len(calls)) == (first, 2)
    monkeypatch.setattr(annotation_cache, "FORMAT", annotation_cache.FORMAT + 1)
    assert (boxes(), len(calls)) == (first, 3)
    file.write_text(text.replace("12", "11"))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))  # the size and the time are as they were
    assert boxes() != first


def test_a_notice_is_given_at_every_start(tmp_path, caplog):
    caplog.set_level("INFO", "ginfeed")
    write(tmp_path, {"a.txt": b"0 0 0 1 0 1 1"})
    for _ in range(2):
        read(tmp_path / "a.txt")
    assert caplog.text.count("Each polygon") == 2
