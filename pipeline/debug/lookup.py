"""Reverse lookups: from a file to its example, and from an example to the steps and rows at which it comes."""

import os
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
import tensorflow as tf
import tqdm

from ginfeed.config.settings import Config
from ginfeed.data import origins
from ginfeed.data.selection import MixedSelection, Selection
from ginfeed.registry.core.errors import ConfigError
from ginfeed.registry.steps.source import Split
from ginfeed.runtime import groups, positions, shares
from ginfeed.runtime.request import MAX_POSITION

_CHUNK_SIZE = 1 << 16
_MAX_LISTED = 5


class _Match(NamedTuple):
    split: str
    example: int  # its index
    origin: str  # its path, or its shard and record


class Visit(NamedTuple):
    """One time that an example comes in a stream."""

    epoch: int
    step: int
    row: int


def find_examples(wanted: str, splits: Mapping[str, Split]) -> list[tuple[str, int]]:
    """The split and index of each example that comes from one file or record, given by its path or an ending."""
    path = os.path.expanduser(wanted)
    ending = os.path.normpath(path)
    found = [
        _Match(name, *hit)
        for name, split in splits.items()
        for hit in origins.ending_in({os.path.basename(ending)}, split)
    ]
    tests = [
        lambda text: os.path.abspath(text) == os.path.abspath(path),
        lambda text: os.path.realpath(text) == os.path.realpath(path),
        lambda text: text.endswith(ending) and text[: -len(ending)][-1:] in "/ :",
    ]
    for test in tests:
        if hits := [hit for hit in found if test(hit.origin)]:
            break
    else:  # what `describe` gives for an image with its mask
        hits = [hit for hit in found if " with " in wanted and splits[hit.split].describe(hit.example) == wanted]
    if not hits:
        samples = [f" One example is '{split.describe(0)}'." for split in splits.values() if len(split)]
        raise ConfigError(f"No example of {', '.join(splits)} comes from '{wanted}'.{''.join(samples[:1])}")
    if len(texts := sorted({hit.origin for hit in hits})) > 1:
        listed = "".join(f"\n  {text}" for text in texts[:_MAX_LISTED]) + (
            "\n  ..." if len(texts) > _MAX_LISTED else ""
        )
        raise ConfigError(f"'{wanted}' fits {len(texts):,} examples. Give more of its path:{listed}")
    return list(dict.fromkeys((hit.split, hit.example) for hit in hits))


def visits(config: Config, selection: Selection, index: int, *, training: bool, epochs: int) -> list[Visit]:
    """Each time that an example comes in the first `epochs`.

    An order has no inverse, and may repeat or skip an example, so this looks at every position.
    """
    size, found = config.batch_size, list[Visit]()
    end = len(selection) * epochs
    if selection.buckets is not None:  # a small bucket's epochs are not those of the stream
        steps = len(selection) * epochs // size + 1 if training else groups.steps_of_each(selection, size).sum()
        end, epochs = int(steps) * size, MAX_POSITION
    elif training and isinstance(selection, MixedSelection):  # the epochs are those of the example's own source
        number = next(n for n, name in enumerate(selection.parts) if index in selection.split.spans[name])
        rows = shares.rows_a_period(selection.weights, size)[number] / shares.PERIOD
        end = size * (int(len(list(selection.parts.values())[number]) * epochs / rows) + 64) if rows else 0
    steps = min(-(-end // size), max(_CHUNK_SIZE // size, 1)) or 1
    with tf.device("CPU"):
        locate = positions.locator(config, selection, training, np.arange(size), steps=steps)
        for chunk in _progress(-(-end // (steps * size))):
            metadata, _, is_padding = locate(tf.constant(chunk * steps, tf.int64))
            is_visit = (metadata.record == index) & (metadata.epoch < epochs) & ~is_padding
            for epoch, at in zip(metadata.epoch[is_visit].numpy(), metadata.position[is_visit].numpy(), strict=True):
                found.append(Visit(epoch=int(epoch), step=int(at // size), row=int(at % size)))
    return found


def _progress(count: int) -> Iterable[int]:
    return tqdm.trange(count, desc="Searching", delay=2, disable=None, leave=False)
