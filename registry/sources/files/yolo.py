"""`yolo:`, for boxes, instance masks and keypoints in Ultralytics' layout."""

import contextlib
import functools
import hashlib
import itertools
import os
from collections.abc import Sequence

import numpy as np

from ginfeed.registry.core import notices
from ginfeed.registry.core.catalog import source
from ginfeed.registry.core.errors import DataError
from ginfeed.registry.core.fields import INSTANCE_MASKS
from ginfeed.registry.sources.files import box_files, listing, yolo_layout, yolo_yaml
from ginfeed.registry.sources.files.box_masks import MissingMasks
from ginfeed.registry.sources.files.box_split import BoxSplit, BoxTable
from ginfeed.registry.sources.files.file_sizes import FileSizes
from ginfeed.registry.sources.files.file_split import PackedPaths
from ginfeed.registry.sources.rules import accounting
from ginfeed.registry.steps.source import Source


@source(
    "yolo", recognizes=lambda path: path.lower().endswith(yolo_layout.EXTENSIONS) or yolo_layout.is_yolo_folder(path)
)
def yolo(location: str, *, missing_masks: MissingMasks = "error") -> Source:
    """Images with boxes, instance masks and keypoints in YOLO's text files, as Ultralytics reads them.

    A polygon gives the box around it, and on request `boxes_mask`. An image with no label file has no boxes. Nothing is
    downloaded.

    Args:
        location: A data.yaml, or the folder that holds it.
        missing_masks: What a line with only a box gives for `boxes_mask`: an 'error', or a mask that fills the 'box'.
    """
    return _YoloSource(yolo_yaml.read(yolo_layout.yaml_file(location)), missing_masks)


class _YoloSource(Source):
    needs_content_sample = True

    def __init__(self, data: yolo_yaml.DataYaml, missing_masks: MissingMasks) -> None:
        self._missing_masks = missing_masks
        self._data, self._root = data, yolo_layout.root_of(data)
        self._splits = [split for split, paths in data.splits.items() if yolo_layout.is_there(self._root, paths)]
        self._listed: dict[str, yolo_layout.Files] = {}
        self._tables: dict[tuple[str, bool], BoxTable] = {}
        self._sizes = FileSizes()
        for split in (split for split in data.splits if split not in self._splits):
            text, remedy = yolo_layout.not_found(self._root, split, data.splits[split][0])
            if not self._splits:
                raise DataError(f"{data.file}: {text} {remedy}")
            # Roboflow names a test split even if it exports none.
            tell = notices.unused if split == "test" else functools.partial(notices.warn, "missing_split")
            tell(data.file, f"{text} That split is left out.", remedy)

    @property
    def splits(self) -> Sequence[str]:
        return self._splits

    @property
    def class_names(self) -> Sequence[str]:
        return self._data.class_names

    def open(self, split: str, fields: Sequence[str]) -> BoxSplit:
        file = self._data.file
        if "keypoints" in fields and not self._data.keypoint_shape:
            raise DataError(
                f"{file} has no kpt_shape. Add it, as in [17, 3], or leave 'keypoints' out of EXTRA_FIELDS."
            )
        if "keypoints" not in fields and self._data.keypoint_shape:
            notices.unused(file, "Its keypoints are not read.", "Bind EXTRA_FIELDS = ['keypoints'] to read them.")
        if "boxes" in fields:
            self._report_pairs(split)
        return self._split(split, fields, with_masks=INSTANCE_MASKS in fields).held_to(self._sizes)

    def identity(self) -> str:
        return self.identity_with(())

    def identity_with(self, fields: Sequence[str]) -> str:
        parts = []
        for split in sorted(self._splits):
            try:
                opened = self._split(split, None, with_masks=INSTANCE_MASKS in fields)
            except DataError:  # a split that cannot be read says so when it is opened
                continue
            names = hashlib.sha256(listing.path_hashes(self._files(split).images)).hexdigest()
            parts.append((split, names, opened.identity(self._sizes)))
        return repr(("yolo", self.class_names, parts))

    def _files(self, split: str) -> yolo_layout.Files:
        if split not in self._listed:
            self._listed[split] = yolo_layout.files_of(self._data, self._root, split)
        return self._listed[split]

    def _split(self, split: str, fields: Sequence[str] | None, *, with_masks: bool) -> BoxSplit:
        data, (root, images, labels, _) = self._data, self._files(split)
        if (key := (split, with_masks)) not in self._tables:
            self._tables[key] = box_files.read_boxes(
                root,
                labels,
                data.class_names,
                names_from=data.file,
                keypoint_shape=data.keypoint_shape,
                masks=self._missing_masks if with_masks else None,
            )
        files = {"image": np.arange(len(images))}
        return BoxSplit(root, PackedPaths([images]), files, {}, self._tables[key], fields, data.keypoint_pairs)

    def _report_pairs(self, split: str) -> None:
        """Shows one pair of files, and tells of those with no partner. It raises if they may be partners after all."""
        root, images, labels, spare_labels = self._files(split)
        bare = [image for image, label in zip(images, labels, strict=True) if label is None]
        if pair := next(((image, label) for image, label in zip(images, labels, strict=True) if label), None):
            notices.understood(root, f"In '{split}', the boxes of {pair[0]} are in {pair[1]}.")
        used = set[str]()
        for other in self._splits if bare or spare_labels else ():
            with contextlib.suppress(DataError):
                used.update(self._files(other).root + path for path in self._files(other).labels if path)
        spare = {root + path for path in spare_labels} - used
        spare_text = f"Label files with no image are not read: {len(spare):,}, such as {min(spare)}." if spare else ""
        if not bare:
            if spare:
                notices.unused(root, spare_text)
            return
        text = f"{len(bare):,} of the {len(images):,} images of '{split}' have no label file, and so no boxes."
        folder, name = os.path.split(root + min(bare))
        expected = f"{yolo_layout.label_folder_of(folder + '/')}{os.path.splitext(name)[0]}.txt"
        remedy = f"If {min(bare)} has objects, put its labels in {expected}."
        if split == "train" and len(bare) == len(images):
            raise DataError(" ".join(filter(None, [f"{self._data.file}:", text, spare_text, remedy])))
        stray = [path.removeprefix(root) for path in yolo_layout.stray_labels(self._files(split), used)]
        accounting.check_pairs(root, bare, stray)
        if {*map(os.path.dirname, bare)} - {*map(os.path.dirname, itertools.compress(images, labels))}:
            notices.warn("missing_label_files", root, text, remedy)
        else:
            notices.understood(root, f"{text} {remedy}")
