"""`Folder`: manifests of the files that fit a pattern for each field."""

import abc
import collections
import functools
from collections.abc import Sequence

import numpy as np

from ginfeed.registry.codecs import drawn_masks
from ginfeed.registry.core import notices
from ginfeed.registry.core.errors import DataError
from ginfeed.registry.core.fields import ANNOTATED_SIZE, kind_in
from ginfeed.registry.sources import columns, file_fields, storage
from ginfeed.registry.sources.formats import box_files, caption_files
from ginfeed.registry.sources.layouts.base import Layout, UnclearFolderError
from ginfeed.registry.sources.layouts.folder import frames
from ginfeed.registry.sources.manifest import ANNOTATION, CLASS, DRAWN_MASK, MORE_MASKS, Manifest, path_hashes
from ginfeed.registry.sources.rules import accounting, classes, pairing
from ginfeed.registry.sources.rules.classes import Classes
from ginfeed.registry.sources.rules.frames import FRAME
from ginfeed.registry.sources.rules.pairing import FileSet
from ginfeed.registry.sources.rules.patterns import Matches

CLASS_NAMES = "source.folder.class_names"


class Folder(Layout):
    """The part that all folders share. A subclass says which files make a split."""

    def __init__(self, root: str, class_names: Sequence[str] | None, missing_mask: int | None) -> None:
        self.location, self._prefix = root, storage.join(root, "")
        self._given_classes, self._missing_mask = classes.given(class_names, CLASS_NAMES), missing_mask
        self._parsed: dict[str, tuple[Manifest, list[str] | None]] = {}

    @abc.abstractmethod
    def _found(self, split: str) -> tuple[FileSet, Sequence[Matches]]:
        """The files that hold a split, and its images among them. An image's label is its value of `class`."""

    @abc.abstractmethod
    def _own_classes(self) -> list[str] | None:
        """The classes, if none are given."""

    @abc.abstractmethod
    def _check(self, split: str, fields: Sequence[str]) -> None:
        """Raises if a split's images are not those that are meant, and tells what is left out."""

    def classes(self, fields: Sequence[str]) -> Classes:
        return Classes(self._class_names)

    def listed(self, split: str, fields: Sequence[str]) -> Manifest:
        files, images = self._found(split)
        manifest = self._with_files(split, list(files.patterns))
        if _have_classes(images):
            manifest = manifest.with_columns({CLASS: columns.of_chunks(each.column("class") for each in images)})
        manifest = self._with_texts(self._with_boxes(split, manifest.ordered()), fields, is_strict=False)
        return self._with_blank_masks(manifest, fields)

    def manifest(self, split: str, fields: Sequence[str]) -> Manifest:
        self._check(split, fields)
        files, images = self._found(split)
        others = sorted(files.patterns.keys() - {"image"})
        manifest = self._with_files(split, [field for field in others if field in fields])
        for field in others:
            if field in fields:
                manifest = self._checked(split, manifest, field, fields)
            else:
                text = f"The files '{files.patterns[field].text}' are not read"
                notices.unused(self.location, f"{text}, as the pipeline does not ask for '{field}'.")
        if "label" in fields and _have_classes(images):
            manifest = manifest.with_values("label", self._labels(images))
        manifest = self._with_texts(self._with_boxes(split, manifest.ordered()), fields, is_strict=True)
        if "prev_image" in fields and "prev_image" not in manifest:
            manifest = frames.with_previous(manifest, fields)
        for field in fields:
            is_known = field in manifest or field in (*files.patterns, "mask", "prev_mask")
            if file_fields.is_file(fields, field) and not is_known:  # no error, since a decoding step may add it
                example = {"image": "{split}/images/{name}.*", field: f"{{split}}/{field}/{{name}}.*"}
                remedy = f"Say where its files are, as in source.folder.patterns = {example}."
                notices.warn("missing_pattern", self.location, f"No pattern gives '{field}'.", remedy)
        return self._with_blank_masks(manifest, fields)

    @functools.cached_property
    def _class_names(self) -> list[str] | None:
        return self._own_classes() if self._given_classes is None else self._given_classes

    def _checked_names(self, names: list[str], slips: Sequence[Sequence[str]] = ()) -> list[str] | None:
        """Sorted names of folders as the classes. It raises for two spellings of one, and for these `slips`."""
        groups = [*classes.similar_classes(names), *slips]
        accounting.check_class_groups(groups, names, lambda _: self.location, CLASS_NAMES)
        moved = [name for label, name in enumerate(names) if name.isdecimal() and int(name) != label]
        if moved and all(map(str.isdecimal, names)):
            text = (
                f"The classes' names are numbers, but labels follow their order as text: '{moved[-1]}' has the label "
                f"{names.index(moved[-1])}."
            )
            remedy = f"Use info().class_names, or set the order with {CLASS_NAMES}."
            notices.warn("numeric_classes", self.location, text, remedy)
        return names or None

    def _labels(self, images: Sequence[Matches]) -> np.ndarray:
        place_of: dict[str, int] = {}
        places = []
        for each in images:
            names = [each.values["class"]] if "class" in each.values else each.column("class")
            found = np.array([place_of.setdefault(name, len(place_of)) for name in names], np.int32)
            places.append(np.broadcast_to(found, each.size))

        def where(name: str) -> str:
            return self._prefix + min(
                next(each.by("class")[name] for each in images if name in each.by("class")).paths()
            )

        return classes.numbers_of(list(place_of), self._class_names or (), where, CLASS_NAMES)[np.concatenate(places)]

    def _with_files(self, split: str, fields: Sequence[str]) -> Manifest:
        """A split's images as they were found, each with its file of these fields."""
        files, images = self._found(split)
        hashes = path_hashes(each.paths() for each in images)
        manifest = Manifest.of_images(self._prefix, columns.of_chunks(each.paths() for each in images), hashes)
        for field in sorted(set(fields) - {"image"}):
            paths, found = files.paths(field, images), files.pairing(field)
            if field == "boxes":
                manifest = manifest.with_columns({ANNOTATION: columns.of_texts(paths)})
            else:
                manifest = manifest.with_files(field, columns.of_texts(paths))
            manifest = manifest.with_unpaired(_column_of(field), found.orphans)
            if field == "mask" and found.rivals:
                more = ["\0".join(found.rivals.get(path, ())) for path in paths]
                manifest = manifest.with_columns({MORE_MASKS: columns.of_texts(more)})
        return frames.with_all_frames(manifest, files.frames)

    def _with_texts(self, manifest: Manifest, fields: Sequence[str], *, is_strict: bool) -> Manifest:
        """With each text field's choices in place of its files. A caption with no pattern lies beside its image."""
        for field in file_fields.texts(fields):
            if field in manifest.files:
                paths = list(manifest.paths(field))
            elif field == "caption":
                paths = caption_files.beside(self._prefix, list(manifest.paths()))
            else:
                continue
            bare = [image for image, path in zip(manifest.paths(), paths, strict=True) if not path]
            if bare and is_strict:
                raise DataError(
                    f"{self._prefix}{min(bare)} has no {field} ({len(bare):,} of {len(paths):,} images have none). Put "
                    "a .txt file of the same name beside it, which may be empty. If the files lie elsewhere, bind "
                    f"source.folder.patterns = { {'image': 'images/{name}.*', field: 'captions/{name}.txt'} }"
                )
            manifest = manifest.without([field]).with_values(field, caption_files.read(self._prefix, paths))
        return manifest

    def _with_blank_masks(self, manifest: Manifest, fields: Sequence[str]) -> Manifest:
        if self._missing_mask is None or not any(kind_in(fields, field) == "mask" for field in manifest.files):
            return manifest
        blanks = columns.of_bytes([drawn_masks.blank(self._missing_mask)] * len(manifest))
        return manifest.with_columns({DRAWN_MASK: blanks})

    def _with_boxes(self, split: str, manifest: Manifest) -> Manifest:
        """An ordered manifest with the boxes of its annotation files, if it has any."""
        if ANNOTATION not in manifest or not manifest.has_file(ANNOTATION).any():
            return manifest
        parsed, seen = self._boxes(split)
        if seen is not None:
            parsed = box_files.renumbered(parsed, seen, self._class_names or (), CLASS_NAMES)
        else:
            listed_in = box_files.classes_file(parsed) if self._given_classes is None else None
            box_files.check_labels(parsed, len(self._class_names or ()), listed_in or CLASS_NAMES)
        boxes = {name: parsed.table[name] for name in (*parsed.box_fields, ANNOTATED_SIZE) if name in parsed}
        return manifest.with_boxes(boxes, in_fractions=parsed.in_fractions)

    def _boxes(self, split: str) -> tuple[Manifest, list[str] | None]:
        """A split's boxes, which are read once, and the names that their labels count. YOLO's have none."""
        if split not in self._parsed:
            manifest = self._with_files(split, ["boxes"]).ordered()
            is_voc = self._found(split)[0].patterns["boxes"].text.lower().endswith(".xml")
            self._parsed[split] = box_files.read_voc(manifest) if is_voc else (box_files.read_yolo(manifest), None)
        return self._parsed[split]

    def _box_classes(self) -> list[str] | None:
        """The names in the XML files or, for YOLO, in a file of classes, or else the numbers up to the highest."""
        counts, numbered, first_with = collections.Counter[str](), list[str](), dict[str, str]()
        named_in: str | None = None
        for manifest, seen in map(self._boxes, self.splits):
            labels = manifest.values("boxes_label")
            for label, name in enumerate(seen or ()):
                counts[name] += int(np.count_nonzero(labels == label))
                first_with.setdefault(name, box_files.file_with(manifest, labels == label))
            if seen is None:
                file = box_files.classes_file(manifest)
                names = box_files.read_class_names(file) if file else list(map(str, range(labels.max(initial=-1) + 1)))
                if file and named_in and any(map(str.__ne__, names, numbered)):
                    raise DataError(
                        f"{file} and {named_in} number the classes differently. Number the labels of all splits alike, "
                        "and keep one list."
                    )
                numbered = max(numbered, names, key=len)
                named_in = file if numbered is names else named_in
        accounting.check_class_names(counts, first_with.__getitem__, CLASS_NAMES)
        return numbered or sorted(counts) or None

    def _checked(self, split: str, manifest: Manifest, field: str, fields: Sequence[str]) -> Manifest:
        """Raises unless each image has one file of a field, or none has. In that case, the field is left out."""
        files, column = self._found(split)[0], _column_of(field)
        found, pattern = files.pairing(field), files.patterns[field]
        uses = collections.Counter(filter(None, manifest.paths(column)))
        for path in sorted(found.rivals.keys() & uses.keys()):
            is_joined = field == "mask" and "prev_mask" not in fields and "*" in pattern.stem
            if not is_joined or not pairing.are_numbered_alike([path, *found.rivals[path]]):
                raise DataError(
                    f"{self._prefix}{path} and {found.rivals[path][0]} are both the {field} of the same image. Remove "
                    f"one, or bind source.folder.patterns so that '{pattern.text}' tells them apart."
                )
        is_filled = self._missing_mask is not None and kind_in(fields, field) == "mask" and bool(found.by_key)
        if uses.total() < len(manifest) and not is_filled:
            self._check_missing(split, manifest, field, fields)
        if found.orphans:
            text = f"{found.orphans[0]} has no image, and is left out (files like this: {len(found.orphans):,})."
            notices.warn("unpaired_files", self.location, text, "Add their images, or remove them.")
        # Images may share a file on purpose, if its pattern lacks one of their placeholders.
        is_own = set(files.patterns["image"].placeholders) - {
            "split",
            "class",
            *([FRAME] if files.frames else []),
        } <= set(pattern.placeholders)
        if is_own and len(uses) < uses.total():
            ((path, _),) = uses.most_common(1)
            sharing = sorted(
                image for image, own in zip(manifest.paths(), manifest.paths(column), strict=True) if own == path
            )
            text = f"{sharing[0]} and {sharing[1]} have the same {field}, {path}."
            remedy = "Unless that is meant, remove one, or give both patterns a placeholder for what tells them apart."
            notices.warn("shared_file", self.location, text, remedy)
        return manifest if uses or is_filled else manifest.without([column])

    def _check_missing(self, split: str, manifest: Manifest, field: str, fields: Sequence[str]) -> None:
        files = self._found(split)[0]
        found, pattern = files.pairing(field), files.patterns[field].text
        bare = manifest.images_without(_column_of(field))
        problem = f"{bare[0]} has no {field} by the pattern '{pattern}'"
        problem += f" ({len(bare):,} of the {len(manifest):,} images of '{split}' have none)."
        problem += f" {found.orphans[0]} has no image." if found.orphans else ""
        is_all, is_test = len(bare) == len(manifest), "test" in split.lower()
        by_list = "name the images to use in source.folder.list_file"
        if field == "boxes" and not is_all:
            # YOLO's tools write no file for an image without objects, whereas VOC has one for each image.
            if not pattern.lower().endswith(".txt"):
                raise DataError(
                    f"{self.location}: {problem} Add its file, with no <object> if it has none, or {by_list}."
                )
            notices.understood(self.location, f"{problem} Such images are read as having no objects.")
        elif not is_all or split == "train" or not found.by_key or (found.orphans and not is_test):
            otherwise = f"Or add or rename the file, remove the image, or {by_list}."
            if kind_in(fields, field) == "mask" and found.by_key and not found.orphans:
                otherwise += " If such images show only background, bind source.folder.missing_mask = 0"
            raise UnclearFolderError(f"{self.location}: {problem}", self.location, fields, otherwise)
        elif is_test:
            notices.understood(self.location, f"The split '{split}' has no '{field}'.")
        else:
            notices.warn("missing_annotations", self.location, problem, "Unless it has none, change the pattern.")


def _have_classes(images: Sequence[Matches]) -> bool:
    return bool(images) and images[0].has("class")


def _column_of(field: str) -> str:
    return ANNOTATION if field == "boxes" else field
