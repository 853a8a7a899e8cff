"""`Tree`: which of the usual layouts a folder has, judged by the names of its top folders.

A `prefix` is a folder's path from the root, with a final slash, or '' for the root.
"""

import os
from collections.abc import Collection, Sequence

from ginfeed.registry.core.text import nfc
from ginfeed.registry.sources import listing, storage
from ginfeed.registry.sources.layouts.base import UnclearFolderError
from ginfeed.registry.sources.rules import words
from ginfeed.registry.sources.rules.splits import is_split_name


class Tree:
    """It holds the `prefixes` of the splits, and the `subfolders` in each."""

    def __init__(self, root: str) -> None:
        self.root = root
        self.prefixes = self._split_prefixes()
        self.subfolders = {split: self._inside(prefix) for split, prefix in self.prefixes.items()}
        self._unwrap()
        self.is_one_split = self.prefixes.get("train") == ""

    def class_folders(self, split: str) -> list[str]:
        return [] if is_paired(self.subfolders[split]) else self.subfolders[split]

    def has_masks(self, split: str) -> bool:
        return {"images", "masks"}.issubset(self.subfolders[split])

    def patterns_of(self, split: str) -> dict[str, str]:
        """The patterns that start from a split's prefix."""
        if not is_paired(self.subfolders[split]):
            return {"image": "**/*"}
        return {"image": "images/**/{name}.*"} | ({"mask": "masks/**/{name}.*"} if self.has_masks(split) else {})

    def patterns_of_all(self) -> dict[str, str] | None:
        """The patterns that start from the root, for `images/SPLIT` and for `SPLIT/CLASS/masks`."""
        if self.is_one_split:
            return self._patterns_of_inner_splits() if is_paired(self.subfolders["train"]) else None
        has_masks = False
        for split, names in self.subfolders.items():
            if not names:
                return None
            for name in names:
                inside = self._contents(self.prefixes[split] + name).folders
                if not is_paired(inside):
                    return None
                has_masks |= "masks" in inside
        if not has_masks or not any(map(is_split_name, self.prefixes)):
            return None
        return {"image": "{split}/{class}/images/**/{name}.*", "mask": "{split}/{class}/masks/**/{name}.*"}

    def check_names(self, given_classes: Collection[str]) -> str:
        """Raises if the folders that would be splits or classes are named as something else.

        A problem that spoils only the labels is returned instead, since the images may be all that is asked for.
        """
        if words.look_like_fields(self.prefixes):
            problem = (
                f"{self.root} would have the splits {list(self.prefixes)}, which look like images and annotations."
            )
            raise UnclearFolderError(problem, self.root)
        folders = [
            (nfc(name), f"{p}{name}/") for split, p in self.prefixes.items() for name in self.class_folders(split)
        ]
        names = sorted({name for name, _ in folders})
        if len(names) > words.MAX_SIBLINGS or set(names) <= set(given_classes):
            return ""
        with_images = [each for each in folders if listing.holds_image(self.root, each[1], by_extension=False)]
        return self._check_classes(names, sorted({name for name, _ in with_images}), [p for _, p in with_images])

    def _check_classes(self, names: list[str], non_empty: Sequence[str], prefixes: Sequence[str]) -> str:
        """`non_empty` are the names of the class folders that hold an image, and `prefixes` those folders."""
        start = f"{self.root} would have the classes {names}"
        if_classes = f"If these are its classes, bind source.folder.class_names = {names}."
        marked, are_fields = words.annotation_folders(names), words.look_like_fields(names)
        has_images = len(names) > 1 and "images" in map(str.lower, names)
        if len(non_empty) == 1 and any(map(self._inside, prefixes)):
            inner = (
                "" if marked else f" If that folder is the data, give {storage.join(self.root, prefixes[0])} as data."
            )
            problem = f"{start}, and the only one with images holds more folders. {if_classes}{inner}"
            raise UnclearFolderError(problem, self.root)
        problem = f"{start}, which look like images and other files. {if_classes}"
        if len(non_empty) == 1:
            return problem if are_fields or has_images or marked else ""
        # An ordinary class may be called `images`. Then the others are many, or they are photos too.
        is_pair = has_images and len(non_empty) == 2 and not all(map(self._holds_jpegs, prefixes))
        if is_pair or (are_fields and any(map(words.is_no_class, marked))):
            raise UnclearFolderError(problem, self.root)
        if words.look_like_splits(non_empty):
            raise UnclearFolderError(f"{start}, which look like splits. {if_classes}", self.root)
        return ""

    def _split_prefixes(self) -> dict[str, str]:
        """The root may be the one split `train`. A class called `train` holds no folders."""
        top, as_one = self._inside(""), {"train": ""}
        if is_paired(top):
            return as_one
        # Checkpoints and logs often lie beside the splits, with extensions of all kinds.
        top = [
            name for name in top if listing.holds_image(self.root, f"{name}/", by_extension=not is_split_name(name))
        ] or top
        named, as_splits = list(filter(is_split_name, top)), {name: f"{name}/" for name in top}
        if len(named) == len(top) or any(self._inside(f"{name}/") for name in named):
            return as_splits or as_one
        # Folders of any name are splits if they hold the same classes.
        shared: set[str] | None = None
        for name in top:
            inside = self._contents(name)
            shared = set(inside.folders) if shared is None else shared.intersection(inside.folders)
            if inside.images or len(shared) < 2:
                return as_one
        return as_splits if len(top) > 1 else as_one

    def _unwrap(self) -> None:
        """Takes `val/images/` or `val/val/` for `val/`, if that holds class folders that other splits have."""
        for split, prefix in self.prefixes.items():
            names = self.subfolders[split]
            known = {name for other in self.prefixes if other != split for name in self.class_folders(other)}
            if known and len(names) == 1 and names[0] not in known:
                inside = self._contents(prefix + names[0])
                if not inside.images and known.intersection(inside.folders):
                    self.prefixes[split] = f"{prefix}{names[0]}/"
                    self.subfolders[split] = self._inside(self.prefixes[split])

    def _patterns_of_inner_splits(self) -> dict[str, str] | None:
        inside = self._contents("images")
        if inside.images or len(inside.folders) < 2 or not all(map(is_split_name, inside.folders)):
            return None
        if self.has_masks("train"):
            return {"image": "images/{split}/**/{name}.*", "mask": "masks/{split}/**/{name}.*"}
        has_classes = any(self._inside(f"images/{name}/") for name in inside.folders)
        return None if has_classes else {"image": "images/{split}/*"}

    def _contents(self, folder: str) -> listing.Contents:
        return listing.contents(storage.join(self.root, folder))

    def _inside(self, prefix: str) -> list[str]:
        """A folder's subfolders. A link back up is neither a split nor a class."""
        here = os.path.realpath(storage.join(self.root, prefix))

        def leads_up(name: str) -> bool:
            return os.path.islink(f"{here}/{name}") and f"{here}/".startswith(f"{os.path.realpath(f'{here}/{name}')}/")

        return [name for name in self._contents(prefix).folders if not leads_up(name)]

    def _holds_jpegs(self, prefix: str) -> bool:
        return any(map(words.is_jpeg, self._contents(prefix).images))


def is_paired(names: Collection[str]) -> bool:
    """Whether these folders are `images` with `masks`, or `images` alone, and not classes."""
    return "images" in names and ("masks" in names or len(names) == 1)
