"""The start of `ginfeed check`: opens the data, and describes one example of each split as its source gives it."""

import contextlib
import itertools
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from ginfeed.config.settings import sources_of
from ginfeed.registry.core import faults
from ginfeed.registry.core.errors import DataError
from ginfeed.registry.core.fields import INSTANCE_MASKS, PER_PIXEL, Kind, kind_by_name
from ginfeed.registry.core.tensor_types import Example
from ginfeed.registry.geometry import annotations
from ginfeed.registry.sources import references, storage
from ginfeed.registry.steps.source import example_at
from ginfeed.runtime.engine import Engine
from ginfeed.tools.support.check_report import Report, Sample

_EXAMPLES_TRIED = 8
_VALUES_SHOWN, _BYTES_SHOWN = 8, 100


def open_data(engine: Engine, splits: Sequence[str], report: Report) -> list[str]:
    """Fills in the report's source and samples, and gives the splits that can be opened."""
    located = [data for data in sources_of(engine.config).values() if isinstance(data, tuple)]
    report.source = ", ".join(f"{opener.entry.short_name}:{location}" for opener, location in located)
    opened, names = [], None
    for split in splits:
        try:
            selection = engine.selection(split)
        except DataError as error:
            report.add("unreadable_split", split, str(error))
            continue
        opened.append(split)
        with contextlib.suppress(DataError):  # it is reported with the classes' counts
            names = names or engine.source.class_names
        for index in itertools.islice(selection, _EXAMPLES_TRIED):
            with faults.skipping_bad_record(), tf.device("CPU"):
                example = example_at(selection.split, tf.constant(index, tf.int64))
                kinds = {**selection.split.kinds, **engine.config.field_kinds}
                fields = {
                    name: _in_words(name, kinds.get(name) or kind_by_name(name), example, names or ())
                    for name in engine.config.fields
                }
                report.samples[split] = Sample(where=selection.split.describe(index), fields=fields)
                break
    return opened


def _in_words(field: str, kind: Kind, example: Example, class_names: Sequence[str]) -> str:
    if field not in example:
        return "none"
    value = example[field].numpy()
    if kind in PER_PIXEL and isinstance(value, np.ndarray) and value.dtype == object:
        return f"{len(value):,} file{'' if len(value) == 1 else 's'}"
    if kind in PER_PIXEL and isinstance(value, bytes) and references.path_in(value):
        return f"{storage.file_size(references.path_in(value) or ''):,} bytes"
    if kind in PER_PIXEL:
        return f"{len(value):,} bytes" if isinstance(value, bytes) else f"{value.dtype} {list(value.shape)}"
    if isinstance(value, bytes):
        return repr(value[:_BYTES_SHOWN].decode(errors="replace")) + ("..." if len(value) > _BYTES_SHOWN else "")
    if kind in ("boxes", "keypoints", "per_box") and "boxes_valid" in example:
        value = value[example["boxes_valid"].numpy().astype(bool)]
    if field == INSTANCE_MASKS and value.dtype == object:
        return f"{len(value)} encoded, in {sum(map(len, value)):,} bytes"
    if kind == "boxes":
        unit = "fractions" if annotations.IN_FRACTIONS in example else "pixels"
        return f"{len(value)}" + "".join(
            f", the first from {_listed(x[:2])} to {_listed(x[2:])} in {unit}" for x in value[:1]
        )
    if field in ("label", "boxes_label") and value.dtype.kind in "iu":
        numbers = [number for number in np.ravel(value).tolist() if number >= 0 or not value.ndim]
        named = [f"{n} {class_names[n]}" if 0 <= n < len(class_names) else str(n) for n in numbers]
        return ", ".join(named[:_VALUES_SHOWN]) + (", ..." if len(named) > _VALUES_SHOWN else "") or "none"
    return _listed(value) if value.size <= _VALUES_SHOWN else f"{example[field].dtype.name} {list(value.shape)}"


def _listed(values: np.ndarray) -> str:
    return str((np.round(values.astype(float), 4) if values.dtype.kind == "f" else values).tolist())
