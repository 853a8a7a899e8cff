"""`ginfeed.json`, the manifest that `ginfeed pack` writes beside its TFRecord shards."""

import dataclasses
import json
import uuid
from collections.abc import Callable, Mapping, Sequence

import tensorflow as tf

from ginfeed.registry.core.errors import DataError
from ginfeed.registry.sources import storage

FILE_NAME = "ginfeed.json"
FORMAT = 1


@dataclasses.dataclass(frozen=True)
class PackManifest:
    """The splits, classes and default parameters of a folder of shards.

    Write one with `complete=False` before the first shard, and the whole one after the last.
    """

    complete: bool
    splits: Mapping[str, Sequence[str]] = dataclasses.field(default_factory=dict)  # relative to the folder
    features: Mapping[str, str | None] = dataclasses.field(default_factory=dict)
    class_names: Sequence[str] | None = None
    class_ids: Sequence[int] | None = None
    num_classes: int | None = None
    max_labels: int | None = None
    num_keypoints: int | None = None
    keypoint_pairs: Sequence[Sequence[int]] | None = None
    num_records: Mapping[str, int] = dataclasses.field(default_factory=dict)  # by the shard's name in `splits`
    tile_counts: Mapping[str, Sequence[int]] = dataclasses.field(default_factory=dict)  # by split: see `Split`

    def write(self, folder: str) -> None:
        temporary = f"{folder}/.{FILE_NAME}.{uuid.uuid4().hex}"
        with tf.io.gfile.GFile(temporary, "w") as file:
            file.write(json.dumps({"format": FORMAT, **dataclasses.asdict(self)}, indent=1) + "\n")
        tf.io.gfile.rename(temporary, f"{folder}/{FILE_NAME}", overwrite=True)

    @classmethod
    def read(cls, folder: str) -> "PackManifest | None":
        """The folder's manifest, or None if it has none. An unfinished, newer or damaged one is a `DataError`."""
        path = f"{folder}/{FILE_NAME}"
        if not storage.is_folder(folder) or not storage.exists(path):
            return None
        try:
            document = json.loads(storage.read_bytes(path))
        except (ValueError, RecursionError) as error:
            raise DataError(f"Cannot read {path}: {error}. Pack the data again.") from None
        if not isinstance(document, dict) or not _is_count(document.get("format")):
            raise DataError(f"{path} states no format, so it is not a manifest. Pack the data again, or remove it.")
        if document["format"] > FORMAT:
            raise DataError(
                f"{path} has format {document['format']}, and this ginfeed reads {FORMAT}. Upgrade ginfeed."
            )
        if document.get("complete") is not True:
            raise DataError(f"{path}: packing was interrupted or is still running. Let it finish, or pack again.")
        given = {name: document[name] for name in _CHECKS if document.get(name) is not None}
        wrong = [name for name in ("splits", *given) if not _CHECKS[name](given.get(name))]
        if wrong:
            raise DataError(f"{path}: '{wrong[0]}' is missing or malformed. Pack the data again.")
        manifest = cls(complete=True, **given)
        if manifest.class_names is not None and manifest.num_classes not in (None, len(manifest.class_names)):
            raise DataError(f"{path}: 'num_classes' is not the number of 'class_names'. Fix one of them.")
        return manifest


def is_unfinished(folder: str) -> bool:
    """Whether the folder holds a pack that was interrupted, or is still running."""
    try:
        return json.loads(storage.read_bytes(f"{folder}/{FILE_NAME}"))["complete"] is False
    except (ValueError, LookupError, TypeError, RecursionError, DataError):
        return False


def _is_count(value: object) -> bool:
    return type(value) is int and value > 0


def _is_counts(value: object) -> bool:
    return isinstance(value, list) and all(map(_is_count, value))


def _is_pair(value: object) -> bool:
    return isinstance(value, list) and list(map(type, value)) == [int, int]


def _is_strings(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(name, str) for name in value)


_CHECKS: dict[str, Callable[[object], bool]] = {
    "splits": lambda value: isinstance(value, dict) and bool(value) and all(map(_is_strings, value.values())),
    "features": lambda value: isinstance(value, dict) and all(isinstance(key, str | None) for key in value.values()),
    "class_names": _is_strings,
    "class_ids": lambda value: isinstance(value, list) and all(type(each) is int for each in value),
    "num_classes": _is_count,
    "max_labels": _is_count,
    "num_keypoints": _is_count,
    "keypoint_pairs": lambda value: isinstance(value, list) and all(map(_is_pair, value)),
    "tile_counts": lambda value: isinstance(value, dict) and all(map(_is_counts, value.values())),
    "num_records": lambda value: isinstance(value, dict) and all(type(count) is int for count in value.values()),
}
