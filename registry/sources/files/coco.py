"""`coco:`, for boxes, instance masks and keypoints in COCO's JSON."""

import contextlib
import functools
import hashlib
import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from ginfeed.registry.core import notices
from ginfeed.registry.core.catalog import source
from ginfeed.registry.core.errors import ConfigError, DataError, suggest
from ginfeed.registry.core.fields import INSTANCE_MASKS
from ginfeed.registry.sources.files import coco_images, coco_json, coco_layout, listing
from ginfeed.registry.sources.files.box_masks import MissingMasks
from ginfeed.registry.sources.files.box_split import BoxSplit, BoxTable
from ginfeed.registry.sources.files.coco_images import Images
from ginfeed.registry.sources.files.file_sizes import FileSizes
from ginfeed.registry.sources.files.file_split import PackedPaths
from ginfeed.registry.steps.source import Source

_ALL_FIELDS = ("image_id", "boxes", "boxes_label", "keypoints", INSTANCE_MASKS)


@source("coco", recognizes=lambda path: path.lower().endswith(".json") or coco_layout.is_coco_folder(path))
def coco(
    location: str,
    *,
    images: str | Mapping[str, str] | None = None,
    annotations: str = "instances",
    missing_masks: MissingMasks = "error",
) -> Source:
    """Images with boxes, instance masks and keypoints in COCO's JSON, as torchvision's CocoDetection reads them.

    It takes a COCO folder, a labelling tool's export, one file, or a pattern with `{split}`.

    Args:
        location: The folder, the file or the pattern.
        images: The images' folder, absolute or from the JSON file's folder. It may hold `{split}`, or be a dict for
            some splits, as in {'val': '../holdout'}. By default the usual places are searched.
        annotations: Which files of a COCO folder to read: 'instances' or 'person_keypoints'.
        missing_masks: What an annotation with no segmentation gives for `boxes_mask`: an 'error', or a mask that fills
            the 'box'.
    """
    return _CocoSource(coco_layout.annotation_files(location, annotations), images, missing_masks)


class _CocoSource(Source):
    needs_content_sample = True

    def __init__(
        self,
        files: Mapping[str, coco_layout.AnnotationFile],
        images: str | Mapping[str, str] | None,
        missing_masks: MissingMasks,
    ) -> None:
        for split in sorted(images.keys() - files.keys()) if isinstance(images, Mapping) else ():
            raise ConfigError(f"source.coco.images names the split '{split}'. {suggest(split, files, 'splits')}")
        self._files, self._bound_images, self._missing_masks = files, images, missing_masks
        self._masked_tables: dict[str, BoxTable] = {}
        self._found_images: dict[str, Images] = {}
        self._sizes = FileSizes()

    @property
    def splits(self) -> Sequence[str]:
        return list(self._files)

    @property
    def class_names(self) -> Sequence[str] | None:
        return list(self._categories.values()) or None

    @property
    def class_ids(self) -> Sequence[int] | None:
        return list(self._categories) or None

    def open(self, split: str, fields: Sequence[str]) -> BoxSplit:
        file, annotations = self._files[split].path, self._annotations[split]
        for field in ("boxes", "keypoints"):
            if field in fields and field in annotations.faults:
                raise DataError(annotations.faults[field])
        table = self._with_masks(split) if INSTANCE_MASKS in fields else annotations.table
        if annotations.has_masks and INSTANCE_MASKS not in fields:
            notices.unused(file, "Its segmentations are not read.", "To read them, add 'boxes_mask' to EXTRA_FIELDS.")
        if "keypoints" not in fields:
            if "keypoints" in table.per_box or "keypoints" in annotations.faults:
                notices.unused(file, "Its keypoints are not read.", "To read them, add 'keypoints' to EXTRA_FIELDS.")
        elif "keypoints" in table.per_box:
            table = table._replace(per_box={**table.per_box, "keypoints": _at_pixel_centres(table)})
        elif table.per_box:
            raise DataError(f"{file} has no keypoints. In COCO, bind source.coco.annotations = 'person_keypoints'.")
        images = self._images(split)
        coco_images.report_unlisted(images, [each.names for each in self._annotations.values()])
        return self._split(split, images, table, fields).held_to(self._sizes)

    def identity(self) -> str:
        return self.identity_with(())

    def identity_with(self, fields: Sequence[str]) -> str:
        parts = []
        for split, annotations in sorted(self._annotations.items()):
            try:
                images = self._images(split)
            except DataError:  # one need not download the images of every split
                images = Images(self._files[split].path, annotations.names)
            names = hashlib.sha256(listing.path_hashes(annotations.names)).hexdigest()
            table = annotations.table
            with contextlib.suppress(DataError):  # a split whose masks cannot be read says so when it is opened
                table = self._with_masks(split) if INSTANCE_MASKS in fields else table
            opened = self._split(split, images, table, _ALL_FIELDS)
            parts.append((split, names, opened.identity(self._sizes)))
        return repr(("coco", self._categories, parts))

    def _with_masks(self, split: str) -> BoxTable:
        if not (table := self._annotations[split].table).per_box:
            return table
        if split not in self._masked_tables:
            self._masked_tables[split] = coco_json.with_masks(self._files[split].path, table, self._missing_masks)
        return self._masked_tables[split]

    def _images(self, split: str) -> Images:
        if split not in self._found_images:
            listed, bound = self._annotations[split], self._bound_images
            folder = bound.get(split) if isinstance(bound, Mapping) else bound
            found = coco_images.find(
                self._files[split], listed.names, folder, are_urls=listed.are_urls, is_for_all=isinstance(bound, str)
            )
            self._found_images[split] = found
        return self._found_images[split]

    def _split(self, split: str, images: Images, table: BoxTable, fields: Sequence[str]) -> BoxSplit:
        if table.per_box:
            labels = np.searchsorted(list(self._categories), table.per_box["boxes_label"]).astype(np.int32)
            table = table._replace(per_box={**table.per_box, "boxes_label": labels})
        columns = {"image_id": self._annotations[split].image_ids} if "image_id" in fields else {}
        files = {"image": np.arange(len(images.names))}
        return BoxSplit(images.folder, PackedPaths([images.names]), files, columns, table, fields)

    @functools.cached_property
    def _annotations(self) -> dict[str, coco_json.Annotations]:
        return {split: coco_json.read(file.path) for split, file in self._files.items()}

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


def _at_pixel_centres(table: BoxTable) -> np.ndarray:
    """The table's keypoints. If all are whole numbers, as COCO's are, they count pixels, and get their pixel's centre.

    Without that, a keypoint would lie on its pixel's left edge, which a flip turns into the next pixel's.
    """
    assert table.sizes is not None
    keypoints = table.per_box["keypoints"].copy()
    points, is_labelled = keypoints[..., :2], keypoints[..., 2:] > 0
    if not (is_labelled & (points % 1 != 0)).any():
        extents = np.repeat(table.sizes[:, None, ::-1], table.spans[:, 1] - table.spans[:, 0], 0)
        points += 0.5 * (is_labelled & ((points < extents) | (extents == 0)))  # one on the far edge must stay inside
    return keypoints
