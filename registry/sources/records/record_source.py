"""The `Source` that `tfrecord:`, `tfds:` and `parquet:` share: their examples are TFRecords."""

import contextlib
import functools
from collections.abc import Collection, Mapping, Sequence

import tensorflow as tf

from ginfeed.registry.core.errors import DataError
from ginfeed.registry.core.fields import kind_in, parts_in
from ginfeed.registry.core.tensor_types import Example
from ginfeed.registry.kernels import native
from ginfeed.registry.sources import storage
from ginfeed.registry.sources.object_stores import StoreError
from ginfeed.registry.sources.records import (
    box_classes,
    raw_records,
    record_boxes,
    record_fields,
    shard_cache,
    shard_checks,
)
from ginfeed.registry.sources.records.box_classes import BoxClasses
from ginfeed.registry.sources.records.converters import Converter
from ginfeed.registry.sources.records.raw_records import RawRecords
from ginfeed.registry.sources.records.record_fields import BOX_KINDS, LABELS, WITHHELD_BOXES, Parse, ParseOptions
from ginfeed.registry.sources.records.record_index import Records
from ginfeed.registry.sources.records.record_split import RawSplit, RecordSplit
from ginfeed.registry.sources.rules import box_formats
from ginfeed.registry.sources.rules.box_formats import BoxFormat
from ginfeed.registry.steps.source import Source, Split


class RecordSource(Source):
    """A data set in TFRecord shards. Each split is indexed when it is first needed.

    Args:
        shards: Each split's shards, in order.
        options: The user's parameters.
        default_keys: The keys under which each field is looked for, unless `options` binds one.
        converter: Makes TFRecords of shards in another format.
        class_names: The classes' names, if the data declares them.
        box_class_names: Those that it declares for boxes, which may be others.
        class_ids: The classes' own ids, if the data declares them.
        num_classes: Their number, if only that is declared. Otherwise it is the highest label plus one.
        expected_counts: The number of records that each shard should have, if that is known.
        may_be_empty: Whether a shard with no records is no sign of a failed copy.
        checksums: If false, a stream may read records that hold raw images in part, and so unverified.
    """

    keypoint_pairs: Sequence[tuple[int, int]] | None = None

    def __init__(
        self,
        shards: Mapping[str, Sequence[str]],
        options: ParseOptions,
        default_keys: Mapping[str, Sequence[str]],
        *,
        converter: Converter | None = None,
        class_names: Sequence[str] | None = None,
        box_class_names: Sequence[str] | None = None,
        class_ids: Sequence[int] | None = None,
        num_classes: int | None = None,
        expected_counts: Mapping[str, int] | None = None,
        may_be_empty: bool = False,
        checksums: bool = True,
    ) -> None:
        self._shards, self._options, self._default_keys, self._converter = shards, options, default_keys, converter
        self._class_names = None if class_names is None else tuple(class_names)
        self._box_class_names, self._class_ids = box_class_names, None if class_ids is None else tuple(class_ids)
        self._declared_classes = num_classes if class_names is None else len(class_names)
        self._expected_counts, self._checksums = expected_counts or {}, checksums
        self._may_be_empty = may_be_empty
        self._indexed: dict[str, Records] = {}
        # Declared classes were read just now, and are those of the shards as they are now.
        described = [shard for split in shards.values() for shard in split] if class_names or box_class_names else []
        self._versions = dict(zip(described, shard_cache.map_shards(_version, described, "Listing"), strict=True))

    @property
    def splits(self) -> Sequence[str]:
        return list(self._shards)

    @property
    def class_names(self) -> Sequence[str] | None:
        classes = self._usable_box_classes
        return classes.names if classes else self._class_names

    @property
    def class_ids(self) -> Sequence[int] | None:
        classes = self._usable_box_classes
        return classes.ids if classes else self._class_ids

    @property
    def num_classes(self) -> int | None:
        if self._usable_box_classes:
            return len(self._usable_box_classes.aliases) or None
        return self._declared_classes or self._counted_classes

    def open(self, split: str, fields: Sequence[str]) -> Split:
        records = self._records(split)
        if not len(records):
            raise DataError(f"The split '{split}' has no records in {records.shards[:1]}. Write its shards again.")
        where, first = self._first(records, with_boxes=any(kind_in(fields, field) in BOX_KINDS for field in fields))
        keys = self._keys_for(fields, first, where)
        self._report_unused(split, keys, first)
        for field in set(LABELS) & set(keys):
            self._options.check_not_multi_hot(first.features.feature[keys[field]].int64_list.value, keys[field], where)
        if "label" in keys and _is_withheld(first, keys["label"]) and records.max_label(keys["label"]) < 0:
            del keys["label"]
        label_key = None if self._options.max_labels else keys.get("label")
        box_format = self._box_format(keys["boxes"], records, first, where) if "boxes" in keys else None
        parser = functools.partial(
            self._parser_with_boxes, fields=fields, box_format=box_format, first=first, where=where
        )
        parse = parser(keys)
        is_read_whole = self._checksums or records.is_remote or parts_in(fields) or box_format not in (None, "xyxy")
        raw_keys = {} if is_read_whole else raw_records.raw_keys(fields, keys, first)
        if not raw_keys or not native.enabled():
            return RecordSplit(records, parse, label_key, self.keypoint_pairs)
        parse_rest = parser({field: key for field, key in keys.items() if field not in raw_keys})
        raw = RawRecords(records, list(keys), raw_keys, parse_rest)
        return RawSplit(records, parse, label_key, self.keypoint_pairs, raw)

    def identity(self) -> str:
        digests = [(split, self._records(split).digest) for split in sorted(self._shards)]
        options = self._options
        parts = digests, sorted(options.features.items()), options.max_labels, self._class_names, self._declared_classes
        return repr((*parts, *filter(None, [options.num_keypoints, options.box_format, self.keypoint_pairs])))

    def _first(self, records: Records, *, with_boxes: bool) -> tuple[str, tf.train.Example]:
        """The first record. If it has no boxes, it gets the keys of a later one's, since writers omit empty lists."""
        where, first = records.first()
        if not with_boxes or WITHHELD_BOXES in first.features.feature:
            return where, first
        bound = self._options.features
        keys = [bound["boxes"] or ""] if "boxes" in bound else [*self._default_keys.get("boxes", ()), "boxes"]

        def has_boxes(example: tf.train.Example) -> bool:
            return any(record_boxes.numbers_in(example, key) for key in keys)

        later = None if has_boxes(first) else next(filter(has_boxes, records.leading()), None)
        if later is not None:
            for key, feature in later.features.feature.items():
                if not record_boxes.values(first, key):
                    first.features.feature[key].CopyFrom(feature)
        return where, first

    def _keys_in(self, first: tf.train.Example) -> Collection[str]:
        keys = record_boxes.with_corner_groups(first.features.feature)
        if record_boxes.values(first, record_boxes.API_NAMES) and not record_boxes.values(first, record_boxes.API_IDS):
            keys.discard(record_boxes.API_IDS)
        return keys

    def _keys_for(self, fields: Sequence[str], first: tf.train.Example, where: str) -> dict[str, str]:
        keys = self._options.keys_for(fields, self._default_keys, self._keys_in(first), where)
        if "boxes_label" in keys and self._box_class_names and tuple(self._box_class_names) != self._class_names:
            raise DataError(self._two_class_lists(where))
        return keys

    def _two_class_lists(self, where: str) -> str:
        return (
            f"{where}: both images and boxes have classes, and the data can have only one list of them. "
            f"For those of the boxes, bind source.{self._options.source}.features = {{'label': None}}."
        )

    def _report_unused(self, split: str, keys: Mapping[str, str], first: tf.train.Example) -> None:
        used = {*keys.values(), *record_boxes.stored_keys(keys.get("boxes", ""), self._keys_in(first)).values()}
        if self._numbers_boxes(keys.get("boxes_label"), first):
            used |= {record_boxes.API_IDS, record_boxes.API_NAMES}
        unused = [key for key in self._all_keys(first) if key not in used and not _is_withheld(first, key)]
        self._options.report_unused(split, unused)

    def _all_keys(self, first: tf.train.Example) -> Collection[str]:
        """What the data holds, whether or not it can be a field."""
        return first.features.feature

    def _parser_with_boxes(
        self,
        keys: Mapping[str, str],
        *,
        fields: Sequence[str],
        box_format: BoxFormat | None,
        first: tf.train.Example,
        where: str,
    ) -> Parse:
        stored, classes = dict(keys), None
        if box_format:
            stored |= record_boxes.stored_keys(stored.pop("boxes"), self._keys_in(first))
        if self._numbers_boxes(keys.get("boxes_label"), first):
            classes = self._box_classes
            if classes is None:
                raise DataError(self._two_class_lists(where))
        parse_stored = self._parser(fields, stored, first, where)

        def parse(record: tf.Tensor) -> Example:
            example = parse_stored(record)
            if classes:
                example["boxes_label"] = classes.numbers(example["boxes_label"], keys["boxes_label"])
            if "boxes_difficult" in keys and "boxes_difficult" not in fields:  # if asked for, it keeps its numbers
                example["boxes_difficult"] = tf.cast(example["boxes_difficult"], tf.bool)
            if not box_format:
                return example
            as_stored = self._is_for_stored_image(keys["boxes"])
            return record_boxes.converted(example, keys, box_format, self._options, as_stored=as_stored)

        return parse

    def _box_format(self, key: str, records: Records, first: tf.train.Example, where: str) -> BoxFormat:
        images = (record_boxes.numbers_in(example, key) for example in records.leading())
        bound = self._options.box_format
        if not bound:
            is_api = key == record_boxes.API_BOXES and f"{key}/xmin" in first.features.feature
            return "rel_xyxy" if is_api else record_boxes.undeclared_format(self._options, key, images, where)
        if f"{key}/xmin" in self._keys_in(first) and not bound.endswith("xyxy"):
            raise DataError(
                f"{where}: the keys under '{key}' name the corners, so source.{self._options.source}.box_format must "
                f"be 'xyxy' or 'rel_xyxy', not '{bound}'."
            )
        if bound in ("xywh", "yxyx", "cxcywh") and box_formats.are_fractions(record_boxes.sample(images)):
            binding = f"source.{self._options.source}.box_format"
            raise DataError(f"{where}: the boxes under '{key}' all lie within 0..1. Bind {binding} = 'rel_{bound}'.")
        return bound

    def _is_for_stored_image(self, key: str) -> bool:
        """Whether these boxes were drawn without regard to the image's EXIF orientation."""
        return key == record_boxes.API_BOXES

    def _numbers_boxes(self, key: str | None, first: tf.train.Example) -> bool:
        """Whether the labels of boxes under `key` are names or ids, which have to become class numbers."""
        if key in (record_boxes.API_IDS, record_boxes.API_NAMES) and "boxes_label" not in self._options.features:
            return True
        return bool(self._options.box_format) and any(type(x) is bytes for x in record_boxes.values(first, key or ""))

    @functools.cached_property
    def _box_classes(self) -> BoxClasses | None:
        """The classes, if they have to be found from the labels of boxes. Those of images come first."""
        key = None
        for records in filter(len, map(self._records, self._shards)):
            first = records.first()[1]
            label = self._key_of("label", first)
            if label and not _is_withheld(first, label):
                return None
            if key is None:
                first = self._first(records, with_boxes=True)[1]
                found = self._key_of("boxes_label", first)
                key = found if self._numbers_boxes(found, first) else None
        return None if key is None else self._classes_under(key, [self._records(split) for split in self._shards])

    def _classes_under(self, key: str, splits: Sequence[Records]) -> BoxClasses:
        return box_classes.of_names(box_classes.labels_in(splits, "", key))

    @functools.cached_property
    def _usable_box_classes(self) -> BoxClasses | None:
        if self._declared_classes or not (self._options.box_format or self._options.source == "tfrecord"):
            return None
        # A fault in the labels of boxes is raised on opening them. It must not stop those who read only the images.
        try:
            return self._box_classes
        except StoreError:
            raise
        except DataError:
            return None

    def _key_of(self, field: str, first: tf.train.Example) -> str:
        """A field's key, or '' if the record has none."""
        present = self._keys_in(first)
        key = self._options.key(field, self._default_keys.get(field, ()), present)
        return key if key and key in present else ""

    def _parser(self, fields: Sequence[str], keys: Mapping[str, str], first: tf.train.Example, where: str) -> Parse:
        return record_fields.example_parser(self._options, fields, keys, first, where)

    def _records(self, split: str) -> Records:
        if split not in self._indexed:
            records = Records(self._shards[split], self._converter)
            if self._versions:
                for shard, now in zip(
                    records.shards, shard_cache.map_shards(_version, records.shards, "Listing"), strict=True
                ):
                    if self._versions[shard] not in (None, now):
                        raise shard_cache.changed(shard)
            for shard, count in zip(records.shards, records.counts, strict=True):
                expected = self._expected_counts.get(shard, count)
                if expected != count:
                    raise DataError(
                        f"{shard} has {count} records, and {expected} were written. Copy or write it again."
                    )
            if not self._expected_counts:
                counts = dict(zip(records.shards, records.counts, strict=True))
                shard_checks.check_counts(split, counts, may_be_empty=self._may_be_empty)
            self._indexed[split] = records
        return self._indexed[split]

    @functools.cached_property
    def _counted_classes(self) -> int | None:
        highest = -1
        for records in filter(len, map(self._records, self._shards)):
            has_boxes = bool(self._options.box_format)
            first = self._first(records, with_boxes=has_boxes)[1]
            key = self._key_of("label", first) or (has_boxes and self._key_of("boxes_label", first))
            if key:
                highest = max(highest, records.max_label(key))
        return highest + 1 or None


def _version(shard: str) -> list[bytes] | None:
    """A shard's size and time of writing, which chmod leaves alone. A missing one is reported when its split opens."""
    with contextlib.suppress(DataError):
        return storage.version(shard).split()[:2]
    return None


def _is_withheld(example: tf.train.Example, key: str) -> bool:
    """Whether the label is -1, as in a public test set whose labels are withheld."""
    return key in example.features.feature and example.features.feature[key].int64_list.value == [-1]
