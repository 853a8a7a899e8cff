"""Writes the shards and the manifest of `ginfeed pack`, so that an interrupted pack never passes for whole."""

import collections
import contextlib
import functools
import itertools
import logging
import os
import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import tensorflow as tf

from ginfeed.data.data_set import tile_counts_of
from ginfeed.data.selection import split_names
from ginfeed.registry.core import faults
from ginfeed.registry.core.errors import ConfigError, DataError
from ginfeed.registry.core.fields import INSTANCE_MASKS, PER_PIXEL, TILE_CORNER, kind_in, parts_in
from ginfeed.registry.core.tensor_types import Example
from ginfeed.registry.core.text import printable
from ginfeed.registry.sources import cache, file_fields, storage
from ginfeed.registry.sources.records import pack_manifest
from ginfeed.registry.sources.records.record_fields import BOX_KINDS, LABELS, WITHHELD_BOXES
from ginfeed.registry.sources.records.tfrecord import DEFAULT_KEYS
from ginfeed.registry.steps.source import example_at
from ginfeed.runtime.engine import Engine
from ginfeed.tools.support import reading
from ginfeed.tools.support.pack_images import Repacker

_SHARD_NAME = re.compile(r".+-\d{5,}(\.part|-of-\d{5,}\.tfrecord)")
_LOCK_NAME = ".ginfeed.lock"
_UNLABELLED = -1  # as in public test sets
_log = logging.getLogger("ginfeed")


def pack(engine: Engine, splits: Sequence[str], *, out: str, repack: Repacker, shard_bytes: int) -> None:
    """Writes these splits into the folder `out`. Shards get their final names only once all are written."""
    source, folder = engine.source, storage.absolute(out)
    if storage.needs_python(folder):
        raise DataError(f"Cannot pack into {out}. Give --out a local folder, and upload that.")
    packers = {"_".join(split_names(split, source)): _Packer(engine, split, repack) for split in splits}
    label_counts = [packer.max_labels for packer in packers.values() if packer.max_labels]
    stated_pairs = [packer.selection.split.keypoint_pairs for packer in packers.values()]
    held = contextlib.ExitStack()
    try:
        tf.io.gfile.makedirs(folder)
        _start_pack(folder, is_alone=held.enter_context(_locked(folder)))
        parts = {
            name: _write_parts(packer, f"{folder}/{_file_name(name)}", shard_bytes) for name, packer in packers.items()
        }
        # A pattern such as train-* bypasses the manifest. It finds no shard until the renaming, and then notices a gap.
        shards: dict[str, list[str]] = {name: [] for name in parts}
        num_records = {}
        for name, counts in parts.items():
            for number, (path, count) in enumerate(counts.items()):
                shards[name].append(f"{_file_name(name)}-{number:05}-of-{len(counts):05}.tfrecord")
                num_records[shards[name][-1]] = count
                tf.io.gfile.rename(path, f"{folder}/{shards[name][-1]}")
        pack_manifest.PackManifest(
            complete=True,
            splits=shards,
            class_names=None if source.class_names is None else list(source.class_names),
            class_ids=None if source.class_ids is None else list(map(int, source.class_ids)),
            num_classes=source.num_classes,
            max_labels=max(label_counts, default=None),
            num_keypoints=next((packer.num_keypoints for packer in packers.values() if packer.num_keypoints), None),
            keypoint_pairs=next((pairs for pairs in stated_pairs if pairs is not None), None),
            num_records=num_records,
            tile_counts={name: packer.tile_counts for name, packer in packers.items() if packer.tile_counts},
        ).write(folder)
    except tf.errors.OpError as error:
        raise DataError(
            f"Cannot write to {out}: {faults.plain_message(error)}. Check its permissions and free space."
        ) from None
    finally:
        held.close()


class _Packer:
    """Turns the examples of one split, or of a slice, into serialised `tf.train.Example` records."""

    def __init__(self, engine: Engine, spelling: str, repack: Repacker) -> None:
        split, self._on_error = engine.split(spelling), engine.config.on_error
        self.selection, self._fields = engine.selection(spelling), engine.config.fields
        self._specs: dict[str, tf.TensorSpec] = {}
        if any(selector.arguments.get("jitter") for selector in engine.config.select):
            raise ConfigError("A pack holds fixed tiles, so it would lose their jitter. Bind select.tiles.jitter = 0.")

        def fetch(index: tf.Tensor) -> Example:
            example = example_at(split, index)
            self._specs.update({name: tf.TensorSpec(value.shape, value.dtype) for name, value in example.items()})
            return example

        self._fetch = reading.traced(fetch)
        _refuse_unstorable(self._specs, self._fields, split.kinds)
        self._repack = repack.for_split(split)
        label = self._specs.get("label")
        self.max_labels = label.shape[0] if label is not None and label.shape.rank else None
        points = [spec for name, spec in self._specs.items() if kind_in(self._fields, name) == "keypoints"]
        self.num_keypoints = points[0].shape[-2] if points else None
        self.tile_counts: list[int] = []
        if TILE_CORNER in self._specs:
            counts = tile_counts_of(split)
            images = np.repeat(np.arange(len(counts)), counts)[self.selection.all_indices()]
            self.tile_counts = [len(list(tiles)) for _, tiles in itertools.groupby(images.tolist())]
        self._extra_fields = (
            {WITHHELD_BOXES: 1} if "boxes" in engine.config.fields and "boxes" not in self._specs else {}
        )

    def records(self) -> Iterator[bytes]:
        return (record for _, record in reading.map_examples(self._record, self.selection, "Packing"))

    def _record(self, index: int) -> bytes:
        try:
            return _serialise(self._repack(self._fetch(index)) | self._extra_fields, self._fields)
        except ConfigError as error:
            raise ConfigError(printable(f"Cannot pack {self.selection.split.describe(index)}: {error}")) from None
        except faults.FAILURES as error:
            self.selection.split.check_storage(index)
            problem = printable(f"{self.selection.split.describe(index)}: {faults.cause_of(error)}")
        if self._on_error == "raise":
            raise DataError(
                f"{problem}\nMend it, or pass --gin_param=\"ON_ERROR = 'mask'\" to keep it as a bad record."
            )
        _log.warning("Packing a bad record with an empty image, so that the others keep their indices. %s", problem)
        blanks = {name: _blank(name, spec, self._fields) for name, spec in self._specs.items()}
        return _serialise(blanks | self._plain_values(index) | self._extra_fields, self._fields)

    def _plain_values(self, index: int) -> Example:
        """A bad record's label and other values, by which selectors and orders place it, and so all the others."""
        split = self.selection.split
        names = [name for name in self._specs if kind_in(self._fields, name) in ("label", "other")]
        with faults.skipping_bad_record():
            example = self._fetch(index)
            return {name: example[name] for name in names}
        with tf.device("CPU"):
            row = {name: rows[0].numpy() for name, rows in split.read(tf.constant([index], tf.int64)).items()}
            values = {
                name: row[name] for name in names if name in row and np.shape(row[name]) == self._specs[name].shape
            }
            return values if self._labels is None else values | {"label": self._labels[index]}

    @functools.cached_property
    def _labels(self) -> np.ndarray | None:
        return self.selection.split.labels()


def _refuse_unstorable(specs: Mapping[str, tf.TensorSpec], fields: Sequence[str], kinds: Mapping[str, str]) -> None:
    """`kinds` are the split's own, which records do not keep."""
    declared = file_fields.declared(fields)
    for name, spec in specs.items():
        kind, remedy = kind_in(fields, name), "Change it"
        if name not in declared and kinds.get(name, kind) != kind:
            remedy = f"Bind FIELD_KINDS = { {**declared, name: kinds[name]} }"
            fault = f"its name does not tell that it is of the kind '{kinds[name]}'"
        elif name in LABELS and not spec.dtype.is_integer:
            fault = f"it is {spec.dtype.name}, and records hold labels as class numbers"
        elif kind in PER_PIXEL and parts_in(fields) == "clips":
            continue
        elif kind in PER_PIXEL and spec.shape.rank not in ((0,) if spec.dtype == tf.string else (2, 3)):
            fault = f"it has the shape {spec.shape}, and is neither a file nor [H, W] or [H, W, C]"
        elif spec.shape.rank > 1 and kind not in (*PER_PIXEL, "boxes", "keypoints") and name != INSTANCE_MASKS:
            if kind == "other" and spec.shape.rank <= 3:
                remedy = f"If it has its image's size, bind FIELD_KINDS = { {**declared, name: 'dense'} }. Or change it"
            fault = f"it has the shape {spec.shape}, and records hold flat lists"
        else:
            continue
        raise ConfigError(f"Cannot pack the field '{name}': {fault}. {remedy}, or leave it out of Pipeline.fields.")


def _blank(name: str, spec: tf.TensorSpec, fields: Sequence[str]) -> bytes | np.ndarray:
    if file_fields.is_file(fields, name):
        return b""
    if name == INSTANCE_MASKS:
        return np.full(spec.shape[0] or 0, b"", object)
    return np.full([side or 0 for side in spec.shape], b"" if spec.dtype == tf.string else 0, spec.dtype.as_numpy_dtype)


def _serialise(example: Example, fields: Sequence[str]) -> bytes:
    example, record = {"label": _UNLABELLED, **example}, tf.train.Example()
    real_boxes = example.pop("boxes_valid").astype(bool) if "boxes_valid" in example else slice(None)
    for name, value in example.items():
        values = np.array(value, object if isinstance(value, bytes) else None)
        if kind_in(fields, name) in BOX_KINDS:
            values = values[real_boxes]
        elif name in LABELS and values.ndim:
            values = values[values != -1]
        kind = {"O": "bytes_list", "f": "float_list"}.get(values.dtype.kind, "int64_list")
        listed = (values.astype(np.int64) if kind == "int64_list" else values).ravel().tolist()
        stored = getattr(record.features.feature[DEFAULT_KEYS.get(name, name)], kind)
        stored.SetInParent()  # so that an empty list has a type too
        stored.value.extend(listed)
    if (size := record.ByteSize()) > storage.MAX_RECORD_BYTES:
        raise DataError(f"it takes {size:,} bytes, and the limit is {storage.MAX_RECORD_BYTES:,}. Set --max_side.")
    return record.SerializeToString(deterministic=True)


@contextlib.contextmanager
def _locked(folder: str) -> Iterator[bool]:
    """Keeps other packs out, and yields whether it can. The system releases the lock of a pack that is killed."""
    if storage.is_remote(folder):
        yield False
        return
    with contextlib.ExitStack() as stack:
        is_locked = False
        try:
            stack.enter_context(cache.lock(f"{folder}/{_LOCK_NAME}").acquire(blocking=False))
            is_locked = True
        except TimeoutError:
            raise ConfigError(f"Another pack is writing to {folder}. Stop it, or give --out a new folder.") from None
        except (OSError, NotImplementedError):  # some network file systems have no locks
            pass
        try:
            yield is_locked
        finally:
            if not pack_manifest.is_unfinished(folder):  # or two later packs could each lock a file of this name
                with contextlib.suppress(OSError):
                    os.remove(f"{folder}/{_LOCK_NAME}")


def _start_pack(folder: str, *, is_alone: bool) -> None:
    """Marks the folder as being packed. It removes nothing but what an interrupted pack has left."""
    names = [name for name in tf.io.gfile.listdir(folder) if not name.startswith(".") and name != "lost+found"]
    if names and not pack_manifest.is_unfinished(folder):
        raise ConfigError(f"{folder} is not empty. Give --out a new folder, or remove this one first.")
    parts = list(filter(_SHARD_NAME.fullmatch, names))
    if parts and not is_alone:
        _log.warning(
            "Replacing the unfinished pack in %s, which cannot be locked. If it still runs, stop both.", folder
        )
    for name in parts:
        tf.io.gfile.remove(f"{folder}/{name}")
    pack_manifest.PackManifest(complete=False).write(folder)


def _write_parts(packer: _Packer, prefix: str, shard_bytes: int) -> dict[str, int]:
    """Writes a split as `.part` files, and returns each one's number of records, by path."""
    counts = collections.Counter[str]()
    records, total = packer.records(), 0
    for first in records:
        with tf.io.TFRecordWriter(path := f"{prefix}-{len(counts):05}.part") as writer:
            full = total + shard_bytes
            for record in itertools.chain([first], records):
                writer.write(record)
                counts[path] += 1
                if (total := total + len(record)) >= full:
                    break
    name, count = printable(packer.selection.name), len(packer.selection)
    print(f"{name}: {count:,} examples, {total / 1e6:,.1f} MB, {len(counts)} shard(s)", flush=True)
    return counts


def _file_name(split: str) -> str:
    """A split's name, percent-encoded, so that no two splits share a file."""
    return re.sub(r"[^\w-]", lambda match: f"%{ord(match[0]):02X}", split)
