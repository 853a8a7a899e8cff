"""`PatternFolder`: a folder whose layout is given by `source.folder.patterns`."""

import collections
import copy
import functools
import itertools
import reprlib
from collections.abc import Callable, Collection, Mapping, Sequence

from ginfeed.registry.core import notices
from ginfeed.registry.core.errors import ConfigError, DataError
from ginfeed.registry.sources import listing, storage
from ginfeed.registry.sources.formats import box_files, unread
from ginfeed.registry.sources.layouts.base import UnclearFolderError
from ginfeed.registry.sources.layouts.folder import split_lists
from ginfeed.registry.sources.layouts.folder.layout import CLASS_NAMES, Folder
from ginfeed.registry.sources.rules import accounting, patterns, splits, words
from ginfeed.registry.sources.rules.frames import FRAME
from ginfeed.registry.sources.rules.pairing import FileSet
from ginfeed.registry.sources.rules.patterns import ANY_FOLDERS, Matches, among, paths_of

_MOST_FOLDERS_TRIED = 20
_TO_READ_NEAR = "To read them, write .* for any extension, and **/ for any folders, or move them."


class PatternFolder(Folder):
    """One walk finds the files of all splits, and it is never repeated. `walk` may stand in for it.

    If the patterns `are_bound`, the tables that they leave out are left out on purpose.
    """

    kind = "folder patterns"

    def __init__(
        self,
        root: str,
        texts: Mapping[str, str],
        *,
        list_file: str | None = None,
        class_names: Sequence[str] | None = None,
        missing_mask: int | None = None,
        walk: Callable[[listing.Enters], listing.Walk] | None = None,
        are_bound: bool = True,
    ) -> None:
        super().__init__(root, class_names, missing_mask)
        self._patterns, self._are_bound = patterns.parse(texts), are_bound
        if list_file is not None and self._has("split") and "{split}" not in list_file:
            raise ConfigError("The patterns have {split}, so source.folder.list_file needs it: 'lists/{split}.txt'.")
        self._files = FileSet(self._patterns, walk or functools.partial(listing.walk, root, ""))
        if not self._files.files["image"]:
            raise self._nothing_fits()
        notices.understood(root, f"It is read by the patterns {dict(texts)}.")
        self._lists: dict[str, split_lists.SplitList] = {}
        self._images = self._by_split() if list_file is None else self._by_list(list_file)
        self.splits = list(self._images)
        self._check_unmatched()

    def of_clips(self) -> "PatternFolder":
        clips = copy.copy(self)
        clips._files, clips._parsed = self._files.of_clips(), {}
        if "boxes" in clips._files.frames:
            raise ConfigError("A clip has one set of boxes for all its frames. Take {frame} out of their pattern.")
        if self._has(FRAME):
            clips._images = {split: among(each, clips._files.frames["image"]) for split, each in self._images.items()}
        return clips

    def _found(self, split: str) -> tuple[FileSet, Sequence[Matches]]:
        return self._files, self._images[split]

    def _own_classes(self) -> list[str] | None:
        if self._has("class"):
            images = itertools.chain(*self._images.values())
            return self._checked_names(sorted({name for each in images for name in each.by("class")}))
        return self._box_classes() if "boxes" in self._patterns else None

    def _check(self, split: str, fields: Sequence[str]) -> None:
        patterns.check_kinds(self._patterns, fields)
        if split in self._lists:
            self._lists[split].check(self._patterns["image"].text)
        else:
            remedy = (
                "To keep them apart, write {split} for those folders in source.folder.patterns. To join them, write "
                "another word in braces, such as {part}."
            )
            accounting.check_folders(self.location, split, map(self._unnamed_folders, self._images[split]), remedy)
        if not self._are_bound and "label" in fields and self._patterns.keys() == {"image"}:
            otherwise = f"To leave it out, bind source.folder.patterns = { {'image': self._patterns['image'].text} }"
            left_over = unread.Unread(self.location, self._unread(), lambda: paths_of(self._images[split]))
            left_over.check_labels(split, {}, otherwise)
        for field in self._patterns.keys() & {"mask", "boxes"} & set(fields):
            self._check_misplaced(split, field)
        if "mask" in self._patterns:
            self._check_masks_are_no_images(split, fields)
        has_mask_classes = "mask" in fields and "mask" in self._patterns and "label" not in fields
        if has_mask_classes and self._has("class") and self._given_classes is None:
            text = f"The masks' ids are taken for the classes {reprlib.repr(self._class_names)}, which name folders."
            notices.warn("guessed_layout", self.location, text, f"If they count others, list those in {CLASS_NAMES}.")

    def _check_misplaced(self, split: str, field: str) -> None:
        """Raises if an image would be read as having no objects, while a file that may be its own fits no pattern."""
        pattern, images = self._patterns[field], self._images[split]
        if not (pattern.text.lower().endswith(".txt") if field == "boxes" else self._missing_mask is not None):
            return
        pairs = zip(paths_of(images), self._files.paths(field, images), strict=True)
        bare = {listing.stem(image): image for image, own in pairs if not own}
        for path in listing.files_among(self.location, self._unread() if bare else (), with_images=True):
            image = bare.get(listing.stem(path).replace(pattern.mark, ""))
            if not image or splits.named_in(path) - splits.named_in(image):
                continue
            if field == "boxes":
                is_own = path.lower().endswith(".txt") and box_files.holds_yolo_boxes(self._prefix + path)
            else:
                is_placed = pattern.nearly_fits(path) or bool(words.annotation_words(path))
                is_own = is_placed and bool(storage.IMAGE_NAME.fullmatch(path))
            if is_own:
                raise accounting.unpaired_error(self.location, [image], [path], field)

    def _unnamed_folders(self, images: Matches) -> str:
        """The folder of some images, without the names that a placeholder stands for. Those are chosen on purpose."""
        unchosen = (ANY_FOLDERS, "class") if self._given_classes is None else (ANY_FOLDERS,)
        chosen = {value for name, value in images.values.items() if name not in unchosen}
        return "/".join("" if name in chosen else name for name in images.folder.split("/"))

    def _check_masks_are_no_images(self, split: str, fields: Sequence[str]) -> None:
        """Raises for an image such as `a_mask_1.png`, which is named as the masks are, and has none of its own."""
        mark = self._patterns["mask"].mark
        suspects = [each for each in self._images[split] if len(mark) > 1 and mark in each.joined_names]
        for image, mask in zip(
            paths_of(suspects), self._files.paths("mask", suspects) if suspects else (), strict=True
        ):
            if not mask and mark in image.rpartition("/")[2] and mark not in self._patterns["image"].stem:
                problem = f"{self._prefix}{image} would be read as an image, though it is named as a mask."
                raise UnclearFolderError(problem, self.location, [*fields, "mask"], "Or move such files away.")

    def _has(self, placeholder: str) -> bool:
        return placeholder in self._patterns["image"].placeholders

    def _by_split(self) -> dict[str, list[Matches]]:
        if not self._has("split"):
            return {"train": self._files.files["image"]}
        by_text = collections.defaultdict(list)
        for each in self._files.files["image"]:
            for text, some in each.by("split").items():
                by_text[text].append(some)
        return {name: by_text[text] for text, name in self._split_names(by_text).items()}

    def _by_list(self, list_file: str) -> dict[str, list[Matches]]:
        files, images = split_lists.list_files(self.location, list_file), self._files.files["image"]
        by_split = self._by_split() if self._has("split") else {}
        among = functools.cache(lambda split: split_lists.ListedImages(by_split.get(split, images)))
        for text, name in self._split_names(files).items():
            listed = among(name if name in by_split else None).read(files[text])
            if listed.images or splits.around_split_word(name):  # classes.txt may lie beside train.txt
                self._lists[name] = listed
        if not self._lists:
            listed.check(self._patterns["image"].text)
            raise DataError(f"{listed.file} is empty. Mend source.folder.list_file.")
        kept = {path for each in self._lists.values() for path in paths_of(each.images)}
        unlisted = [path for path in paths_of(images) if path not in kept]
        if unlisted:
            notices.unused(self.location, f"No list names these images: {listing.summary(unlisted)}.")
        return {name: each.images for name, each in self._lists.items()}

    def _split_names(self, texts: Collection[str]) -> dict[str, str]:
        names = splits.spelt(texts, splits.IN_PATTERNS)
        for text, name in names.items():
            if name != text:
                notices.understood(self.location, f"'{text}' is the split '{name}'.")
        return names

    def _unread(self) -> list[str]:
        """What fits no pattern, and is no list. In place of the lists' folders stands the rest of what they hold."""
        lists = {each.file.removeprefix(self._prefix) for each in self._lists.values()}
        paths, pending = [], list(self._files.unmatched)
        while pending:
            path = pending.pop()
            if path.endswith("/") and any(file.startswith(path) for file in lists):
                inside = listing.contents(self._prefix + path)
                pending += [path + name for name in inside.images + inside.others]
                pending += [f"{path}{name}/" for name in inside.folders]
            elif path not in lists:
                paths.append(path)
        return paths

    def _check_unmatched(self) -> None:
        """Images that nearly fit may be left out if they differ by more than case, and lack annotations."""
        pattern, unread = self._patterns["image"], self._unread()
        near = {path for path in unread if pattern.nearly_fits(path) and self._has_image(path)}
        if near:
            text = f"These images nearly fit '{pattern.text}', and are left out: {listing.summary(near)}."
            orphans = [
                path for field in self._patterns.keys() - {"image"} for path in self._files.pairing(field).orphans
            ]
            if orphans or any(map(pattern.fits_but_for_case, near)):
                spare = f" {min(orphans)} has no image." if orphans else ""
                raise DataError(f"{self.location}: {text}{spare} {_TO_READ_NEAR}")
            notices.warn("unmatched_images", self.location, text, _TO_READ_NEAR)
        rest = [path for path in unread if path not in near]
        if rest:
            notices.unused(self.location, f"These fit no pattern, and are left out: {listing.summary(rest)}.")

    def _has_image(self, path: str) -> bool:
        if path.endswith("/"):
            return listing.holds_image(self.location, path)
        return bool(storage.IMAGE_NAME.fullmatch(path))

    def _nothing_fits(self) -> DataError:
        """The error that names a folder in which the patterns fit, or else the patterns that fit this one."""

        def inside(folders: Sequence[str]) -> list[str]:
            inner = [f"{folder}/{name}" for folder in folders for name in listing.contents(folder).folders]
            return inner[:_MOST_FOLDERS_TRIED]

        text = self._patterns["image"].text
        problem = f"No file under {self.location} fits the pattern '{text}'."
        children = inside([self.location])
        for folder in (*children, *inside(children)):
            files = FileSet(self._patterns, functools.partial(listing.walk, folder, "")).files
            if all(files.values()) and (len(files) > 1 or not text.startswith(("{", "*"))):
                return DataError(f"{problem} Some do under {folder}: give that folder as data.")
        return UnclearFolderError(problem, self.location, [*self._patterns, *(["label"] if self._has("class") else [])])
