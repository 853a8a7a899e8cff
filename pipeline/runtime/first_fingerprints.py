"""Accepts a stored fingerprint of format 1, unless the batches that it stands for were wrong and are now corrected."""

import dataclasses
import math
from collections.abc import Iterator

import numpy as np

from ginfeed.config import fingerprints
from ginfeed.config.settings import Config, sources_of
from ginfeed.data.data_set import DataSet
from ginfeed.data.mixture import Mixture
from ginfeed.registry.codecs import pillow_files
from ginfeed.registry.core import faults
from ginfeed.registry.core.fields import CROWDS, INSTANCE_MASKS
from ginfeed.registry.steps.samples import Samples
from ginfeed.registry.steps.source import Split
from ginfeed.registry.steps.step import Step

_LATER_PARAMETERS = ("mix.mosaic.min_visible_mask", "mix.mosaic.max_aspect", "decode.image.axes")
_SAMPLED = 256  # examples of a split, for what only their headers show
_RELEASED_EVAL_SIZE = 1024


def corrections(stored: str, config: Config, data: DataSet | Mixture) -> list[str] | None:
    """What has been corrected in the batches of this fingerprint, if anything. None if it is of another run."""
    identity = data.source.identity_with(config.fields)
    for ignored_exif in (False, True):
        released = _as_released(config, ignored_exif)
        if stored == fingerprints.first_format(released, identity, _LATER_PARAMETERS):
            return list(_corrections(config, data, ignored_exif))
    return None


def _as_released(config: Config, ignored_exif: bool) -> Config:
    """The config as the presets of format 1 had it."""

    def bound(step: Step, **arguments: object) -> Step:
        return dataclasses.replace(step, arguments={**step.arguments, **arguments})

    def released(step: Step) -> Step:
        if step.name == "decode.image" and ignored_exif and config.bindings["decode.image.exif"].is_from_preset:
            return bound(step, exif="ignore")
        if step.name == "eval/augment.resize_to_fit" and _has_free_eval_size(config):
            return bound(step, max_size=_RELEASED_EVAL_SIZE)
        if step.name == "eval/augment.pad_to_size" and _has_free_eval_size(config):
            return bound(step, size=_RELEASED_EVAL_SIZE)
        return step

    return dataclasses.replace(config, steps={phase: list(map(released, each)) for phase, each in config.steps.items()})


def _has_free_eval_size(config: Config) -> bool:
    return config.values.get("EVAL_SIZE", 0) is None


def _corrections(config: Config, data: DataSet | Mixture, ignored_exif: bool) -> Iterator[str]:
    splits = list(_splits(data))
    if ignored_exif and any(pillow_files.orientation(file) > 1 for file in _sampled_images(splits)):
        yield "The preset now applies EXIF orientations; as before, bind decode.image.exif = 'ignore'."
    if _has_free_eval_size(config) and any(_was_shrunk(file, config) for file in _sampled_images(splits)):
        yield f"Evaluation no longer shrinks long images; as before, bind EVAL_SIZE = {_RELEASED_EVAL_SIZE}."
    for step in config.steps["mix"]:
        if step.entry.name == "mix.mosaic" and "boxes" in config.fields:
            yield from _mosaic_corrections(step, config)
    if CROWDS not in config.field_kinds and "boxes" in config.fields and any(map(_has_crowds, splits)):
        yield f"Crowds are no longer boxes to train on; as before, bind FIELD_KINDS = { {CROWDS: 'per_box'} }."
    if config.order.entry.name == "order.balanced" and (config.select or any(map(_is_unbalanced, splits))):
        yield "The repeats of @order.balanced() now draw anew."
    openers = [source[0] for source in sources_of(config).values() if isinstance(source, tuple)]
    has_label_lists = any(opener.arguments.get("max_labels") for opener in openers)
    if has_label_lists and any(step.entry.name in ("select.fold", "select.classes") for step in config.select):
        yield "Selectors now see the labels of records that have several."


def _mosaic_corrections(step: Step, config: Config) -> Iterator[str]:
    bound = {name: step.arguments.get(name, each.default) for name, each in step.entry.parameters.items()}
    if INSTANCE_MASKS in config.fields and bound["min_visible_mask"] != bound["min_visible"]:
        yield f"The mosaic keeps more masks; as before, bind mix.mosaic.min_visible_mask = {bound['min_visible']}."
    side = np.max(config.values.get("IMAGE_SIZE", math.inf))
    limits = bound["max_aspect"], bound["min_side"]
    are_numbers = all(isinstance(limit, int | float) for limit in limits)
    if limits[0] is not None and (not are_numbers or side >= math.prod(limits)):
        yield "The mosaic drops boxes that are slivers; as before, bind mix.mosaic.max_aspect = None."


def _splits(data: DataSet | Mixture) -> Iterator[Split]:
    for part in data.parts.values() if isinstance(data, Mixture) else [data]:
        yield from part.readable_splits()


def _sampled_images(splits: list[Split]) -> Iterator[bytes]:
    for split in splits:
        for _, image in Samples(split).of("image", _SAMPLED):
            if not isinstance(image, bytes):
                break
            yield image


def _was_shrunk(file: bytes, config: Config) -> bool:
    shorter_side = config.values.get("augment.resize_to_fit.shorter_side") or math.inf
    with faults.skipping_bad_record():
        sides = pillow_files.size_of(file, apply_exif=False)
        return bool(shorter_side * max(sides) / min(sides) >= _RELEASED_EVAL_SIZE + 0.5)
    return False


def _has_crowds(split: Split) -> bool:
    if (counts := split.box_counts()) is not None:
        return bool(counts[:, 1].any())
    return any(flags.any() for _, flags in Samples(split).of(CROWDS, _SAMPLED))


def _is_unbalanced(split: Split) -> bool:
    labels = split.labels()
    return labels is not None and len(set(np.unique(labels, return_counts=True)[1])) > 1
