"""Parses Pascal VOC's annotations: an XML file for each image."""

import functools
import itertools
import math
import re
import reprlib
from collections.abc import Sequence
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

import numpy as np

from ginfeed.registry.core.errors import DataError
from ginfeed.registry.core.fields import ANNOTATED_SIZE
from ginfeed.registry.core.notices import Notice
from ginfeed.registry.core.text import nfc
from ginfeed.registry.sources import columns, storage
from ginfeed.registry.sources.formats.annotation_cache import Parsed
from ginfeed.registry.sources.manifest import box_columns
from ginfeed.registry.sources.rules import box_formats

_MAX_COORDINATE = 1e9  # pixels
_MAX_DEPTH = 32
_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_TRUTH = {"": False, "0": False, "false": False, "unspecified": False, "1": True, "true": True}
_READ_TAGS = {"name", "bndbox", "difficult"}
_DECLARED_ENCODING = re.compile(rb"""<\?xml[^>]*encoding=["']([\w-]+)""")


def parse(root: str, paths: Sequence[str]) -> Parsed:
    """A row for each file, or for '', which has no boxes. Labels count the text `names`, which is sorted."""
    counts, sizes, names, boxes, difficult = [], [], [], [], []
    unread = set[str]()
    for path in paths:
        annotation = _annotation(root + path) if path else Element("annotation")
        where = "<size>"
        objects = annotation.findall("object")  # not the <part>s within them, such as a person's hands
        try:
            sizes.append(_size(annotation))
            for number, element in enumerate(objects, 1):
                where = f"<object> {number}"
                names.append(_name(element))
                boxes.append(_box(element))
                difficult.append(_is_difficult(element))
                unread.update(child.tag for child in element if child.tag not in _READ_TAGS)
        except DataError as error:
            raise DataError(f"{root}{path}, {where}: {error}") from None
        counts.append(len(objects))
    corners = np.array(boxes, np.float64).reshape(-1, 4)
    if box_formats.are_fractions(corners):
        raise DataError(
            f"{root}{max(paths)} and the files with it: every <bndbox> lies within 0..1. VOC's are in "
            "pixels: multiply them by the size."
        )
    # VOC counts pixels from 1 and includes the last. Some tools write 0 for the image's edge.
    corners[:, :2] = np.minimum(np.maximum(corners[:, :2] - 1, 0), corners[:, 2:])
    label_of = {name: label for label, name in enumerate(sorted(set(names)))}
    per_box = {
        "boxes": corners.astype(np.float32),
        "boxes_label": np.array([label_of[name] for name in names], np.int32),
        "boxes_difficult": np.array(difficult, bool),
    }
    size_column = columns.of_array(np.array(sizes, np.int32).reshape(-1, 2))
    table = columns.table_of({**box_columns(counts, per_box), ANNOTATED_SIZE: size_column})
    tags = ", ".join(f"<{tag}>" for tag in sorted(unread)[:20])
    remarks = [Notice("unused", root, f"These tags of the XML files' objects are not read: {tags}.")] if unread else []
    return Parsed(table, {"names": list(label_of)}, remarks)


def _tree(path: str) -> Element:
    """A file's elements. Expat calls the builder with no Python between them, which is three times as fast."""

    def refuse_entities(*_: object) -> None:
        raise DataError(f"{path} declares XML entities, which are not expanded. Remove its <!DOCTYPE>.")

    builder, parser = TreeBuilder(), expat.ParserCreate(namespace_separator="}")
    parser.StartElementHandler, parser.EndElementHandler = builder.start, builder.end
    parser.CharacterDataHandler, parser.buffer_text = builder.data, True
    parser.EntityDeclHandler = parser.SkippedEntityHandler = refuse_entities
    content = storage.read_bytes(path, storage.MAX_TEXT_BYTES).lstrip()
    declared = _DECLARED_ENCODING.match(content)  # expat knows few encodings
    try:
        parser.Parse(content.decode(declared[1].decode()) if declared else content, True)
    except DataError:
        raise
    except (expat.ExpatError, ValueError, LookupError) as error:  # the last two are for wrong encodings
        raise DataError(f"Cannot read {path} as XML: {error}. Fix it, and save it as UTF-8.") from None
    return builder.close()


@functools.lru_cache
def _plain(tag: str) -> str:
    return tag.rpartition("}")[2].lower()


def _annotation(path: str) -> Element:
    """A file's top element, with all tags in lowercase and without their namespace."""
    top = _tree(path)
    level = [top]
    for _ in range(_MAX_DEPTH):
        for element in level:
            element.tag = _plain(element.tag)
        level = [child for element in level for child in element[:]]
        if not level:
            break
    else:
        raise DataError(f"{path} is nested deeper than the limit, {_MAX_DEPTH} levels. Is it the right file?")
    if top.tag != "annotation":
        raise DataError(f"{path} starts with <{top.tag}>, and not Pascal VOC's <annotation>. Export it as Pascal VOC.")
    others = [child for child in top if child.tag != "object"]
    stray_tag = "object" if len(others) < len(top) else "bndbox"
    if any(element.tag in ("object", stray_tag) for child in others for element in child.iter()):
        raise DataError(f"{path} has boxes that are not in an <object> directly under <annotation>. Move them there.")
    return top


def _size(annotation: Element) -> tuple[int, int]:
    """The height and width, or zeros if the file does not tell: labelling tools write 0 when they do not know."""
    size = annotation.find("size")
    if size is None or not (_text(size, "height") and _text(size, "width")):
        return 0, 0
    height, width = (round(_number(size, side)) for side in ("height", "width"))
    return (height, width) if min(height, width) > 0 else (0, 0)


def _name(element: Element) -> str:
    name = _text(element, "name")
    if not name:
        raise DataError("it has no <name>. Add its class's, or remove the object.")
    return nfc(name)


def _box(element: Element) -> list[float]:
    found = element.findall("bndbox")
    if len(found) != 1:
        raise DataError(f"it has {len(found)} <bndbox>, and must have one. Fix or remove the object.")
    x0, y0, x1, y1 = (_number(found[0], corner) for corner in _CORNERS)
    if x1 < x0 or y1 < y0:
        raise DataError(f"its box, {x0:g}, {y0:g} to {x1:g}, {y1:g}, ends before it starts. Swap the min and the max.")
    # CVAT writes the box as it was before it was turned.
    for attribute in itertools.chain(*element.findall("attributes")):
        degrees = _number(attribute, "value") if _text(attribute, "name") == "rotation" else 0
        if degrees:
            x0, y0, x1, y1 = box_formats.around_rotated([x0 - 1, y0 - 1, x1, y1], degrees)
            x0, y0 = x0 + 1, y0 + 1
    return [x0, y0, x1, y1]


def _is_difficult(element: Element) -> bool:
    text = _text(element, "difficult").lower()
    if text not in _TRUTH:
        raise DataError(f"<difficult> is {reprlib.repr(text)}, and must be 0 or 1. Fix it.")
    return _TRUTH[text]


def _number(element: Element, tag: str) -> float:
    text = _text(element, tag)
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not abs(number) < _MAX_COORDINATE:
        found = f"is {reprlib.repr(text)}" if text else "is missing"
        raise DataError(f"<{tag}> {found}, and must be a number, such as 12 or 12.5. Fix it.")
    return number


def _text(element: Element, tag: str) -> str:
    return (element.findtext(tag) or "").strip()
