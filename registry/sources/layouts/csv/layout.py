"""`Csv`: images that tables list, with labels, masks, boxes and other fields in their columns."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence

import numpy as np

from ginfeed.registry.codecs.drawn_masks import RunOrder
from ginfeed.registry.core import notices
from ginfeed.registry.core.errors import ConfigError, DataError, suggest
from ginfeed.registry.core.fields import ANNOTATED_SIZE, kind_by_name, renamed
from ginfeed.registry.sources import columns, file_fields
from ginfeed.registry.sources.formats import unread
from ginfeed.registry.sources.formats.table import Column, Table, listed
from ginfeed.registry.sources.layouts.base import Layout
from ginfeed.registry.sources.layouts.csv import metadata, objects, paths, runs
from ginfeed.registry.sources.layouts.csv.fields import ColumnType, FieldReader, text_choices
from ginfeed.registry.sources.layouts.csv.labels import CLASS_NAMES, LabelColumns, LabelEncoder
from ginfeed.registry.sources.layouts.csv.tables import Tables
from ginfeed.registry.sources.manifest import DRAWN_MASK, HASH, ROW, Manifest
from ginfeed.registry.sources.rules import classes, splits
from ginfeed.registry.sources.rules.box_formats import BoxFormat
from ginfeed.registry.sources.rules.classes import Classes

_OWN_FIELDS = ("image", "label", "mask", "file_name")  # never a column as it is
_CLASS_WORDS = {"class", "cls", "category", "label", "name", "type", "species"}
_CLASS_TABLE = "/_classes.csv"  # Roboflow's, which has a column for each class


@dataclasses.dataclass(kw_only=True)
class Options:
    """The parameters of `source.csv`."""

    path_column: str | None = None
    split_column: str | None = None
    path_template: str = "{path}"
    encoding: str = "utf-8"
    label_column: str | None = None
    mask_column: str | None = None
    label_separator: str | None = None
    class_names: Sequence[str] | None = None
    label_columns: Sequence[str] | None = None
    column_types: Mapping[str, ColumnType] | None = None
    missing_value: float | None = None
    box_format: BoxFormat | None = None
    run_order: RunOrder | None = None

    def __post_init__(self) -> None:
        if "{path}" not in self.path_template or self.path_column == "":
            raise ConfigError("source.csv.path_template must hold '{path}', and source.csv.path_column cannot be ''.")
        if self.label_columns and list(self.label_columns) == [self.label_column]:
            self.label_column = None
        if self.label_columns and (self.label_column or self.box_format):
            raise ConfigError(
                "source.csv.label_columns gives the classes, so bind neither label_column nor box_format."
            )


class Csv(Layout):
    """A row is an example, unless the pipeline asks for boxes or masks of which each row has one."""

    def __init__(self, location: str, options: Options, in_memory: Mapping[str, Table] | None = None) -> None:
        tables = Tables(
            location,
            path_column=options.path_column,
            split_column=options.split_column,
            template=options.path_template,
            encoding=options.encoding,
            in_memory=in_memory,
        )
        self.kind = "metadata" if tables.is_folder else "csv"
        self.location, self.splits = tables.location, list(tables.splits)
        self._tables, self._options = tables, options
        self._given_classes = classes.given(options.class_names, CLASS_NAMES)
        self._reader = FieldReader(options.column_types or {}, options.missing_value)
        self._objects: dict[tuple[str, ...], objects.Objects] = {}
        for heading in self._reader.column_types:
            if not _is_about_boxes(heading):
                tables.required(heading, "source.csv.column_types")
        self._masks = tables.role("mask", options.mask_column)
        self._run_cells = tables.named(*runs.HEADINGS) if options.mask_column is None and not self._masks else None
        if runs.holds_runs(self._masks):
            self._run_cells, self._masks = self._masks, tables.role("mask", "")
        paths.check_cells(self._masks, may_be_empty=True)
        self._class_columns = self._find_class_columns()
        has_box_classes = options.box_format and tables.named("objects", "boxes")
        self._label_cells = tables.role("label", "" if self._class_columns or has_box_classes else options.label_column)
        self._labels: LabelColumns | LabelEncoder
        if self._class_columns:
            self._labels = LabelColumns(self._class_columns, self._reader, options.class_names)
        else:
            self._labels = self._encoder(self._label_cells)
        if options.label_column and not self._labels and not has_box_classes:
            raise DataError(f"{self.location} has no labels under '{options.label_column}'. {self._label_advice()}")
        if options.box_format:
            self._boxes(["boxes"])

    def classes(self, fields: Sequence[str]) -> Classes:
        if self._options.box_format or ("boxes" in fields and self._box_cells and self._box_cells.box_format):
            return self._boxes(fields).classes
        return self._runs.classes if "mask" in fields and self._run_cells else self._labels.classes

    def listed(self, split: str, fields: Sequence[str]) -> Manifest:
        if self._box_cells and not (self._options.box_format or self._box_cells.box_format):  # they cannot be read
            fields = renamed(fields, [name for name in fields if name != "boxes"])
        if self.kind == "csv" and not self._joins_rows(fields):
            # Labels, mask files and objects with a bound format count in the fingerprint even if they are not read.
            more = ["label", "mask"] if self._masks else ["label"]
            if self._options.box_format and not self._joins_rows(["boxes"]):
                more.append("boxes")
            fields = renamed(fields, (*more, *fields))
        return self._manifest(split, fields, is_strict=False)

    def manifest(self, split: str, fields: Sequence[str]) -> Manifest:
        by_field = self._columns(fields)
        self._check_columns(by_field, fields)
        used = list(by_field.values())
        if "label" in fields:
            used += [self._label_cells, *self._class_columns]
        if "mask" in fields:
            used += [self._masks, *([self._run_cells, self._run_labels] if self._run_cells else [])]
        if "boxes" in fields and self._box_cells:
            used += self._box_cells.used
            self._boxes(fields).report(self.location)
        if "label" in fields:
            self._check_labels(split, used, asks_for_more=bool(by_field) or "boxes" in fields)
        if self._joins_rows(fields):
            self._check_object_rows(used, self._run_labels if "mask" in fields else self._label_cells)
        manifest = self._manifest(split, fields, is_strict=True)
        if self._tables.is_all_train:
            remedy = "Add a column 'split'. If all are one split, bind source.csv.split_column = ''."
            unread.check_lists(self._tables.root(split), manifest.paths(), remedy)
        self._tables.report_unused(used, [self._masks, *(by_field[name] for name in _declared_files(fields))])
        return manifest

    def _manifest(self, split: str, fields: Sequence[str], *, is_strict: bool) -> Manifest:
        """Unless `is_strict`, a number may be missing, as in a test set."""
        tables, by_field = self._tables, self._columns(fields)
        files = {"image": tables.images} | ({"mask": self._masks} if "mask" in fields else {})
        files |= {name: by_field.pop(name) for name in _declared_files(fields)}
        parts = tables.splits[split]
        manifest = paths.manifest_of(parts, tables.rows(split), tables.root(split), files, tables.template)
        for name in _declared_files(fields):
            if is_strict and files[name] and name not in manifest:
                notices.understood(self.location, f"The split '{split}' has no '{name}'.")
        rows = manifest.values(ROW)
        labels = self._labels.encode(rows) if "label" in fields else None
        if labels is not None:
            paths.check_duplicates_agree(manifest, tables.images, labels)
            manifest = manifest.with_values("label", labels)
        for name, column in by_field.items():
            if column and name in file_fields.texts(fields):
                manifest = manifest.with_values(name, text_choices(column)[rows])
            elif column:
                field = self._reader.of_column(column, name)
                if is_strict and all(column.indices[part.table] is None for part in parts):
                    _report_absent(self.location, split, name, is_refused=bool(field.is_missing[rows].any()))
                manifest = manifest.with_values(name, field.take(rows) if is_strict else field.values[rows])
        return self._with_annotations(manifest, fields)

    def _with_annotations(self, manifest: Manifest, fields: Sequence[str]) -> Manifest:
        """With boxes and runs. If each row has one, the rows of an image become one example."""
        has_boxes, has_runs = "boxes" in fields and self._box_cells, "mask" in fields and self._run_cells
        if not has_boxes and not has_runs:
            return manifest
        hashes, starts = manifest.values(HASH), np.arange(len(manifest))
        if self._joins_rows(fields):
            starts = np.flatnonzero(np.append(True, hashes[1:] != hashes[:-1]))
        joined = manifest.take(starts)
        boxes = self._boxes(fields).columns_of(manifest.values(ROW), starts) if has_boxes else None
        if boxes:
            joined = joined.with_boxes(boxes, in_fractions=self._boxes(fields).in_fractions)
            sizes = objects.stated_sizes(self._tables, self._box_cells) if self._box_cells else None
            if sizes is not None and not joined.in_fractions:
                joined = joined.with_values(ANNOTATED_SIZE, sizes[joined.values(ROW)])
        masks = self._runs.masks_of(manifest, starts) if has_runs else None
        return joined.with_columns({DRAWN_MASK: columns.of_bytes(masks)}) if masks else joined

    def _joins_rows(self, fields: Sequence[str]) -> bool:
        has_row_each = "boxes" in fields and self._box_cells and self._box_cells.has_row_each
        return bool(has_row_each or ("mask" in fields and self._run_cells))

    @functools.cached_property
    def _box_cells(self) -> objects.BoxCells | None:
        return objects.find(self._tables, self._label_cells)

    def _boxes(self, fields: Sequence[str]) -> objects.Objects:
        if not self._box_cells:
            raise DataError(
                f"{self.location} has no boxes for source.csv.box_format, only {listed(self._tables.headings)}. Give "
                "it a column 'objects' or, for a box in each row, 'xmin', 'ymin', 'xmax' and 'ymax'."
            )
        key = tuple(name for name in fields if name.startswith("boxes_") and name != "boxes_label")
        if key not in self._objects:
            box_format = self._options.box_format
            self._objects[key] = objects.Objects(self._box_cells, box_format, fields, self._reader, self._given_classes)
        return self._objects[key]

    @functools.cached_property
    def _run_labels(self) -> Column:
        is_open = self._options.label_column is None and not self._label_cells
        return self._tables.named("ClassId") if is_open else self._label_cells

    @functools.cached_property
    def _runs(self) -> runs.Runs:
        assert self._run_cells
        return runs.Runs(self._run_cells, self._encoder(self._run_labels), self._options.run_order)

    def _encoder(self, cells: Column) -> LabelEncoder:
        separator = self._options.label_separator
        return LabelEncoder(
            *cells.distinct(), cells.where, heading=cells.heading, separator=separator, given=self._given_classes
        )

    def _find_class_columns(self) -> list[Column]:
        headings = classes.given(self._options.label_columns, "source.csv.label_columns") or []
        is_open = not headings and self._options.label_column is None and not self._options.box_format
        if is_open and self._tables.tables[0].file.endswith(_CLASS_TABLE):
            headings = self._tables.unused_headings(())
        return [self._tables.required(heading, "source.csv.label_columns") for heading in headings]

    def _columns(self, fields: Sequence[str]) -> dict[str, Column]:
        """The column of each field that can be one. It is false if no table has it."""
        found = {}
        for name in fields:
            if name in ("index", "valid"):
                raise ConfigError(
                    f"Every batch has its own '{name}'. Leave it out of EXTRA_FIELDS, or rename the column."
                )
            if name in _declared_files(fields):
                found[name] = self._tables.named(name, f"{name}_file_name", f"{name}_path")
            elif name == "caption" and name in file_fields.texts(fields):
                found[name] = self._tables.named(name) or self._tables.named(*file_fields.CAPTION_KEYS)
            elif name not in _OWN_FIELDS and not _is_about_boxes(name):
                found[name] = self._tables.named(name)
        return found

    def _check_columns(self, by_field: Mapping[str, Column], fields: Sequence[str]) -> None:
        files = _declared_files(fields)
        for name, column in by_field.items():
            if not column:  # no error, since a step of Pipeline.decode may add the field
                hint = suggest(name, self._tables.headings, "columns")
                notices.warn("missing_column", self.location, f"It has no column '{name}'.", hint)
            elif name in files and column.indices == self._label_cells.indices:
                raise ConfigError(
                    f"{self.location}: '{column.heading}' would be both the labels and the files of '{name}'. Bind "
                    "source.csv.label_column to the heading of the labels, or to '' if there are none."
                )
            elif name in files:
                paths.check_cells(column, may_be_empty=True)
            elif name not in file_fields.declared(fields) and paths.names_images(column):
                remedy = f"{file_fields.how_to_declare(fields, name)} To keep the paths, declare it 'other'."
                text = f"'{name}' holds images' paths, and is read as text."
                notices.warn("undecoded_field", self.location, text, remedy)

    def _check_labels(self, split: str, used: Sequence[Column], *, asks_for_more: bool) -> None:
        """Raises if there would be no labels, though a column or the folders may hold them."""
        for part in self._tables.undescribed:
            if part.split == split and self._labels:
                metadata.check_has_no_class_folders(part)
        is_meant = self._options.label_column is not None or self._options.box_format or self._class_columns
        if self._labels or self._masks or is_meant or asks_for_more:
            return
        unused = [self._tables.named(heading) for heading in self._tables.unused_headings(used)]
        if not self._tables.is_folder or any(map(_looks_like_classes, unused)):
            raise DataError(f"{self.location} has no labels under 'label'. {self._label_advice()}")
        if unused:
            notices.warn("unread_annotations", self.location, "It has no labels.", self._label_advice())

    def _check_object_rows(self, used: Sequence[Column], labels: Column) -> None:
        """Raises if rows that are objects would lose their classes, or an image some of its objects."""
        self._tables.check_images_are_in_one_split()
        if labels or self._options.label_column is not None:
            return
        for column in map(self._tables.named, self._tables.unused_headings(used)):
            is_named = _CLASS_WORDS.intersection(splits.words(column.heading)) and len(column.distinct()[0]) > 1
            if is_named or _looks_like_classes(column):
                raise DataError(
                    f"{self.location}: all objects would have one class, though '{column.heading}' may hold theirs. "
                    f"Bind source.csv.label_column = {column.heading!r}, or to '' if there is only one."
                )

    def _label_advice(self) -> str:
        if self._box_cells or self._run_cells:
            preset = "detection.gin" if self._box_cells else "segmentation.gin"
            return f"For its annotations, use {preset}. To go without, bind source.csv.label_column = ''."
        return (
            f"Its columns are {listed(self._tables.headings)}. Bind source.csv.label_column to the heading of the "
            "labels, or to '' if there are none. For a column for each class, bind source.csv.label_columns, and for "
            "other values, EXTRA_FIELDS."
        )


def _looks_like_classes(column: Column) -> bool:
    """Whether a column has a few short names, each for many rows."""
    cells, cell_of_row = column.distinct()
    are_names = all(isinstance(cell, str) and len(cell.split()) <= 3 and not cell.isdecimal() for cell in cells)
    return are_names and 1 < len(set(map(str, cells))) <= len(cell_of_row) // 2


def _declared_files(fields: Sequence[str]) -> list[str]:
    """The fields whose columns hold paths. A name such as `has_mask` does not tell, so only FIELD_KINDS can."""
    names = (name for name in file_fields.declared(fields) if name not in _OWN_FIELDS and not _is_about_boxes(name))
    return sorted(name for name in names if name in fields and file_fields.is_file(fields, name))


def _is_about_boxes(field: str) -> bool:
    return kind_by_name(field) in ("boxes", "per_box", "keypoints")


def _report_absent(location: str, split: str, heading: str, is_refused: bool) -> None:
    """For a column that only other splits have, such as a target."""
    text = f"The split '{split}' has no column '{heading}'."
    if is_refused:
        raise DataError(f"{location}: {text} Bind source.csv.missing_value to a number that stands for none.")
    notices.understood(location, f"{text} Text is empty there, and a number is source.csv.missing_value.")
