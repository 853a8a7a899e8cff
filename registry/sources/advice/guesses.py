"""Guesses patterns for a folder: it takes one annotation file and its image, and makes patterns of their paths."""

import collections
import itertools
import os
import re
from collections.abc import Iterator, Mapping, Sequence

from ginfeed.registry.core.text import nfc
from ginfeed.registry.sources.advice.survey import Survey
from ginfeed.registry.sources.listing import stem
from ginfeed.registry.sources.rules import splits, words
from ginfeed.registry.sources.rules.patterns import Pattern

_MOST_SERIES = 6
_FILES_OF_A_SERIES = 4
_MOST_IMAGES = 3  # that one annotation file may be for
_TOKEN = re.compile(r"\d+|[^\W\d_]+")
_CLASS_AND_NUMBER = re.compile(r"([^\W\d].*)([._-])\d+")  # as in cat.1 and great_pyrenees_12


def for_images(survey: Survey) -> str | None:
    """A pattern for the images alone, with their splits and classes."""
    paths = [path for path in survey.paths["image"] if "/images/" in f"/{path.lower()}"] or survey.paths["image"]
    if not paths:
        return None
    # The images of a split for testing may lie in no class folder, and one at the top may be a logo.
    labelled = [path for path in paths if "test" not in path.lower()]
    depths = collections.Counter(path.count("/") for path in labelled)
    depth = max(depths, key=lambda each: (depths[each], each), default=paths[0].count("/"))
    texts = _generalized(survey, next(path for path in paths if path.count("/") == depth), ["{class}"])
    numbered = [_CLASS_AND_NUMBER.fullmatch(stem(path)) for path in labelled]
    starts = {match.groups() for match in numbered if match}
    signs = {sign for _, sign in starts}
    if "{class}" not in texts and all(numbered) and len(starts) > 1 and len(signs) == 1:
        return "/".join([*texts, f"{{class}}{signs.pop()}{{name}}.*"])
    return "/".join([*_before_vague(texts), "**/*"])


def for_field(survey: Survey, field: str, *, with_classes: bool) -> list[dict[str, str]]:
    """Patterns for the images and for their masks or boxes. Most will not work."""
    found = {}
    for series in survey.series(field)[:_MOST_SERIES]:
        for path in series[:_FILES_OF_A_SERIES]:
            core, images = _images_for(survey, path)
            for image in images:
                found.update(dict.fromkeys(_patterns_for(survey, field, path, image, core, with_classes)))
    return [{"image": image, field: own} for image, own in found]


def _images_for(survey: Survey, path: str) -> tuple[str, list[str]]:
    """The longest part of an annotation file's name that some images' names have too, and the likeliest of those."""
    name, folders = stem(path), path.split("/")[:-1]
    tokens = list(_TOKEN.finditer(name))
    cores = {name[first.start() : last.end()] for first, last in itertools.product(tokens[:4], tokens[-4:])}
    cores |= {name, *(name[: token.start() - 1] for token in tokens[1:][-3:])}  # `a (1)` of `a (1)_mask`
    for core in sorted(filter(None, cores), key=lambda core: (-len(core), core)):
        whole = re.compile(rf"(.*?(?<![^\W_])|\D*?(?=\d)){re.escape(core)}((?![^\W_]).*|(?<=\d)\D*)", re.S)
        images = [each for each in survey.paths["image"] if core in each and whole.fullmatch(stem(each))]
        if images:
            images.sort(key=lambda each: (-len(set(folders) & set(each.split("/"))), len(stem(each))))
            by_folder = {os.path.dirname(image): image for image in reversed(images)}
            return core, sorted(by_folder.values(), key=images.index)[:_MOST_IMAGES]
    # As image.png and mask.png, in a folder for each example.
    beside = [each for each in survey.paths["image"] if each.split("/")[:-1] == folders]
    return "/", beside if len(beside) == 1 and words.is_for_images(stem(beside[0])) else []


def _patterns_for(
    survey: Survey, field: str, path: str, image: str, core: str, with_classes: bool
) -> Iterator[tuple[str, str]]:
    """Patterns for an image and its annotation file, whose names share `core`."""
    image_name, name = ("{name}".join(map(_literal, stem(each).split(core, 1))) for each in (image, path))
    has_many_formats = field == "mask" and len({os.path.splitext(each)[1] for each in survey.paths["mask"]}) > 1
    extensions = [os.path.splitext(path)[1], *([".*"] if has_many_formats else [])]
    names = [name, f"{name}*"] if field == "mask" and name[-1].isalpha() else [name]  # a_mask.png and a_mask_1.png
    folders = image.split("/")[:-1]
    texts = _generalized(survey, image, ["{class}", "{folder}"] if with_classes and "{name}" in name else ["{folder}"])
    shared = {value: text for value, text in zip(folders, texts, strict=True) if text[0] == "{"}
    own = _generalized(survey, path, [], shared)
    if not any("{split}" in text for text in texts):
        own = [text.replace("{split}", "*") for text in own]
    # A folder that the annotations do not mirror may be the only one that they are for.
    narrow = [
        text if "{split}" in text or text in own else _literal(value)
        for value, text in zip(folders, texts, strict=True)
    ]
    deep = [[*_before_vague(each, "{folder"), "**"] for each in (texts, own)]
    for split in filter(splits.is_split_name, folders):  # a name may repeat its split, as 21_training.tif does
        image_name = image_name.replace(split, "*")
    for (above, above_own), image_extension, own_name, extension in itertools.product(
        [(texts, own), (narrow, own), deep], [".*", os.path.splitext(image)[1]], names, extensions
    ):
        yield "/".join([*above, image_name + image_extension]), "/".join([*above_own, own_name + extension])


def _generalized(
    survey: Survey, path: str, placeholders: Sequence[str], shared: Mapping[str, str] | None = None
) -> list[str]:
    """A pattern for each folder of a path. Those that vary take `placeholders`, or their own in `shared`."""
    texts: list[str] = []
    free = itertools.chain(placeholders, (f"{{folder{n}}}" for n in itertools.count(2)))
    parent = ""
    for name in path.split("/")[:-1]:
        siblings, marked = survey.folders[parent].folders, survey.marked[parent]
        as_split = _as_split(name, siblings, marked)
        if as_split:
            texts.append(as_split)
        elif name in marked or (words.is_for_images(name) and sum(map(words.is_for_images, siblings)) == 1):
            texts.append(_literal(name))
        elif shared is not None:
            texts.append(shared.get(name, "*" if len(siblings) > 1 and texts else _literal(name)))
        else:
            is_class = placeholders[0] == "{class}" and "{split}" in "".join(texts[-1:])
            texts.append(next(free) if is_class or _varies(survey, texts) else _literal(name))
        parent += f"{name}/"
    return texts


def _as_split(name: str, siblings: Sequence[str], marked: Sequence[str]) -> str | None:
    """The pattern of a folder that is named for a split, if enough of its siblings are too."""
    own = splits.around_split_word(name, siblings)
    around = [splits.around_split_word(each, siblings) for each in siblings if (each in marked) == (name in marked)]
    if not own or (2 * sum(map(bool, around)) < len(around) and not words.look_like_splits(siblings)):
        return None
    is_usual = all(each in (own, None) for each in around) or around.count(own) > 1
    return f"{_literal(own[0])}{{split}}{_literal(own[1])}" if is_usual else "{split}"


def _varies(survey: Survey, above: Sequence[str]) -> bool:
    """Whether images lie under several folders at the depth after these patterns."""
    depth, pattern = len(above), Pattern("/".join([*above, "**/*"]))
    folders = [folder for folder in survey.image_folders if folder.count("/") > depth and pattern.enters(folder)]
    return len({folder.split("/")[depth] for folder in folders} - {""}) > 1


def _before_vague(texts: Sequence[str], vague: str = "{folder2") -> list[str]:
    return list(itertools.takewhile(lambda text: not text.startswith((vague, "*")), texts))


def _literal(text: str) -> str:
    """A pattern that matches this text."""
    return re.sub(r"[{}*\\]+", "*", nfc(text))
