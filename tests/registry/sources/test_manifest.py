"""Arrow columns hold what they were given, and layouts make manifests without TensorFlow."""

import subprocess
import sys

import numpy as np
from annotation_support import write_coco
from folder_support import tree
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from ginfeed.registry.sources import columns
from ginfeed.registry.sources.manifest import Manifest, box_columns

DTYPES = st.sampled_from([np.int32, np.int64, np.uint64, np.float32, np.bool_])


@given(arrays.arrays(DTYPES, arrays.array_shapes(min_side=0, max_dims=3)), st.data())
def test_an_array_survives_a_column_and_any_choice_of_rows(values, data):
    rows = np.array(data.draw(st.lists(st.integers(0, len(values) - 1)) if len(values) else st.just([])), np.int64)
    stored = columns.deserialised(columns.serialised(columns.table_of({"a": columns.of_array(values)}), "zstd"))["a"]
    np.testing.assert_array_equal(columns.as_array(columns.take(stored, rows)), values[rows], strict=True)
    np.testing.assert_array_equal(columns.as_array(stored.slice(1)), values[1:], strict=True)


@given(st.lists(st.lists(st.text("a\0é/\udcff", max_size=3), max_size=4), max_size=3))
def test_texts_survive_a_column(chunks):
    texts, column = [text for chunk in chunks for text in chunk], columns.of_chunks(chunks)
    assert list(columns.Texts(column)) == [columns.Texts(column)[n] for n in range(len(texts))] == texts
    assert columns.as_texts(column.slice(1)) == texts[1:]


@given(st.lists(st.integers(0, 3), min_size=1, max_size=6))
def test_boxes_stay_with_their_images_when_the_rows_are_ordered(counts):
    owners = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
    boxes = box_columns(counts, {"boxes": np.zeros([len(owners), 4], np.float32), "boxes_label": owners})
    manifest = Manifest.of_images("", columns.of_texts(list(map(str, range(len(counts)))))).with_boxes(boxes).ordered()
    images = list(map(int, manifest.paths()))
    assert manifest.values("boxes_label").tolist() == [image for image in images for _ in range(counts[image])]


def run(script, *arguments):
    return subprocess.run([sys.executable, "-c", script, *map(str, arguments)], capture_output=True, text=True)


def test_layouts_import_neither_tensorflow_nor_pandas(tmp_path):
    tree(tmp_path, "classes/{cat,dog}/a.jpg", "yolo/{images/a.jpg,labels/a.txt}", "voc/a.{jpg,xml}", "labelme/a.jpg")
    (tmp_path / "yolo/data.yaml").write_text("train: images\nnc: 1")
    (tmp_path / "t.csv").write_text("path,label\nvoc/a.jpg,cat")
    (tmp_path / "labelme/a.json").write_text('{"shapes": [{"label": "a", "points": [[0, 0], [0, 2], [2, 2]]}]}')
    write_coco(tmp_path / "coco")
    script = """if True:
        import sys
        from ginfeed.registry.sources.layouts import labelme
        from ginfeed.registry.sources.layouts.coco.layout import Coco
        from ginfeed.registry.sources.layouts.csv import layout
        from ginfeed.registry.sources.layouts.folder import by_patterns, tree, usual
        from ginfeed.registry.sources.layouts.yolo.layout import Yolo
        root = sys.argv[1]
        layouts = [
            usual.UsualFolder(tree.Tree(f"{root}/classes"), None, None),
            by_patterns.PatternFolder(f"{root}/voc", {"image": "{name}.jpg", "boxes": "{name}.xml"}),
            layout.Csv(f"{root}/t.csv", layout.Options()),
            Coco(f"{root}/coco", None, "instances", "error"),
            Yolo(f"{root}/yolo", "error"),
            labelme.LabelMe(f"{root}/labelme", None),
        ]
        print([len(each.manifest(each.splits[0], ["image", "label", "boxes"])) for each in layouts])
        print({"tensorflow", "pandas"} & set(sys.modules))
    """
    done = run(script, tmp_path)
    assert done.stdout == "[2, 1, 1, 3, 1, 1]\nset()\n", done.stderr


def test_reading_good_data_imports_no_advice(tmp_path):
    script = """if True:
        import sys, ginfeed
        print(ginfeed.load(data=sys.argv[1], batch_size=1).describe("train", 0)[-5:])
        print([name for name in sys.modules if ".advice." in name])
    """
    done = run(script, tree(tmp_path, "{train,val}/{cat,dog}/a.jpg", "README.md"))
    assert done.stdout == "a.jpg\n[]\n", done.stderr
