"""The part of the fingerprint that reads files: the bytes of a fixed few examples of a split."""

import functools
import hashlib
from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from ginfeed.data.relabeling import as_files
from ginfeed.registry.core import background, faults
from ginfeed.registry.sources import references
from ginfeed.registry.steps.source import Split, example_at

_EXAMPLES = 16  # stored fingerprints depend on this, and on which they are
_START_BYTES = 2**20


def digest_of(split: Split, file_fields: list[str]) -> str:
    """A hash of these fields of some evenly spread examples, and of the split's keypoint pairs."""
    digest, files = hashlib.sha256(repr(split.keypoint_pairs).encode()), as_files(split)
    indices = sorted({number * (len(split) - 1) // (_EXAMPLES - 1) for number in range(_EXAMPLES)})
    read = files.contents if files and files.has_only_local_files else functools.partial(_fetched, split)
    for index in indices if len(split) else ():
        with faults.skipping_bad_record():
            contents = background.awaited(functools.partial(read, index), functools.partial(split.describe, index))
            for name in file_fields:
                if name in contents:
                    digest.update(f"{index} {name} ".encode() + hashlib.sha256(contents[name]).digest())
    return digest.hexdigest()


def _fetched(split: Split, index: int) -> Mapping[str, bytes]:
    with tf.device("CPU"):
        return {
            name: _start_of(value.numpy())
            for name, value in example_at(split, index).items()
            if value.dtype == tf.string
        }


def _start_of(value: bytes | np.ndarray) -> bytes:
    """A file that is read in parts may be huge, so only its start counts. So does only a video's first frame."""
    first = value if isinstance(value, bytes) else next(iter(value.flat), b"")
    return references.start_of(first, _START_BYTES) if references.path_in(first) else first
