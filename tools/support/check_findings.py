"""Reads every example for `ginfeed check`, and turns what it learns into findings and counts."""

import collections
import dataclasses
import statistics
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ginfeed.registry.core.errors import DataError, UnfitDataError
from ginfeed.registry.sources.rules.classes import similar_classes
from ginfeed.registry.sources.rules.splits import similar_splits
from ginfeed.runtime import positions
from ginfeed.runtime.engine import Engine
from ginfeed.tools.support import reading
from ginfeed.tools.support.check_example import ExampleFacts, Inspector
from ginfeed.tools.support.check_report import Report, Summary

_DARK = 16
_MANY_CLASSES = 20  # with fewer, one example of each may be a small trial


class _Seen(NamedTuple):
    """The first example that had some image."""

    split: str
    example: int
    labels: tuple[int, ...]


def check(engine: Engine, splits: Sequence[str], report: Report) -> None:
    """Reads every example of these splits into the report."""
    first_seen: dict[bytes, _Seen] = {}
    for split in splits:
        try:
            engine = _planned(engine, split, report)
            _check_split(engine, split, report, first_seen)
        except UnfitDataError as error:
            report.add_refusal(split, error)
        except DataError as error:
            report.add("unreadable_split", split, str(error))
    if report.splits:
        try:
            state = engine.loader(next(iter(report.splits)), training=False).plan.state
            report.class_names = state.class_names(engine.source.class_names)
            _compare_classes(engine, report)
        except DataError as error:
            # Counting the classes reads every split, so one that is reported as unreadable fails it too.
            if all(finding.kind != "unreadable_split" for finding in report.findings):
                report.add("unreadable_split", "counting the classes", str(error))
    _check_names(engine, report)
    report.sort()


def _planned(engine: Engine, split: str, report: Report) -> Engine:
    """Plans a split's streams. If one is refused, this gives an engine that can still look for the records at fault."""
    try:
        if engine.data.default_training(split) is not False:
            # A mistake in the training steps, or in the order, should show now too.
            positions.locator(engine.config, engine.loader(split, training=True).selection, True, np.arange(1))
        engine.loader(split, training=False)
    except UnfitDataError as error:
        report.add_refusal(split, error)
        masking = Engine(dataclasses.replace(engine.config, on_error="mask"))
        masking.data = engine.data
        return masking
    return engine


def _check_split(engine: Engine, split: str, report: Report, first_seen: dict[bytes, _Seen]) -> None:
    loader = engine.loader(split, training=False)
    inspector, describe = Inspector(loader), loader.selection.split.describe
    selection = loader.selection
    if engine.config.select and engine.data.default_training(split) is not False:  # a fold is only a part of it
        selection = selection.only(np.union1d(selection.all_indices(), engine.selection(split, True).all_indices()))
    summary, sizes, counts = Summary(examples=len(selection)), [], collections.Counter[int]()
    has_labels = "label" in loader.plan.fields
    for index, facts in reading.map_examples(inspector, selection, "Checking", inspector.catching_jpeg_warnings):
        for kind, problem in _example_findings(facts, inspector.jpeg_warnings.get(index), engine):
            report.add(kind, describe(index), problem)
        if facts.size:
            sizes.append(facts.size)
            summary.bytes += facts.num_bytes
            first = first_seen.setdefault(facts.digest, _Seen(split, index, facts.labels))
            if facts.is_blank_tile:  # those of different images are alike, and no duplicates
                first = _Seen(split, index, facts.labels)
            if first.split != split:
                original = engine.split(first.split).describe(first.example)
                report.add("duplicate_across_splits", describe(index), f"it is the same as {original}.")
            elif has_labels and first.labels != facts.labels:
                problem = f"it is the same as {describe(first.example)}, which has another label."
                report.add("conflicting_labels", describe(index), problem)
        counts.update(facts.labels or set(_classes_of(facts.mask_values or (), engine).values()))
    for name, sides in zip(("height", "width"), zip(*sizes, strict=True), strict=False):
        summary.sizes[name] = min(sides), statistics.median_low(sides), max(sides)
    summary.class_counts = dict(sorted(counts.items()))
    shapes = engine.config.shapes(engine.data.default_training(split) is not False)
    if shapes and shapes.are_buckets and sizes:
        numbers, totals = np.unique(shapes.buckets_of(np.array(sizes)), return_counts=True)
        summary.buckets = {"{}x{}".format(*shapes.sizes[n]): int(x) for n, x in zip(numbers, totals, strict=True)}
    report.splits[split] = summary
    if split == "train" and has_labels and len(counts) == counts.total() == summary.examples >= _MANY_CLASSES:
        report.add("class_per_example", split, f"each of its {len(counts):,} examples has a class of its own.")


def _example_findings(facts: ExampleFacts, jpeg_warning: str | None, engine: Engine) -> Iterator[tuple[str, str]]:
    """The kind and the problem of each finding about one example."""
    if facts.problem:
        yield "bad_annotation" if facts.is_readable else "unreadable_example", facts.problem
    if jpeg_warning:  # libjpeg's warnings have no code, only their text
        yield "jpeg_stray_bytes" if "extraneous" in jpeg_warning else "corrupt_jpeg", f"{jpeg_warning}."
    if facts.ignored_orientation:
        yield "exif_ignored", f"it has the orientation {facts.ignored_orientation}, so it is read rotated or mirrored."
    if facts.brightest < _DARK and not facts.is_one_color:
        yield "dark_image", f"its highest value is {facts.brightest} of 255, so it is nearly black."
    yield from _box_findings(facts)
    if facts.mask_values is not None:
        labelled = [value for value in facts.mask_values if value != engine.config.ignore_label]
        if not labelled:
            yield "empty_mask", f"its mask is all IGNORE_LABEL, {engine.config.ignore_label}."
        if stray := sorted(labelled - _classes_of(labelled, engine).keys()):
            yield "mask_values", f"its mask holds {stray[:8]}, which are neither classes nor IGNORE_LABEL."


def _box_findings(facts: ExampleFacts) -> Iterator[tuple[str, str]]:
    if not facts.size or not len(boxes := facts.boxes):
        return
    extent = facts.size[::-1]
    if 0 < boxes.max() <= 1 < min(extent):
        yield "boxes_in_fractions", "all its boxes lie within its first pixel, so they seem to be in 0..1."
    is_empty = (boxes[:, 2:] <= boxes[:, :2]).any(axis=1)
    if is_empty.any():
        box = boxes[is_empty][0]
        yield "empty_box", f"its box [{', '.join(f'{value:g}' for value in box)}] has no area, and so is dropped."
    # Boxes often reach a pixel or two past the edge.
    outside = np.maximum(-boxes[:, :2], 0) + np.maximum(boxes[:, 2:] - extent, 0)
    is_outside = (outside > np.maximum((boxes[:, 2:] - boxes[:, :2]) / 4, 2)).any(axis=1)
    if is_outside.any():
        box = boxes[is_outside][0]
        corners = ", ".join(f"{value:g}" for value in box)
        yield (
            "box_outside",
            f"much of its box [{corners}] lies outside the image, of {extent[0]} by {extent[1]} pixels.",
        )


def _check_names(engine: Engine, report: Report) -> None:
    said = {finding.kind for finding in report.findings}  # by the source
    for group in () if "similar_classes" in said else similar_classes(report.class_names or ()):
        report.add("similar_classes", "the classes", f"{' and '.join(map(repr, group))} each have their own label.")
    if "similar_splits" not in said:
        for one, other in similar_splits(engine.source.splits):
            report.add("similar_splits", "the splits", f"'{one}' and '{other}' are read as two.")


def _classes_of(ids: Sequence[int], engine: Engine) -> dict[int, int]:
    """The class of each of a mask's ids that has one."""
    divisor = reading.decoder_arguments(engine.config, "decode.mask").get("divisor", 1)
    classes = {value: value // divisor for value in ids if value != engine.config.ignore_label}
    return {value: number for value, number in classes.items() if 0 <= number < (engine.num_classes or number + 1)}


def _compare_classes(engine: Engine, report: Report) -> None:
    present = {split: set(summary.class_counts) for split, summary in report.splits.items() if summary.class_counts}
    for split, classes in present.items():
        unseen = classes - present.get("train", classes)
        missing = set(range(engine.num_classes or 0)) - classes
        if unseen:
            report.add("class_not_in_train", split, f"it has {_class_list(unseen, report)}.")
        if missing:
            report.add("class_missing", split, f"it has no example of {_class_list(missing, report)}.")
    if (stated := engine.config.num_classes) and (found := engine.source.num_classes) and stated != found:
        report.add("class_count", "NUM_CLASSES", f"it is {stated}, and the data has {found}.")


def _class_list(classes: set[int], report: Report, limit: int = 10) -> str:
    more = f" and {len(classes) - limit:,} more" if len(classes) > limit else ""
    return ", ".join(f"'{report.name_of(number)}'" for number in sorted(classes)[:limit]) + more
