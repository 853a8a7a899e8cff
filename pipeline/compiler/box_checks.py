"""What a split's boxes show before the first batch: that `MAX_BOXES` is too low, or that they are not in pixels."""

import math
from collections.abc import Iterator

import numpy as np

from ginfeed.config.settings import Config
from ginfeed.data.joined_split import JoinedSplit
from ginfeed.data.selection import Selection
from ginfeed.registry.core.errors import UnfitDataError
from ginfeed.registry.core.fields import CROWDS
from ginfeed.registry.geometry import annotations
from ginfeed.registry.steps.samples import SAMPLED, Sample, Samples
from ginfeed.registry.steps.source import Split
from ginfeed.registry.steps.step import Step

_SAMPLED = 64  # examples, where the boxes are not listed
_NEGLIGIBLE = 1e-6  # the chance that a group of rows has too many boxes, even if a mosaic were to keep them all
_JOINING_MIXERS = ("mix.mosaic", "mix.mixup", "mix.mixup_cutmix", "mix.adaptive_mixup", "mix.copy_paste")


def refuse_fractions(samples: Samples) -> None:
    """Raises if the boxes of a source that gives pixels all lie within the first pixel."""
    for part in samples.parts:
        boxes = {where: np.reshape(fields.get("boxes", ()), [-1, 4]) for where, fields in _in_pixels(part)}
        fractional = [where for where, each in boxes.items() if (each % 1).any()]
        if fractional and all(each.max(initial=0) <= 1 for each in boxes.values()):
            raise UnfitDataError(
                f"The boxes of {fractional[0]} and of other examples all lie within 0..1, and ginfeed takes pixels. "
                "Multiply them by the image's width and height or, if the source has a box_format, bind that.",
                "boxes_in_fractions",
            )


def _in_pixels(samples: Samples) -> Iterator[Sample]:
    return (sample for sample in samples.examples() if not np.any(sample.fields.get(annotations.IN_FRACTIONS)))


def refuse_too_many(config: Config, selection: Selection, *, training: bool) -> None:
    """Raises if an example, or the rows that mixers join, would stop the run by having more than `MAX_BOXES`."""
    mixers = [step for step in config.steps["mix"] if training and _joins_boxes(step)]
    joined = math.prod(step.entry.group_size for step in mixers)
    if joined == 1 and config.on_error == "mask":
        return
    without_crowds = training and CROWDS not in config.field_kinds
    counts = _counts(selection, without_crowds=without_crowds, few=config.max_boxes // (4 * joined))
    if config.on_error == "mask":
        counts = counts[counts <= config.max_boxes]  # the others are bad records on their own
    most = int(counts.max(initial=0))
    if joined * most <= config.max_boxes:
        return
    if most <= config.max_boxes and _chance_of_more(counts, joined, config.max_boxes) < _NEGLIGIBLE:
        return
    mixing = f", and {' with '.join(map(repr, mixers))} can join those of {joined} images" if mixers else ""
    raise UnfitDataError(
        f"{config.bindings['MAX_BOXES'].where}: MAX_BOXES is {config.max_boxes}, but an image of '{selection.name}' "
        f"has {most} boxes{mixing}. Bind MAX_BOXES = {joined * most}",
        "bad_annotation",
    )


def _joins_boxes(step: Step) -> bool:
    return step.entry.name in _JOINING_MIXERS and step.arguments.get("probability") != 0


def _counts(selection: Selection, *, without_crowds: bool, few: int) -> np.ndarray:
    """The number of boxes of each selected example or, where the source does not list them, of a sample.

    That is a small one if none of its examples has more than `few`.
    """
    split, indices = selection.split, selection.all_indices()
    parts: list[tuple[Split, range]] = [(split, range(len(split)))]
    if isinstance(split, JoinedSplit):
        parts = [(part, split.spans[name]) for name, part in split.parts.items()]
    counts = [np.zeros(0, int)]
    for part, span in parts:
        own = indices[(indices >= span.start) & (indices < span.stop)] - span.start
        listed = part.box_counts()
        if listed is not None:
            counts.append(listed[own, 0] - listed[own, 1] if without_crowds else listed[own, 0])
        else:
            counts.append(_sampled_counts(Samples(part, own), without_crowds, few))
    return np.concatenate(counts)


def _sampled_counts(samples: Samples, without_crowds: bool, few: int) -> np.ndarray:
    counts: list[int] = []
    for sample in samples.examples(_SAMPLED):
        counts.append(_count_in(sample, without_crowds) if "boxes" in sample.fields else 0)
        if len(counts) == SAMPLED and max(counts) <= few:
            break
    return np.array(counts, int)


def _count_in(sample: Sample, without_crowds: bool) -> int:
    is_counted = np.ones(len(sample.fields["boxes"]), bool)
    wanted_flags = {"boxes_valid": True, CROWDS: False} if without_crowds else {"boxes_valid": True}
    for name, wanted in wanted_flags.items():
        flags = np.asarray(sample.fields.get(name))
        if flags.shape == is_counted.shape:
            is_counted &= flags.astype(bool) == wanted
    return int(is_counted.sum())


def _chance_of_more(counts: np.ndarray, joined: int, limit: int) -> float:
    """The chance that so many examples, drawn at random, have more than `limit` boxes together."""
    single = np.bincount(counts) / len(counts)
    together = np.ones(1)
    for _ in range(joined):
        together = np.convolve(together, single)[: limit + 1]
    return float(1 - together.sum())
