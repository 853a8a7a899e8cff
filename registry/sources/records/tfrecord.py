"""`tfrecord:` shards of `tf.train.Example` records."""

import itertools
import os
import types
from collections.abc import Mapping, Sequence

import numpy as np

from ginfeed.registry.core.catalog import source
from ginfeed.registry.core.errors import DataError
from ginfeed.registry.core.fields import TILE_FIELDS, renamed
from ginfeed.registry.core.parameters import Count
from ginfeed.registry.sources import storage
from ginfeed.registry.sources.records import box_classes, label_maps, pack_manifest, record_index, shard_files
from ginfeed.registry.sources.records.record_boxes import API_BOXES, API_FLAGS, API_IDS, API_NAMES
from ginfeed.registry.sources.records.record_fields import Features, ParseOptions
from ginfeed.registry.sources.records.record_source import RecordSource
from ginfeed.registry.sources.records.shard_names import ShardFormat
from ginfeed.registry.sources.rules.box_formats import BoxFormat
from ginfeed.registry.steps.source import Source, Split

DEFAULT_KEYS = {
    "image": "image/encoded",
    "label": "image/class/label",
    "shuffled_label": "image/class/shuffled_label",
    "file_name": "image/filename",
    "mask": "image/segmentation/class/encoded",
    "prev_image": "prev_image/encoded",
    "prev_mask": "prev_image/segmentation/class/encoded",
    "next_image": "next_image/encoded",
    "next_mask": "next_image/segmentation/class/encoded",
}

# `ginfeed pack` writes these under their own names. The other keys are those of the Object Detection API.
_BOX_KEYS = {
    "boxes": ["boxes", API_BOXES],
    "boxes_label": ["boxes_label", API_IDS, API_NAMES],
    **{flag: [flag, key] for flag, key in API_FLAGS.items()},
}
_CLIP_KEYS = {"label": [DEFAULT_KEYS["label"], "clip/label/index"]}  # Model Garden's, for video
_FORMAT = ShardFormat("TFRecord", "tfrecords?|tfrecs?|tfr|records?", needs_extension=False)


class TfrecordSource(RecordSource):
    """TFRecords whose boxes may have the classes of the Object Detection API, with or without a label map."""

    label_map: str | None = None
    tile_counts: Mapping[str, Sequence[int]] = types.MappingProxyType({})  # by split, in a pack of tiles

    def open(self, split: str, fields: Sequence[str]) -> Split:
        if split not in self.tile_counts:
            return super().open(split, fields)
        opened = super().open(split, renamed(fields, dict.fromkeys([*fields, *TILE_FIELDS])))
        opened.tile_counts = np.array(self.tile_counts[split])
        if opened.tile_counts.sum() != len(opened):
            raise DataError(f"The pack's 'tile_counts' do not add up to the records of '{split}'. Pack the data again.")
        return opened

    def identity(self) -> str:
        return super().identity() + (repr(label_maps.read(self.label_map)) if self.label_map else "")

    def _classes_under(self, key: str, splits: Sequence[record_index.Records]) -> box_classes.BoxClasses:
        if key not in (API_IDS, API_NAMES):
            return super()._classes_under(key, splits)
        labels = box_classes.labels_in(splits, API_IDS, API_NAMES)
        return box_classes.of_detection_records(labels, self.label_map, list(itertools.chain(*self._shards.values())))


def _recognizes(path: str) -> bool:
    if storage.is_folder(path) and storage.exists(f"{path}/{pack_manifest.FILE_NAME}"):
        return True
    try:
        shard = shard_files.probe(path, _FORMAT)
        return shard is not None and record_index.looks_like_records(shard)
    except DataError:
        return False


@source("tfrecord", recognizes=_recognizes)
def tfrecord(
    location: str,
    *,
    features: Features | None = None,
    max_labels: Count | None = None,
    num_keypoints: Count | None = None,
    checksums: bool = False,
    box_format: BoxFormat | None = None,
    label_map: str | None = None,
) -> Source:
    """TFRecord shards of `tf.train.Example`, plain or compressed, as `tf.data.TFRecordDataset` reads them.

    It takes a folder, a file, or a pattern in which `{split}` names the split. It reads the boxes of TensorFlow's
    Object Detection API too, and as clips the frames of Model Garden's `SequenceExample`s.

    Args:
        location: The folder, the file or the pattern.
        features: Maps a field to its record key, if that is not the default one, or to None to go without the field.
        max_labels: For several labels a record: the number of labels to which each is padded with -1.
        num_keypoints: The number of keypoints a box has, in records that `ginfeed pack` did not write.
        checksums: Whether to read and verify records with raw images whole, as all others are. If not, they are
            verified when they are indexed, and then only the rows that a crop needs are read.
        box_format: What a box's four numbers are, such as 'xywh' in pixels or 'rel_yxyx' in fractions of the image. By
            default 'xyxy', or 'rel_xyxy' under the Object Detection API's keys.
        label_map: The Object Detection API's `.pbtxt` file of classes. By default, they are those that the boxes have.
    """
    folder = storage.absolute(location)
    packed = pack_manifest.PackManifest.read(folder)
    if packed:
        shards = {split: [f"{folder}/{name}" for name in names] for split, names in packed.splits.items()}
        if packed.num_records and box_format not in (None, "xyxy"):
            raise DataError(f"{folder} is a pack, whose boxes are 'xyxy'. Remove source.tfrecord.box_format.")
        listed = {
            pack_manifest.FILE_NAME,
            *(name.partition("/")[0] for name in itertools.chain(*packed.splits.values())),
        }
        shard_files.report_unread(folder, set(storage.names_in(folder)) - listed)
    else:
        packed, shards = pack_manifest.PackManifest(complete=True), shard_files.find_splits(location, _FORMAT)
    options = ParseOptions(
        source="tfrecord",
        features={**packed.features, **(features or {})},
        max_labels=max_labels or packed.max_labels,
        num_keypoints=num_keypoints or packed.num_keypoints,
        box_format=box_format,
    )
    records = TfrecordSource(
        shards,
        options,
        default_keys={field: [key] for field, key in DEFAULT_KEYS.items()} | _BOX_KEYS | _CLIP_KEYS,
        class_ids=packed.class_ids,
        class_names=packed.class_names,
        num_classes=packed.num_classes,
        expected_counts={f"{folder}/{name}": count for name, count in packed.num_records.items()},
        may_be_empty=shard_files.is_chosen(location),
        checksums=checksums,
    )
    records.label_map = label_map and os.path.expanduser(label_map)
    records.tile_counts = packed.tile_counts
    records.keypoint_pairs = None if packed.keypoint_pairs is None else [(a, b) for a, b in packed.keypoint_pairs]
    return records
