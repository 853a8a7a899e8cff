"""`MixedSplit`: the splits of a mixture's sources as one, with their examples brought to one form."""

from collections.abc import Mapping, Sequence

import numpy as np
import tensorflow as tf

from ginfeed.data.joined_split import JoinedSplit
from ginfeed.registry.codecs import mask_files, npy_files, raw_pixels
from ginfeed.registry.core import notices
from ginfeed.registry.core.errors import ConfigError
from ginfeed.registry.core.fields import HAS_LABEL, INSTANCE_MASKS, PER_PIXEL, Kind, kind_by_name
from ginfeed.registry.core.tensor_types import Example
from ginfeed.registry.geometry import annotations
from ginfeed.registry.sources import file_fields
from ginfeed.registry.steps.source import Split

# What stands in for a field that only some sources give with their boxes.
_FLAGS = {"boxes_valid": True, "boxes_crowd": False, "boxes_difficult": False}
_MARKS = {annotations.IN_FRACTIONS: False, annotations.AS_STORED: False, annotations.SIZE: [0, 0]}


class MixedSplit(JoinedSplit):
    """The examples of `sources`, one source after another. `names` are all the mixture's, in the order of `DATA`.

    An index here is a `record`. A batch has the example's own index in its source, and the source's number.
    """

    def __init__(self, sources: Mapping[str, Split], names: Sequence[str], fields: Sequence[str]) -> None:
        self.sources, self.names, self._fields = sources, names, fields
        self._declared = file_fields.declared(fields)
        self._as_rgb: set[str] = set()  # the images that are grey in some sources and RGB in others
        super().__init__(sources)
        self._numbers = np.array([names.index(name) for name in self.parts], np.int32)
        self._firsts = np.array([self.spans[name].start if name in self.spans else 0 for name in names], np.int64)

    @property
    def kinds(self) -> Mapping[str, Kind]:
        return {**super().kinds, **self._declared}

    def of_source(self, number: int | None) -> Split:
        names = list(self.sources) if number is None else [name for name in self.sources if name == self.names[number]]
        if len(names) != 1:
            raise ConfigError(
                f"This split has the sources {list(self.sources)}. Give the row's `source` with its index."
            )
        return self.sources[names[0]]

    def identify(self, records: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Each record's source, and its index in that."""
        located = self.locate(tf.reshape(records, [-1]))
        numbers, shape = tf.gather(self._numbers, located["part"]), tf.shape(records)
        return tf.reshape(numbers, shape), tf.reshape(located["place"], shape)

    def records(self, sources: tf.Tensor, indices: tf.Tensor) -> tf.Tensor:
        """The inverse of `identify`. -1, for padding, stays."""
        return tf.where(indices < 0, indices, indices + tf.gather(self._firsts, tf.maximum(sources, 0)))

    def labels(self) -> np.ndarray | None:
        found = [part.labels() for part in self.parts.values()]
        if any(each is not None and each.ndim > 1 for each in found) or all(each is None for each in found):
            return None
        return np.concatenate(
            [np.full(len(part), -1) if x is None else x for part, x in zip(self.parts.values(), found, strict=True)]
        )

    def _agree(self) -> None:
        """Finds the form of each field."""
        specs = self._specs()
        self._forms: dict[str, tf.TensorSpec] = {}
        for field in sorted({field for each in specs.values() for field in each}):
            having = {name: each[field] for name, each in specs.items() if field in each}
            if field == "source" or field == HAS_LABEL:
                raise ConfigError(f"A mixture's batches have a '{field}' of their own. Rename that of '{min(having)}'.")
            if len(having) < len(specs) and field not in (*_FLAGS, *_MARKS, "label"):
                self._leave_out(field, min(having), min(specs.keys() - having.keys()))
            else:
                self._forms[field] = self._common_form(field, having)
        self._lacks_labels = "label" in self._forms and any("label" not in each for each in specs.values())

    def _leave_out(self, field: str, having: str, lacking: str) -> None:
        if field in self._fields:
            raise ConfigError(
                f"The source '{having}' has '{field}', and '{lacking}' has not. Only labels may be missing. Leave it "
                f"out of Pipeline.fields and EXTRA_FIELDS, or say where '{lacking}' has it: for records, with "
                f"{lacking}/source.tfrecord.features = {{'{field}': 'KEY'}}, and for a folder, with "
                f"{lacking}/source.folder.patterns."
            )
        if field != "file_name":
            notices.warn("unshared_field", having, f"Its '{field}' is left out.", f"Give '{lacking}' one too.")

    def _common_form(self, field: str, having: Mapping[str, tf.Tensor]) -> tf.TensorSpec:
        kind, dtypes = self.kinds.get(field, kind_by_name(field)), {value.dtype for value in having.values()}
        shapes = [value.shape for value in having.values()]
        if kind == "text" and dtypes == {tf.string}:
            return tf.TensorSpec([None], tf.string)
        if kind == "mask":
            return tf.TensorSpec(None, tf.string if tf.string in dtypes else tf.int32)
        if kind in PER_PIXEL:
            bands = {shape[2] if shape.rank == 3 else 1 for shape in shapes}
            if kind == "image" and dtypes == {tf.uint8} and bands == {1, 3}:
                self._as_rgb.add(field)
                return tf.TensorSpec(None, tf.uint8)
            return tf.TensorSpec(None, dtypes.pop() if len(dtypes) == len(bands) == 1 else tf.string)
        if field == INSTANCE_MASKS and all(shape.rank == 3 for shape in shapes):
            shapes = [tf.TensorShape([None] * 3)]  # they have their images' sizes
        if field == "label" and all(dtype.is_integer for dtype in dtypes):
            longest = max(shape.num_elements() or 0 for shape in shapes)
            return tf.TensorSpec([longest] if any(shape.rank for shape in shapes) else [], tf.int64)
        axis = int(kind in ("boxes", "keypoints", "per_box"))
        is_alike = all(shape.rank == shapes[0].rank and shape[axis:] == shapes[0][axis:] for shape in shapes)
        if not is_alike or (len(dtypes) > 1 and (tf.string in dtypes or field == "label")):
            forms = ", ".join(f"{value.dtype.name} {value.shape} in '{name}'" for name, value in having.items())
            raise ConfigError(
                f"The sources differ in '{field}': {forms}. Leave it out of Pipeline.fields and EXTRA_FIELDS, or "
                "give it one form in all. For a table, NAME/source.csv.column_types can do that."
            )
        common = tf.float32 if any(dtype.is_floating for dtype in dtypes) else tf.int64
        return tf.TensorSpec(shapes[0], tf.bool if field in _FLAGS else dtypes.pop() if len(dtypes) == 1 else common)

    def _conformed(self, example: Example) -> Example:
        result = {HAS_LABEL: tf.constant("label" in example)} if self._lacks_labels else {}
        for field, form in self._forms.items():
            value, kind = example.get(field), self.kinds.get(field, kind_by_name(field))
            if value is None and field == "label":
                value = tf.fill(form.shape, -1 if form.dtype.is_integer else 0)
            elif value is None:
                value = _MARKS[field] if field in _MARKS else tf.fill(tf.shape(example["boxes"])[:1], _FLAGS[field])
            elif kind == "text":
                value = tf.reshape(value, [-1])
            elif kind == "mask" and value.dtype != tf.string:
                value = mask_files.as_ids(value)
                value = raw_pixels.bytes_of(value) if form.dtype == tf.string else value
            elif kind in PER_PIXEL and value.dtype != tf.string:
                value = value[..., None] if value.shape.rank == 2 else value
                value = tf.tile(value, [1, 1, 3]) if field in self._as_rgb and value.shape[2] == 1 else value
                value = _as_file(value) if form.dtype == tf.string else value
            elif field == "label" and form.dtype.is_integer and form.shape.rank:
                value = tf.concat([tf.reshape(value, [-1]), tf.fill(form.shape, np.int64(-1))], 0)[: form.shape[0]]
                value = tf.ensure_shape(value, form.shape)
            result[field] = tf.cast(value, form.dtype)
        return result


def _as_file(pixels: tf.Tensor) -> tf.Tensor:
    """Pixels as the quickest file to decode that keeps their bands and values, for sources whose pixels differ."""
    if pixels.dtype == tf.uint8 and pixels.shape[2] in (1, 3):
        return raw_pixels.encode_in_graph(pixels) if pixels.shape[2] == 3 else tf.io.encode_png(pixels, compression=0)
    pixels = tf.cast(pixels, tf.float32) if pixels.dtype in (tf.float16, tf.bfloat16) else pixels
    start, end = npy_files.header_start(np.dtype(pixels.dtype.as_numpy_dtype)), npy_files.HEADER_END
    sides = tf.strings.reduce_join(tf.as_string(tf.shape(pixels), width=10) + ",")
    prefix = npy_files.prefix(len(start) + 3 * 11 + len(end))
    return tf.strings.join([prefix + start.encode(), sides, end, raw_pixels.bytes_of(pixels)])
