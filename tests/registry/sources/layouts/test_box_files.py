import ast

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from record_support import damaged

from ginfeed import DataError
from ginfeed.registry.sources.layouts.folder.by_patterns import PatternFolder

quick = settings(max_examples=60, derandomize=True, deadline=None, database=None)


def voc_object(name="cat", box=(3, 5, 10, 12), more=""):
    corners = "".join(
        f"<{tag}>{value}</{tag}>" for tag, value in zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True)
    )
    return f"<object>{more}<name>{name}</name><bndbox>{corners}</bndbox></object>"


def voc(*objects, size="<size><width>32</width><height>24</height></size>"):
    return f"<annotation>{size}{''.join(objects)}</annotation>"


def table_of(root, files, class_names=None):
    """The classes, and the manifest of an image for each file, in the order of their names. None is no file."""
    for name, content in files.items():
        (root / name).with_suffix(".png").touch()
        if content is not None:
            (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    patterns = {"image": "{name}.png", "boxes": "{name}" + min(files)[-4:]}
    layout = PatternFolder(str(root), patterns, class_names=class_names)
    manifest = layout.listed("train", ["image", "boxes"])
    return layout.classes(()).names, manifest.take(np.argsort(list(manifest.paths())))


def test_voc_counts_pixels_from_one_and_leaves_out_parts(tmp_path):
    hand = "<part><name>hand</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>2</xmax><ymax>2</ymax></bndbox></part>"
    person = voc_object("person", (1, 1, 32, 24), f"{hand}<difficult>1</difficult>")
    last = voc(voc_object(box=(0, 2.5, 4, 9)), size="")
    names, table = table_of(tmp_path, {"a.xml": voc(person, voc_object()), "b.xml": None, "c.xml": last})
    assert table.box_counts().tolist() == [2, 0, 1]
    assert table.values("boxes").tolist() == [[0, 0, 32, 24], [2, 4, 10, 12], [0, 1.5, 4, 9]]
    assert (names, table.values("boxes_label").tolist()) == (["cat", "person"], [1, 0, 0])
    assert table.values("boxes_difficult").tolist() == [True, False, False]
    assert (table.values("annotated_size").tolist(), table.in_fractions) == ([[24, 32], [0, 0], [0, 0]], False)


def test_yolo_gives_corners_in_fractions_and_the_box_around_a_polygon(tmp_path):
    names, table = table_of(tmp_path, {"a.txt": "2 .5 .5 .25 .5\n0 .25 .5 .75 .125 .5 1\n", "b.txt": ""})
    assert table.values("boxes").tolist() == [[0.375, 0.25, 0.625, 0.75], [0.25, 0.125, 0.75, 1]]
    assert (table.box_counts().tolist(), names, table.in_fractions) == ([2, 0], ["0", "1", "2"], True)


@quick
@given(
    st.lists(
        st.tuples(st.integers(0, 9), st.integers(0, 99), st.integers(0, 99), st.integers(1, 28)),
        max_size=4,
        unique=True,
    )
)
def test_voc_and_yolo_agree_on_the_same_pixels(tmp_path_factory, squares):
    objects = [voc_object(n, (x + 1, y + 1, x + side, y + side)) for n, x, y, side in squares]
    lines = [
        f"{n} {(x + side / 2) / 128} {(y + side / 2) / 128}\t{side / 128} {side / 128}" for n, x, y, side in squares
    ]
    for name, text, scale in [("a.xml", voc(*objects), 1), ("a.txt", "\ufeff" + "\r\n".join(lines), 128)]:
        _, table = table_of(tmp_path_factory.mktemp("boxes"), {name: text}, list("0123456789"))
        assert (table.values("boxes") * scale).tolist() == [[x, y, x + side, y + side] for _, x, y, side in squares]
        assert table.values("boxes_label").tolist() == [n for n, *_ in squares]


@quick
@given(st.sampled_from([("a.xml", voc(voc_object())), ("a.txt", "1 .5 .5 .25 .5\n0 0 0 1 0 1 1")]), st.data())
def test_a_damaged_file_gives_proper_boxes_or_is_named(tmp_path_factory, file, data):
    content = data.draw(damaged(file[1].encode()))
    try:
        _, table = table_of(tmp_path_factory.mktemp("boxes"), {file[0]: content})
    except DataError as error:
        assert file[0] in str(error) and content != file[1].encode()
    else:
        assert (table.values("boxes")[:, 2:] >= table.values("boxes")[:, :2]).all()


@pytest.mark.parametrize(
    "content",
    [
        f'\n<?xml version="1.0"?>{voc(voc_object(" é "))}'.encode(),
        f'<?xml version="1.0" encoding="latin-1"?>{voc(voc_object("é"))}'.encode("latin-1"),
        voc(voc_object("e\u0301")).encode("utf-16"),
        voc(voc_object("é")).replace("<annotation>", '<Annotation xmlns="x">').replace("/anno", "/Anno").encode(),
    ],
)
def test_xml_is_read_however_it_is_saved(tmp_path, content):
    names, table = table_of(tmp_path, {"a.xml": content})
    assert (names, table.values("boxes").tolist()) == (["é"], [[2, 4, 10, 12]])


def test_a_rotated_voc_box_gives_the_box_around_it(tmp_path):
    turn = "<attributes><attribute><name>rotation</name><value>90</value></attribute></attributes>"
    _, table = table_of(tmp_path, {"a.xml": voc(voc_object(box=(5, 15, 28, 18), more=turn))})
    assert table.values("boxes").tolist() == [[14, 4, 18, 28]]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.xml", '<!DOCTYPE a [<!ENTITY b "cat">]>' + voc(voc_object("&b;")), "entities"),
        ("a.xml", '<!DOCTYPE a [<!ENTITY b SYSTEM "b.txt">]>' + voc(voc_object("&b;")), "entities"),
        pytest.param("a.xml", "<annotation>" * 10_000 + "</annotation>" * 10_000, "32 levels", id="deep"),
        pytest.param("a.xml", " " * (2**24 + 1), "16,777,216 bytes", id="large"),
        ("a.xml", "<annotations/>", "not Pascal VOC's"),
        ("a.xml", voc(f"<objects>{voc_object()}</objects>"), "directly under"),
        ("a.xml", voc(voc_object(), voc_object(box=(9, 1, 2, 3))), "<object> 2: .*ends before"),
        ("a.xml", voc(voc_object(box=("1,5", 1, 2, 3))), "<xmin> is '1,5'"),
        ("a.xml", voc(voc_object(box=(0.1, 0.1, 0.5, 0.5))), "in pixels"),
        ("a.xml", voc(voc_object(more="<difficult>2</difficult>")), "0 or 1"),
        ("a.xml", voc(voc_object("")), "no <name>"),
        ("a.txt", "\n0 16 12 8 8", "line 2.*divide"),
        ("a.txt", "0 .5 .5 .1 .1 .9", "confidence"),
        ("a.txt", "0 0,5 0,5 0,1 0,1", "a point for decimals"),
        ("a.txt", "0 .5 nan .1 .1", "outside"),
        ("a.txt", "-1 .5 .5 .1 .1", "class's number"),
        ("a.txt", "0 .5 .5 .1 .1".encode("utf-16"), "UTF-8"),
    ],
)
def test_a_wrong_file_is_named(tmp_path, name, content, message):
    with pytest.raises(DataError, match=f"{name}.*{message}"):
        table_of(tmp_path, {name: content})


def test_the_advice_for_an_unknown_class_works(tmp_path):
    files = {"a.xml": voc(voc_object()), "b.xml": voc(voc_object("dgo"))}
    with pytest.raises(DataError, match=r"b\.xml: .* lacks 'dgo'") as error:
        table_of(tmp_path, files, ["dog", "cat"])
    names = ast.literal_eval(str(error.value).rpartition(" = ")[2])
    assert table_of(tmp_path, files, names)[1].values("boxes_label").tolist() == [1, 2]


def test_darknet_s_names_are_the_classes(tmp_path):
    (tmp_path / "obj.names").write_text("cat\ndog\n")
    assert table_of(tmp_path, {"a.txt": "0 .5 .5 .25 .5"})[0] == ["cat", "dog"]
