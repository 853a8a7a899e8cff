"""An index of where the pixels lie in records that hold raw images, so that a stream can read around them."""

import io
from collections.abc import Sequence
from typing import BinaryIO

import numpy as np
import tensorflow as tf

from ginfeed.registry.codecs import raw_pixels
from ginfeed.registry.sources.records.record_index import Records, record_hash

BYTES_BEFORE, BYTES_AFTER = 12, 4  # a TFRecord's header, and the checksum after its data

_FIELD_1, _FIELD_2 = b"\x0a", b"\x12"  # protobuf's tags for fields that state their length
_BUFFER_BYTES = 512
_HASH_BATCH_SIZE = 64


def load(records: Records, keys: Sequence[str]) -> np.ndarray:
    """The index, as int32 [records, 2 + 4 * keys]. A row is zeros unless its record is intact, with raw images.

    A row has the `record_hash` of all but the pixels, and where the features start. Then come, for each key, where its
    feature starts, where its pixels start, and their height and width. Offsets are bytes from the record's header.
    """

    def build(shard: str) -> bytes:
        table = _scan(*records.bounds(shard), keys)
        table[~records.intact(shard)] = 0  # the stream verifies no record that it reads in part
        return table.tobytes()

    entries = records.of_each_shard(f"raw:verified:{list(keys)}", build, "Indexing raw images")
    return np.frombuffer(b"".join(entries), "<i4").reshape(len(records), -1)


def _scan(path: str, bounds: np.ndarray, keys: Sequence[str]) -> np.ndarray:
    table, wanted = np.zeros([len(bounds) - 1, 2 + 4 * len(keys)], "<i4"), [key.encode() for key in keys]
    with open(path, "rb", buffering=_BUFFER_BYTES) as file, tf.init_scope(), tf.device("CPU"):
        for first in range(0, len(table), _HASH_BATCH_SIZE):
            without_pixels = {}
            for number in range(first, min(first + _HASH_BATCH_SIZE, len(table))):
                start, end = bounds[number : number + 2].tolist()
                try:
                    table[number, 1:], without_pixels[number] = _layout(file, start, end, wanted)
                except ValueError:
                    continue  # the stream reads such a record whole, and says what is wrong with it
            if without_pixels:
                table[list(without_pixels), 0] = record_hash(list(without_pixels.values())).numpy()
    return table


def _layout(file: BinaryIO, start: int, end: int, keys: Sequence[bytes]) -> tuple[list[int], bytes]:
    """A record's row without its hash, and its bytes without the pixels. Raises ValueError if it has no row."""
    file.seek(start + BYTES_BEFORE)
    _enter_last_field(file, _FIELD_1, end - BYTES_AFTER)  # Example.features
    features_start, images = file.tell() - start, {}
    while (feature_start := file.tell()) < end - BYTES_AFTER:
        feature_end = _enter_field(file, _FIELD_1, end - BYTES_AFTER)
        key = file.read(_enter_field(file, _FIELD_1, feature_end) - file.tell())
        if key in keys:
            for tag in (_FIELD_2, _FIELD_1, _FIELD_1):  # the Feature, its BytesList, and the one value in that
                _enter_last_field(file, tag, feature_end)
            length = feature_end - file.tell()
            if key in images or not (size := raw_pixels.size_in(file.read(raw_pixels.HEADER_BYTES), length)):
                raise ValueError("not one raw image")
            images[key] = feature_start - start, file.tell() - start, *size
        file.seek(feature_end)
    if len(images) < len(keys):
        raise ValueError("an image is missing")
    file.seek(start)
    rest = b""
    for _, pixels_start, height, width in images.values():
        rest += file.read(start + pixels_start - file.tell())
        file.seek(3 * height * width, io.SEEK_CUR)
    return [features_start, *(number for key in keys for number in images[key])], rest + file.read(end - file.tell())


def _enter_field(file: BinaryIO, tag: bytes, limit: int) -> int:
    """Reads past a protobuf field's tag and length, and returns where the field ends."""
    if file.read(1) == tag:
        length = 0
        for shift in range(0, 35, 7):
            byte = int.from_bytes(file.read(1))
            length |= (byte & 0x7F) << shift
            if byte < 0x80:
                if (end := file.tell() + length) <= limit:
                    return end
                break
    raise ValueError("another field, or too long a one")


def _enter_last_field(file: BinaryIO, tag: bytes, end: int) -> None:
    if _enter_field(file, tag, end) != end:
        raise ValueError("more fields follow")
