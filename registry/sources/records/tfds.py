"""`tfds:` data sets of TensorFlow Datasets, by name or by their prepared folder."""

import itertools
import os
import pathlib
import re
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import tensorflow as tf

from ginfeed.registry.core import notices
from ginfeed.registry.core.catalog import source
from ginfeed.registry.core.errors import DataError
from ginfeed.registry.core.fields import kind_in
from ginfeed.registry.core.parameters import Count
from ginfeed.registry.core.tensor_types import Example
from ginfeed.registry.sources import file_fields, storage
from ginfeed.registry.sources.records import converters, record_boxes, shard_files
from ginfeed.registry.sources.records.record_fields import DEFAULT_MASK_KEYS, LABELS, Features, Parse, ParseOptions
from ginfeed.registry.sources.records.record_index import Records
from ginfeed.registry.sources.records.record_source import RecordSource
from ginfeed.registry.sources.rules import box_formats
from ginfeed.registry.sources.rules.box_formats import BoxFormat
from ginfeed.registry.steps.source import Source

if TYPE_CHECKING:
    from tensorflow_datasets.core import DatasetBuilder
    from tensorflow_datasets.core.features import FeatureConnector

_CONVERTERS = {
    "tfrecord": None,
    "array_record": converters.ARRAY_RECORD,
    "parquet": converters.TFDS_PARQUET,
}


class TfdsSource(RecordSource):
    """A prepared TFDS data set. Its records are read as any TFRecords are, and parsed by TFDS's own features."""

    def __init__(self, builder: "DatasetBuilder", folder: str, options: ParseOptions) -> None:
        import tensorflow_datasets as library

        info = self._info = builder.info
        file_format = info.file_format.value if info.file_format else "tfrecord"
        if file_format not in _CONVERTERS:
            raise DataError(f"{folder} is in the format {file_format}. Prepare it in one of {list(_CONVERTERS)}.")
        self._features = dict(_leaves(info.features))
        images = [key for key, feature in self._features.items() if isinstance(feature, library.features.Image)]
        supervised = [key if isinstance(key, str) else "" for key in info.supervised_keys or ("", "")]
        is_segmented = supervised[1] in images
        default_keys = {
            "image": ["image", supervised[0]],
            "label": ["label", *([] if is_segmented else supervised[1:2])],
            "mask": [key for key in [*DEFAULT_MASK_KEYS, supervised[1]] if key in images and key != supervised[0]],
            "file_name": ["file_name", "image/filename", "filename"],
            "boxes": ["objects/bbox", "faces/bbox"],
            "boxes_label": ["objects/label"],
            "boxes_crowd": ["objects/is_crowd"],
            "boxes_difficult": ["objects/is_difficult"],
        }
        label, box_label = (
            _element(self._features.get(options.key(field, default_keys[field], self._features) or ""))
            for field in ("label", "boxes_label")
        )
        shards = {name: [f"{folder}/{file}" for file in split.filenames] for name, split in info.splits.items()}
        counts = (zip(shards[name], split.shard_lengths, strict=True) for name, split in info.splits.items())
        expected_counts = dict(itertools.chain(*counts))
        super().__init__(
            shards,
            options,
            default_keys,
            converter=_CONVERTERS[file_format],
            class_names=_class_names(box_label if label is None else label),
            box_class_names=_class_names(box_label),
            expected_counts=expected_counts,
        )

    def _keys_in(self, first: tf.train.Example) -> Collection[str]:
        return record_boxes.with_corner_groups(self._features)

    def _all_keys(self, first: tf.train.Example) -> Collection[str]:
        return self._features

    def _box_format(self, key: str, records: Records, first: tf.train.Example, where: str) -> BoxFormat:
        from tensorflow_datasets import features

        if self._options.box_format or not isinstance(box := _element(self._features.get(key)), features.BBoxFeature):
            return super()._box_format(key, records, first, where)
        if box.bbox_format:
            return box.bbox_format.value.lower()
        # Folders that TFDS wrote before it had other formats state none.
        boxes = record_boxes.sample(record_boxes.numbers_in(example, key) for example in records.leading())
        if boxes.any() and not box_formats.look_like_fractions(boxes):
            advice = box_formats.advice("source.tfds.box_format", boxes)
            raise DataError(f"{self._info.full_name} states no bbox_format for '{key}'. {advice}")
        notices.understood(self._info.full_name, f"'{key}' states no bbox_format, so it has TFDS's default, REL_YXYX.")
        return "rel_yxyx"

    def _is_for_stored_image(self, key: str) -> bool:
        return True  # TFDS never turns an image

    def _parser(self, fields: Sequence[str], keys: Mapping[str, str], first: tf.train.Example, where: str) -> Parse:
        import tensorflow_datasets as library

        skipped = {}
        for field, key in keys.items():
            feature, is_image = self._features[key], file_fields.is_file(fields, field)
            spec = feature.get_tensor_info()
            dtype = tf.as_dtype(spec.tf_dtype) if hasattr(spec, "tf_dtype") else tf.variant
            is_integer = dtype.is_integer or dtype.is_bool
            is_pixels = is_integer or (dtype.is_floating and kind_in(fields, field) != "mask")
            # TFDS stores the bytes of a float image as an RGBA PNG, which only it can read.
            if is_image and isinstance(feature, library.features.Image) and is_integer:
                skipped[key] = library.decode.SkipDecoding()
            elif (
                dtype == tf.variant
                or spec.sequence_rank > 1
                or (field in LABELS and not (is_integer and len(spec.shape) <= 1))
                or (
                    is_image
                    and not (len(spec.shape) in (2, 3) if is_pixels else (dtype, spec.shape) == (tf.string, ()))
                )
            ):
                raise DataError(
                    f"{self._info.full_name}: '{key}' is {spec}, which cannot be the field '{field}'. "
                    f"{self._options.hint(field)}"
                )
        # A connector of the wanted features alone, so that no other is parsed or decoded.
        wanted = library.features.FeaturesDict({key: self._features[key] for key in keys.values()})

        def parse(record: tf.Tensor) -> Example:
            parsed = wanted.deserialize_example(record, decoders=skipped) if keys else {}
            example = {field: parsed[key] for field, key in keys.items()}
            for field in set(LABELS) & set(keys):
                example[field] = self._options.labels(tf.reshape(tf.cast(example[field], tf.int64), [-1]), keys[field])
            return example

        return parse


def _element(feature: "FeatureConnector | None") -> "FeatureConnector | None":
    """What a sequence holds, or the feature itself."""
    from tensorflow_datasets import features

    return feature.feature if isinstance(feature, features.Sequence) else feature


def _class_names(feature: "FeatureConnector | None") -> list[str] | None:
    from tensorflow_datasets import features

    return feature.names if isinstance(feature, features.ClassLabel) and feature.num_classes else None


def _leaves(feature: "FeatureConnector", path: str = "") -> Iterator[tuple[str, "FeatureConnector"]]:
    """Each feature under the key that it has in a record: `a/b` for `b` inside `a`."""
    from tensorflow_datasets import features

    if isinstance(feature, features.FeaturesDict):
        for name, inner in feature.items():
            yield from _leaves(inner, f"{path}/{name}" if path else name)
    elif type(feature) is features.Sequence:
        length = feature.to_json_content().length
        for key, inner in _leaves(feature.feature, path):
            yield key, features.Sequence(inner, length=length if length >= 0 else None)
    else:
        yield path, feature


def _prepared_in(path: str) -> list[str]:
    """The folder itself if it is prepared, or else its prepared versions."""
    if not path or not storage.is_folder(folder := storage.absolute(path)):
        return []
    if shard_files.is_prepared_by_tfds(folder):
        return [folder]
    versions = [f"{folder}/{name}" for name in storage.names_in(folder) if re.fullmatch(r"\d+\.\d+\.\d+", name)]
    return list(filter(shard_files.is_prepared_by_tfds, versions))


def _builder(location: str, data_dir: str | None) -> tuple["DatasetBuilder", str]:
    """The builder of a folder or a name, and its folder. A named data set is prepared first, unless it already is."""
    import tensorflow_datasets as library

    if len(folders := _prepared_in(location)) > 1:
        raise DataError(f"'{location}' holds several versions. Name one of them: {', '.join(folders)}.")
    if not folders and (not location or location.startswith(("/", ".")) or storage.is_remote(location)):
        raise DataError(
            f"'{location}' is no prepared TFDS folder. Give the one that holds dataset_info.json and "
            "features.json, or a data set's name, such as tfds:cifar10."
        )
    # A builder is anybody's code, so it can fail in any way.
    try:
        builder = _builder_in(folders[0]) if folders else library.builder(location, data_dir=data_dir)
    except Exception as error:
        # For an unknown name, TFDS lists every data set that it knows.
        reason = re.sub(r"Available datasets:\n(\t- .*\n)*", "", str(error)).strip()
        hint = "Copy or prepare it again" if folders else "Check the name and source.tfds.data_dir"
        raise DataError(f"TFDS cannot open '{location}': {reason}\n{hint}.") from error
    try:
        if not folders and not builder.is_prepared():
            builder.download_and_prepare()
    except Exception as error:
        raise DataError(
            f"TFDS could not prepare '{location}' in {builder.data_dir}: {error}\nWithout a network, prepare it "
            "elsewhere, copy its folder here, and give tfds:FOLDER or bind source.tfds.data_dir."
        ) from error
    return builder, folders[0] if folders else storage.absolute(str(builder.data_dir))


def _builder_in(folder: str) -> "DatasetBuilder":
    """TFDS reads through TensorFlow, so from S3 it gets a copy of the files that describe the data."""
    import tensorflow_datasets as library

    if not storage.needs_python(folder):
        return library.builder_from_directory(folder)
    with tempfile.TemporaryDirectory() as copy:
        for name in storage.names_in(folder):
            if name.endswith((".json", ".txt")):
                pathlib.Path(copy, name).write_bytes(storage.read_bytes(f"{folder}/{name}"))
        return library.builder_from_directory(copy)


@source("tfds", recognizes=lambda path: bool(_prepared_in(path)))
def tfds(
    location: str,
    *,
    data_dir: str | None = None,
    features: Features | None = None,
    max_labels: Count | None = None,
    box_format: BoxFormat | None = None,
) -> Source:
    """A data set of TensorFlow Datasets, as `tfds.load` or `tfds.builder_from_directory` reads it.

    It takes `NAME[/CONFIG][:VERSION]`, which is downloaded and prepared if need be, or a prepared folder.

    Args:
        location: The name or the folder.
        data_dir: The folder in which TFDS keeps data sets. By default $TFDS_DATA_DIR, or ~/tensorflow_datasets.
        features: Maps a field to its TFDS feature, if that has no usual name, or to None to go without the field.
        max_labels: For several labels an example: the number of labels to which each is padded with -1.
        box_format: What a box's four numbers are, such as 'xywh' or 'rel_yxyx', if its feature does not say so rightly.
    """
    builder, folder = _builder(location, data_dir and os.path.expanduser(data_dir))
    # Released streams have `boxes_difficult` only if they ask for it.
    options = ParseOptions(
        source="tfds", features=features or {}, max_labels=max_labels, box_format=box_format, box_flags=["boxes_crowd"]
    )
    return TfdsSource(builder, folder, options)
