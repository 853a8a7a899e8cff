"""`Yolo`: boxes, instance masks and keypoints in Ultralytics' layout."""

import contextlib
import os
from collections.abc import Sequence

from ginfeed.registry.core import notices
from ginfeed.registry.core.errors import DataError
from ginfeed.registry.core.fields import INSTANCE_MASKS
from ginfeed.registry.sources import listing
from ginfeed.registry.sources.formats import box_files, yolo_yaml
from ginfeed.registry.sources.layouts.base import Layout
from ginfeed.registry.sources.layouts.yolo import files, labels
from ginfeed.registry.sources.manifest import ANNOTATION, Manifest
from ginfeed.registry.sources.rules.box_formats import MissingMasks
from ginfeed.registry.sources.rules.classes import Classes


class Yolo(Layout):
    """The arguments are those of `source.yolo`."""

    kind = "yolo"

    def __init__(self, location: str, missing_masks: MissingMasks) -> None:
        self._data = data = yolo_yaml.read(files.yaml_file(location))
        self.location, self.keypoint_pairs = data.file, data.keypoint_pairs
        self._root, self._missing_masks = files.root_of(data), missing_masks
        self.splits = [split for split, paths in data.splits.items() if files.is_there(self._root, paths)]
        self._pairs: dict[str, Manifest] = {}
        self._parsed: dict[tuple[str, bool], Manifest] = {}
        for split in data.splits:
            if split in self.splits:
                continue
            text, remedy = files.not_found(self._root, split, data.splits[split][0])
            if not self.splits:
                raise DataError(f"{data.file}: {text} {remedy}")
            kind = "unused" if split == "test" else "missing_split"  # Roboflow names a test split that it left out
            notices.give(notices.Notice(kind, data.file, f"{text} That split is left out.", remedy))

    def classes(self, fields: Sequence[str]) -> Classes:
        return Classes(self._data.class_names)

    def listed(self, split: str, fields: Sequence[str]) -> Manifest:
        with_masks = INSTANCE_MASKS in fields
        if (split, with_masks) not in self._parsed:
            masks = self._missing_masks if with_masks else None
            manifest = box_files.read_yolo(self._paired(split), self._data.keypoint_shape, masks)
            box_files.check_labels(manifest, len(self._data.class_names), self.location)
            self._parsed[split, with_masks] = manifest
        return self._parsed[split, with_masks]

    def manifest(self, split: str, fields: Sequence[str]) -> Manifest:
        if "keypoints" in fields and not self._data.keypoint_shape:
            raise DataError(
                f"{self.location} has no kpt_shape. Add it, as in [17, 3], or leave 'keypoints' out of EXTRA_FIELDS."
            )
        if "keypoints" not in fields and self._data.keypoint_shape:
            remedy = "Bind EXTRA_FIELDS = ['keypoints'] to read them."
            notices.unused(self.location, "Its keypoints are not read.", remedy)
        stray = self._stray_labels(split) if "boxes" in fields else []
        return self.listed(split, fields).with_unpaired(ANNOTATION, stray)

    def _paired(self, split: str) -> Manifest:
        if split not in self._pairs:
            self._pairs[split] = labels.paired(self._root, files.images_of(self._data, self._root, split))
        return self._pairs[split]

    def _stray_labels(self, split: str) -> list[str]:
        """Tells of the files that have no partner, and gives the label files that may be partners after all."""
        manifest = self._paired(split)
        root, has_file = manifest.root, manifest.has_file(ANNOTATION)
        if has_file.any():
            row = int(has_file.argmax())
            text = f"In '{split}', the boxes of {manifest.paths()[row]} are in {manifest.paths(ANNOTATION)[row]}."
            notices.understood(root, text)
        if has_file.all() and not manifest.unpaired[ANNOTATION]:
            return []
        used = self._all_label_files()
        spare = {root + path for path in manifest.unpaired[ANNOTATION]} - used
        spare_text = f"Label files with no image are not read: {len(spare):,}, such as {min(spare)}." if spare else ""
        bare = manifest.images_without(ANNOTATION)
        if not bare:
            if spare:
                notices.unused(root, spare_text)
            return []
        text = f"{len(bare):,} of the {len(manifest):,} images of '{split}' have no label file, and so no boxes."
        expected = f"{labels.folder_for(os.path.dirname(root + bare[0]) + '/')}{listing.stem(bare[0])}.txt"
        remedy = f"If {bare[0]} has objects, put its labels in {expected}."
        if split == "train" and not has_file.any():
            raise DataError(" ".join(filter(None, [f"{self.location}:", text, spare_text, remedy])))
        stray = labels.stray_files([root + path for path in bare], spare, used)
        labelled = {os.path.dirname(path) for path, has in zip(manifest.paths(), has_file, strict=True) if has}
        if labelled.issuperset(map(os.path.dirname, bare)):
            notices.understood(root, f"{text} {remedy}")
        elif not stray:
            notices.warn("missing_label_files", root, text, remedy)
        return [path.removeprefix(root) for path in stray]

    def _all_label_files(self) -> set[str]:
        used = set[str]()
        for split in self.splits:
            with contextlib.suppress(DataError):
                manifest = self._paired(split)
                used.update(manifest.root + path for path in manifest.paths(ANNOTATION) if path)
        return used
