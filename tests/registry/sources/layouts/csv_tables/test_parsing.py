"""Parsing CSV and JSON Lines."""

import contextlib
import csv as python_csv
import io

import hypothesis
import hypothesis.strategies as st
from file_support import write
from record_support import damaged, refused_only_if
from table_support import jsonl, tree

import ginfeed
from ginfeed.registry.sources.files import csv
from ginfeed.registry.sources.formats import table_files

FIXTURES = hypothesis.settings(max_examples=60, suppress_health_check=[hypothesis.HealthCheck.function_scoped_fixture])


@FIXTURES
@hypothesis.given(rows=st.lists(st.lists(st.text('ab,"\n\r é', max_size=4), max_size=3), min_size=1, max_size=12))
def test_cells_and_lines_are_those_that_were_written(tmp_path, monkeypatch, rows):
    monkeypatch.setattr(table_files, "CHUNK_CELLS", 9)
    writer, lines, expected = python_csv.writer(text := io.StringIO()), [], []
    for row in [["path", "x", "y"], ["a"], *rows]:
        if any(cells := [cell.strip() for cell in row]):
            lines.append(len(text.getvalue().splitlines()) + 1)
            expected.append((*cells, "", "")[:3])
        writer.writerow(row)
    read = table_files.read(f"{tree(tmp_path, {'t.csv': text.getvalue()})}/t.csv", None, "utf-8")
    columns = [[cell for chunk in read.chunks(column) for cell in chunk] for column in range(3)]
    assert list(zip(*columns, strict=True)) == expected[1:] and list(map(read.line, range(len(read)))) == lines[1:]


_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text("a1. ", max_size=3),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.sampled_from(["bbox", "category"]), inner),
    max_leaves=6,
)


@FIXTURES
@hypothesis.example(first=1, second=0, key="label")
@hypothesis.given(first=_JSON, second=_JSON, key=st.sampled_from(["label", "x", "objects", "split", "mask"]))
def test_any_json_value_is_read_or_refused(table, first, second, key):
    text = jsonl({"path": "a", key: first}, {"path": "b", key: second})
    are_classes = key == "label" and all(type(value) is int and 0 <= value < 9 for value in (first, second))
    with refused_only_if(not are_classes):
        source = table(text)
        assert source.identity_with(["x"])
        assert not are_classes or sorted(source.open("train", ["image", "label"]).labels()) == sorted([first, second])
    for parameters in ({"label_columns": [key]}, {"box_format": "xywh"}):
        with contextlib.suppress(ginfeed.DataError):
            table(text, **parameters).identity_with(["x"])


_LINES = jsonl({"path": "a", "label": "é"}, {"path": "b", "label": "c"}).encode()


@FIXTURES
@hypothesis.given(data=damaged(_LINES))
def test_damaged_json_lines_open_or_are_refused(tmp_path, data):
    with refused_only_if(data != _LINES):
        source = csv(str(write(tmp_path, {"t.jsonl": data, "a": b"", "b": b""}) / "t.jsonl"))
        assert source.identity() and (data != _LINES or list(source.class_names) == ["c", "é"])
