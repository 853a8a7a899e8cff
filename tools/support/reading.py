"""Goes through a split once, in order, on all cores: for the commands that look at every example."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

import numpy as np
import tensorflow as tf
import tqdm

from ginfeed.config.settings import Config, decoder_arguments
from ginfeed.data.selection import Selection
from ginfeed.registry.codecs.image_files import Dct
from ginfeed.registry.decoders.conversion import Conversion
from ginfeed.runtime.threads import cores

Result = TypeVar("Result")

_EXAMPLES_PER_CORE = 32  # in memory at once


def map_examples(
    function: Callable[[int], Result],
    selection: Selection,
    activity: str,
    around: Callable[[list[int]], contextlib.AbstractContextManager[object]] = contextlib.nullcontext,
) -> Iterator[tuple[int, Result]]:
    """Maps `function` over a selection's indices on threads, with a progress bar, and yields each index and result.

    The work comes in chunks, and each runs inside `around(its indices)`.
    """
    indices = iter(selection)
    progress = tqdm.tqdm(desc=f"{activity} {selection.name}", total=len(selection), unit=" examples", disable=None)
    with progress, ThreadPoolExecutor(cores()) as pool:
        while chunk := list(itertools.islice(indices, _EXAMPLES_PER_CORE * cores())):
            with around(chunk):
                results = list(pool.map(function, chunk))
            yield from zip(chunk, results, strict=True)
            progress.update(len(chunk))


def traced(function: Callable[[tf.Tensor], object], dtype: tf.DType = tf.int64) -> Callable[[int | bytes], Any]:
    """Traces `function`, so that it runs without the GIL. The result takes a Python scalar and gives NumPy values."""
    with tf.device("CPU"):
        graph = tf.function(function, autograph=False).get_concrete_function(tf.TensorSpec([], dtype))

    def call(value: int | bytes) -> object:
        with tf.device("CPU"):
            return tf.nest.map_structure(lambda tensor: tensor.numpy(), graph(tf.constant(value, dtype)))

    return call


class DecodeOptions(NamedTuple):
    dct: Dct
    apply_exif: bool


def decode_options(config: Config) -> DecodeOptions:
    """How the config decodes images."""
    bound = decoder_arguments(config, "decode.image")
    return DecodeOptions(dct=bound.get("dct", "accurate"), apply_exif=bound.get("exif", "apply") == "apply")


def conversion(config: Config) -> Conversion:
    """What the config makes of an image's bands and values."""
    bound = decoder_arguments(config, "decode.image")
    return Conversion(**{name: bound[name] for name in Conversion._fields if name in bound})


def as_bytes(value: bytes | np.ndarray) -> bytes:
    return value if isinstance(value, bytes) else value.tobytes()
