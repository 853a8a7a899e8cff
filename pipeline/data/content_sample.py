"""The part of the fingerprint that reads files: the bytes of a fixed few examples of a split."""

import hashlib

import tensorflow as tf

from ginfeed.registry.core import faults
from ginfeed.registry.steps.source import Split

_EXAMPLES = 16  # stored fingerprints depend on this, and on which they are


def digest_of(split: Split, file_fields: list[str]) -> str:
    """A hash of these fields of some evenly spread examples, and of the split's keypoint pairs."""
    digest = hashlib.sha256(repr(split.keypoint_pairs).encode())
    indices = sorted({number * (len(split) - 1) // (_EXAMPLES - 1) for number in range(_EXAMPLES)})
    rows = split.read(tf.constant(indices, tf.int64)) if len(split) else {}
    for number, index in enumerate(indices if rows else ()):
        with faults.skipping_bad_record():
            example = split.fetch({name: values[number] for name, values in rows.items()})
            for name in file_fields:
                if name in example and example[name].dtype == tf.string:
                    digest.update(f"{index} {name} ".encode() + hashlib.sha256(example[name].numpy()).digest())
    return digest.hexdigest()
