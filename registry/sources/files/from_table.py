"""`from_table`, for a table in memory that lists image files."""

import os
from collections.abc import Mapping, Sequence

from ginfeed.registry.core.errors import DataError
from ginfeed.registry.sources import filesystem
from ginfeed.registry.sources.files import csv
from ginfeed.registry.sources.files.tables import arrow_tables, objects
from ginfeed.registry.sources.files.tables.layout import Layout
from ginfeed.registry.steps.source import Source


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
    """
    if not splits:
        raise DataError("from_table needs a split, such as train={'path': paths, 'label': labels}.")
    folder = filesystem.absolute(os.path.expanduser(root))
    tables = {}
    for split, given in splits.items():
        name = f"the table '{split}'"
        tables[split] = arrow_tables.as_table(name, _with_objects(arrow_tables.columns_of(given, name)))
    layout = Layout(folder, in_memory=tables)
    has_boxes = bool(layout.named(objects.HEADING))
    return csv.source_of(layout, class_names=class_names, box_format="xyxy" if has_boxes else None)


def _with_objects(columns: Mapping[str, list[object]]) -> dict[str, list[object]]:
    """Moves `boxes`, and the columns with a value for each box, into one column, as Hugging Face has them."""
    if "boxes" not in columns:
        return dict(columns)
    keys = {name: name.removeprefix("boxes_") for name in columns if name == "boxes" or name.startswith("boxes_")}
    rows = zip(*(columns[name] for name in keys), strict=True)
    cells: list[object] = [dict(zip(keys.values(), row, strict=True)) for row in rows]
    return {name: column for name, column in columns.items() if name not in keys} | {objects.HEADING: cells}
