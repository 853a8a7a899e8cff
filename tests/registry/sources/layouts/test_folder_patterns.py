import fnmatch
import hashlib
import logging
import shutil

import pytest
from file_support import write
from folder_support import XML, advised, examples, pictures, tree
from hypothesis import given, settings
from hypothesis import strategies as st
from record_support import fetch

import ginfeed
from ginfeed.registry.sources import listing, manifest
from ginfeed.registry.sources.files import folder
from ginfeed.registry.sources.rules.patterns import Pattern

PAIRS = {"image": "img/{split}/{name}.jpg", "mask": "gt/{split}/{name}_m.png"}
FLAT = {"image": "img/**/{name}.jpg"}
BOXES = ("image", "boxes", "boxes_label")


@pytest.mark.parametrize(
    ("paths", "patterns", "expected"),
    [
        (["train/cat.1.jpg"], {"image": "{split}/{class}.{name}.jpg"}, "train/cat.1.jpg cat"),
        (["great_dane_12.jpg"], {"image": "{class}_{name}.jpg"}, "great_dane_12.jpg great_dane"),
        (["train_a_b.jpg"], {"image": "./{split}_*"}, "train_a_b.jpg"),
        (["Training/x/y/a", "Training/x/notes.txt"], {"image": "{split}/{class}/**"}, "Training/x/y/a x"),
        (["a.png", "a_mask.png"], {"image": "{name}.png", "mask": "{name}_mask.png"}, "a.png a_mask.png"),
        (["7/7.png", "7/8.png", "m/7.png"], {"image": "{id}/{id}.png", "mask": "m/{id}.*"}, "7/7.png m/7.png"),
        (["i/x/a.1.jpg", "m/a.1.png"], {"image": "i/**/{name}.*", "mask": "m/**/{name}.*"}, "i/x/a.1.jpg m/a.1.png"),
        (
            ["[a]/e\u0301.jpg", "m/\xe9.png"],
            {"image": "[a]/{n}.jpg", "mask": "m/{n}.png"},
            "[a]/e\u0301.jpg m/\xe9.png",
        ),
    ],
)
def test_placeholders_give_the_split_and_the_label_and_pair_the_files(tmp_path, paths, patterns, expected):
    assert examples(tree(tmp_path, *paths), patterns=patterns) == {"train": [expected]}


def test_folders_pair_the_files_too_where_names_repeat(tmp_path):
    patterns = {"image": "i/**/{name}.jpg", "mask": "m/**/{name}.png"}
    found = examples(tree(tmp_path, "i/{x,y}/1.jpg", "m/{x,y}/1.png"), patterns=patterns)
    assert found == {"train": ["i/x/1.jpg m/x/1.png", "i/y/1.jpg m/y/1.png"]}


@settings(max_examples=200, derandomize=True, deadline=None)
@given(
    st.lists(st.text("ab.+_", min_size=1, max_size=2), min_size=1, max_size=3),
    st.sampled_from(["{}", "*{}", "{}*"]),
    st.lists(st.text("ab.+_", max_size=5).map("a".__add__), max_size=5),
)
def test_stars_match_as_fnmatch_does(literals, form, names):
    text = form.format("*".join(literals))
    found = Pattern(text).match("", listing.Contents([], names, []))
    expected = [name for name in names if fnmatch.fnmatchcase(name, text)]
    if not text.endswith(".*"):  # which is one extension, or none
        assert (found.names() if found else []) == expected


def test_patterns_give_the_order_and_labels_of_the_same_plain_folder(tmp_path):
    tree(tmp_path, "train/{a,b,c}/{1,2,3,4}.jpg")
    both = [folder(str(tmp_path), patterns=patterns) for patterns in (None, {"image": "{split}/{class}/*"})]
    plain, patterned = (source.open("train", ("image", "label")) for source in both)
    assert [plain.describe(i) for i in range(12)] == [patterned.describe(i) for i in range(12)]
    assert plain.labels().tolist() == patterned.labels().tolist()


def test_each_field_holds_its_own_file(tmp_path):
    patterns = {"image": "{n}.jpg", "prev_image": "{n}_before.jpg", "mask": "m/{n}.png", "parts_mask": "p/{n}.png"}
    split = folder(str(tree(tmp_path, "{a,b}{,_before}.jpg", "{m,p}/{a,b}.png")), patterns=patterns).open(
        "train", [*patterns]
    )
    for row in (fetch(split, 0), fetch(split, 1)):
        name = row["image"][:1].decode()
        assert {field: row[field].decode() for field in patterns} == {f: p.format(n=name) for f, p in patterns.items()}


def test_box_files_follow_their_images_and_a_missing_xml_file_is_refused(tmp_path):
    write(tree(tmp_path, "{a,b,c,d}.jpg"), {f"{name}.xml": XML.format(f"class {name}").encode() for name in "abc"})
    patterns = {"image": "{name}.jpg", "boxes": "{name}.xml"}
    with pytest.raises(ginfeed.DataError, match=r"d\.jpg has no boxes.*with no <object>"):
        folder(str(tmp_path), patterns=patterns).open("train", BOXES)
    source = folder(str(write(tmp_path, {"d.xml": b"<annotation/>"})), patterns=patterns)
    split = source.open("train", BOXES)
    found = {
        row["image"]: [source.class_names[n] for n in row["boxes_label"]] for row in map(fetch, [split] * 4, range(4))
    }
    assert found == {b"a.jpg": ["class a"], b"b.jpg": ["class b"], b"c.jpg": ["class c"], b"d.jpg": []}


def test_yolo_text_takes_its_names_from_classes_txt(tmp_path, caplog):
    write(tree(tmp_path, "i/{a,b}.jpg", "l/a.txt"), {"l/classes.txt": b"cat\ndog\n"})
    source = folder(str(tmp_path), patterns={"image": "i/{name}.jpg", "boxes": "l/{name}.txt"})
    boxes = {row["image"]: row["boxes"].tolist() for row in map(fetch, [source.open("train", BOXES)] * 2, range(2))}
    assert boxes == {b"i/a.jpg": [[0.25, 0.25, 0.75, 0.75]], b"i/b.jpg": []}
    assert (source.class_names, caplog.text) == (["cat", "dog"], "")


@pytest.mark.parametrize(
    ("patterns", "message"),
    [
        ({"images": "*"}, "Did you mean 'image'"),
        ({"mask": "{name}.png"}, "needs a pattern for 'image'"),
        ({"image": "/data/*"}, "starts from the data's folder"),
        ({"image": "../*"}, "starts from the data's folder"),
        ({"image": "a\\*.jpg"}, "Separate folders"),
        ({"image": "images/"}, "end with the files' names"),
        ({"image": "**/a/**/*"}, "can stand once"),
        ({"image": "*.{jpg,png}"}, "Braces hold one word"),
        ({"image": "{a}{b}.jpg"}, "Put text between"),
        ({"image": "*a" * 7}, "more than 6 wildcards"),
        ({"image": "{label}/*"}, "Only {class} gives the class"),
        ({"image": "{name}.jpg", "mask": "{stem}.png"}, "has no {stem}"),
        ({"image": "{split}/*.jpg", "mask": "{split}/*.png"}, "Nothing pairs"),
        ({"image": "{name}.jpg", "boxes": "{name}.json"}, "use coco:"),
    ],
)
def test_pattern_that_could_not_work_is_refused(tmp_path, patterns, message):
    with pytest.raises(ginfeed.ConfigError, match=message):
        folder(str(tmp_path), patterns=patterns)


def test_patterns_that_fit_nothing_name_the_folder_or_the_patterns_that_do(tmp_path):
    pictures(tmp_path, "v1/img/train/a.jpg", "v1/gt/train/a_m.png")
    with pytest.raises(ginfeed.DataError, match=f"Some do under {tmp_path}/v1:"):
        examples(tmp_path, patterns=PAIRS)
    expected = examples(tmp_path / "v1", patterns=PAIRS)
    for field, typo in {"image": "img/{split}/{name}.jpeg", "mask": "gt/{split}/{name}_m.tif"}.items():
        with pytest.raises(ginfeed.DataError) as error:
            examples(tmp_path / "v1", patterns={**PAIRS, field: typo})
        assert examples(tmp_path / "v1", **advised(error.value)) == expected


def test_only_a_whole_split_other_than_train_may_lack_masks(tmp_path, caplog):
    tree(tmp_path, "img/{train,val,test}/a.jpg", "gt/train/a_m.png")
    assert examples(tmp_path, patterns=PAIRS)["test"] == ["img/test/a.jpg"]
    assert "images of 'val' have none" in caplog.text and "'test'" not in caplog.text
    with pytest.raises(ginfeed.DataError, match=r"img/train/b\.jpg has no mask"):
        examples(tree(tmp_path, "img/train/b.jpg"), patterns=PAIRS)


@pytest.mark.parametrize(
    ("extra", "kind"),
    [
        ("img/train/b.png", "unmatched_images"),
        ("img/train/more/b.jpg", "unmatched_images"),
        ("img/b.jpg", "unmatched_images"),
        ("gt/train/b_m.png", "unpaired_files"),
        ("gt/train/a_color.png", "unused"),
        ("logs/b.jpg", "unused"),
        ("notes.txt", "unused"),
    ],
)
def test_file_that_is_left_out_is_reported(tmp_path, caplog, extra, kind):
    caplog.set_level(logging.INFO, "ginfeed")
    found = examples(tree(tmp_path, "img/train/a.jpg", "gt/train/a_m.png", extra), patterns=PAIRS)
    (notice,) = [record.notice for record in caplog.records if record.notice.kind != "understood"]
    assert len(found["train"]) == 1 and notice.kind == kind and extra.removesuffix("/b.jpg") in notice.text


@pytest.mark.parametrize("extra", [["img/train/b.JPG"], ["img/train/b.png", "gt/train/b_m.png"]])
def test_an_image_that_is_plainly_meant_is_not_left_out(tmp_path, extra):
    tree(tmp_path, "img/train/a.jpg", "gt/train/a_m.png", *extra)
    with pytest.raises(ginfeed.DataError, match=r"nearly fit .* write \.\* for any extension"):
        examples(tmp_path, patterns=PAIRS)
    assert len(examples(tmp_path, ("image",), patterns={**PAIRS, "image": "img/{split}/{name}.*"})["train"]) == 2


@pytest.mark.parametrize("pattern", ["**/*", "*/*.jpg", "{class}/*"])
def test_a_pattern_joins_the_folders_of_splits_only_if_it_names_them(tmp_path, pattern):
    with pytest.raises(ginfeed.DataError, match=r"test and train.*\{split\}.*\{part\}"):
        examples(tree(tmp_path, "{train,test}/a.jpg"), patterns={"image": pattern})
    assert examples(tmp_path, patterns={"image": "{part}/*"}) == {"train": ["test/a.jpg", "train/a.jpg"]}


@pytest.mark.parametrize(
    "text",
    [
        "a\nb c\n",
        "\ufeff# the first two\r\n\r\n b c \r\na.jpg",
        'x/a\n"./img/y/b c.jpg"\n',
        "C:\\data\\img\\x\\a.jpg\n/home/me/img/y/b c.jpg\n",
        "/data/img/x/a.jpg /data/gt/y/d.png\nb c\n",
        "a 3 1\nb c\na,3\n",
    ],
)
def test_list_names_images_by_name_or_path(tmp_path, text):
    write(tree(tmp_path, "img/x/a.jpg", "img/y/{b c,d}.jpg"), {"train.txt": text.encode(), "val.txt": b"d"})
    found = examples(write(tmp_path, {"classes.txt": b"cat"}), patterns=FLAT, list_file="{split}.txt")
    assert found == {"train": ["img/x/a.jpg", "img/y/b c.jpg"], "val": ["img/y/d.jpg"]}


def test_list_chooses_within_its_own_split_folder(tmp_path):
    write(tree(tmp_path, "img/{train,val}/{1,2}.jpg"), {"train.txt": b"1", "val.txt": b"2"})
    found = examples(tmp_path, patterns={"image": PAIRS["image"]}, list_file="{split}.txt")
    assert found == {"train": ["img/train/1.jpg"], "val": ["img/val/2.jpg"]}


def test_list_that_names_no_image_or_is_missing_is_refused(tmp_path):
    write(tree(tmp_path, "img/a.jpg"), {"train.txt": b"a\nz\n"})
    with pytest.raises(ginfeed.DataError, match=r"train\.txt, line 2: .* is called 'z'"):
        examples(tmp_path, patterns=FLAT, list_file="train.txt")
    with pytest.raises(ginfeed.DataError, match="No file fits"):
        examples(tmp_path, patterns=FLAT, list_file="lists/{split}.txt")
    with pytest.raises(ginfeed.ConfigError, match="Bind those too"):
        examples(tmp_path, list_file="train.txt")


EDITS = {
    "list": {"val.txt": b"a\nb"},
    "mask": {"b.png": b"another size"},
    "box": {"b.xml": XML.format("cat").replace(">6<", ">5<").encode()},
}


@pytest.mark.parametrize("edit", EDITS)
def test_identity_survives_a_move_and_not_an_edit(tmp_path, edit):
    def identity(root):
        patterns = {"image": "{name}.jpg", "mask": "{name}.png", "boxes": "{name}.xml"}
        return folder(str(root), patterns=patterns, list_file="{split}.txt").identity()

    before = identity(write(tree(tmp_path / "a", "{a,b}.{jpg,png,xml}"), {"train.txt": b"a", "val.txt": b"b"}))
    assert identity(moved := shutil.copytree(tmp_path / "a", tmp_path / "b")) == before
    assert identity(write(moved, EDITS[edit])) != before


def test_paths_are_hashed_in_their_composed_form():
    paths = {"a.jpg": b"a.jpg", "e\u0301/b.jpg": "\xe9/b.jpg".encode(), "\udcff.jpg": b"\xff.jpg"}
    expected = [int.from_bytes(hashlib.sha256(each).digest()[:8]) for each in paths.values()]
    assert manifest.path_hashes([list(paths)]).tolist() == expected
