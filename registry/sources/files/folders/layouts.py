"""Tells which of the usual layouts a folder has, and refuses one that is not plainly any of them.

A `prefix` is a folder's path from the root, with a final slash, or '' for the root.
"""

import functools
import os
import re
from collections.abc import Collection, Mapping, Sequence

from ginfeed.registry.core import notices
from ginfeed.registry.core.errors import DataError
from ginfeed.registry.core.similar_names import SPLIT_NAMES
from ginfeed.registry.sources import filesystem
from ginfeed.registry.sources.files import listing
from ginfeed.registry.sources.files.folders import advice, unused_files, words

Subfolders = Mapping[str, Sequence[str]]  # the folders in each split, by its prefix

_FOLD = re.compile(r"(fold|split|part|set)[\W_]*\d+", re.I)
_PRESETS = "For Pascal VOC, Cityscapes, ADE20K or CamVid, load its gin file instead, such as 'data/cityscapes.gin'."


def subfolders(root: str, prefix: str) -> list[str]:
    here = os.path.realpath(filesystem.join(root, prefix))
    names = listing.entries(filesystem.join(root, prefix))[0]
    # A link back up is neither a split nor a class.
    links = {name: os.path.realpath(path) for name in names if os.path.islink(path := f"{here}/{name}")}
    return [name for name in names if name not in links or not f"{here}/".startswith(f"{links[name]}/")]


def is_paired(names: Collection[str]) -> bool:
    """Whether these folders are `images` with `masks`, or `images` alone, and not classes."""
    return "images" in names and ("masks" in names or len(names) == 1)


def split_folders(root: str) -> dict[str, str]:
    """Each split's prefix. The root may be the one split `train`. A class called `train` holds no folders."""
    top, as_one = subfolders(root, ""), {"train": ""}
    if is_paired(top):
        return as_one
    # Checkpoints and logs often lie beside the splits, with extensions of all kinds.
    holds_image = functools.partial(listing.holds_image, root)
    top = [name for name in top if holds_image(f"{name}/", by_extension=name.lower() not in SPLIT_NAMES)] or top
    named, as_splits = [name for name in top if name.lower() in SPLIT_NAMES], {name: f"{name}/" for name in top}
    if len(named) == len(top) or any(subfolders(root, f"{name}/") for name in named):
        return as_splits or as_one
    shared: set[str] | None = None
    for name in top:
        folders, images = listing.entries(filesystem.join(root, name))
        if images or len(shared := set(folders) if shared is None else shared.intersection(folders)) < 2:
            return as_one
    return as_splits if len(top) > 1 else as_one


def inside_wrappers(root: str, prefixes: Mapping[str, str]) -> dict[str, str]:
    """The prefixes, with `val/images/` for `val/` if that holds only the class folders that other splits have."""
    inside = {prefix: subfolders(root, prefix) for prefix in prefixes.values()}
    classes = {name for names in inside.values() if not is_paired(names) for name in names}

    def is_wrapped(prefix: str) -> bool:
        if inside[prefix] != ["images"] or not classes:
            return False
        folders, images = listing.entries(filesystem.join(root, f"{prefix}images"))
        return bool(folders) and not images and classes.issuperset(folders)

    return {split: f"{prefix}images/" if is_wrapped(prefix) else prefix for split, prefix in prefixes.items()}


def implied_patterns(root: str, by_prefix: Subfolders) -> dict[str, str] | None:
    """The patterns of the two layouts that `TreeSource` does not read: `images/SPLIT`, and `SPLIT/CLASS/masks`."""
    if "" in by_prefix:
        if not is_paired(top := by_prefix[""]):
            return None
        splits, strays = listing.entries(filesystem.join(root, "images"))
        if strays or len(splits) < 2 or not all(name.lower() in SPLIT_NAMES for name in splits):
            return None
        if "masks" in top:
            return {"image": "images/{split}/**/{name}.*", "mask": "masks/{split}/**/{name}.*"}
        return None if any(subfolders(root, f"images/{name}/") for name in splits) else {"image": "images/{split}/*"}
    has_masks = False
    for prefix, names in by_prefix.items():
        for name in names or [""]:
            if not name or not is_paired(inside := listing.entries(filesystem.join(root, prefix + name))[0]):
                return None
            has_masks |= "masks" in inside
    if not has_masks or not any(prefix[:-1].lower() in SPLIT_NAMES for prefix in by_prefix):
        return None
    return {"image": "{split}/{class}/images/**/{name}.*", "mask": "{split}/{class}/masks/**/{name}.*"}


def check_top(root: str, prefixes: Mapping[str, str], by_prefix: Subfolders, class_names: Sequence[str] | None) -> str:
    """Raises if the folders that would be splits or classes are named as something else, and warns if they may be.

    A problem that spoils only the labels is returned instead, since the images may be all that is asked for.
    """
    if words.look_like_fields(prefixes):
        raise refusal(root, f"{root} would have the splits {list(prefixes)}, which look like images and annotations.")
    by_prefix = {prefix: names for prefix, names in by_prefix.items() if not is_paired(names)}
    folders = [(listing.nfc(name), f"{prefix}{name}/") for prefix, names in by_prefix.items() for name in names]
    names, problem = sorted({name for name, _ in folders}), ""
    if len(names) <= words.MAX_SIBLINGS and not set(names) <= set(class_names or ()):
        with_images = [each for each in folders if listing.holds_image(root, each[1], by_extension=False)]
        problem = _check_classes(root, names, with_images)
    for name in words.annotation_folders(prefixes):
        text = f"'{name}' is read as a split of images, though it may hold annotations."
        notices.warn("guessed_layout", root, text, "To read masks, say where they lie with source.folder.patterns.")
    if not any(words.around_split_word(name) or _FOLD.fullmatch(name) for name in prefixes):
        text = f"Its folders, such as '{min(prefixes)}', are read as splits, since they hold the same subfolders."
        remedy = f"They may be classes. {advice.in_words(advice.propose(root, ['label']))}"
        notices.warn("guessed_layout", root, text, remedy)
    return problem


def _check_classes(root: str, names: Sequence[str], with_images: Sequence[tuple[str, str]]) -> str:
    """`check_top` for a few class names. `with_images` has the name and prefix of each class folder with an image."""
    non_empty, marked = sorted({name for name, _ in with_images}), words.annotation_folders(names)
    start = f"{root} would have the classes {names}"
    if_classes = f"If these are its classes, bind source.folder.class_names = {names}."
    if len(non_empty) == 1 and any(subfolders(root, folder) for _, folder in with_images):
        inner = f"If that folder is the data, give {filesystem.join(root, with_images[0][1])} as data."
        problem = f"{start}, and the only one with images holds more folders. {if_classes}"
        raise refusal(root, problem if marked else f"{problem} {inner}")
    problem = f"{start}, which look like images and other files. {if_classes}"
    is_fields, has_images = words.look_like_fields(names), len(names) > 1 and "images" in map(str.lower, names)
    if len(non_empty) == 1:
        return problem if is_fields or has_images or marked else ""
    is_plain = is_fields and any(map(words.is_no_class, marked))
    proposed = advice.propose(root) if (marked or has_images) and not is_plain else []
    paired = [each for each in proposed if len(each.patterns) > 1]
    is_fields = is_plain or (is_fields and bool(paired))  # `input` and `target` are classes, unless their files pair up
    # Ordinary classes may be called `images` or `masks`. Then the others are many, or they are photos too.
    is_pair = len(non_empty) == 2 and not all(_holds_jpegs(root, folder) for _, folder in with_images)
    if is_fields or (is_pair and (has_images or (paired and any(map(words.is_no_class, marked))))):
        raise refusal(root, problem)
    if words.look_like_splits(non_empty):
        raise refusal(root, f"{start}, which look like splits. {if_classes}")
    if paired or has_images:
        text = f"{names} are read as classes, though they may be images and their annotations."
        remedy = f"If they are classes, bind source.folder.class_names = {names}. {advice.in_words(paired)}"
        notices.warn("guessed_layout", root, text, remedy)
    return ""


def _holds_jpegs(root: str, folder: str) -> bool:
    return any(map(words.is_jpeg, listing.entries(filesystem.join(root, folder))[1]))


def problem_in(root: str, folder: str, names: Sequence[str], *, is_one_split: bool) -> str:
    """What shows, if anything does, that a folder's subfolders `names` hold more than examples of one split."""
    where = filesystem.join(root, folder)
    if not (words.look_like_fields(names) or words.look_like_splits(names)):
        return ""
    names = [name for name in names if listing.holds_image(root, f"{folder}{name}/", by_extension=True)]
    if words.look_like_fields(names):
        return f"{where} holds {names}, which look like images and their masks. All would be examples."
    if is_one_split and words.look_like_splits(names):
        return f"{where} holds {names}, which look like splits. All would be in 'train'."
    return ""


def refusal(root: str, problem: str, fields: Collection[str] = ()) -> DataError:
    """The error for a folder that is not plainly in a usual layout, with the patterns that fit it."""
    lines = [problem, advice.in_words(found := advice.propose(root, fields))]
    top = listing.contents(root)
    beside = [*top.others, *(f"{name}/" for name in words.annotation_folders(top.folders))]
    if any(len(each.patterns) > 1 for each in found):
        lines.append(_PRESETS)
    elif unread := list(unused_files.annotations_among(root, beside)):
        lines.append(f"That leaves {unused_files.summary(unread)} unread. {unused_files.how_to_read(root, unread)}")
    return DataError("\n".join(lines))
