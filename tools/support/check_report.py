"""`Report`: what `ginfeed check` has found, and the kinds of finding with their remedies."""

import contextlib
import dataclasses
import logging
from collections.abc import Iterator, Sequence

from ginfeed.registry.core.errors import UnfitDataError
from ginfeed.registry.core.notices import Notice

_OR_MASK = "or leave them out with @select.exclude(), or bind ON_ERROR = 'mask' to keep such rows with `valid` false."
# Each kind of finding, in the order of the report: its level and its remedy. Scripts rely on these names.
KINDS = {
    "unreadable_split": ("error", "Do as the message says, and check again."),
    "unreadable_example": ("error", f"Replace these, {_OR_MASK}"),
    "corrupt_jpeg": ("error", "Replace or remove these. They decode, but part of the image is wrong."),
    "bad_annotation": ("error", f"Mend the data or the config, {_OR_MASK}"),
    "class_not_in_train": ("error", "Spell the class as train does, or add examples of it to train."),
    "class_missing": ("warning", "Add examples, or expect no score for it. Do the labels count from 0?"),
    "class_count": ("warning", "Unless this is intended, bind NUM_CLASSES = None to take it from the data."),
    "class_per_example": ("warning", "Read the labels from the column or the folders that hold the classes."),
    "similar_classes": ("warning", "If they are one class, spell them alike."),
    "similar_splits": ("warning", "If they are one split, spell them alike."),
    "mask_values": ("warning", "Map them to classes, or set IGNORE_LABEL, NUM_CLASSES or decode.mask.divisor."),
    "empty_mask": ("warning", "Label these or remove them: they teach nothing."),
    "boxes_in_fractions": ("warning", "Multiply them by the image's width and height, or bind the source's format."),
    "empty_box": ("warning", "Mend or remove these. If there are many, check the boxes' format."),
    "box_outside": ("warning", "Check the boxes' format with `ginfeed preview`. Is x1, y1 read as width, height?"),
    "dark_image": ("warning", "Look at these. Are they masks, or values in 0..1 that were saved unscaled?"),
    "jpeg_stray_bytes": ("warning", "Look at these. Some cameras write such bytes, and so does damage."),
    "exif_ignored": ("warning", "Bind decode.image.exif = 'apply' to see them as a person does."),
    "conflicting_labels": ("warning", "Remove the one whose label is wrong."),
    "duplicate_across_splits": ("warning", "Remove one of each pair, or evaluation will overrate the model."),
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Finding:
    """One error or warning. The fields of the classes in this file are the keys of `check --json`."""

    level: str
    kind: str
    where: str
    problem: str
    remedy: str


@dataclasses.dataclass(frozen=True, kw_only=True)
class Note:
    """What a source says of how it read the data, or of what it left out."""

    where: str
    text: str
    remedy: str


@dataclasses.dataclass(frozen=True, kw_only=True)
class Sample:
    """One example as its source gives it."""

    where: str
    fields: dict[str, str]  # a few words on each value


@dataclasses.dataclass(kw_only=True)
class Summary:
    """A split's statistics."""

    examples: int
    bytes: int = 0  # of the images
    sizes: dict[str, tuple[int, int, int]] = dataclasses.field(default_factory=dict)  # minimum, median, maximum
    class_counts: dict[int, int] = dataclasses.field(default_factory=dict)  # examples that have or show each class
    buckets: dict[str, int] = dataclasses.field(default_factory=dict)  # examples in each, by HEIGHTxWIDTH


@dataclasses.dataclass
class Report:
    """All that `ginfeed check` found."""

    source: str = ""  # as SOURCE:LOCATION
    samples: dict[str, Sample] = dataclasses.field(default_factory=dict)  # by split
    understood: list[Note] = dataclasses.field(default_factory=list)
    unused: list[Note] = dataclasses.field(default_factory=list)
    class_names: Sequence[str] | None = None
    splits: dict[str, Summary] = dataclasses.field(default_factory=dict)
    findings: list[Finding] = dataclasses.field(default_factory=list)

    def add(self, kind: str, where: str, problem: str, remedy: str = "") -> None:
        level, usual = KINDS[kind]
        self.findings.append(Finding(level=level, kind=kind, where=where, problem=problem, remedy=remedy or usual))

    def add_refusal(self, split: str, error: UnfitDataError) -> None:
        """Files why a stream would not start, once."""
        remedy = KINDS["unreadable_split"][1]
        finding = Finding(level="error", kind=error.kind, where=split, problem=str(error), remedy=remedy)
        if finding not in self.findings:
            self.findings.append(finding)

    def sort(self) -> None:
        """Errors come first, then the sources' warnings, which may explain the others."""
        ranks = {kind: rank for rank, kind in enumerate(KINDS)}
        self.findings.sort(key=lambda each: (each.level != "error", ranks.get(each.kind, -1), each.kind))

    def name_of(self, number: int) -> str:
        names = self.class_names or ()
        return f"{number} {names[number]}" if number < len(names) else str(number)

    @contextlib.contextmanager
    def collecting_notices(self) -> Iterator[None]:
        """What is logged to "ginfeed" inside the block goes into this report, and not to the terminal."""
        log, handler = logging.getLogger("ginfeed"), _Collector(self)
        level, propagates = log.level, log.propagate
        log.addHandler(handler)
        log.setLevel(logging.INFO)
        log.propagate = False
        try:
            yield
        finally:
            log.removeHandler(handler)
            log.setLevel(level)
            log.propagate = propagates


class _Collector(logging.Handler):
    """Files each notice once, however often its source is opened."""

    def __init__(self, report: Report) -> None:
        super().__init__()
        self._report, self._seen = report, set[Notice]()

    def emit(self, record: logging.LogRecord) -> None:
        is_warning = record.levelno >= logging.WARNING
        plain = Notice(kind="logged" if is_warning else "understood", where="", text=record.getMessage())
        if (notice := getattr(record, "notice", plain)) in self._seen:
            return
        self._seen.add(notice)
        if is_warning:
            self._report.findings.append(
                Finding(
                    level="warning", kind=notice.kind, where=notice.where, problem=notice.text, remedy=notice.remedy
                )
            )
        else:
            notes = self._report.unused if notice.kind == "unused" else self._report.understood
            notes.append(Note(where=notice.where, text=notice.text, remedy=notice.remedy))
