"""`csv:`, for images that a table lists. Its parts are in `tables/`."""

import dataclasses
import hashlib
from collections.abc import Mapping, Sequence

from ginfeed.registry.core import notices
from ginfeed.registry.core.catalog import source
from ginfeed.registry.core.errors import ConfigError, DataError, suggest
from ginfeed.registry.core.fields import Fields, kind_by_name
from ginfeed.registry.sources import file_fields
from ginfeed.registry.sources.box_formats import BoxFormat
from ginfeed.registry.sources.files.box_split import BoxSplit
from ginfeed.registry.sources.files.file_sizes import FileSizes
from ginfeed.registry.sources.files.file_split import FileSplit
from ginfeed.registry.sources.files.tables import metadata, objects, parsing, paths
from ginfeed.registry.sources.files.tables.fields import ColumnType, FieldReader
from ginfeed.registry.sources.files.tables.labels import LabelColumns, LabelEncoder
from ginfeed.registry.sources.files.tables.layout import Layout
from ginfeed.registry.sources.files.tables.table import Column, listed
from ginfeed.registry.steps.source import Source

_ANNOTATIONS = ("label", "mask", "boxes", "boxes_label")
_OWN_FIELDS = ("image", "label", "mask", "file_name")  # never a column as it is
_PLAIN_READER = FieldReader(column_types={}, missing_value=None)
_ROBOFLOW_CLASSES = "_classes.csv"  # it has a column for each class


@source("csv", recognizes=lambda path: path.lower().endswith(parsing.EXTENSIONS) or metadata.is_described(path))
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
        mask_column: The heading of the masks' paths, or '' for none. By default 'mask' or 'mask_path'.
        label_separator: The text between a row's labels, if it can have several. '' means that it cannot.
        class_names: The classes' names, in the order of their labels. By default they are sorted.
        path_template: Where a row's file is, from the table's folder: for example '{split}/{path}.jpg'.
        encoding: The text's encoding, such as 'cp1252' or 'utf-16'.
        label_columns: The heading of a column for each class. The label is then float32 [classes].
        column_types: 'int', 'float' or 'str' for a column in EXTRA_FIELDS. By default it is the type of its cells.
        missing_value: The number that stands for an empty cell among numbers. By default such a cell is an error.
        box_format: What the four numbers of a box in the column `objects` are, such as COCO's 'xywh'.
    """
    if not location:
        raise ConfigError("'csv:' needs a path after the colon.")
    if "{path}" not in path_template or path_column == "":
        raise ConfigError("source.csv.path_template must hold '{path}', and source.csv.path_column cannot be ''.")
    if label_columns and list(label_columns) == [label_column]:
        label_column = None
    if sum(map(bool, (label_column, label_columns, box_format))) > 1:
        raise ConfigError("source.csv.label_column, label_columns and box_format each give the classes. Bind only one.")
    layout = Layout(
        location, path_column=path_column, split_column=split_column, template=path_template, encoding=encoding
    )
    return source_of(
        layout,
        label_column=label_column,
        mask_column=mask_column,
        label_separator=label_separator,
        class_names=class_names,
        label_columns=label_columns,
        reader=FieldReader(column_types=column_types or {}, missing_value=missing_value),
        box_format=box_format,
    )


def source_of(
    layout: Layout,
    *,
    label_column: str | None = None,
    mask_column: str | None = None,
    label_separator: str | None = None,
    class_names: Sequence[str] | None = None,
    label_columns: Sequence[str] | None = None,
    reader: FieldReader = _PLAIN_READER,
    box_format: BoxFormat | None = None,
) -> Source:
    """The source for some tables. The arguments are those of `csv`."""
    for name, names in {"class_names": class_names or (), "label_columns": label_columns or ()}.items():
        if len(set(names)) < len(names):
            raise ConfigError(f"source.csv.{name} names a class twice.")
    if label_columns or box_format:
        label_column = ""
    elif label_column is None and layout.tables[0].file.endswith(f"/{_ROBOFLOW_CLASSES}"):
        label_column, label_columns = "", layout.unused_headings(())
    masks, label_cells = layout.role("mask", mask_column), layout.role("label", label_column)
    paths.check_cells(masks, may_be_empty=True)
    class_columns = [layout.required(heading, "source.csv.label_columns") for heading in label_columns or ()]
    for heading in (heading for heading in reader.column_types if not _is_about_boxes(heading)):
        layout.required(heading, "source.csv.column_types")
    labels: LabelColumns | LabelEncoder
    if class_columns:
        labels = LabelColumns(class_columns, reader, class_names)
    else:
        labels = LabelEncoder(
            label_cells.cells(),
            label_cells.where,
            heading=label_cells.heading,
            separator=label_separator,
            classes=class_names,
        )
    if label_column and not labels:
        raise _no_labels(layout, label_column)
    boxes = None
    if box_format:
        boxes = objects.Objects(
            layout.required(objects.HEADING, "source.csv.box_format"), box_format, reader, class_names
        )
    return _TableSource(
        layout=layout,
        masks=masks,
        labels=labels,
        label_cells=[label_cells, *class_columns],
        boxes=boxes,
        reader=reader,
        needs_labels=label_column is None and not labels and not masks,
    )


@dataclasses.dataclass(kw_only=True)
class _TableSource(Source):
    layout: Layout
    masks: Column
    labels: LabelEncoder | LabelColumns
    label_cells: Sequence[Column]
    boxes: objects.Objects | None
    reader: FieldReader
    needs_labels: bool  # there are none, and the config does not say so
    sizes: FileSizes = dataclasses.field(default_factory=FileSizes)

    needs_content_sample = True

    @property
    def splits(self) -> Sequence[str]:
        return list(self.layout.splits)

    @property
    def class_names(self) -> Sequence[str] | None:
        return (self.boxes.labels if self.boxes else self.labels).names

    @property
    def num_classes(self) -> int | None:
        return (self.boxes.labels if self.boxes else self.labels).count

    def open(self, split: str, fields: Sequence[str]) -> FileSplit:
        layout, columns = self.layout, self._columns(fields)
        self._check_columns(columns, fields)
        objects_column = layout.named(objects.HEADING)
        if "boxes" in fields and objects_column and not self.boxes:
            raise objects.format_needed(objects_column)
        used = [*columns.values(), *(self.label_cells if "label" in fields else ())]
        used += [self.masks] * ("mask" in fields) + [objects_column] * ("boxes" in fields)
        if "label" in fields and self.needs_labels:
            if not (layout.is_folder or columns or "boxes" in fields):
                raise _no_labels(layout, "label")
            if layout.unused_headings(used) and not columns:
                notices.warn("unread_annotations", layout.location, "It has no labels.", _label_advice(layout))
        opened = self._open(split, fields)[0]
        layout.report_unused(used, [self.masks, *(columns[name] for name in _declared_files(fields))])
        if self.boxes and "boxes" in fields:
            self.boxes.report(layout.location, fields)
        return opened.held_to(self.sizes)

    def identity(self) -> str:
        return self.identity_with(_ANNOTATIONS)

    def identity_with(self, fields: Sequence[str]) -> str:
        # A folder of which only the images are read has the fingerprint that `folder:` gives it.
        kind = "folder" if self.layout.is_folder else "csv"
        fields = fields if self.layout.is_folder else Fields((*_ANNOTATIONS, *fields), file_fields.declared(fields))
        parts = []
        for name in self.splits:
            split, hashes = self._open(name, fields, is_strict=False)
            parts.append((name, split.identity(self.sizes), hashlib.sha256(hashes).hexdigest()))
        return repr((kind, self.class_names if "label" in fields or "boxes" in fields else None, parts))

    def _columns(self, fields: Sequence[str]) -> dict[str, Column]:
        """The column of each field that can be one. It is false if no table has it."""
        names = [name for name in fields if name not in _OWN_FIELDS and not _is_about_boxes(name)]
        for name in (name for name in names if name in ("index", "valid")):
            raise ConfigError(f"Every batch has its own '{name}'. Leave it out of EXTRA_FIELDS, or rename the column.")
        files = _declared_files(fields)
        return {name: self.layout.paths_of(name) if name in files else self.layout.named(name) for name in names}

    def _check_columns(self, columns: Mapping[str, Column], fields: Sequence[str]) -> None:
        location, files = self.layout.location, _declared_files(fields)
        for name, column in columns.items():
            if not column:  # no error, since a step of Pipeline.decode may add the field
                hint = suggest(name, self.layout.headings, "columns")
                notices.warn("missing_column", location, f"It has no column '{name}'.", hint)
            elif name in files and column.indices == self.label_cells[0].indices:
                raise ConfigError(
                    f"{location}: '{column.heading}' would be both the labels and the files of '{name}'. Bind "
                    "source.csv.label_column to the heading of the labels, or to '' if there are none."
                )
            elif name in files:
                paths.check_cells(column, may_be_empty=True)
            elif name not in file_fields.declared(fields) and paths.names_images(column):
                remedy = f"{file_fields.how_to_declare(fields, name)} To keep the paths, declare it 'other'."
                notices.warn("undecoded_field", location, f"'{name}' holds images' paths, and is read as text.", remedy)

    def _open(self, split: str, fields: Sequence[str], is_strict: bool = True) -> tuple[FileSplit, bytes]:
        """The split and its paths' hashes. Unless `is_strict`, a number may be missing, as in a test set."""
        layout, parts = self.layout, self.layout.splits[split]
        columns = self._columns(fields)
        others = {"mask": self.masks} if "mask" in fields else {}
        others |= {name: columns.pop(name) for name in _declared_files(fields)}
        files = paths.files_of(parts, layout.root(split), layout.images, others, layout.template)
        for name in (
            name for name in _declared_files(fields) if is_strict and others[name] and name not in files.files
        ):
            notices.understood(layout.location, f"The split '{split}' has no '{name}'.")
        rows = layout.rows(split)[files.order]
        values = {}
        if "label" in fields and (labels := self.labels.encode(rows)) is not None:
            paths.check_duplicates_agree(parts, files, labels)
            values["label"] = labels
        for name, column in columns.items():
            if column:
                field = self.reader.of_column(column, name)
                if is_strict and all(column.indices[part.table] is None for part in parts):
                    _report_absent(layout.location, split, name, is_refused=bool(field.is_missing[rows].any()))
                values[name] = field.take(rows) if is_strict else field.values[rows]
        boxes = self.boxes.table(rows, fields) if self.boxes and "boxes" in fields else None
        contents = files.root, files.paths, files.files, values
        return BoxSplit(*contents, boxes, fields) if boxes else FileSplit(*contents), files.hashes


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


def _no_labels(layout: Layout, heading: str) -> DataError:
    return DataError(f"{layout.location} has no labels under '{heading}'. {_label_advice(layout)}")


def _label_advice(layout: Layout) -> str:
    if layout.named(objects.HEADING):
        return f"For the boxes in '{objects.HEADING}', use detection.gin. For none, bind source.csv.label_column = ''."
    return (
        f"Its columns are {listed(layout.headings)}. Bind source.csv.label_column to the heading of the labels, or to "
        "'' if there are none. For a column for each class, bind source.csv.label_columns, and for other values, "
        "EXTRA_FIELDS."
    )
