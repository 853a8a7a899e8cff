"""`Survey`: all files under a folder, sorted into images, masks and boxes by their names and by a look at some."""

import collections
import itertools
import re
from collections.abc import Iterator, Sequence

from ginfeed.registry.sources import listing, storage
from ginfeed.registry.sources.advice import looks
from ginfeed.registry.sources.formats import box_files
from ginfeed.registry.sources.rules import splits, words
from ginfeed.registry.sources.rules.pairing import CLASSES_FILES

_MOST_LOOKS = 200
_FOLDERS_LOOKED_INTO = 4  # under one that may hold masks


class Survey:
    """It holds the contents of all `folders`, the `paths` of each field, and the subfolders `marked` as masks."""

    def __init__(self, root: str) -> None:
        self.root, self.folders = root, dict(listing.walk(root))
        self.paths: dict[str, list[str]] = {"image": [], "mask": [], "boxes": []}
        self.marked: dict[str, list[str]] = {}
        self._is_flat: dict[str, bool | None] = {}
        holds_masks = {"": False}
        for folder, inside in self.folders.items():
            self.marked[folder] = self._marked_in(folder, inside, is_inside_masks=holds_masks[folder])
            for name in inside.folders:
                is_inherited = holds_masks[folder] and not words.is_for_images(name)
                holds_masks[f"{folder}{name}/"] = name in self.marked[folder] or is_inherited
            images = sorted(filter(storage.IMAGE_NAME.fullmatch, inside.images))
            masks = images if holds_masks[folder] else words.mask_files(images) or words.twin_files(images)
            self.paths["image"] += [folder + name for name in sorted(set(images).difference(masks))]
            self.paths["mask"] += [folder + name for name in masks]
            self.paths["boxes"] += [folder + name for name in self._box_files(folder, inside.others)]
        self.image_folders = {path.rpartition("/")[0] + "/" for path in self.paths["image"]}

    def walk(self, enters: listing.Enters) -> Iterator[tuple[str, listing.Contents]]:
        """As `listing.walk`, from memory."""
        return ((folder, inside) for folder, inside in self.folders.items() if enters(folder))

    def series(self, field: str) -> list[list[str]]:
        """A field's files in groups, each of which may be another kind of annotation."""
        by_kind = collections.defaultdict(list)
        for path in self.paths[field]:
            *folders, name = path.split("/")
            above = itertools.accumulate(folders, lambda start, each: f"{start}{each}/", initial="")
            marked = [each for each, parent in zip(folders, above, strict=False) if each in self.marked[parent]]
            marks = ["".join(splits.around_split_word(each, self.folders[""].folders) or each) for each in marked]
            by_kind[*marks, *sorted(words.annotation_words(re.sub(r"\d", "", name)))].append(path)
        return [paths for _, paths in sorted(by_kind.items())]

    def _marked_in(self, folder: str, inside: listing.Contents, *, is_inside_masks: bool) -> list[str]:
        """The subfolders that are named as annotations are, or whose images are flat while their siblings' are not."""
        named = words.annotation_folders(inside.folders, beside_images=bool(inside.images))
        if is_inside_masks or not 1 < len(inside.folders) <= words.MAX_SIBLINGS:
            return named
        verdicts = {name: self._holds_flat_images(f"{folder}{name}/") for name in inside.folders if name not in named}
        flat = [name for name, verdict in verdicts.items() if verdict and not words.is_for_images(name)]
        return named + flat if False in verdicts.values() else named

    def _holds_flat_images(self, top: str) -> bool | None:
        """Whether the first image of each of a few folders is flat. None if there is none to look at."""
        inner = (folder for folder, inside in self.folders.items() if folder.startswith(top) and inside.images)
        if len(self._is_flat) >= _MOST_LOOKS:
            return None
        verdicts = []
        for folder in itertools.islice(inner, _FOLDERS_LOOKED_INTO):
            if folder not in self._is_flat:
                pixels = looks.pixels_of(storage.join(self.root, folder + min(self.folders[folder].images)))
                self._is_flat[folder] = None if pixels is None else looks.is_flat(pixels)
            verdicts.append(self._is_flat[folder])
        known = [verdict for verdict in verdicts if verdict is not None]
        return all(known) if known else None

    def _box_files(self, folder: str, names: Sequence[str]) -> list[str]:
        """A folder's XML files, or else its text files, unless they hold something else, such as captions."""
        xml = sorted(name for name in names if name.lower().endswith(".xml"))
        texts = sorted(name for name in names if name.endswith(".txt") and name not in CLASSES_FILES)
        probed = (storage.join(self.root, folder + name) for name in texts[: listing.FILES_PROBED])
        return xml or (texts if any(map(box_files.holds_yolo_boxes, probed)) else [])
