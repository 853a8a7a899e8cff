"""Finds the patterns that read a folder, and words them. If several fit, all are shown, and none is picked."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence

from ginfeed.registry.core import notices
from ginfeed.registry.core.errors import ConfigError, DataError, MachineError
from ginfeed.registry.sources import listing, storage
from ginfeed.registry.sources.advice import guesses, looks
from ginfeed.registry.sources.advice.survey import Survey
from ginfeed.registry.sources.layouts.base import Doubt, UnclearFolderError
from ginfeed.registry.sources.layouts.folder import split_lists
from ginfeed.registry.sources.layouts.folder.by_patterns import PatternFolder
from ginfeed.registry.sources.manifest import ANNOTATION
from ginfeed.registry.sources.rules import accounting, patterns, splits, words
from ginfeed.registry.sources.rules.pairing import FileSet
from ginfeed.registry.sources.rules.patterns import paths_of

_MOST_SHOWN = 6
_MOST_TRIED = 40
_NOT_CLASSES = {"object", "instance", "instances", "color", "colour"}  # words for masks of something else
_PRESETS = "For Pascal VOC, Cityscapes, ADE20K or CamVid, load its gin file instead, such as 'data/cityscapes.gin'."


@dataclasses.dataclass(frozen=True)
class Reading:
    """Bindings for a folder, and the files that they take."""

    patterns: Mapping[str, str]
    images: frozenset[str]
    annotations: frozenset[str] = frozenset()
    list_file: str | None = None
    missing_mask: int | None = None
    example: str = ""  # a sentence on one pair of files
    has_flat_masks: bool = False

    def gives(self, field: str) -> bool:
        return "{class}" in self.patterns["image"] if field == "label" else field in self.patterns

    def __str__(self) -> str:
        condition = ", if images without a mask show only background" if self.missing_mask is not None else ""
        hint = " (write {class} for {folder} if that is the label)" if "{folder}" in self.patterns["image"] else ""
        counts = f"images: {len(self.images):,}" + (f", such files: {len(self.annotations):,}" if self.example else "")
        lines = [f"{self.example}To read it so ({counts}){condition}, bind{hint}:"]
        for name in ("patterns", "list_file", "missing_mask"):
            if getattr(self, name) is not None:
                lines.append(f"  source.folder.{name} = {getattr(self, name)!r}")
        return "\n".join(lines)


def with_advice(error: UnclearFolderError) -> DataError:
    return _refusal(str(error), Survey(error.root), error.fields, error.otherwise)


def raise_if_confirmed(doubts: Sequence[Doubt], root: str, fields: Sequence[str]) -> None:
    survey = Survey(root)
    found = readings(survey, fields)
    for doubt in doubts:
        is_confirmed = any(each.gives(doubt.field) and (each.has_flat_masks or not doubt.needs_look) for each in found)
        if not is_confirmed and not doubt.needs_look and doubt.field != "label":
            # Files that pair up are no examples, even if no patterns read them all.
            guessed = guesses.for_field(survey, doubt.field, with_classes=False)
            is_confirmed = any(any(_candidates(survey, texts, doubt.field)) for texts in guessed)
        if is_confirmed:
            raise _refusal(doubt.problem, survey, fields, doubt.otherwise, found)


def readings(survey: Survey, fields: Sequence[str]) -> list[Reading]:
    """Those that give masks and those that give boxes, with `fields` first, or else one for the images alone."""
    found = []
    for field in sorted(["mask", "boxes"], key=lambda each: each not in fields):
        found += _for_field(survey, field, with_classes="label" in fields)
    pattern = guesses.for_images(survey)
    if pattern and not found:
        candidate = next(_candidates(survey, {"image": pattern}, "image"), None)
        found += filter(None, [candidate and _tried(survey, candidate, "image")])
    return found


def _refusal(
    problem: str, survey: Survey, fields: Sequence[str], otherwise: str, found: Sequence[Reading] | None = None
) -> DataError:
    found = readings(survey, fields) if found is None else found
    lines = [problem, *(["Several readings fit. See which is meant."] if len(found) > 1 else []), *map(str, found)]
    if not found:
        lines.append("Say where the files lie with source.folder.patterns.")
    if any(each.annotations for each in found):
        lines.append(_PRESETS)
    else:
        top = survey.folders[""]
        unread = listing.files_among(
            survey.root, [*top.others, *(f"{n}/" for n in words.annotation_folders(top.folders))]
        )
        for path in sorted(unread, key=lambda each: ("train" not in each, each)):
            kind = "coco" if path.lower().endswith(".json") else "csv"
            if path.lower().endswith((".json", ".csv", ".tsv", ".jsonl")) and "submission" not in path.lower():
                lines.append(
                    f"If {path} holds the annotations, give '{kind}:{storage.join(survey.root, path)}' as data."
                )
                break
    return DataError("\n".join(filter(None, [*lines, otherwise])))


def _for_field(survey: Survey, field: str, *, with_classes: bool) -> list[Reading]:
    """The best patterns for each set of annotation files and of images."""
    guessed = guesses.for_field(survey, field, with_classes=with_classes)
    candidates = [each for texts in guessed for each in _candidates(survey, texts, field)]
    found: list[Reading] = []
    tries = 0
    for candidate in sorted(candidates, key=lambda each: _rank(each, field), reverse=True):
        is_known = any(each.annotations & candidate.annotations and each.images & candidate.images for each in found)
        if not is_known and tries < _MOST_TRIED and len(found) < _MOST_SHOWN:
            tries += 1
            found += filter(None, [_tried(survey, candidate, field)])
    return found


def _rank(reading: Reading, field: str) -> tuple[int, ...]:
    """Higher for patterns that read more, and guess less."""
    image, own = reading.patterns["image"], reading.patterns[field]
    return (
        _NOT_CLASSES.isdisjoint(splits.words(own)),
        len(reading.annotations),
        reading.missing_mask is None,
        any(map(words.is_for_images, image.split("/"))),
        "label" in own.lower(),
        -own.count("*"),
        "{class}" in image,
        len(reading.images),
    )


def _candidates(survey: Survey, texts: Mapping[str, str], field: str) -> Iterator[Reading]:
    """Some patterns with the lists that go with them, and without. There are none if they pair too little."""
    try:
        files = FileSet(patterns.parse(texts), survey.walk)
    except ConfigError:
        return
    images, own = files.files["image"], frozenset(paths_of(files.files[field]) if field != "image" else ())
    if not images or (field != "image" and 2 * len(files.pairing(field).orphans) >= len(own)):
        return
    if not own.isdisjoint(paths_of(images)):
        return
    if field != "image":
        own -= set(files.pairing(field).orphans)
    reading = Reading(dict(texts), frozenset(paths_of(images)), own)
    listed = None if "{split}" in texts["image"] else _longest_list(survey, files, field)
    if listed:
        yield dataclasses.replace(reading, list_file=listed)
    yield reading
    if field != "mask" or not reading.images.isdisjoint(survey.paths["mask"]):  # other masks have none of their own
        return
    if len(own) < len(reading.images) + sum(map(len, files.pairing(field).rivals.values())):
        yield dataclasses.replace(reading, missing_mask=0)


def _longest_list(survey: Survey, files: FileSet, field: str) -> str | None:
    """The pattern of the longest list for training whose images all have a file of `field`."""
    sizes = {}
    for folder, inside in survey.folders.items():
        name = min({"train.txt", "trainval.txt"}.intersection(inside.others), default=None)
        try:
            listed = name and split_lists.ListedImages(files.files["image"]).read(
                storage.join(survey.root, folder + name)
            )
        except DataError:
            continue
        if (
            listed
            and listed.images
            and not listed.unknown
            and (field == "image" or all(files.paths(field, listed.images)))
        ):
            sizes[f"{folder}{{split}}.txt"] = len(paths_of(listed.images))
    return max(sizes, key=sizes.__getitem__, default=None)


def _tried(survey: Survey, reading: Reading, field: str) -> Reading | None:
    """The reading with an example, if it opens every split and that example can be decoded."""
    fields = ["image", field, *(["label"] if reading.gives("label") else [])]
    try:
        with notices.muted():
            layout = PatternFolder(
                survey.root,
                reading.patterns,
                list_file=reading.list_file,
                missing_mask=reading.missing_mask,
                walk=survey.walk,
            )
            manifests = [layout.manifest(split, fields) for split in sorted(layout.splits, key="train".__ne__)]
            for manifest in manifests:
                accounting.check_pairs(manifest)
    except MachineError:
        raise
    except (ConfigError, DataError):
        return None
    reading = dataclasses.replace(reading, images=frozenset(path for each in manifests for path in each.paths()))
    column = ANNOTATION if field == "boxes" else field
    having = [each for each in manifests if column in each and each.has_file(column).any()]
    if not having:
        return None
    manifest = having[0]
    path, own = min(pair for pair in zip(manifest.paths(), manifest.paths(column), strict=True) if pair[1])
    image = looks.pixels_of(manifest.root + path)
    if image is None:
        return None
    example = "" if field == "image" else f"{own} looks like the {field} of {path}. "
    if field != "mask":
        return dataclasses.replace(reading, example=example)
    mask = looks.pixels_of(manifest.root + own)
    if mask is None or sorted(mask.shape[:2]) != sorted(image.shape[:2]):
        return None
    if words.is_jpeg(own) and not looks.is_flat(mask):
        return None
    return dataclasses.replace(reading, example=example, has_flat_masks=looks.is_mask_of(mask, image))
