"""`webdataset:` tar shards, whose members are read in place."""

import collections
import contextlib
import dataclasses
import functools
import hashlib
import io
import json
import re
import tarfile
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import tensorflow as tf

from ginfeed.registry.core import faults, notices
from ginfeed.registry.core.catalog import source
from ginfeed.registry.core.errors import DataError
from ginfeed.registry.core.fields import parts_in, renamed
from ginfeed.registry.core.parameters import Count
from ginfeed.registry.core.tensor_types import Example
from ginfeed.registry.core.text import abbreviated
from ginfeed.registry.sources import file_fields, storage
from ginfeed.registry.sources.records import (
    record_boxes,
    remote_reads,
    shard_cache,
    shard_checks,
    shard_files,
    tar_index,
    webdataset_values,
)
from ginfeed.registry.sources.records.record_fields import LABELS, Features, ParseOptions, checked
from ginfeed.registry.sources.records.shard_cache import Seen
from ginfeed.registry.sources.records.shard_names import ShardFormat
from ginfeed.registry.sources.rules import box_formats
from ginfeed.registry.steps.source import Source, Split

_FORMAT = ShardFormat("tar", "tar|tgz")
_DEFAULT_KEYS = {"label": ["cls", "json/label"], "mask": ["mask.png", "seg.png"]}
_LOCATION = ("offset", "size", "check")
_DOTS = "A sample's key ends at the first dot of a member's name, and the rest is the member's suffix."
_RENAME = "If each is an image of its own, write the shards again with no dots in the keys: cat_0.png for cat.0.png."


class TarSplit(Split):
    """A split of tar shards. It holds where each sample's members are, and reads them in a Python callback."""

    def __init__(
        self, name: str, shards: Sequence[str], fields: Sequence[str], options: ParseOptions, seen: Seen
    ) -> None:
        self._shards, self._options, self._seen = shards, options, seen
        self._wants_name = "file_name" in fields and "file_name" not in options.features
        where, first = _first_sample(shards, seen)
        taken = {key for field, key in options.features.items() if field != "image"}
        extensions = storage.VIDEO_EXTENSIONS if parts_in(fields) == "clips" else storage.IMAGE_EXTENSIONS
        images = [suffix for suffix in extensions if suffix not in taken]
        if not first.keys() & {*images, "image"} and "npy" not in taken:  # beside an image, it is often an embedding
            images.append("npy")
        names = (field for field in fields if not (self._wants_name and field == "file_name"))
        stored = renamed(fields, names)
        if "image" in fields and "image" not in options.features and not first.keys() & {*images, "image"}:
            _refuse_dotted([key for key in first if key not in taken], shards, where, seen)
        self._keys = options.keys_for(stored, {**_default_keys(stored), "image": images}, first, where)
        for key in (key for field, key in self._keys.items() if field in LABELS):
            options.check_not_multi_hot(webdataset_values.labels_in(first[key]) or (), key, where)
        if "boxes" in self._keys and box_formats.look_like_fractions(record_boxes.sample([first[self._keys["boxes"]]])):
            raise DataError(f"{where}: the boxes are fractions of the image. Write them as x0, y0, x1, y1 in pixels.")
        self._specs = {
            field: webdataset_values.spec(fields, field, first[key], where) for field, key in self._keys.items()
        }
        if (
            "label" in self._keys
            and webdataset_values.labels_in(first[self._keys["label"]]) == [-1]
            and _max_label(shards, self._keys["label"], seen) < 0
        ):
            del self._keys["label"]  # a public test set has -1 for every label
        self._files, headers, locations = [], [], {field: list[np.ndarray]() for field in self._keys}
        unread, skipped = collections.Counter[str](), list[str]()
        for shard in _indexes(shards, seen):
            self._files.append(shard.file)
            headers.append(shard.column([*images, *shard.suffixes], "header", "offset"))
            for field, key in self._keys.items():
                is_any_image = field == "image" and field not in options.features
                locations[field].append(shard.column(images if is_any_image else [key.partition("/")[0]], *_LOCATION))
            is_read = np.isin(shard.members["offset"], [parts[-1][:, 0] for parts in locations.values()])
            counts = np.bincount(shard.members["suffix"][~is_read], minlength=len(shard.suffixes)).tolist()
            unread.update({suffix: count for suffix, count in zip(shard.suffixes, counts, strict=True) if count})
            skipped += shard.skipped
        self.counts = dict(zip(shards, map(len, headers), strict=True))
        self._starts = np.cumsum([0, *map(len, headers)])
        self._headers, offsets = np.concatenate(headers).T
        self._headers, self._header_sizes = self._headers.copy(), (offsets - self._headers).astype(np.int32)
        self._reader = remote_reads.RangeReader()
        self._locations = {field: np.concatenate(parts) for field, parts in locations.items()}
        in_json = {key for key in first if "/" in key and key.partition("/")[0] not in {*unread, *self._keys.values()}}
        options.report_unused(name, {*unread, *in_json} - (set(self._keys.values()) - set(unread)))
        if skipped:
            notices.unused(name, f"Members such as {', '.join(skipped[:5])} belong to no sample.")
        dotted = [key for key, count in unread.items() if _is_dotted_image(key) and not _is_part(key, count, len(self))]
        if dotted and "image" in self._keys and "image" not in options.features:
            raise DataError(
                f"{shards[0]}: images whose names end in .{abbreviated(dotted)} would not be read. {_DOTS} {_RENAME} "
                f"To leave them out, bind source.webdataset.features = { {'image': self._keys['image']} }"
            )

    def __len__(self) -> int:
        return len(self._headers)

    def describe(self, index: int) -> str:
        shard = self._shard_of(index)
        with contextlib.suppress(DataError, tarfile.TarError), storage.open_file(self._files[shard]) as file:
            return f"{self._shards[shard]}, member {tar_index.name_at(file, self._headers[index])}"
        return f"{self._shards[shard]}, sample {index - self._starts[shard]}"

    def check_storage(self, index: int) -> None:
        tar_index.check_storage(self._shards[self._shard_of(index)], self._seen)

    def read(self, indices: tf.Tensor) -> Example:
        """From an object store, it reads the members too: in parallel, and where a failure is no bad record."""
        if not all(map(storage.has_ranges, self._files)):
            return {"sample": indices}
        stored = tf.numpy_function(self._read_from_store, [indices], tf.string, stateful=False)
        return {"sample": indices, "stored": tf.ensure_shape(stored, [*indices.shape, len(self._keys) + 1])}

    def _read_from_store(self, indices: np.ndarray) -> np.ndarray:
        """Each sample's members, and then the headers that hold its name, if that is wanted."""
        ranges = []
        for index in indices.tolist():
            file, places = self._files[self._shard_of(index)], [each[index, :2] for each in self._locations.values()]
            places.append(np.array([self._headers[index], self._header_sizes[index] if self._wants_name else 0]))
            ranges += [(file, int(start), int(start + size)) if size > 0 else (file, 0, 0) for start, size in places]
        return np.array(self._reader.read(ranges), object).reshape(len(indices), len(self._keys) + 1)

    def fetch(self, row: Example) -> Example:
        specs = {field: self._specs[field] for field in self._keys}
        specs |= {"file_name": tf.TensorSpec([], tf.string)} if self._wants_name else {}

        # An exception in a callback would be logged with its traceback, even when bad records are masked.
        def read_sample(index: np.ndarray, stored: np.ndarray | None = None) -> list[np.ndarray]:
            """Whether the sample could be read, the error's message if not, and its values."""
            try:
                return [np.array(True), np.array(b"", object), *self._values(int(index), stored)]
            except (DataError, OSError, tarfile.TarError) as error:
                faults.raise_if_machine_fault(error)
                blanks = (np.zeros(0, spec.dtype.as_numpy_dtype) for spec in specs.values())
                return [np.array(False), np.array(str(error).encode(errors="replace"), object), *blanks]

        dtypes = [tf.bool, tf.string, *(spec.dtype for spec in specs.values())]
        is_read, message, *values = tf.numpy_function(
            read_sample, [row[name] for name in ("sample", "stored") if name in row], dtypes, stateful=False
        )
        example = {}
        for (field, spec), value in zip(specs.items(), values, strict=True):
            value = tf.reshape(checked(value, is_read, message), [-1 if side is None else side for side in spec.shape])
            example[field] = self._options.labels(value, self._keys[field]) if field in LABELS else value
        return example

    def _shard_of(self, index: int) -> int:
        return int(np.searchsorted(self._starts, index, side="right")) - 1

    def _values(self, index: int, stored: np.ndarray | None) -> Iterator[np.ndarray]:
        # A handle of its own makes each call safe among threads.
        path = self._files[self._shard_of(index)]
        with storage.open_file(path) if stored is None else io.BytesIO(stored[-1]) as file:
            for number, (field, key) in enumerate(self._keys.items()):
                offset, size, check = self._locations[field][index].tolist()
                if offset < 0:
                    raise DataError(f"the sample has no '{key}' for '{field}'. Its members must be next to each other.")
                if stored is None:
                    content = tar_index.read_member(file, offset, size, check)
                else:
                    content = tar_index.verified(stored[number], size, check)
                if content is None:
                    raise DataError("the shard has changed since it was indexed.")
                yield webdataset_values.array(field, webdataset_values.decoded(content, key), self._specs[field])
            if self._wants_name:
                name = tar_index.name_at(file, self._headers[index] if stored is None else 0)
                yield np.array(name.encode(), object)


@dataclasses.dataclass
class TarSource(Source):
    """A WebDataset: each split's shards, and the user's parameters."""

    shards: Mapping[str, Sequence[str]]
    options: ParseOptions
    may_be_empty: bool = False  # whether a shard with no samples is no sign of a failed copy
    seen: Seen = dataclasses.field(default_factory=Seen)

    needs_content_sample = True

    @property
    def splits(self) -> Sequence[str]:
        return list(self.shards)

    def open(self, split: str, fields: Sequence[str]) -> Split:
        opened = TarSplit(split, self.shards[split], fields, self.options, self.seen)
        shard_checks.check_counts(split, opened.counts, may_be_empty=self.may_be_empty)
        return opened

    def identity(self) -> str:
        digests = {split: hashlib.sha256() for split in sorted(self.shards)}
        for split, digest in digests.items():
            for shard in _indexes(self.shards[split], self.seen):
                digest.update(json.dumps(shard.suffixes).encode())
                digest.update(b"".join(shard.members[part].tobytes() for part in ("sample", "suffix", "size", "check")))
        by_split = [(split, digest.hexdigest()) for split, digest in digests.items()]
        return repr((by_split, sorted(self.options.features.items()), self.options.max_labels))

    @property
    def num_classes(self) -> int | None:
        return self._counted_classes

    @functools.cached_property
    def _counted_classes(self) -> int | None:
        highest = -1
        for shards in self.shards.values():
            first = _first_sample(shards, self.seen)[1]
            key = self.options.key("label", _DEFAULT_KEYS["label"], first)
            if key and key in first:
                highest = max(highest, _max_label(shards, key, self.seen))
        return highest + 1 or None


def _default_keys(fields: Sequence[str]) -> dict[str, list[str]]:
    """A field of files, such as `depth`, is also looked for under `depth.png`, `depth.npy` and so on."""
    keys = dict(_DEFAULT_KEYS)
    for field in (field for field in fields if file_fields.is_file(fields, field)):
        extensions = (*storage.IMAGE_EXTENSIONS, "npy")
        keys[field] = [*keys.get(field, ()), field, *(f"{field.lower()}.{extension}" for extension in extensions)]
    return keys


def _is_dotted_image(suffix: str) -> bool:
    return "/" not in suffix and bool(storage.IMAGE_NAME.fullmatch(suffix))


def _is_part(suffix: str, count: int, samples: int) -> bool:
    """Whether a suffix such as `left.png`, which `count` samples have, names a part of a sample and not a sample."""
    return suffix in _DEFAULT_KEYS["mask"] or (count == samples and not re.match(r"\d+\.|.*\..*\.", suffix))


def _refuse_dotted(keys: Sequence[str], shards: Sequence[str], where: str, seen: Seen) -> None:
    """Raises if the first sample, which has no plain image, has one with more dots in its name."""
    dotted = [key for key in keys if _is_dotted_image(key) and key not in _DEFAULT_KEYS["mask"]]
    if not dotted:
        return
    shard = next(filter(len, (tar_index.load(path, seen) for path in shards)))
    count = int((shard.members["suffix"] == shard.suffixes.index(dotted[0])).sum())
    binding = f" If they are parts of one sample, bind source.webdataset.features = {{'image': '{dotted[0]}'}}."
    raise DataError(
        f"{where} has images only under {abbreviated(dotted)}, because of the dots in their names. "
        f"{_DOTS} {_RENAME}{binding if _is_part(dotted[0], count, len(shard)) else ''}"
    )


def _indexes(shards: Sequence[str], seen: Seen) -> Iterator[tar_index.TarShard]:
    return shard_cache.map_shards(lambda path: tar_index.load(path, seen), shards, "Indexing")


def _first_sample(shards: Sequence[str], seen: Seen) -> tuple[str, dict[str, object]]:
    """Where the first sample is, and its values by their keys."""
    for path in shards:
        shard, values = tar_index.load(path, seen), dict[str, object]()
        with storage.open_file(shard.file) as file:
            for member in shard.members[shard.members["sample"] == 0]:
                content = tar_index.read_member(file, *(int(member[part]) for part in _LOCATION))
                if content is None:
                    tar_index.check_storage(path, seen)
                values |= webdataset_values.by_key(content or b"", shard.suffixes[member["suffix"]])
        if values:
            return f"{path}, sample 0", values
    raise DataError(f"{shards[0]} holds no samples. Name its members KEY.jpg, KEY.cls and so on.")


def _max_label(shards: Sequence[str], key: str, seen: Seen) -> int:
    """The largest label that any sample holds under a key, or -1."""

    def labels(path: str) -> Iterator[int]:
        shard = tar_index.load(path, seen)
        with storage.open_file(shard.file) as file:
            for location in shard.column([key.partition("/")[0]], *_LOCATION).tolist():
                content = tar_index.read_member(file, *location) if location[0] >= 0 else b""
                if content is None:
                    tar_index.check_storage(path, seen)
                elif content:
                    with contextlib.suppress(DataError):  # it is reported when it is read
                        yield from webdataset_values.labels_in(webdataset_values.decoded(content, key)) or ()

    def in_shard(path: str) -> int:
        highest = shard_cache.cached(f"highest:tar:{key}", path, lambda: b"%d" % max(labels(path), default=-1))
        tar_index.load(path, seen)
        return int(highest)

    return max(shard_cache.map_shards(in_shard, shards, "Reading labels"))


@source("webdataset", recognizes=lambda path: shard_files.probe(path, _FORMAT) is not None)
def webdataset(location: str, *, features: Features | None = None, max_labels: Count | None = None) -> Source:
    """Tar shards in the WebDataset format, as `webdataset.WebDataset` reads them, but with random access.

    It takes a folder, a file, or a pattern such as `{split}-{000..099}.tar`, in which `{split}` names the split.

    Args:
        location: The folder, the file or the pattern.
        features: Maps a field to its members' suffix or to `json/KEY`, if that is not the usual one, or to None to go
            without the field.
        max_labels: For several labels a sample: the number of labels to which each is padded with -1.
    """
    options = ParseOptions(source="webdataset", features=features or {}, max_labels=max_labels)
    return TarSource(shard_files.find_splits(location, _FORMAT), options, shard_files.is_chosen(location))
