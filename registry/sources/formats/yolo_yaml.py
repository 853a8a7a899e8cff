"""Parses and validates the data.yaml of a YOLO data set. Nothing in it is ever run or downloaded."""

import re
from typing import NamedTuple

import yaml

from ginfeed.registry.core import notices
from ginfeed.registry.core.errors import DataError
from ginfeed.registry.sources import storage
from ginfeed.registry.sources.formats.yolo_text import MAX_CLASSES, KeypointShape

MAX_BYTES = 2**18  # LVIS, with 1,203 classes, takes an eighth of this
MAX_DEPTH = 16
SPLITS = ("train", "val", "valid", "validation", "test", "minival")
EXAMPLE = "{train: images/train, val: images/val, names: [cat, dog]}"

_NULLS = ("", "~", "null", "Null", "NULL", "None")


class DataYaml(NamedTuple):
    """What a data.yaml says, with paths as they are written."""

    file: str
    root: str  # its `path`, or ''
    splits: dict[str, list[str]]  # folders of images, or files that list images
    class_names: list[str]
    keypoint_shape: KeypointShape | None
    keypoint_pairs: list[tuple[int, int]] | None  # from `flip_idx`


class _Loader(yaml.BaseLoader):
    """Builds only text, lists and dicts, so the classes `no` and `010` keep their names. An alias is never copied."""

    _depth = 0

    def compose_node(self, parent: yaml.Node | None, index: int) -> yaml.Node | None:
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise yaml.YAMLError(f"it is nested deeper than the limit, {MAX_DEPTH} levels")
        node = super().compose_node(parent, index)
        self._depth -= 1
        if isinstance(node, yaml.MappingNode):
            seen = set()
            for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
                if key.value in seen:
                    raise yaml.YAMLError(f"line {key.start_mark.line + 1} repeats the key {key.value!r:.80}")
                seen.add(key.value)
        return node


def read(file: str) -> DataYaml:
    try:
        document = yaml.load(storage.read_bytes(file, MAX_BYTES), _Loader)
    except (yaml.YAMLError, RecursionError) as error:
        raise DataError(f"Cannot read {file} as YAML: {error}. Fix it, and save it as UTF-8.") from None
    values = {k: v for k, v in document.items() if v not in _NULLS} if isinstance(document, dict) else {}
    try:
        splits = {split: _paths(split, values.pop(split)) for split in SPLITS if split in values}
        if not any(splits.values()):
            raise DataError(
                f"it has no 'train', 'val' or 'test', only {list(values)[:20]}. Name the splits as in: {EXAMPLE}"
            )
        root = values.pop("path", "")
        if not isinstance(root, str):
            raise DataError("'path' must be one folder. Fix or remove it.")
        shape = _keypoint_shape(values.pop("kpt_shape", None))
        parsed = DataYaml(
            file=file,
            root=root.replace("\\", "/"),
            splits={split: paths for split, paths in splits.items() if paths},
            class_names=_class_names(values.pop("names", None), values.pop("nc", None)),
            keypoint_shape=shape,
            keypoint_pairs=_keypoint_pairs(values.pop("flip_idx", []), shape),
        )
    except DataError as error:
        raise DataError(f"{file}: {error}") from None
    if values:
        notices.unused(file, f"These keys are not read: {list(values)[:20]}.")
    return parsed


def _paths(split: str, value: object) -> list[str]:
    paths = value if isinstance(value, list) else [value]
    if not all(isinstance(path, str) and path and "\0" not in path for path in paths):
        raise DataError(f"'{split}' must be a folder, a .txt file that lists images, or a list of those. Fix it.")
    return [str(path).replace("\\", "/") for path in paths]


def _class_names(names: object, stated: object) -> list[str]:
    count = None if stated is None else _numbers("nc", [stated])[0]
    if names is None and count:
        return [f"class_{label}" for label in range(count)]  # as Ultralytics names them
    if isinstance(names, dict):
        by_label = dict(zip(_numbers("names", list(names)), names.values(), strict=True))
        lacking = set(range(len(names))) - by_label.keys()
        if lacking:
            raise DataError(f"'names' must count from 0 with no gap, and lacks {min(lacking)}. Add a name for it.")
        names = [by_label[label] for label in range(len(names))]
    if not isinstance(names, list) or not names or not all(isinstance(name, str) and name for name in names):
        raise DataError("'names' must give each class a name. Write it as in: names: [cat, dog]")
    if count not in (None, len(names)):
        raise DataError(f"'nc' is {count}, but 'names' has {len(names)}: {names!r:.200}. Fix 'names', or remove 'nc'.")
    return names


def _keypoint_shape(value: object) -> KeypointShape | None:
    if value is None:
        return None
    shape = _numbers("kpt_shape", value)
    if len(shape) != 2 or not 0 < shape[0] <= 1000 or shape[1] not in (2, 3):
        raise DataError("'kpt_shape' must be the number of keypoints, up to 1,000, and then 2 or 3, as in [17, 3].")
    return shape[0], shape[1]


def _keypoint_pairs(value: object, shape: KeypointShape | None) -> list[tuple[int, int]] | None:
    """None unless it gives each keypoint's mirror image. A flip of keypoints then asks for KEYPOINT_PAIRS."""
    partners = _numbers("flip_idx", value)
    if not shape or sorted(partners) != list(range(shape[0])):
        return None
    if any(partners[right] != left for left, right in enumerate(partners)):
        return None
    return [(left, right) for left, right in enumerate(partners) if left < right]


def _numbers(key: str, texts: object) -> list[int]:
    if not isinstance(texts, list):
        raise DataError(f"'{key}' must be a list, in square brackets. Fix it.")
    for text in texts:
        if not (isinstance(text, str) and re.fullmatch(r"\d{1,9}(\.0*)?", text) and float(text) <= MAX_CLASSES):
            found = f"{text!r:.80}" if isinstance(text, str) else "a list or a mapping"
            raise DataError(f"'{key}' has {found} in place of a whole number from 0 to {MAX_CLASSES:,}. Fix it.")
    return [int(float(text)) for text in texts]
