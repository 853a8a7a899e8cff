"""`parquet:` files with images in a column, as Hugging Face stores image data sets."""

import json
from collections.abc import Collection, Mapping, Sequence

import pyarrow
import tensorflow as tf

from ginfeed.registry.core.catalog import source
from ginfeed.registry.core.errors import DataError
from ginfeed.registry.core.parameters import Count
from ginfeed.registry.sources import file_fields, storage
from ginfeed.registry.sources.formats import parquet_files
from ginfeed.registry.sources.records import converters, record_boxes, shard_cache, shard_files
from ginfeed.registry.sources.records.record_fields import DEFAULT_MASK_KEYS, Features, ParseOptions
from ginfeed.registry.sources.records.record_source import RecordSource
from ginfeed.registry.sources.records.shard_names import ShardFormat
from ginfeed.registry.sources.rules import box_formats
from ginfeed.registry.sources.rules.box_formats import BoxFormat
from ginfeed.registry.steps.source import Source

_FORMAT = ShardFormat("Parquet", "parquet|pq")
_MAX_PATH_BYTES = 4096
_ROWS_SAMPLED = 32

_Columns = dict[str, dict[str, object]]  # each column's Hugging Face feature description, or {}


class ParquetSource(RecordSource):
    """Parquet files, read from copies as TFRecords. Those have nested lists only if `box_format` is bound."""

    def _keys_for(self, fields: Sequence[str], first: tf.train.Example, where: str) -> dict[str, str]:
        columns = self._all_keys(first)
        for field in fields:
            key = self._options.key(field, self._default_keys.get(field, ()), record_boxes.with_corner_groups(columns))
            if key and file_fields.is_file(fields, field):
                _check_embedded(first, key, where)
            elif key and field == "boxes" and not self._options.box_format:
                self._check_needs_no_format(key)
        return super()._keys_for(fields, first, where)

    def _all_keys(self, first: tf.train.Example) -> Collection[str]:
        stored = (key for key in first.features.feature if not key.endswith(converters.LENGTHS))
        return {*stored, *_leaf_depths(_typical(self._shards))}

    def _check_needs_no_format(self, key: str) -> None:
        """Only a flat list under `boxes`, or under a bound key, has a default format."""
        shard = _typical(self._shards)
        depths = _leaf_depths(shard)
        depth = depths.get(key, depths.get(f"{key}/xmin"))
        if depth is None or (depth == 1 and key in depths and (key == "boxes" or "boxes" in self._options.features)):
            return
        with parquet_files.opened(shard) as file:
            batches = file.iter_batches(_ROWS_SAMPLED, columns=[key.partition("/")[0]], use_threads=False)
            columns = next((converters.leaves(batch, nested=True) for batch in batches), {})
            boxes = record_boxes.sample(filter(None, columns[key].to_pylist()) if key in columns else [])
        raise DataError(
            f"{shard} does not say what the four numbers of a box under '{key}' are, and data sets differ. "
            f"{box_formats.advice('source.parquet.box_format', boxes)}"
        )


def _typical(shards: Mapping[str, Sequence[str]]) -> str:
    """The file whose keys stand for all. A test set often has fewer."""
    return shards.get("train", next(iter(shards.values())))[0]


def _check_embedded(first: tf.train.Example, key: str, where: str) -> None:
    content, path = record_boxes.values(first, key), record_boxes.values(first, f"{key}/path")
    value = next(iter(content or path), None)
    text = value.decode(errors="replace") if isinstance(value, bytes) and len(value) < _MAX_PATH_BYTES else ""
    if text and (not content or (text.isprintable() and storage.IMAGE_NAME.fullmatch(text))):
        raise DataError(
            f"{where}: the images under '{key}' are not embedded. It has only a path, {text!r}. Write the files again "
            "with their bytes. With Hugging Face's datasets, for an Image column: dataset.with_format('arrow')"
            ".map(datasets.table.embed_table_storage, batched=True).to_parquet(FILE)"
        )


@source("parquet", recognizes=lambda path: shard_files.probe(path, _FORMAT) is not None)
def parquet(
    location: str,
    *,
    features: Features | None = None,
    max_labels: Count | None = None,
    num_keypoints: Count | None = None,
    box_format: BoxFormat | None = None,
) -> Source:
    """Parquet files with images in a column, as Hugging Face's `datasets.load_dataset("parquet")` reads them.

    It takes a folder, a file or a pattern. Each split is converted to TFRecords once, in the cache.

    Args:
        location: The folder, the file or the pattern, in which `{split}` may name the split.
        features: Maps a field to its column, if that has no usual name, or to None to go without the field.
        max_labels: For a list of labels a row: the number of labels to which each is padded with -1.
        num_keypoints: The number of keypoints a box has, in a column that holds them as one flat list.
        box_format: What a box's four numbers are, such as 'xywh' in pixels or 'rel_xyxy' in fractions of the image.
            Nested boxes, such as Hugging Face's `objects`, need it.
    """
    shards = shard_files.find_splits(location, _FORMAT)
    options = ParseOptions(
        source="parquet",
        features=features or {},
        max_labels=max_labels,
        num_keypoints=num_keypoints,
        box_format=box_format,
    )
    files = [file for split in shards.values() for file in split]
    schemas = dict(zip(files, shard_cache.map_shards(_columns, files, "Reading schemas"), strict=True))
    columns = {name: metadata for each in schemas.values() for name, metadata in each.items()}
    keys = _leaf_depths(_typical(shards))
    image_columns = [name for name, metadata in columns.items() if metadata.get("_type") == "Image"]
    class_columns = [name for name, metadata in columns.items() if _class_names(metadata)]
    images = ["image", "img", *(image_columns if len(image_columns) == 1 else [])]
    # Segmentation sets often keep their masks under `label`.
    labels = [name for name in ("label", "labels") if name not in image_columns]
    default_keys = {
        "image": images,
        "label": [*labels, "fine_label", *(class_columns if len(class_columns) == 1 else [])],
        "mask": [*DEFAULT_MASK_KEYS, *(name for name in ("label", "labels") if name in image_columns)],
        "file_name": ["file_name", f"{options.key('image', images, columns)}/path"],
        **{field: [field, *(f"objects/{name}" for name in names)] for field, names in box_formats.OBJECT_KEYS.items()},
    }
    label = options.key("label", default_keys["label"], columns) or ""
    names, box_names = _class_table({file: each.get(label, {}) for file, each in schemas.items()}, label), None
    if box_format:
        key = options.key("boxes_label", default_keys["boxes_label"], keys) or ""
        box_names = _class_table({file: _member(each, key) for file, each in schemas.items()}, key)
    return ParquetSource(
        shards,
        options,
        default_keys,
        converter=converters.NESTED_PARQUET if box_format else converters.PARQUET_COLUMNS,
        class_names=names if names or label in keys else box_names,
        box_class_names=box_names,
        may_be_empty=True,  # Spark writes such files, and a footer shows that one is whole
    )


def _class_table(descriptions: Mapping[str, dict[str, object]], key: str) -> tuple[str, ...] | None:
    """The class names that each file's description of one feature gives."""
    tables = {_class_names(each): file for file, each in descriptions.items() if _class_names(each)}
    if len(tables) > 1:
        one, other, *_ = tables.values()
        raise DataError(f"{one} and {other} list different classes for '{key}'. Write them with one class table.")
    return next(iter(tables), None)


def _leaf_depths(shard: str) -> dict[str, int]:
    """Each key of a file, nested or not, and in how many lists its values lie. Lists of structs count twice."""

    def depth(kind: object) -> int:
        return 1 + depth(kind.value_type) if hasattr(kind, "value_field") and hasattr(kind, "value_type") else 0

    def build() -> bytes:
        with parquet_files.opened(shard) as file:
            empty = pyarrow.RecordBatch.from_pylist([], file.schema_arrow)
            flat, nested = (converters.leaves(empty, nested=each) for each in (False, True))
        return json.dumps({key: depth(array.type) + (key not in flat) for key, array in nested.items()}).encode()

    return json.loads(shard_cache.cached("columns:depths", shard, build))


def _columns(shard: str) -> _Columns:
    def build() -> bytes:
        with parquet_files.opened(shard) as file:
            schema = file.schema_arrow
            metadata = json.loads((schema.metadata or {}).get(b"huggingface", b"{}"))
            return json.dumps({name: _lookup(metadata, "info", "features", name) for name in schema.names}).encode()

    return json.loads(shard_cache.cached("columns", shard, build))


def _lookup(tree: object, *path: str) -> dict[str, object]:
    """The dict at a path of keys in parsed JSON, or {}."""
    for name in path:
        tree = tree.get(name) if isinstance(tree, dict) else None
    tree = tree[0] if isinstance(tree, list) and tree else tree  # an older way to write a sequence
    return tree if isinstance(tree, dict) else {}


def _member(columns: _Columns, key: str) -> dict[str, object]:
    """The description of `column/member`, whether the column is a struct of lists or a list of structs."""
    column, *members = key.split("/")
    description = columns.get(column, {})
    for member in members:
        description = _lookup(description, member) or _lookup(description, "feature", member)
    return description


def _class_names(metadata: dict[str, object]) -> tuple[str, ...]:
    """The names of a ClassLabel feature, or of a sequence of them, or ()."""
    names = (_lookup(metadata, "feature") or metadata).get("names")
    return tuple(map(str, names)) if isinstance(names, list) else ()
