"""The source for a folder with no patterns: SPLIT/CLASS/FILE, SPLIT/FILE, or SPLIT/images with SPLIT/masks.

A `prefix` is a folder's path from the root, with a final slash, or '' for the root.
"""

import collections
import functools
import reprlib
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from ginfeed.registry.core import notices
from ginfeed.registry.core.errors import DataError
from ginfeed.registry.sources import filesystem
from ginfeed.registry.sources.files import listing
from ginfeed.registry.sources.files.file_sizes import FileSizes
from ginfeed.registry.sources.files.file_split import FileSplit, PackedPaths
from ginfeed.registry.sources.files.folders import advice, examples, layouts, split_lists, unused_files, words
from ginfeed.registry.sources.files.folders.file_set import FileSet, Walk
from ginfeed.registry.sources.files.folders.patterns import Matches, Pattern, paths_of
from ginfeed.registry.sources.files.tables import metadata
from ginfeed.registry.steps.source import Source

_ANNOTATIONS = {"label", "mask", "boxes"}
_FEW_ARRAYS = 2  # such as a mean and a standard deviation
_SPLIT_LISTS = {"val.txt", "valid.txt", "validation.txt", "test.txt"}


class TreeSource(Source):
    """A tree of images, in the splits at `prefixes`. A split's files are listed once, when they are first needed."""

    needs_content_sample = True

    def __init__(
        self, root: str, prefixes: Mapping[str, str], subfolders: layouts.Subfolders, class_names: Sequence[str] | None
    ) -> None:
        self._root, self._prefixes, self._subfolders, self._given_classes = root, prefixes, subfolders, class_names
        self._label_problem = layouts.check_top(root, prefixes, subfolders, class_names)
        self._contents, self._sizes = listing.contents_once(), FileSizes()
        self._with_images: set[str] = set()  # the classes in which an opened split has images
        self._classes = {prefix: [] if layouts.is_paired(names) else names for prefix, names in subfolders.items()}
        self._beside: list[str] = []  # what lies beside the splits
        if "" not in self._subfolders:
            top = listing.contents(root)
            self._beside = [*top.images, *top.others, *(f"{name}/" for name in top.folders if name not in prefixes)]
        if self._beside:
            notices.unused(root, f"These are in no split, and are left out: {unused_files.summary(self._beside)}.")

    @property
    def splits(self) -> Sequence[str]:
        return list(self._prefixes)

    @functools.cached_property
    def class_names(self) -> Sequence[str] | None:
        if self._given_classes is not None:
            return self._given_classes
        if any(map(self._has_masks, self._subfolders)):
            return None
        folders = collections.defaultdict(list)
        for prefix in reversed(self._classes):  # `val` is quicker to look through than `train`
            for name in self._classes[prefix]:
                folders[listing.nfc(name)].append(f"{prefix}{name}/")
        names = sorted(folders)
        if empty := [n for n in names if n not in self._with_images and not any(map(self._holds_image, folders[n]))]:
            text = f"The class folders {reprlib.repr(empty)} hold no image, but each takes a label."
            remedy = "Remove them, or list the classes in source.folder.class_names."
            notices.warn("empty_class_folders", self._root, text, remedy)
        examples.check_names(self._root, names)
        return names or None

    def open(self, split: str, fields: Sequence[str]) -> FileSplit:
        root, prefix = self._root, self._prefixes[split]
        if self._label_problem and not _ANNOTATIONS.isdisjoint(fields):
            raise layouts.refusal(root, self._label_problem, fields)
        files = self._find(prefix, functools.partial(self._checked_walk, prefix, fields))
        layout = " with ".join(
            prefix + "{class}/" * bool(self._classes[prefix]) + p.text for p in files.patterns.values()
        )
        notices.understood(root, f"The split '{split}' is {layout}.")
        if files.unmatched:
            notices.unused(root, f"These are left out of '{split}': {unused_files.summary(files.unmatched)}.")
        self._refuse_unread(prefix, files)
        self._warn(split, fields, files)
        images = files.files["image"]
        labels = self._labels(prefix, images) if "label" in fields and self._classes[prefix] else None
        return examples.open_split(files, split, images, fields, labels, None).held_to(self._sizes)

    def identity(self) -> str:
        parts = []
        for split, prefix in self._prefixes.items():
            found = self._find(prefix, functools.partial(self._walk, prefix)).files
            hashed = {field: examples.hashed(each) for field, each in found.items()}
            count = len(hashed["image"].order)
            places = {field: each.order + count * (field == "mask") for field, each in hashed.items()}
            paths = PackedPaths(each.paths() for field in found for each in found[field])
            sizes = FileSplit(self._root, paths, places, {}).identity(self._sizes)
            parts.append((split, sizes, examples.digest(*hashed.values())))
        return repr(("folder", self.class_names, parts))

    def _has_masks(self, prefix: str) -> bool:
        return {"images", "masks"}.issubset(self._subfolders[prefix])

    def _holds_image(self, folder: str) -> bool:
        return any(found.images for _, found in self._walk(folder, lambda _: True))

    def _walk(self, prefix: str, enters: Callable[[str], bool]) -> Iterator[tuple[str, listing.Contents]]:
        return listing.walk(self._root, prefix, enters, self._contents)

    def _find(self, prefix: str, walk: Walk) -> FileSet:
        texts = {"image": "images/**/{name}.*" if layouts.is_paired(self._subfolders[prefix]) else "**/*"}
        texts |= {"mask": "masks/**/{name}.*"} if self._has_masks(prefix) else {}
        patterns = {field: Pattern(text) for field, text in texts.items()}
        return FileSet(self._root, patterns, start=prefix, walk=walk, mirrored=True)

    def _checked_walk(
        self, prefix: str, fields: Sequence[str], enters: Callable[[str], bool]
    ) -> Iterator[tuple[str, listing.Contents]]:
        """Walks a split, and raises if names deep inside it show that not all its images are its examples."""
        root, is_paired, problem, twin = self._root, self._has_masks(prefix), "", ""
        masks: list[str] = []  # some files and folders that are named as masks
        is_one_split = not prefix and not (self._given_classes and len(self._classes[prefix]) == 1)
        for folder, inside in self._walk(prefix, enters):
            if folder != prefix:  # `check_top` has seen that one's subfolders
                problem = problem or layouts.problem_in(root, folder, inside.folders, is_one_split=is_one_split)
            if not masks and not is_paired:
                below = inside.folders if folder != prefix or inside.images else []
                marked = words.annotation_folders(below, beside_images=bool(inside.images))
                masks = [
                    folder + name for name in (*words.mask_files(inside.images), *filter(words.is_no_class, marked))
                ]
                twin = twin or min((folder + name for name in words.twin_files(inside.images)), default="")
            yield folder, inside
        if masks and not problem and any("mask" in each.patterns for each in advice.propose(root)):
            problem = f"Masks such as {filesystem.join(root, min(masks))} would be examples of their own."
        if problem:
            everything = {"image": "{split}/" * bool(prefix) + "{class}/" * bool(self._classes[prefix]) + "**/*"}
            error = layouts.refusal(root, problem, fields)
            raise DataError(f"{error}\nIf every image is an example, bind source.folder.patterns = {everything}")
        if twin:
            self._doubt(f"Each JPEG has a PNG of its name, such as {twin}, and both are examples.", fields)

    def _refuse_unread(self, prefix: str, files: FileSet) -> None:
        """Raises if what is left over may be most of the examples, or may name a test set among them."""
        root, images = self._root, files.files["image"]
        texts = {field: each.text for field, each in files.patterns.items()}
        texts |= {"image": "{class}/**/*"} if self._classes[prefix] else {}
        arrays = [path for path in files.unmatched if path.lower().endswith(".npy")]
        count = sum(each.size for each in images)
        stems = set(map(_stem, paths_of(images))) if len(arrays) > count else None  # such arrays are their features
        if stems is not None and sum(_stem(path) not in stems for path in arrays) > max(count, _FEW_ARRAYS):
            pattern = ("{split}/" if prefix else "") + ("{class}/**/*" if self._classes[prefix] else "**/*")
            raise DataError(
                f"{filesystem.join(root, prefix)} has {len(arrays):,} .npy files, and only {count:,} other images. To "
                f"read the former, bind source.folder.patterns = { {'image': pattern + '.npy'} }\nFor the latter, "
                f"bind source.folder.patterns = { {'image': pattern} }"
            )
        for name in () if prefix else sorted(_SPLIT_LISTS.intersection(files.unmatched)):
            if split_lists.names_any(filesystem.join(root, name), images):
                raise DataError(
                    f"{root}: all images would be in 'train', though {name} lists some. "
                    f"{advice.Advice(texts, '{split}.txt')}\nIf it is no split, leave out the second line."
                )

    def _warn(self, split: str, fields: Sequence[str], files: FileSet) -> None:
        """Warns of files that suggest other labels, masks or splits than the layout gives."""
        root, prefix = self._root, self._prefixes[split]
        has_labels = self._classes[prefix] and len(set().union(*self._classes.values())) > 1
        wanted, left_out = _ANNOTATIONS.intersection(fields), [*files.unmatched, *self._beside]
        if wanted and not (has_labels and "label" in wanted) and not self._has_masks(prefix):
            # If other splits have labels, what lies beside them all may be about those.
            has_others = any(self._classes[p] or self._has_masks(p) for p in self._subfolders if p != prefix)
            beside = [path for path in self._beside if not has_others or split.lower() in path.lower()]
            unused_files.warn_of_annotations(root, split, fields, [*files.unmatched, *beside])
        elif "label" in wanted and words.look_like_parts(self._classes[prefix]):
            text = f"Folders such as '{self._classes[prefix][0]}' are read as classes, though they look like parts."
            unread = list(unused_files.annotations_among(root, left_out))
            notices.warn("guessed_layout", root, text, unused_files.how_to_read(root, unread))
        elif tables := [p for p in left_out if p.rpartition("/")[2] in metadata.NAMES and wanted]:
            text = f"The labels come from the folders, and {tables[0]} is not read."
            notices.warn("unread_annotations", root, text, f"To read it, give 'csv:{root}' as data.")
        inner = {each.folder.removeprefix(f"{prefix}images/").partition("/")[0] for each in files.files["image"]}
        if wanted == {"label"} and not any(self._classes.values()) and len(inner) > 1:
            self._doubt(f"The images have no label, but lie in folders such as {prefix}images/{max(inner)}.", fields)

    def _doubt(self, text: str, fields: Sequence[str]) -> None:
        notices.warn("guessed_layout", self._root, text, advice.in_words(advice.propose(self._root, fields)))

    def _labels(self, prefix: str, images: Sequence[Matches]) -> np.ndarray:
        if strays := [each for each in images if each.folder == prefix]:
            where = filesystem.join(self._root, min(strays[0].paths()))
            raise DataError(
                f"{where} lies beside the class folders, so it has no class. Move it into one, or away. If the "
                "folders are not classes, bind source.folder.patterns = {'image': '**/*'}"
            )
        names = (listing.nfc(each.folder.removeprefix(prefix).partition("/")[0]) for each in images)
        classed = [each._replace(values={"class": name}) for each, name in zip(images, names, strict=True)]
        self._with_images.update(each.values["class"] for each in classed)
        return examples.labels_of(self._root, classed, self.class_names or ())


def _stem(path: str) -> str:
    return path.rpartition("/")[2].partition(".")[0]
