"""Chooses the key that holds each field, and parses the fields out of a serialised `tf.train.Example`."""

import dataclasses
import math
from collections.abc import Callable, Collection, Mapping, Sequence

import tensorflow as tf

from ginfeed.registry.core import notices
from ginfeed.registry.core.errors import DataError
from ginfeed.registry.core.fields import DENSE, INSTANCE_MASKS, PER_PIXEL, Kind, kind_in, parts_in
from ginfeed.registry.core.tensor_types import Example
from ginfeed.registry.core.text import abbreviated
from ginfeed.registry.sources import file_fields
from ginfeed.registry.sources.records.converters import LENGTHS
from ginfeed.registry.sources.rules.box_formats import BoxFormat

Features = Mapping[str, str | None]  # each field's key, or None to go without the field
Parse = Callable[[tf.Tensor], Example]  # of one serialised record

LABELS = ("label", "shuffled_label")
DEFAULT_MASK_KEYS = ("mask", "segmentation_mask", "segmentation", "segmentation_label", "annotation")

WITHHELD_BOXES = "boxes/withheld"  # a key with which `ginfeed pack` marks a test set that has no annotations

IN_SEQUENCE = "/in_sequence"  # after a key of a first record: it stands for one of a SequenceExample's lists
BOX_KINDS = ("boxes", "keypoints", "per_box")
CORNERS = ("xmin", "ymin", "xmax", "ymax")

_USUAL_MASKS = ("mask", "prev_mask", "next_mask")  # presets ask for these, and test sets lack them
_CAPTION_KEYS = (*file_fields.CAPTION_KEYS, "txt", "json/caption", "json/captions", "image/caption")
_DTYPES = {"bytes_list": tf.string, "int64_list": tf.int64, "float_list": tf.float32}
_MAX_KEYS_LISTED = 60


@dataclasses.dataclass(frozen=True, kw_only=True)
class ParseOptions:
    """The parameters of a source that say how its records become examples."""

    source: str  # its registered name, for messages
    features: Features
    max_labels: int | None
    num_keypoints: int | None = None
    box_format: BoxFormat | None = None
    # These come with boxes unasked, since a box that evaluation skips must not be taken for an ordinary one.
    box_flags: Sequence[str] = ("boxes_crowd", "boxes_difficult")

    def key(self, field: str, default_keys: Sequence[str], present: Collection[str]) -> str | None:
        """A field's key: the bound one, or else the first default that is `present`. The result may be absent."""
        if field in self.features:
            return self.features[field]
        return next(
            (key for key in [*default_keys, field] if key in present), default_keys[0] if default_keys else field
        )

    def keys_for(
        self, fields: Sequence[str], default_keys: Mapping[str, Sequence[str]], present: Collection[str], where: str
    ) -> dict[str, str]:
        """The key of each of `fields` that the data has. A test set may lack masks and dense fields."""
        chosen = {}
        listed = (
            ", ".join(sorted(k for k in present if not k.endswith((LENGTHS, IN_SEQUENCE)))[:_MAX_KEYS_LISTED]) or "none"
        )
        flags = [flag for flag in self.box_flags if self.key(flag, default_keys.get(flag, ()), present) in present]
        for field in [*fields, *(flags if "boxes" in fields else [])]:
            kind, usual = kind_in(fields, field), default_keys.get(field, ())
            key = self.key(field, _CAPTION_KEYS if (field, kind) == ("caption", "text") else usual, present)
            if key is None:
                continue
            if key in present:
                chosen[field] = key
            elif kind not in ("mask", *DENSE) and not (kind in BOX_KINDS and WITHHELD_BOXES in present):
                unlabelled = " If the data has no labels, map it to None, or leave it out of Pipeline.fields."
                raise DataError(
                    f"{where} has no key '{key}' for the field '{field}'. Its keys are: {listed}. "
                    f"{self.hint(field)}{unlabelled if field == 'label' else ''}"
                )
            elif field in self.features or (kind not in BOX_KINDS and field not in _USUAL_MASKS):
                text = f"It has no key '{key}', so this split has no '{field}'. Its keys are: {listed}."
                notices.warn("missing_key", where, text, f"Unless that is meant, correct the key. {self.hint(field)}")
        return chosen

    def hint(self, field: str) -> str:
        """The end of a message, which says how to bind a field's key."""
        return f"Bind source.{self.source}.features = {{'{field}': 'KEY'}}."

    def report_unused(self, where: str, keys: Collection[str]) -> None:
        """Says which of a split's keys no field reads."""
        unused = sorted(key for key in keys if key != WITHHELD_BOXES and not key.endswith(IN_SEQUENCE))
        if unused:
            text = f"No field reads {abbreviated([repr(key) for key in unused], _MAX_KEYS_LISTED)}."
            remedy = f"To read one, put NAME in EXTRA_FIELDS. {self.hint('NAME')}"
            notices.unused(where, text, remedy)

    def check_not_multi_hot(self, labels: Sequence[int], key: str, where: str) -> None:
        if len(labels) > 2 and set(labels) <= {0, 1}:
            raise DataError(
                f"{where}: '{key}' holds {len(labels)} values that are all 0 or 1, but labels must be class numbers. "
                f"Write [2, 4] for [0, 0, 1, 0, 1], or take the vector as it is: put 'targets' in EXTRA_FIELDS, and "
                f"bind source.{self.source}.features = {{'label': None, 'targets': '{key}'}}."
            )

    def labels(self, found: tf.Tensor, key: str) -> tf.Tensor:
        """A record's vector of labels as one scalar, or padded with -1 to `max_labels`."""
        count, binding = tf.size(found), f"source.{self.source}.max_labels"
        if self.max_labels is None:
            message = (
                f"{_record_has(count)} labels under '{key}', not one. For several labels, or none, bind {binding}."
            )
            return tf.reshape(checked(found, count == 1, message), [])
        message = f"{_record_has(count)} labels under '{key}', and {binding} is {self.max_labels}. Raise it."
        found = checked(found, count <= self.max_labels, message)
        padded = tf.pad(found, [[0, self.max_labels - count]], constant_values=-1)
        return tf.ensure_shape(padded, [self.max_labels])


def checked(value: tf.Tensor, condition: tf.Tensor, message: str | tf.Tensor) -> tf.Tensor:
    """Returns `value` after asserting `condition` in graph. If that fails, the record is a bad one, with `message`."""
    with tf.control_dependencies([tf.raw_ops.Assert(condition=condition, data=[message])]):
        return tf.identity(value)


def _record_has(count: tf.Tensor) -> str:
    """A message's start. Only eagerly does it give the count: a bad record is run again eagerly for its message."""
    return f"the record has {int(count) if tf.executing_eagerly() else 'another number of'}"


def example_parser(
    options: ParseOptions, fields: Sequence[str], keys: Mapping[str, str], first: tf.train.Example, where: str
) -> Parse:
    """A function that parses records with the types and lengths of `first`. `where` names that record in errors."""
    dtypes, lengths = {}, {}
    kinds = {field: kind_in(fields, field) for field in keys}
    row_shapes = {field: _row_shape(kinds[field], options) for field in keys if kinds[field] in BOX_KINDS}
    for field, key in keys.items():
        feature = first.features.feature[key]
        is_image, kind = kinds[field] in PER_PIXEL, feature.WhichOneof("kind")
        if field in row_shapes and kind is None and field != INSTANCE_MASKS:
            kind = "float_list" if row_shapes[field] or key.endswith(CORNERS) else "int64_list"
        needed = "bytes_list" if is_image else "int64_list" if field in LABELS else kind or "bytes_list"
        if kind not in (needed, None):
            what = "an encoded file, such as a PNG, TIFF or .npy" if is_image else "integers"
            raise DataError(f"{where}: '{key}' holds a {kind}, but '{field}' needs {what}. {options.hint(field)}")
        file_fields.warn_of_undecoded(fields, field, next(iter(feature.bytes_list.value), None), where)
        dtypes[key] = _DTYPES[needed]
        lengths[field] = 1 if is_image else len(getattr(feature, needed).value)

    lists = {key for key in dtypes if key + IN_SEQUENCE in first.features.feature}
    has_frames = parts_in(fields) == "clips"
    if lists and not has_frames:
        raise DataError(
            f"{where} is a SequenceExample, whose '{min(lists)}' has frames. To read clips, load video.gin."
        )

    def parse(record: tf.Tensor) -> Example:
        parsed = _values_in(record, dtypes, lists)
        example = {}
        for field, key in keys.items():
            values, length = parsed[key], lengths[field]
            count = tf.size(values)
            if field in LABELS:
                has_label = count > 0 if options.max_labels is None else _has_key(record, key, count)
                example[field] = options.labels(
                    checked(values, has_label, f"the record has no label under '{key}'."), key
                )
            elif kinds[field] == "text" or (has_frames and kinds[field] in PER_PIXEL):
                example[field] = values
            elif field in row_shapes:
                width = math.prod(row_shapes[field])
                message = f"{_record_has(count)} values under '{key}', and '{field}' needs {width} for each box."
                values = checked(values, count % width == 0, message)
                example[field] = tf.reshape(values, [-1, *row_shapes[field]])
            else:
                message = f"{_record_has(count)} values under '{key}', and '{field}' needs {length}."
                if options.source == "parquet" and kinds[field] in PER_PIXEL:
                    message += " The cell is null, or has only a path, and the image is not embedded."
                values = checked(values, count == length, message)
                example[field] = tf.reshape(values, [] if length == 1 else [length])
        return example

    return parse


def _values_in(record: tf.Tensor, dtypes: Mapping[str, tf.DType], lists: Collection[str]) -> Example:
    """The vector under each key. `lists` are the keys among a SequenceExample's lists, and not in its context."""
    spec = {key: tf.io.RaggedFeature(dtype) for key, dtype in dtypes.items()}
    if not lists:
        return tf.io.parse_single_example(record, spec) if spec else {}
    in_context = {key: feature for key, feature in spec.items() if key not in lists}
    context, sequences = tf.io.parse_single_sequence_example(record, in_context, {key: spec[key] for key in lists})
    return context | {key: items.flat_values for key, items in sequences.items()}


def _row_shape(kind: Kind, options: ParseOptions) -> list[int]:
    """The shape of a field's value for one box. Records store all boxes' values as one flat list."""
    if kind != "keypoints":
        return [4] if kind == "boxes" else []
    if options.num_keypoints is None:
        raise DataError(
            f"The records do not say how many keypoints a box has. Bind source.{options.source}.num_keypoints."
        )
    return [options.num_keypoints, 3]


def _has_key(record: tf.Tensor, key: str, count: tf.Tensor) -> tf.Tensor:
    """Whether the record has a key. TensorFlow parses a missing one as an empty list, which would mean no class."""

    def among_keys() -> tf.Tensor:
        inner = record
        for message, field in (("Example", "features"), ("Features", "feature"), ("Features.FeatureEntry", "key")):
            inner = tf.io.decode_proto(inner, f"tensorflow.{message}", [field], [tf.string]).values[0]
        return tf.reduce_any(inner == key)

    return tf.cond(count > 0, lambda: tf.constant(True), among_keys)
