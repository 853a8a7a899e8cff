"""`UsualFolder`: SPLIT/CLASS/FILE, SPLIT/FILE, or SPLIT/images with SPLIT/masks, for which no patterns are bound."""

import collections
import dataclasses
import functools
import re
import reprlib
from collections.abc import Iterator, Sequence

from ginfeed.registry.core import notices
from ginfeed.registry.core.errors import DataError
from ginfeed.registry.core.text import nfc
from ginfeed.registry.sources import file_fields, listing
from ginfeed.registry.sources.formats import caption_files, unread
from ginfeed.registry.sources.layouts.base import Doubt, UnclearFolderError
from ginfeed.registry.sources.layouts.folder.layout import CLASS_NAMES, Folder
from ginfeed.registry.sources.layouts.folder.tree import Tree
from ginfeed.registry.sources.rules import classes, splits, words
from ginfeed.registry.sources.rules.pairing import FileSet
from ginfeed.registry.sources.rules.patterns import Matches, Pattern, paths_of

_ANNOTATIONS = {"label", "mask", "boxes"}
_FEW_ARRAYS = 2  # such as a mean and a standard deviation
_FOLD = re.compile(r"(fold|split|part|set)[\W_]*\d+", re.I)


@dataclasses.dataclass
class _Signs:
    """What names deep inside a split show, if not all its images may be its examples."""

    problem: str = ""
    mask: str = ""  # a file or a folder that is named as masks are
    twin: str = ""  # a PNG file, where each JPEG has one


class UsualFolder(Folder):
    """Each split has its own patterns. Its files are listed once, when they are first needed."""

    kind = "folder"

    def __init__(self, tree: Tree, class_names: Sequence[str] | None, missing_mask: int | None) -> None:
        super().__init__(tree.root, class_names, missing_mask)
        self._tree, self.splits = tree, list(tree.prefixes)
        self._label_problem = tree.check_names(self._given_classes or ())
        self._listings: dict[str, tuple[FileSet, Sequence[Matches]]] = {}
        self._signs = collections.defaultdict[str, _Signs](_Signs)
        self._beside: list[str] = []  # what lies beside the splits
        if not tree.is_one_split:
            top = listing.contents(tree.root)
            self._beside = [*top.images, *top.others, *(f"{name}/" for name in top.folders if name not in self.splits)]
        if self._beside:
            notices.unused(tree.root, f"These are in no split, and are left out: {listing.summary(self._beside)}.")
        if not any(splits.around_split_word(name, self.splits) or _FOLD.fullmatch(name) for name in self.splits):
            text = (
                f"Its folders, such as '{min(self.splits)}', are read as splits, since they hold the same subfolders."
            )
            remedy = "If they are classes, say so with {class} in source.folder.patterns."
            notices.warn("guessed_layout", tree.root, text, remedy)

    def doubts(self, split: str, fields: Sequence[str]) -> Iterator[Doubt]:
        tree, (files, images) = self._tree, self._found(split)
        names, otherwise = tree.class_folders(split), self._to_read_all(split)
        if split in words.annotation_folders(self.splits):
            yield Doubt(f"{self._prefix}{split} would be a split of images.", "mask", otherwise, needs_look=True)
        if self._signs[split].mask:
            problem = f"Masks such as {self._prefix}{self._signs[split].mask} would be examples of their own."
            yield Doubt(problem, "mask", otherwise)
        if self._signs[split].twin:
            problem = f"Masks such as {self._prefix}{self._signs[split].twin} would be examples of their own."
            yield Doubt(problem, "mask", otherwise, needs_look=True)
        if self._given_classes is None and words.annotation_folders(names):
            problem = f"{self.location} would have the classes {names}, which look like images and their masks."
            yield Doubt(problem, "mask", f"If these are its classes, bind {CLASS_NAMES} = {names}.", needs_look=True)
        are_classes = bool(names) and ("label" in fields or self._given_classes is not None)
        if (names or files.unmatched or self._beside) and not are_classes and not any(map(tree.has_masks, self.splits)):
            for field in {"mask", "boxes"}.intersection(fields):
                yield Doubt(f"{self.location}: the images of '{split}' would have no {field}.", field, otherwise)
        if "label" in fields and "mask" not in fields and not any(map(tree.class_folders, self.splits)):
            inner = {each.folder.removeprefix(f"{tree.prefixes[split]}images/").partition("/")[0] for each in images}
            if len(inner) > 1:
                problem = f"{self.location}: the images would have no label, but lie in folders such as '{max(inner)}'."
                yield Doubt(problem, "label", "To go without labels, bind Pipeline.fields = ['image']")

    def _found(self, split: str) -> tuple[FileSet, Sequence[Matches]]:
        if split not in self._listings:
            prefix = self._tree.prefixes[split]
            patterns = {field: Pattern(text) for field, text in self._tree.patterns_of(split).items()}
            files = FileSet(patterns, functools.partial(self._walk, split), start=prefix, mirrored=True)
            images = files.files["image"]
            if self._tree.class_folders(split):
                names = [nfc(each.folder.removeprefix(prefix).partition("/")[0]) for each in images]
                images = [each._replace(values={"class": name}) for each, name in zip(images, names, strict=True)]
            self._listings[split] = files, images
        return self._listings[split]

    def _walk(self, split: str, enters: listing.Enters) -> Iterator[tuple[str, listing.Contents]]:
        """Walks a split, and notes its `_Signs`."""
        prefix, signs = self._tree.prefixes[split], self._signs[split]
        for folder, inside in listing.walk(self.location, prefix, enters):
            if folder != prefix:  # `Tree` has seen that one's subfolders
                signs.problem = signs.problem or self._problem_in(folder, inside.folders)
            if not signs.mask and not self._tree.has_masks(split):
                below = inside.folders if folder != prefix or inside.images else []
                marked = filter(words.is_no_class, words.annotation_folders(below, beside_images=bool(inside.images)))
                masks = [*words.mask_files(inside.images), *marked]
                signs.mask = folder + min(masks) if masks else ""
                signs.twin = signs.twin or min((folder + name for name in words.twin_files(inside.images)), default="")
            yield folder, inside

    def _problem_in(self, folder: str, names: Sequence[str]) -> str:
        """What shows, if anything does, that a folder's subfolders hold more than examples of one split."""
        if not (words.look_like_fields(names) or words.look_like_splits(names)):
            return ""
        names = [name for name in names if listing.holds_image(self.location, f"{folder}{name}/")]
        if words.look_like_fields(names):
            return f"{self._prefix}{folder} holds {names}, which look like images and masks. All would be examples."
        if self._tree.is_one_split and words.look_like_splits(names):
            is_chosen = self._given_classes and len(self._tree.class_folders("train")) == 1
            return (
                ""
                if is_chosen
                else f"{self._prefix}{folder} holds {names}, which look like splits. All would be in 'train'."
            )
        return ""

    def _own_classes(self) -> list[str] | None:
        if any(map(self._tree.has_masks, self.splits)):
            return None
        by_split = [set(map(nfc, self._tree.class_folders(split))) for split in self.splits]
        names = sorted(set[str]().union(*by_split))
        empty = set(names)
        for split in [*self._listings, *reversed(self.splits)]:  # `val` is quicker to look through than `train`
            if empty.intersection(map(nfc, self._tree.class_folders(split))):
                empty -= {each.values["class"] for each in self._found(split)[1]}
        if empty:
            text = f"The class folders {reprlib.repr(sorted(empty))} hold no image, but each takes a label."
            notices.warn(
                "empty_class_folders", self.location, text, f"Remove them, or list the classes in {CLASS_NAMES}."
            )
        slips = [pair for pair in classes.slips(names) if not any(own.issuperset(pair) for own in by_split)]
        return self._checked_names(names, slips)

    def _check(self, split: str, fields: Sequence[str]) -> None:
        root, prefix, names = self.location, self._tree.prefixes[split], self._tree.class_folders(split)
        if self._label_problem and _ANNOTATIONS.intersection(fields):
            raise UnclearFolderError(self._label_problem, root, fields)
        files, images = self._found(split)
        if self._signs[split].problem:
            raise UnclearFolderError(self._signs[split].problem, root, fields, self._to_read_all(split))
        start = f"{prefix}{{class}}/" if names else prefix
        shown = " with ".join(start + pattern.text for pattern in files.patterns.values())
        notices.understood(root, f"The split '{split}' is {shown}.")
        captions = caption_files.EXTENSIONS if "caption" in file_fields.texts(fields) else ()
        left_out = [path for path in files.unmatched if not path.lower().endswith(captions)]
        if left_out:
            notices.unused(root, f"These are left out of '{split}': {listing.summary(left_out)}.")
        self._check_arrays(split)
        self._check_tables(split, fields)
        if "label" not in fields or not names:
            return
        strays = [each for each in images if each.folder == prefix]
        if strays:
            raise DataError(
                f"{self._prefix}{min(strays[0].paths())} lies beside the class folders, so it has no class. Move it "
                "into one, or away. If the folders are not classes, bind source.folder.patterns = {'image': '**/*'}"
            )
        if self._given_classes is None and words.look_like_parts(names):
            raise DataError(
                f"{root}: folders such as '{names[0]}' would be classes, though they look like parts of one set. If "
                f"they are classes, {classes.how_to_list(names, CLASS_NAMES)}\nTo go without labels, bind "
                "Pipeline.fields = ['image']"
            )

    def _check_arrays(self, split: str) -> None:
        """Raises if the .npy files that are left over may be most of the examples, and not the images' features."""
        files, images = self._found(split)
        arrays = [path for path in files.unmatched if path.lower().endswith(".npy")]
        count = sum(each.size for each in images)
        if len(arrays) <= max(count, _FEW_ARRAYS):
            return
        stems = set(map(_first_word, paths_of(images)))
        if sum(_first_word(path) not in stems for path in arrays) > max(count, _FEW_ARRAYS):
            pattern = self._pattern_of_all(split)
            raise DataError(
                f"{self._prefix}{self._tree.prefixes[split]} has {len(arrays):,} .npy files, and only {count:,} other "
                f"images. To read the former, bind source.folder.patterns = { {'image': pattern + '.npy'} }\nFor the "
                f"latter, bind source.folder.patterns = { {'image': pattern} }"
            )

    def _check_tables(self, split: str, fields: Sequence[str]) -> None:
        tree, (files, images) = self._tree, self._found(split)
        has_labels = (
            bool(tree.class_folders(split)) and len(set[str]().union(*map(tree.class_folders, self.splits))) > 1
        )
        beside = self._beside
        if not has_labels and any(
            tree.class_folders(each) or tree.has_masks(each) for each in self.splits if each != split
        ):
            beside = [path for path in beside if split.lower() in path.lower()]  # the rest may be about the others
        left_over = unread.Unread(self.location, [*files.unmatched, *beside], lambda: paths_of(images))
        texts = tree.patterns_of(split) | ({"image": "{class}/**/*"} if tree.class_folders(split) else {})
        if tree.is_one_split:
            left_over.check_splits(texts, self._to_read_all(split))
        if "label" in fields and self._given_classes is None and not tree.has_masks(split):
            class_of = {each.folder: each.values["class"] for each in images} if has_labels else {}
            left_over.check_labels(split, class_of, self._to_read_all(split))

    def _pattern_of_all(self, split: str) -> str:
        start = "" if self._tree.is_one_split else "{split}/"
        return f"{start}{{class}}/**/*" if self._tree.class_folders(split) else f"{start}**/*"

    def _to_read_all(self, split: str) -> str:
        return (
            f"To read the folders as they are, bind source.folder.patterns = { {'image': self._pattern_of_all(split)} }"
        )


def _first_word(path: str) -> str:
    return path.rpartition("/")[2].partition(".")[0]
