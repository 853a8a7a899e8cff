"""A video in any form that a source gives it: one file, the files of its frames, or an array with a time axis.

One file is a video or a .npy of [T, H, W, C]. Each file is its bytes, or one of `sources/references.py`.
"""

import math
from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from ginfeed.registry.codecs import npy_files, video_containers, video_files
from ginfeed.registry.core.errors import DataError
from ginfeed.registry.sources import references

_RGB = tf.TensorSpec([None, None, 3], tf.uint8)


def frame_spec(file: bytes) -> tf.TensorSpec | None:
    """What a frame of this file is, or None if the file is no video."""
    with references.opened(file) as opened:
        start = opened.read(video_containers.START_BYTES)
        if not start:
            raise DataError("the file is empty.")
        if video_containers.format_of(start):
            video_files.pyav()  # which says so now if it is not installed
            return _RGB
        header = npy_files.header_of(opened) if start.startswith(npy_files.START) else None
    if header is None or len(header.shape) != 4:
        return None
    return tf.TensorSpec([None, None, header.shape[3]], header.dtype.newbyteorder("="))


def read(file: bytes, choose: video_files.Choose) -> tuple[np.ndarray, np.ndarray, int]:
    """The chosen frames of one file as [T, H, W, C], their numbers, and the number of all frames."""
    with references.opened(file) as opened:
        if opened.read(len(npy_files.START)) != npy_files.START:
            return video_files.read(opened, references.identity(file), choose)
        header = npy_files.header_of(opened)
        if len(header.shape) != 4 or header.is_fortran or npy_files.has_channels_first(header.shape[1:]):
            raise DataError(f"the .npy file has the shape {header.shape}. Save a video as [T, H, W, C], in C order.")
        npy_files.check_size(*header.shape[1:])
        count, length = header.shape[0], math.prod(header.shape[1:]) * header.dtype.itemsize
        numbers, frames = choose(count), []
        for number in numbers.tolist():
            opened.seek(header.start + number * length)
            frames.append(np.frombuffer(opened.read(length), header.dtype).reshape(header.shape[1:]))
    return np.stack(frames, dtype=header.dtype.newbyteorder("=")), numbers, count


def one_file(stored: bytes | np.ndarray) -> bytes | None:
    """The file that holds all frames, or None if they are stored apart."""
    files = list(np.array(stored, object).ravel()) if np.ndim(stored) < 2 else []
    return files[0] if len(files) == 1 and frame_spec(files[0]) is not None else None


def each_frame(stored: bytes | np.ndarray) -> Iterator[bytes | np.ndarray]:
    """Every frame in turn: its pixels, or the bytes of its file."""
    file = one_file(stored)
    if file is None:
        if np.ndim(stored) < 2:
            yield from map(references.content, np.array(stored, object).ravel())
        else:
            yield from [np.asarray(stored)] if np.ndim(stored) == 2 else np.asarray(stored)
    elif references.start_of(file, len(npy_files.START)) == npy_files.START:
        yield from read(file, np.arange)[0]
    else:
        with references.opened(file) as opened:
            yield from video_files.all_frames(opened)


def first_frame(stored: bytes | np.ndarray) -> bytes | np.ndarray:
    for frame in each_frame(stored):
        return frame
    raise DataError("the video has no frames.")
