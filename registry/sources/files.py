"""The sources whose examples are image files, with their parameters. Each is a layout in a `FileSource`."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import Any

from ginfeed.registry.codecs.drawn_masks import RunOrder
from ginfeed.registry.core.catalog import source
from ginfeed.registry.core.errors import ConfigError, DataError
from ginfeed.registry.sources import listing, storage
from ginfeed.registry.sources.file_source import FileSource
from ginfeed.registry.sources.formats import table_files
from ginfeed.registry.sources.layouts.base import Layout
from ginfeed.registry.sources.layouts.coco import files as coco_files
from ginfeed.registry.sources.layouts.coco.layout import Coco
from ginfeed.registry.sources.layouts.csv import metadata
from ginfeed.registry.sources.layouts.csv.fields import ColumnType
from ginfeed.registry.sources.layouts.csv.layout import Csv, Options
from ginfeed.registry.sources.layouts.folder.by_patterns import PatternFolder
from ginfeed.registry.sources.layouts.folder.tree import Tree
from ginfeed.registry.sources.layouts.folder.usual import UsualFolder
from ginfeed.registry.sources.layouts.labelme import LabelMe, is_labelme_folder
from ginfeed.registry.sources.layouts.yolo import files as yolo_files
from ginfeed.registry.sources.layouts.yolo.layout import Yolo
from ginfeed.registry.sources.rules.box_formats import BoxFormat, MissingMasks
from ginfeed.registry.steps.source import Source


def _is_folder(path: str) -> bool:
    return storage.is_folder(path) and listing.holds_image(path)


def _is_csv(path: str) -> bool:
    return path.lower().endswith(table_files.EXTENSIONS) or metadata.is_described(path)


def _is_coco(path: str) -> bool:
    return path.lower().endswith(".json") or coco_files.is_coco_folder(path)


def _is_yolo(path: str) -> bool:
    if path.lower().endswith(yolo_files.EXTENSIONS):
        return True
    return yolo_files.is_yolo_folder(path) and not coco_files.has_standard_names(path)


@source("folder", recognizes=_is_folder)
def folder(
    location: str,
    *,
    class_names: Sequence[str] | None = None,
    patterns: Mapping[str, str] | None = None,
    list_file: str | None = None,
    missing_mask: int | None = None,
) -> Source:
    """Images in SPLIT/CLASS/FILE or CLASS/FILE, as torchvision's ImageFolder reads them, or in any layout by patterns.

    Without patterns, it also reads `images` with their masks in `masks`.

    Args:
        location: The folder that holds the splits or the classes, or that the patterns start from.
        class_names: The classes' names, in the order of their labels. By default, the sorted names in all splits.
        patterns: A path pattern for `image`, and for each of `mask`, `boxes` and the fields of FIELD_KINDS that the
            data has, such as 'images/{split}/{class}/{name}.jpg'. Placeholders pair the files. `*` matches within a
            name, and `**` across folders. For clips, `{frame}` is the number of a video's frame.
        list_file: Text files that name the images of each split, one a line, such as 'ImageSets/Main/{split}.txt'.
        missing_mask: The id that fills the mask of an image that has none, such as 0 for background. By default such
            an image is an error.
    """
    if not location:
        raise ConfigError("'folder:' needs a path after the colon.")
    if patterns is None and list_file is not None:
        raise ConfigError(
            "source.folder.list_file chooses among the images that patterns find. Bind those too, as in "
            "source.folder.patterns = {'image': 'images/{name}.jpg', 'mask': 'masks/{name}.png'}."
        )
    root = location if storage.is_remote(location) else storage.absolute(location)

    def layout() -> Layout:
        texts = patterns
        if texts is None:
            tree = Tree(root)
            texts = tree.patterns_of_all()
            if texts is None:
                return UsualFolder(tree, class_names, missing_mask)
        return PatternFolder(
            root,
            texts,
            list_file=list_file,
            class_names=class_names,
            missing_mask=missing_mask,
            are_bound=bool(patterns),
        )

    return FileSource(layout)


@source("csv", recognizes=_is_csv)
def csv(
    location: str,
    *,
    path_column: str | None = None,
    label_column: str | None = None,
    split_column: str | None = None,
    mask_column: str | None = None,
    label_separator: str | None = None,
    class_names: Sequence[str] | None = None,
    path_template: str = "{path}",
    encoding: str = "utf-8",
    label_columns: Sequence[str] | None = None,
    column_types: Mapping[str, ColumnType] | None = None,
    missing_value: float | None = None,
    box_format: BoxFormat | None = None,
    run_order: RunOrder | None = None,
) -> Source:
    """Images that a CSV or JSON Lines file lists, one a row, as Keras's flow_from_dataframe reads them from a table.

    It takes one file, a pattern in which `{split}` names the split, or a folder with Hugging Face's `metadata.csv`,
    `.jsonl` or `.parquet`. A list of lines such as `a.jpg 0` needs no header. EXTRA_FIELDS can name any column, and
    FIELD_KINDS one with the paths of more files.

    Args:
        location: The file, the pattern or the folder.
        path_column: The heading of the images' paths. By default a usual one, such as 'path', 'file' or 'image'.
        label_column: The heading of the labels, or '' for none. By default a usual one, such as 'label' or 'class'.
        split_column: The heading of the splits' names, or '' for none. By default a usual one, such as 'split'.
        mask_column: The heading of the masks' paths or runs, or '' for none. By default a usual one, such as 'mask'.
        label_separator: The text between a row's labels, if it can have several. '' means that it cannot.
        class_names: The classes' names, in the order of their labels. By default they are sorted.
        path_template: Where a row's file is, from the table's folder: for example '{split}/{path}.jpg'. It may
            name other columns, as in '{path}_{start:06d}.mp4', or a video's frames, as in '{path}/{frame}.jpg'.
        encoding: The text's encoding, such as 'cp1252' or 'utf-16'.
        label_columns: The heading of a column for each class. The label is then float32 [classes].
        column_types: 'int', 'float' or 'str' for a column in EXTRA_FIELDS. By default it is the type of its cells.
        missing_value: The number that stands for an empty cell among numbers. By default such a cell is an error.
        box_format: What the four numbers of a box are, such as COCO's 'xywh', unless their headings tell.
        run_order: Whether masks that are written as runs count their pixels down the 'columns' or along the 'rows'.
    """
    if not location:
        raise ConfigError("'csv:' needs a path after the colon.")
    options = Options(
        path_column=path_column,
        label_column=label_column,
        split_column=split_column,
        mask_column=mask_column,
        label_separator=label_separator,
        class_names=class_names,
        path_template=path_template,
        encoding=encoding,
        label_columns=label_columns,
        column_types=column_types,
        missing_value=missing_value,
        box_format=box_format,
        run_order=run_order,
    )
    return FileSource(lambda: Csv(location, options))


def from_table(
    *, root: str | os.PathLike[str] = ".", class_names: Sequence[str] | None = None, **splits: object
) -> Source:
    """Makes data for `load` from tables with a row for each image, as Keras's `flow_from_dataframe` does.

    For example: `from_table(train={"path": ["a.jpg", "b.jpg"], "label": ["cat", "dog"]}, root="/data/pets")`.

    Args:
        root: The folder that relative paths start from.
        class_names: The classes' names, in the order of their labels. By default they are sorted.
        **splits: For each split, a pandas or Arrow table, or a dict of columns, with the usual headings of `csv:`.
            Cells may hold lists: several labels, or `boxes`, as x0, y0, x1, y1 in pixels, with `boxes_label`.
            A keyword that is named as a parameter of `csv:`, such as `label_column`, is that parameter.
    """
    given: dict[str, Any] = {
        each.name: splits.pop(each.name) for each in dataclasses.fields(Options) if each.name in splits
    }
    if not splits:
        raise DataError("from_table needs a split, such as train={'path': paths, 'label': labels}.")
    in_memory = {split: table_files.in_memory(given, f"the table '{split}'") for split, given in splits.items()}
    options = Options(class_names=class_names, **given)
    return FileSource(lambda: Csv(os.path.expanduser(root), options, in_memory), reworded=_for_keywords)


def _for_keywords(message: str) -> str:
    """An error of `csv:`, for `from_table`."""
    hint = "\nWith from_table, pass it as a keyword without 'source.csv.', as in label_column='species'."
    return message + hint if "source.csv." in message else message


@source("coco", recognizes=_is_coco)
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
        annotations: Which files of a COCO folder to read: 'instances', 'person_keypoints' or 'captions'.
        missing_masks: What an annotation with no segmentation gives for `boxes_mask`: an 'error', or a mask that fills
            the 'box'.
    """
    return FileSource(lambda: Coco(location, images, annotations, missing_masks))


@source("yolo", recognizes=_is_yolo)
def yolo(location: str, *, missing_masks: MissingMasks = "error") -> Source:
    """Images with boxes, instance masks and keypoints in YOLO's text files, as Ultralytics reads them.

    A polygon gives the box around it, and on request `boxes_mask`. An image with no label file has no boxes. Nothing is
    downloaded.

    Args:
        location: A data.yaml, or the folder that holds it.
        missing_masks: What a line with only a box gives for `boxes_mask`: an 'error', or a mask that fills the 'box'.
    """
    return FileSource(lambda: Yolo(location, missing_masks))


@source("labelme", recognizes=is_labelme_folder)
def labelme(location: str, *, class_names: Sequence[str] | None = None) -> Source:
    """Images with shapes in LabelMe's JSON, as its scripts labelme2voc and labelme2coco read them.

    The shapes give `boxes`, and on request `boxes_mask` or a semantic `mask`. For that, the class 0 is the background.

    Args:
        location: The folder that holds the JSON files and the images. Folders in it may be named for splits.
        class_names: The classes' names, in the order of their labels. By default they are sorted.
    """
    return FileSource(lambda: LabelMe(location, class_names))
