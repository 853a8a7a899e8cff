"""Tells a video file's format by its first bytes, and whether it is cut, which FFmpeg passes over in silence."""

import os
import re
from typing import BinaryIO

from ginfeed.registry.core.errors import DataError

START_BYTES = 12

_FORMATS = {"mov": rb"....(ftyp(?!avi[fs]|hei|hev|m[is]f1|crx)|moov|mdat|wide|free)", "matroska": rb"\x1aE\xdf\xa3"}
_FORMATS |= {"avi": rb"RIFF....AVI "}
_MP4_BOXES = (b"ftyp", b"moov", b"mdat", b"moof", b"free", b"wide", b"sidx", b"styp", b"uuid", b"meta")
_UNKNOWN_LENGTH = 0xFFFFFFFF  # in an AVI that was written to a pipe


def format_of(start: bytes) -> str | None:
    """FFmpeg's name for the format of a file that starts so, or None if it is no video."""
    return next((name for name, signature in _FORMATS.items() if re.match(signature, start, re.S)), None)


def checked_format(file: BinaryIO) -> str:
    """`format_of`, which raises for a file that is no video, or is shorter than its own parts say."""
    name, size = format_of(_read(file, 0, START_BYTES)), file.seek(0, os.SEEK_END)
    if name is None:
        raise DataError("the file is no MP4, WebM, MKV or AVI." if size else "the file is empty.")
    stated = {"mov": _end_of_mp4, "matroska": _end_of_matroska, "avi": _end_of_avi}[name](file, size)
    if stated > size:
        raise DataError(f"the video is truncated: it has {size:,} of at least {stated:,} bytes.")
    return name


def _end_of_mp4(file: BinaryIO, size: int) -> int:
    """Each box has its length and its type. A length of 1 says that the real one follows, and 0 means the rest."""
    end = 0
    while end < size:
        header = _read(file, end, 16)
        length = int.from_bytes(header[:4])
        length = int.from_bytes(header[8:]) if length == 1 else length
        if length < 8 or header[4:8] not in _MP4_BOXES:  # cameras append data of their own
            break
        end += length
    return end


def _end_of_avi(file: BinaryIO, size: int) -> int:
    """A large file has several RIFF chunks."""
    end = 0
    while end < size:
        header = _read(file, end, 8)
        length = int.from_bytes(header[4:], "little")
        if header[:4] != b"RIFF" or length in (0, _UNKNOWN_LENGTH):
            break
        end += 8 + length
    return end


def _end_of_matroska(file: BinaryIO, size: int) -> int:
    """The header and then the segment each have an id of four bytes, and a length whose first bits tell its own."""
    end = 0
    for _ in range(2):
        header = _read(file, end + 4, 8)
        if not header or not header[0]:
            break
        count = 9 - header[0].bit_length()
        highest = 2 ** (7 * count) - 1
        length = int.from_bytes(header[:count]) & highest
        if length == highest:  # a live recording does not know it
            break
        end += 4 + count + length
    return end


def _read(file: BinaryIO, start: int, count: int) -> bytes:
    file.seek(start)
    return file.read(count)
