"""`Coco`: boxes, instance masks, keypoints and captions in COCO's JSON."""

import collections
import dataclasses
import functools
import itertools
import os
from collections.abc import Mapping, Sequence

import numpy as np

from ginfeed.registry.core import notices
from ginfeed.registry.core.errors import ConfigError, DataError, suggest
from ginfeed.registry.core.fields import ANNOTATED_SIZE, INSTANCE_MASKS
from ginfeed.registry.sources import columns, listing, storage
from ginfeed.registry.sources.formats import coco_json, unread
from ginfeed.registry.sources.formats.coco_json import CAPTIONS, Annotations
from ginfeed.registry.sources.layouts.base import Layout
from ginfeed.registry.sources.layouts.coco import files, images
from ginfeed.registry.sources.manifest import Manifest
from ginfeed.registry.sources.rules import accounting, classes, splits
from ginfeed.registry.sources.rules.box_formats import MissingMasks
from ginfeed.registry.sources.rules.classes import Classes


class Coco(Layout):
    """The arguments are those of `source.coco`."""

    kind = "coco"

    def __init__(
        self, location: str, bound_images: str | Mapping[str, str] | None, annotations: str, missing_masks: MissingMasks
    ) -> None:
        self.location, self._files = location, files.annotation_files(location, annotations)
        self.splits = list(self._files)
        for split in bound_images if isinstance(bound_images, Mapping) else ():
            if split not in self._files:
                hint = suggest(split, self._files, "splits")
                raise ConfigError(f"source.coco.images names the split '{split}'. {hint}")
        self._bound_images, self._missing_masks = bound_images, missing_masks
        self._masked: dict[str, Annotations] = {}
        self._found_images: dict[str, images.Images] = {}

    def classes(self, fields: Sequence[str]) -> Classes:
        return Classes(list(self._categories.values()) or None, list(self._categories) or None)

    def listed(self, split: str, fields: Sequence[str]) -> Manifest:
        manifest = self._manifest(split, fields)
        try:
            return self._placed(split, manifest)
        except DataError:  # one need not download the images of every split
            return dataclasses.replace(manifest, root=storage.join(self._files[split].path, ""))

    def manifest(self, split: str, fields: Sequence[str]) -> Manifest:
        file, annotations = self._files[split].path, self._read(split, fields)
        for field in ("boxes", "keypoints", INSTANCE_MASKS, "caption"):
            if field in fields and field in annotations.faults:
                hint = " For its captions, ask for 'caption' and no boxes." if CAPTIONS in annotations.manifest else ""
                raise DataError(annotations.faults[field] + hint)
        manifest = self._manifest(split, fields)
        has_keypoints = "keypoints" in manifest or "keypoints" in annotations.faults
        for field, what, is_there in (
            (INSTANCE_MASKS, "segmentations", annotations.has_masks),
            ("keypoints", "keypoints", has_keypoints),
            ("caption", "captions", CAPTIONS in manifest),
        ):
            if is_there and field not in fields:
                notices.unused(file, f"Its {what} are not read.", f"To read them, add '{field}' to EXTRA_FIELDS.")
        for field, kind in {"keypoints": "person_keypoints", "caption": "captions"}.items():
            if field in fields and field not in manifest and "boxes" in manifest:
                raise DataError(f"{file} has no '{field}'. In COCO, bind source.coco.annotations = '{kind}'.")
        if "keypoints" in fields and "keypoints" in manifest:
            manifest = manifest.with_values("keypoints", _at_pixel_centres(manifest))
        manifest = self._placed(split, manifest)
        self._account(split, manifest)
        return manifest

    def _account(self, split: str, manifest: Manifest) -> None:
        file = self._files[split]
        folders = {path.rpartition("/")[0] for path in manifest.paths()}
        named = splits.named_in(file.split or listing.stem(file.path))
        if len(self.splits) == 1 and named <= {"train"} and not isinstance(self._bound_images, Mapping):
            binding = {split: manifest.root.rstrip("/")}
            remedy = f"Write a file for each split. If all are one split, bind source.coco.images = {binding}"
            accounting.check_folders(file.path, split, folders, remedy)
            if not named:
                unread.check_lists(os.path.dirname(file.path), manifest.paths(), remedy)
        if "boxes_label" in manifest:
            self._check_categories(file.path, manifest.values("boxes_label"))
        images.report_unlisted(manifest.root, folders, [each.manifest.paths() for each in self._annotations.values()])

    def _check_categories(self, file: str, labels: np.ndarray) -> None:
        """Only those that have boxes count, since Roboflow lists a parent category that has its child's name."""
        names = list(self._categories.values())
        used = [names[label] for label in np.flatnonzero(np.bincount(labels))]
        twice = [[name, name] for name, count in collections.Counter(used).items() if count > 1]
        groups = [*twice, *classes.similar_classes(used)]
        if groups:
            raise DataError(
                f"{file} has the categories {groups[0][0]!r} and {groups[0][1]!r}. If they are one class, give their "
                "annotations one id, and if not, give them names that differ more."
            )

    def _manifest(self, split: str, fields: Sequence[str]) -> Manifest:
        """With the paths as they are written."""
        manifest = self._read(split, fields).manifest
        if "boxes_label" in manifest:
            labels = np.searchsorted(list(self._categories), manifest.values("boxes_label"))
            manifest = manifest.with_values("boxes_label", labels.astype(np.int32))
        if "caption" in fields and CAPTIONS in manifest:
            counts = columns.lengths_of(manifest.table[CAPTIONS])
            captions = np.full([len(manifest), self._most_captions], b"", object)
            captions[np.arange(self._most_captions) < counts[:, None]] = columns.as_array(
                columns.items_of(manifest.table[CAPTIONS])
            )
            manifest = manifest.with_values("caption", captions)
        return manifest

    def _placed(self, split: str, manifest: Manifest) -> Manifest:
        """With the root and the paths at which the images are."""
        if split not in self._found_images:
            bound, annotations = self._bound_images, self._annotations[split]
            self._found_images[split] = images.find(
                self._files[split],
                annotations.manifest.paths(),
                bound.get(split) if isinstance(bound, Mapping) else bound,
                are_urls=annotations.are_urls,
                is_for_all=isinstance(bound, str),
            )
        folder, paths = self._found_images[split]
        if not isinstance(paths, columns.Texts):
            manifest = manifest.with_files("image", columns.of_texts(paths))
        return dataclasses.replace(manifest, root=storage.join(folder, ""))

    def _read(self, split: str, fields: Sequence[str]) -> Annotations:
        """Masks have a cache entry of their own, as most runs need none."""
        plain = self._annotations[split]
        if INSTANCE_MASKS not in fields or "boxes" not in plain.manifest:
            return plain
        if split not in self._masked:
            file = self._files[split].path
            masked = coco_json.read(file, self._missing_masks)
            if not masked.manifest.without([INSTANCE_MASKS]).table.equals(plain.manifest.table):
                raise DataError(f"{file} has changed since this pipeline opened it. To use it, load a new pipeline.")
            self._masked[split] = masked
        return self._masked[split]

    @functools.cached_property
    def _annotations(self) -> dict[str, Annotations]:
        return {split: coco_json.read(file.path) for split, file in self._files.items()}

    @functools.cached_property
    def _most_captions(self) -> int:
        manifests = [each.manifest for each in self._annotations.values() if CAPTIONS in each.manifest]
        return max(int(columns.lengths_of(each.table[CAPTIONS]).max()) for each in manifests)

    @functools.cached_property
    def _categories(self) -> dict[int, str]:
        """The names of the categories of all splits, by rising id."""
        tables = {self._files[split].path: each.categories for split, each in self._annotations.items()}
        for (file, table), (other_file, other) in itertools.permutations(tables.items(), 2):
            names = set(other.values())
            for number, name in table.items():
                if other.get(number) != name and (number in other or name in names):
                    raise DataError(
                        f"{file} has the category {number}, '{name}', and {other_file} has that id or name for "
                        "another. Give all splits one list of categories."
                    )
        return dict(sorted(pair for table in tables.values() for pair in table.items()))


def _at_pixel_centres(manifest: Manifest) -> np.ndarray:
    """The keypoints. If all are whole numbers, as COCO's are, they count pixels, and get their pixel's centre.

    Without that, a keypoint would lie on its pixel's left edge, which a flip turns into the next pixel's.
    """
    keypoints = manifest.values("keypoints").copy()
    points, is_labelled = keypoints[..., :2], keypoints[..., 2:] > 0
    if not (is_labelled & (points % 1 != 0)).any():
        extents = np.repeat(manifest.values(ANNOTATED_SIZE)[:, None, ::-1], manifest.box_counts(), 0)
        points += 0.5 * (is_labelled & ((points < extents) | (extents == 0)))  # one on the far edge must stay inside
    return keypoints
