"""Reads a batch's records from an object store: each run of adjacent records in one request, and many in parallel."""

import functools
import itertools
import os
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from ginfeed.registry.core import notices
from ginfeed.registry.sources import object_stores, storage
from ginfeed.registry.sources.records.record_index import Records, verified

_PARALLEL_REQUESTS = 32
_MAX_REQUEST_BYTES = 64 << 20
_BLOCK_SIZE = "GCS_READ_CACHE_BLOCK_SIZE_MB"  # ginfeed sets it, unless TensorFlow is imported first


class RangeReader:
    """Reads byte ranges through pyarrow. It asks for each object's size only once."""

    def __init__(self) -> None:
        self._open = functools.cache(object_stores.StoreFile)

    def read(self, ranges: Sequence[tuple[str, int, int]]) -> list[bytes]:
        """The bytes of each (file, start, end). Ranges that touch take one request."""
        runs: list[list[tuple[str, int, int]]] = []
        for file, start, end in sorted(set(ranges)):
            if not runs or runs[-1][-1][::2] != (file, start) or end - runs[-1][0][1] > _MAX_REQUEST_BYTES:
                runs.append([])
            runs[-1].append((file, start, end))

        def read_run(run: list[tuple[str, int, int]]) -> list[bytes]:
            file, first, _ = run[0]
            with storage.reading(file):
                data = self._open(file).read_at(first, run[-1][2] - first)
            return [data[start - first : end - first] for _, start, end in run]

        parts = itertools.chain(*object_stores.in_parallel(read_run, runs))
        found = dict(zip(itertools.chain(*runs), parts, strict=True))
        return [found[each] for each in ranges]


def reads_with_python(files: Sequence[str]) -> bool:
    """Whether the graph that is being traced should read these files through pyarrow."""
    may_call_python = tf.executing_eagerly() or object_stores.is_graph_local.get()
    by_python = all(map(storage.has_ranges if may_call_python else storage.needs_python, files))
    if not by_python and any(map(storage.is_in_store, files)) and _BLOCK_SIZE not in os.environ:
        _warn_of_blocks()
    return by_python


@functools.cache
def _warn_of_blocks() -> None:
    text = "Where TensorFlow reads these shards, as for tf.distribute, it fetches 64 MiB for each run of records."
    notices.warn(
        "gcs_blocks",
        "gs://",
        text,
        f"Import ginfeed before TensorFlow, or start with {_BLOCK_SIZE}=0 in its environment.",
    )


def read_with_python(records: Records, reader: RangeReader, indices: tf.Tensor) -> tf.Tensor:
    """Each record's bytes, or b"" if they lack the checksum in the index. A store's failure is an error."""

    def read(files: np.ndarray, starts: np.ndarray, ends: np.ndarray, checksums: np.ndarray) -> np.ndarray:
        frames = reader.read(list(zip(map(os.fsdecode, files), starts.tolist(), ends.tolist(), strict=True)))
        return np.array(list(map(verified, frames, checksums.tolist())), object)

    located = records.locate(indices)
    inputs = [located["file"], located["offset"], records.end_offsets(indices), tf.gather(records.checksums, indices)]
    return tf.ensure_shape(tf.numpy_function(read, inputs, tf.string, stateful=False), indices.shape)


def read_ahead(records: Records, indices: tf.Tensor) -> tf.Tensor:
    """Each record's bytes, in graph. A run stops at an error and leaves b"", so `fetch` tries those rows alone."""
    wanted = tf.unique(tf.sort(indices)).y
    located = records.locate(wanted)
    follows = tf.concat([[False], wanted[1:] == wanted[:-1] + 1], 0) & (located["offset"] > 0)
    firsts = tf.where(~follows)[:, 0]
    counts = tf.concat([firsts[1:], tf.shape(wanted, tf.int64)], 0) - firsts
    files, offsets = tf.gather(located["file"], firsts), tf.gather(located["offset"], firsts)
    sizes = records.end_offsets(tf.gather(wanted, firsts + counts - 1)) - offsets

    def run(first: tf.Tensor, count: tf.Tensor, *where: tf.Tensor) -> tf.data.Dataset:
        # One element a run, so that no request waits for its turn to be taken.
        return request(*where).take(count).enumerate(first).ignore_errors().batch(count)

    runs = tf.data.Dataset.from_tensor_slices((firsts, counts, files, offsets, sizes))
    read = runs.interleave(
        run, _PARALLEL_REQUESTS, num_parallel_calls=_PARALLEL_REQUESTS, deterministic=False
    ).unbatch()
    # If every request fails, there must still be a batch.
    placeholder = tf.data.Dataset.from_tensors((tf.constant(0, tf.int64), b""))
    positions, found = placeholder.concatenate(read).batch(tf.size(wanted, tf.int64) + 1).get_single_element()
    table = tf.tensor_scatter_nd_update(tf.fill(tf.shape(wanted), b""), positions[1:, None], found[1:])
    return tf.gather(table, tf.searchsorted(wanted, indices))


def request(file: tf.Tensor, offset: tf.Tensor, size: tf.Tensor) -> tf.data.Dataset:
    """The records from an offset on, with their checksums verified, through a buffer that one read fills."""
    buffer_size = tf.minimum(size, _MAX_REQUEST_BYTES)
    variant = tf.raw_ops.TFRecordDatasetV2(
        filenames=file, compression_type="", buffer_size=buffer_size, byte_offsets=offset
    )
    return tf.data.experimental.from_variant(variant, tf.TensorSpec([], tf.string))
