"""The label maps of TensorFlow's Object Detection API: protobuf text such as `item { id: 1 name: 'cat' }`."""

import contextlib
import functools
import os
from collections.abc import Iterable
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

from ginfeed.registry.core.errors import DataError
from ginfeed.registry.sources import storage

EXTENSION = ".pbtxt"
MAX_BYTES = 2**22

LabelMap = dict[int, tuple[str, ...]]  # by rising id: the name to show, and any other by which records may call it

_SCHEMA = """
    name: "label_map.proto"
    message_type {
        name: "Item"
        field { name: "name" number: 1 type: TYPE_STRING label: LABEL_OPTIONAL }
        field { name: "id" number: 2 type: TYPE_INT64 label: LABEL_OPTIONAL }
        field { name: "display_name" number: 3 type: TYPE_STRING label: LABEL_OPTIONAL }
    }
    message_type { name: "LabelMap" field { name: "item" number: 1 type_name: "Item" label: LABEL_REPEATED } }
"""


def beside(shards: Iterable[str]) -> list[str]:
    """The `.pbtxt` files in the shards' folders, and in the folder above if each split has a folder of its own."""
    folders = sorted({os.path.dirname(shard) for shard in shards})
    above = {os.path.dirname(folder) for folder in folders}
    found: list[str] = []
    for folder in [*folders, *(above if len(above) == 1 < len(folders) else ())]:
        with contextlib.suppress(DataError):  # one may be allowed to read shards, and not to list them
            names = (name for name in storage.names_in(folder) if name.endswith(EXTENSION) and name[0] != ".")
            found += (storage.join(folder, name) for name in names)
    return found


def read(path: str) -> LabelMap:
    """A file's classes. An item's other parts, such as its keypoints, are passed over."""
    content = storage.read_bytes(path, MAX_BYTES)
    try:
        items = text_format.Parse(content.decode("utf-8-sig"), _message_type()(), allow_unknown_field=True).item
    except (text_format.ParseError, ValueError, RecursionError) as error:
        raise DataError(f"{path} is no label map in UTF-8 protobuf text: {str(error)[:200]}") from None
    if not items:
        raise DataError(f"{path} has no item, such as item {{ id: 1 name: 'cat' }}.")
    label_map: LabelMap = {}
    for number, item in enumerate(items, 1):
        names = tuple(filter(None, [item.display_name, item.name]))
        if not item.HasField("id") or not names:
            raise DataError(f"{path}: item {number} needs an id and a name.")
        label_map[item.id] = label_map.get(item.id, ()) + names  # the API lets several names share an id
    return dict(sorted(label_map.items()))


@functools.cache
def _message_type() -> Any:  # a class that is made at run time
    pool = descriptor_pool.DescriptorPool()
    pool.Add(text_format.Parse(_SCHEMA, descriptor_pb2.FileDescriptorProto()))
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("LabelMap"))
