import hashlib
import os
import shutil

import hypothesis
import numpy as np
import pytest
from file_support import encoded, write
from record_support import damaged, fetch, refused_only_if

import ginfeed
from ginfeed.registry.sources.files import csv
from support import noise

NAMES = ["x/a.jpg", "x/é b.jpg", "x/c,d.jpg"]
PLAIN = 'path,label\nx/a.jpg,dog\nx/é b.jpg,cat\n"x/c,d.jpg",dog\n'


@pytest.fixture
def table(tmp_path):
    def opened(text, **parameters):
        write(write(tmp_path, NAMES), {"t.csv": text.encode() if isinstance(text, str) else text})
        return csv(str(tmp_path / "t.csv"), **parameters)

    return opened


def labels(source, split="train"):
    """By the path that each file holds."""
    opened = source.open(split, ("image", "label"))
    found = [fetch(opened, index) for index in range(len(opened))]
    return {os.fsdecode(row["image"]): row["label"].tolist() if "label" in row else None for row in found}


def test_pipeline_reads_a_bare_path_with_a_split_column(tmp_path):
    pixels = noise(2)
    text = b"Split,File Name,Class,note\nTrain,0.png,cat,\nval,1.png,dog,fine\n"
    write(tmp_path, {"t.csv": text, "0.png": encoded(pixels[0]), "1.png": encoded(pixels[1])})
    pipe = ginfeed.load(data=tmp_path / "t.csv", batch_size=1)
    (batch,) = pipe.iterate("validation")
    np.testing.assert_array_equal(batch["image"], pixels[1:])
    assert batch["label"] == [1] and pipe.info("val").class_names == ("cat", "dog")
    assert pipe.describe("train", 0) == f"{tmp_path}/0.png"


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("\n", "\r").rstrip(),
        "\ufeff" + PLAIN.replace("cat\n", 'cat\n\ufeff"path",label\n'),
        "sep=;\npath;label\nx/a.jpg;dog\nx/é b.jpg;cat\nx/c,d.jpg;dog\n;\n",
        "Pets, 2024\n\nLabel\tPath\t\ndog\tx\\a.jpg\t\ncat\t.\\x\\é b.jpg\ndog\tx\\c,d.jpg\n",
        '"path", "label"\n x/a.jpg , dog\n\n"x/é b.jpg", "cat"\n"x/c,d.jpg",dog\xa0\n',
        ',path,label\n0,"x/c,d.jpg",dog\n1,x/a.jpg,dog\n,path,label\n2,x/é b.jpg,cat\n',
    ],
)
def test_spreadsheet_forms_give_the_same_data(table, text):
    expected = table(PLAIN).identity()
    assert labels(table(text)) == dict(zip(NAMES, [1, 0, 1], strict=True)) and table(text).identity() == expected


def test_rows_are_ordered_by_the_hash_of_their_path(table):
    assert list(labels(table(PLAIN))) == sorted(NAMES, key=lambda name: hashlib.sha256(name.encode()).digest())


def test_numbers_are_the_labels_themselves(table):
    source = table("path,label\nx/a.jpg,1.0e+01\nx/é b.jpg,2.0\n")
    assert labels(source) == {NAMES[0]: 10, NAMES[1]: 2} and (source.num_classes, source.class_names) == (11, None)
    assert labels(table("path,label\nx/a.jpg,10\n", class_names=["2", "10"])) == {NAMES[0]: 1}


@pytest.mark.parametrize("separator", ["|", " ", ","])
def test_several_labels_are_padded(table, separator):
    source = table(f'path,tags\nx/a.jpg,"dog{separator} cat"\nx/é b.jpg,\n"x/c,d.jpg",emu', label_separator=separator)
    assert labels(source) == dict(zip(NAMES, [[0, 1], [-1, -1], [2, -1]], strict=True))


def test_parameters_choose_columns_paths_and_encoding(table):
    text = "id;Größe;label\né b;big, very;0\n".encode("cp1252")
    chosen = {"path_column": "id", "label_column": "Größe", "label_separator": "", "encoding": "cp1252"}
    source = table(text, path_template="x/{path}.jpg", **chosen)
    assert labels(source) == {NAMES[1]: 0} and source.class_names == ["big, very"]


def test_pattern_gives_a_split_for_each_file_and_one_class_table(tmp_path):
    files = {"train": "path,label\nx/a.jpg,dog", "val": f"path,label\n{tmp_path}/x/a.jpg,cat", "test": "path\nx/a.jpg"}
    write(write(tmp_path, NAMES), {f"pets_{split}.csv": text.encode() for split, text in files.items()})
    source = csv(f"{tmp_path}/pets_{{split}}.csv")
    found = {split: labels(source, split)["x/a.jpg"] for split in source.splits}
    assert found == {"train": 1, "val": 0, "test": None}


def test_mask_column_gives_each_image_its_mask(table):
    row = fetch(table("image,mask\nx/a.jpg,x/é b.jpg\n").open("train", ("image", "mask")), 0)
    assert [row["image"].decode(), row["mask"].decode()] == NAMES[:2]


def test_identity_survives_a_move_and_not_a_new_label(table, tmp_path, tmp_path_factory):
    before = table(PLAIN).identity()
    assert csv(f"{shutil.copytree(tmp_path, tmp_path_factory.mktemp('moved') / 'to')}/t.csv").identity() == before
    assert table(PLAIN.replace("a.jpg,dog", "a.jpg,cat")).identity() != before


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x/a.jpg,dog\n", "no header"),
        ("path,label\n", "no rows"),
        ("path,breed\nx/a.jpg,dog\n", "label_column"),
        ("path,label,class\nx/a.jpg,1,dog\n", "'label' and 'class'"),
        (PLAIN.encode("cp1252"), "source.csv.encoding"),
        ("path,label\nx/a.jpg,dog,cat\n", "line 2 has more cells"),
        ('path,label\nx/a.jpg,"dog\nx/é b.jpg,cat\n', "line 2: .*quotes"),
        ("path,label\nx/a.jpg,dog;cat\n", "line 2: .*label_separator = ';'"),
        ("path,label\nx/a.jpg,1 2\n", "label_separator = ' '"),
        (PLAIN + "x/e.jpg,\n", "line 5 has no label"),
        (PLAIN + ",dog\n", "line 5 has nothing under 'path'"),
        (PLAIN + "x/e.jpg,#N/A\n", "line 5: .*looks like no class"),
        (PLAIN + "x/e.jpg,Dog\n", "spell them alike"),
        (PLAIN + "x/e.jpg,dog.\n", "spell them alike"),
        ("path,label\nx/a.jpg,1\nTotal,1\n", "line 3 .*totals"),
        ("path,label\nx/a.jpg,\n", "no labels under"),
        (PLAIN + "x/e.jpg,3\n", "names or numbers"),
        (PLAIN + "x/a.jpg,cat\n", "line 5 .*another label than line 2"),
        ("path,label\nx/a.jpg,0.5\n", "no class number"),
        ("path,label\nC:\\pets\\a.jpg,dog\n", "path_template"),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_cause(table, text, message):
    with pytest.raises(ginfeed.DataError, match=message):
        labels(table(text))


@hypothesis.settings(max_examples=200, suppress_health_check=[hypothesis.HealthCheck.function_scoped_fixture])
@hypothesis.given(data=damaged(PLAIN.encode()))
def test_damaged_table_opens_or_is_refused(table, data):
    with refused_only_if(data != PLAIN.encode()):
        source = table(data)
        assert source.identity() and (data != PLAIN.encode() or list(source.class_names) == ["cat", "dog"])
