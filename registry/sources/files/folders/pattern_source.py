"""The source for a folder whose layout is given by `source.folder.patterns`."""

import collections
import functools
import hashlib
import itertools
import reprlib
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from ginfeed.registry.core import notices
from ginfeed.registry.core.errors import ConfigError, DataError
from ginfeed.registry.core.similar_names import SPLIT_NAMES
from ginfeed.registry.sources import filesystem
from ginfeed.registry.sources.files import box_files, listing
from ginfeed.registry.sources.files.box_split import BoxSplit, BoxTable
from ginfeed.registry.sources.files.file_sizes import FileSizes
from ginfeed.registry.sources.files.file_split import FileSplit, PackedPaths
from ginfeed.registry.sources.files.folders import advice, examples, patterns, split_lists, unused_files, words
from ginfeed.registry.sources.files.folders.file_set import FileSet
from ginfeed.registry.sources.files.folders.patterns import Matches, paths_of
from ginfeed.registry.steps.source import Source

_USUAL_SPLIT_NAMES = {**{name: name for name in SPLIT_NAMES}, "training": "train", "testing": "test"}
_MOST_FOLDERS_TRIED = 20


class PatternSource(Source):
    """The files that fit a pattern for each field. One walk finds those of all splits, and it is never repeated."""

    needs_content_sample = True

    def __init__(
        self, root: str, texts: Mapping[str, str], list_file: str | None, class_names: Sequence[str] | None
    ) -> None:
        self._root, self._patterns, self._given_classes = root, patterns.parse(texts), class_names
        if list_file is not None and self._has("split") and "{split}" not in list_file:
            raise ConfigError("The patterns have {split}, so source.folder.list_file needs it: 'lists/{split}.txt'.")
        self._files = FileSet(root, self._patterns)
        if not self._files.files["image"]:
            raise DataError(f"No file under {root} fits the pattern '{texts['image']}'. {self._other_place()}")
        notices.understood(root, f"It is read by the patterns {dict(texts)}.")
        self._lists: dict[str, split_lists.SplitList] = {}
        self._tables: dict[str, BoxTable] = {}
        self._sizes = FileSizes()
        self._images = self._by_split() if list_file is None else self._by_list(list_file)
        self._report_unmatched()

    @property
    def splits(self) -> Sequence[str]:
        return list(self._images)

    @functools.cached_property
    def class_names(self) -> Sequence[str] | None:
        if self._given_classes is not None:
            return self._given_classes
        if "boxes" in self._patterns and not self._has("class"):
            tables = (box_files.read_boxes(self._root, self._paths(split, "boxes"), None) for split in self._images)
            return box_files.class_names_of(tables) or None
        if not self._has("class"):
            return None
        names = sorted({name for each in itertools.chain(*self._images.values()) for name in each.by("class")})
        examples.check_names(self._root, names)
        return names

    def open(self, split: str, fields: Sequence[str]) -> FileSplit:
        patterns.check_kinds(self._patterns, fields)
        if split in self._lists:
            self._lists[split].check(self._patterns["image"].text)
        wanted = {"label", "mask", "boxes"}.intersection(fields)
        if len(self._patterns) == 1 and wanted and not ("label" in wanted and self._has("class")):
            unused_files.warn_of_annotations(self._root, split, fields, self._unread)
        images, labels = self._images[split], None
        if "label" in fields and self._has("class"):
            labels = examples.labels_of(self._root, images, self.class_names or ())
        elif "mask" in fields and "mask" in self._patterns and self._has("class") and self._given_classes is None:
            text = f"The masks' ids are taken for the classes {reprlib.repr(self.class_names)}, which name folders."
            remedy = "If they count other classes, list those in source.folder.class_names."
            notices.warn("guessed_layout", self._root, text, remedy)
        opened = examples.open_split(self._files, split, images, fields, labels, functools.partial(self._boxes, split))
        return opened.held_to(self._sizes)

    def identity(self) -> str:
        """It covers each example's files by name and size, its class, and its boxes. Nothing is checked."""
        parts = []
        for split, images in self._images.items():
            order, digest = examples.hashed(images).order, hashlib.sha256()
            columns = {field: self._paths(split, field) for field in sorted(self._patterns)}
            columns = {field: [paths[place] for place in order] for field, paths in columns.items()}
            paths = [path for each in columns.values() for path in each if path]
            arguments = self._root, PackedPaths([paths]), {"image": np.arange(len(paths))}
            if any(columns.get("boxes", ())):
                opened: FileSplit = BoxSplit(*arguments, {}, self._boxes(split).of_images(order))
            else:
                opened = FileSplit(*arguments, {})
            if self._has("class"):
                names = [name for each in images for name in each.column("class")]
                columns["label"] = [names[place] for place in order]
            for field, each in columns.items():
                digest.update(listing.path_hash("\0".join([field, *(text or "" for text in each)])))
            parts.append((split, opened.identity(self._sizes), digest.hexdigest()))
        return repr(("folder patterns", self.class_names, parts))

    def _boxes(self, split: str) -> BoxTable:
        """A split's boxes, in the order in which its images were found. They are read once."""
        if split not in self._tables:
            paths = self._paths(split, "boxes")
            self._sizes.on_opening(filesystem.join(self._root, ""), [*filter(None, paths)])
            self._tables[split] = box_files.read_boxes(self._root, paths, self.class_names)
        return self._tables[split]

    def _has(self, placeholder: str) -> bool:
        return placeholder in self._patterns["image"].placeholders

    def _paths(self, split: str, field: str) -> Sequence[str | None]:
        images = self._images[split]
        return paths_of(images) if field == "image" else self._files.pairing(field).paths(images)

    def _by_split(self) -> dict[str, list[Matches]]:
        if not self._has("split"):
            return {"train": self._files.files["image"]}
        by_value = collections.defaultdict(list)
        for each in self._files.files["image"]:
            for value, some in each.by("split").items():
                by_value[value].append(some)
        return {name: by_value[value] for value, name in self._split_names(by_value).items()}

    def _by_list(self, list_file: str) -> dict[str, list[Matches]]:
        files, images = split_lists.list_files(self._root, list_file), self._files.files["image"]
        by_split = self._by_split() if self._has("split") else {}
        among = functools.cache(lambda split: split_lists.ImageNames(by_split.get(split, images)))
        for value, name in self._split_names(files).items():
            listed = among(name if name in by_split else None).read(files[value])
            if listed.images or words.around_split_word(name):  # classes.txt may lie beside train.txt
                self._lists[name] = listed
        if not self._lists:
            listed.check(self._patterns["image"].text)
            raise DataError(f"{listed.file} is empty. Mend source.folder.list_file.")
        kept = {path for each in self._lists.values() for path in paths_of(each.images)}
        if unlisted := [path for path in paths_of(images) if path not in kept]:
            notices.unused(self._root, f"No list names these images: {unused_files.summary(unlisted)}.")
        return {name: each.images for name, each in self._lists.items()}

    def _split_names(self, values: Collection[str]) -> dict[str, str]:
        """The split for each value of `{split}`. Only `train` is trained on, so `Train` and `training` become it."""
        usual = {value: _USUAL_SPLIT_NAMES.get(value.lower(), value) for value in sorted(values)}
        taken = collections.Counter(usual.values())
        names = {value: name if taken[name] == 1 else value for value, name in usual.items()}
        for value in (value for value in names if names[value] != value):
            notices.understood(self._root, f"'{value}' is the split '{names[value]}'.")
        return names

    @functools.cached_property
    def _unread(self) -> list[str]:
        """What fits no pattern, and is no list. In place of the lists' folders stands the rest of what they hold."""
        lists = {each.file.removeprefix(filesystem.join(self._root, "")) for each in self._lists.values()}
        paths, pending = [], list(self._files.unmatched)
        while pending:
            if (path := pending.pop()).endswith("/") and any(file.startswith(path) for file in lists):
                inside = listing.contents(filesystem.join(self._root, path))
                pending += [
                    path + name for name in (*inside.images, *inside.others, *(f"{f}/" for f in inside.folders))
                ]
            elif path not in lists:
                paths.append(path)
        return paths

    def _report_unmatched(self) -> None:
        def has_image(path: str) -> bool:
            is_folder = path.endswith("/")
            return listing.holds_image(self._root, path, by_extension=True) if is_folder else bool(is_image(path))

        pattern, is_image = self._patterns["image"], filesystem.IMAGE_NAME.fullmatch
        if near := {path for path in self._unread if pattern.nearly_fits(path) and has_image(path)}:
            text = f"These images nearly fit '{pattern.text}', and are left out: {unused_files.summary(near)}."
            remedy = "To read them, write .* for any extension, and **/ for any folders, or move them."
            notices.warn("unmatched_images", self._root, text, remedy)
        if rest := [path for path in self._unread if path not in near]:
            notices.unused(self._root, f"These fit no pattern, and are left out: {unused_files.summary(rest)}.")

    def _other_place(self) -> str:
        """The end of the message that no image fits: a folder in which some do, or else the patterns that fit."""

        def inside(folders: Sequence[str]) -> list[str]:
            return [f"{f}/{name}" for f in folders for name in listing.entries(f)[0]][:_MOST_FOLDERS_TRIED]

        children = inside([self._root])
        for folder in (*children, *inside(children)):
            files = FileSet(folder, self._patterns).files
            if all(files.values()) and (len(files) > 1 or not self._patterns["image"].text.startswith(("{", "*"))):
                return f"Some do under {folder}: give that folder as data."
        return advice.in_words(advice.propose(self._root, [*self._patterns, *["label"] * self._has("class")]))
