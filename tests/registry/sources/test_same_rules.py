"""What is a fault in one layout is one in the others too. Each is read rightly, or refused with a remedy."""

import json

import pytest
from file_support import encoded, photo, write
from folder_support import all_advised, examples, pictures, tree
from record_support import fetch, recognized_as

import ginfeed
from ginfeed.registry.sources.files import coco, csv, folder, labelme, yolo

LABELS, BOXES, MASKS = ("image", "label"), ("image", "boxes", "boxes_label"), ("image", "mask")
METADATA = "file_name,label\na.jpg,cat\nb.jpg,dog\n"
CORNERS = "xmin,ymin,xmax,ymax"


def with_texts(root, images, texts):
    write(root, dict.fromkeys(images.split(), encoded(photo(), "JPEG")))
    return write(root, {name: text.encode() for name, text in texts.items()})


def shapes(image, *labels):
    listed = [{"label": label, "points": [[2, 2], [9, 9]], "shape_type": "rectangle"} for label in labels]
    return json.dumps({"shapes": listed, "imagePath": image, "imageHeight": 24, "imageWidth": 32})


def coco_text(*names, categories=("cat", "dog")):
    images = [{"id": n, "file_name": name} for n, name in enumerate(names)]
    boxes = [{"id": n, "image_id": n, "category_id": n, "bbox": [2 + n, 2, 8, 8]} for n in range(len(names))]
    listed = [{"id": n, "name": name} for n, name in enumerate(categories)]
    return json.dumps({"images": images, "annotations": boxes, "categories": listed})


def table_of(*paths):
    return "path,label\n" + "".join(f"{path},cat\n" for path in paths)


def refuses(match, make, fields, split="train"):
    with pytest.raises(ginfeed.DataError, match=match):
        make().open(split, fields)


@pytest.mark.parametrize("tops", [("images/train", "images/test"), ("train/siteA", "train/siteB")])
def test_metadata_that_lies_two_folders_down_is_not_passed_over(tmp_path, tops):
    images = " ".join(f"{top}/{name}.jpg" for top in tops for name in "ab")
    root = str(with_texts(tmp_path, images, {f"{top}/metadata.csv": METADATA for top in tops}))
    refuses(f"give 'csv:{root}' as data", lambda: folder(root), LABELS)
    source = csv(root)
    assert source.class_names == ["cat", "dog"]
    assert len(source.open("train", LABELS)) == (2 if "test" in tops[1] else 4)


@pytest.mark.parametrize("one, other", [("train", "test"), ("train2017", "val2017"), ("seg_train", "seg_test")])
def test_no_layout_joins_the_folders_of_two_splits(tmp_path, one, other):
    a, b = f"images/{one}/a.jpg", f"images/{other}/b.jpg"
    texts = {"all.csv": table_of(a, b), "train.csv": table_of(a, b), "coco/train.json": coco_text(a, b)}
    texts |= {"json/a.json": shapes(f"../{a}", "cat"), "json/b.json": shapes(f"../{b}", "cat")}
    texts |= {"data.yaml": "train: all.txt\nnames: [cat]", "all.txt": f"./{a}\n./{b}\n"}
    root = with_texts(tmp_path, f"{a} {b}", texts)
    (root / "only").mkdir()
    (root / "only/train.csv").write_text(table_of(f"../{a}", f"../{b}"))
    for make, fields in [
        (lambda: csv(f"{root}/all.csv"), LABELS),
        (lambda: csv(f"{root}/only/{{split}}.csv"), LABELS),
        (lambda: ginfeed.from_table(root=root, train={"path": [a, b], "label": ["cat", "dog"]}), LABELS),
        (lambda: coco(f"{root}/coco/train.json"), BOXES),
        (lambda: labelme(f"{root}/json"), BOXES),
        (lambda: yolo(f"{root}/data.yaml"), BOXES),
        (lambda: folder(str(root), patterns={"image": "images/*/*.jpg"}), ["image"]),
    ]:
        refuses("the split 'train' would take what is named", make, fields)


def test_tables_that_are_split_anew_may_take_images_from_any_folder(tmp_path):
    texts = {"train.csv": table_of("train/a.jpg", "test/b.jpg"), "val.csv": table_of("train/c.jpg")}
    root = with_texts(tmp_path, "train/a.jpg test/b.jpg train/c.jpg", texts)
    assert len(csv(f"{root}/{{split}}.csv").open("train", LABELS)) == 2


@pytest.mark.parametrize(
    "texts, make, fields",
    [
        ({"metadata.csv": METADATA}, lambda root, **more: csv(root, **more), LABELS),
        ({"all.csv": METADATA}, lambda root, **more: csv(f"{root}/all.csv", **more), LABELS),
        ({"a.json": shapes("a.jpg", "cat"), "b.json": shapes("b.jpg", "dog")}, labelme, BOXES),
        ({"result.json": coco_text("a.jpg", "b.jpg")}, coco, BOXES),
    ],
)
def test_no_layout_trains_on_what_an_unread_list_holds_out(tmp_path, texts, make, fields):
    root = with_texts(tmp_path, "a.jpg b.jpg", texts | {"test.txt": "b.jpg\n"})
    refuses("though test.txt lists some", lambda: make(str(root)), fields)
    (root / "test.txt").write_text("another.jpg\n")
    assert len(make(str(root)).open("train", fields)) == 2


@pytest.mark.parametrize(
    "heading, rest, rows, fields",
    [
        ("name", CORNERS, "a.jpg,cat,2,2,9,9\nb.jpg,dog,2,2,9,9", BOXES),
        ("class_id", CORNERS, "a.jpg,0,2,2,9,9\nb.jpg,1,2,2,9,9", BOXES),
        ("CategoryId", "EncodedPixels", "a.jpg,cat,3 4 27 4\na.jpg,dog,100 4 124 4", MASKS),
    ],
)
def test_objects_do_not_lose_classes_that_have_an_unusual_heading(tmp_path, heading, rest, rows, fields):
    file = f"{with_texts(tmp_path, 'a.jpg b.jpg', {'t.csv': f'path,{heading},{rest}' + chr(10) + rows})}/t.csv"
    refuses(f"label_column = '{heading}'", lambda: csv(file), fields)
    source = csv(file, label_column=heading).for_fields(fields)
    assert len(source.open("train", fields)) and source.num_classes == 2 + ("mask" in fields)


def test_the_width_of_an_image_is_not_taken_for_that_of_its_box(tmp_path):
    text = "path,width,height,class,xmin,ymin,{}\na.jpg,32,24,cat,2,2,5,5\n"
    texts = {"known.csv": text.format("bbox_width,bbox_height"), "other.csv": text.format("obj_w,obj_h")}
    root = with_texts(tmp_path, "a.jpg", texts)
    assert fetch(csv(f"{root}/known.csv").open("train", BOXES), 0)["boxes"].tolist() == [[2, 2, 7, 7]]
    refuses("'width' and 'obj_w' could each be a box's", lambda: csv(f"{root}/other.csv"), BOXES)


def test_no_example_has_only_some_of_its_image_s_boxes(tmp_path):
    rows = f"path,class,{CORNERS},split\na.jpg,cat,2,2,9,9,train\na.jpg,dog,12,2,19,9,val\n"
    root = with_texts(tmp_path, "a.jpg", {"t.csv": rows, "result.json": coco_text("a.jpg", "./a.jpg")})
    refuses("the rows of 'a.jpg' are in several splits", lambda: csv(f"{root}/t.csv"), BOXES)
    refuses("under several ids", lambda: coco(f"{root}/result.json"), BOXES)


@pytest.mark.parametrize("stray", ["images/train/b.txt", "labels/val/b.txt", "labels/b.txt", "labels/train/2/b.txt"])
def test_a_misplaced_label_file_does_not_leave_its_image_without_objects(tmp_path, stray):
    root = tree(tmp_path, "images/train/{a,b}.jpg", "images/val/c.jpg", "labels/train/a.txt", "labels/val/c.txt", stray)
    (root / "data.yaml").write_text("train: images/train\nval: images/val\nnames: [cat]")
    by_patterns = {"image": "images/{split}/{name}.jpg", "boxes": "labels/{split}/{name}.txt"}
    makers = [lambda: yolo(str(root)), lambda: folder(str(root), patterns=by_patterns)]
    for make in makers:
        refuses(f"b.jpg has no .* while {stray} belongs to no image", make, BOXES)
    (root / stray).rename(root / "labels/train/b.txt")
    assert [make().open("train", BOXES).box_counts()[:, 0].tolist() for make in makers] == [[1, 1], [1, 1]]


def test_a_background_image_may_have_the_name_of_another_split_s_image(tmp_path):
    root = tree(tmp_path, "images/{train,test}/1.jpg", "images/train/2.jpg", "labels/train/2.txt", "labels/test/1.txt")
    (root / "data.yaml").write_text("train: images/train\nnames: [cat]")
    assert sorted(yolo(str(root)).open("train", BOXES).box_counts()[:, 0]) == [0, 1]


@pytest.mark.parametrize("stray", ["masks/b.PNG", "masks/b.tif", "mask/b.png"])
def test_a_misplaced_mask_is_not_replaced_by_a_blank_one(tmp_path, stray):
    root = pictures(tmp_path, "images/{a,b}.jpg", "masks/a.png", "depth/b.png", stray)

    def make():
        return folder(str(root), patterns={"image": "images/{name}.jpg", "mask": "masks/{name}.png"}, missing_mask=0)

    refuses(f"while {stray} belongs to no image", make, MASKS)
    (root / stray).unlink()
    assert len(make().open("train", MASKS)) == 2


@pytest.mark.parametrize("wrapper", ["val", "imgs", "images"])
def test_a_folder_around_a_split_s_classes_is_no_class(tmp_path, wrapper):
    found = examples(tree(tmp_path, "train/{cat,dog}/1.jpg", f"val/{wrapper}/{{cat,fox}}/2.jpg"))
    assert found["val"] == [f"val/{wrapper}/cat/2.jpg cat", f"val/{wrapper}/fox/2.jpg fox"]


def test_classes_are_numbered_once(tmp_path):
    root = tree(tmp_path / "yolo", "{train,val}/a.jpg", "{train,val}/a.txt")
    write(root, {"train/classes.txt": b"cat\ndog\n", "val/classes.txt": b"dog\ncat\n"})
    patterns = {"image": "{split}/{name}.jpg", "boxes": "{split}/{name}.txt"}
    refuses("number the classes differently", lambda: folder(str(root), patterns=patterns), BOXES)

    texts = {"both.json": coco_text("a.jpg", "b.jpg", categories=["cat", "Cat"])}
    root = with_texts(
        tmp_path / "coco", "a.jpg b.jpg", texts | {"one.json": coco_text("a.jpg", categories=["cat"] * 2)}
    )
    refuses("the categories 'cat' and 'Cat'", lambda: coco(f"{root}/both.json"), BOXES)
    assert len(coco(f"{root}/one.json").open("train", BOXES)) == 1

    root = with_texts(tmp_path / "labelme", "a.jpg", {"a.json": shapes("a.jpg", "cat")})
    source = labelme(str(root), class_names=["__ignore__", "_background_", "cat"])
    assert source.for_fields(MASKS).class_names == ["_background_", "cat"]


def test_one_labelme_file_does_not_take_over_class_folders(tmp_path):
    root = with_texts(tmp_path, "cat/a.jpg cat/b.jpg dog/c.jpg", {"cat/a.json": shapes("a.jpg", "cat")})
    assert recognized_as(root) == ["folder"]


@pytest.mark.parametrize("odd", [{"imageHeight": [1, 2], "imageWidth": [1, 2]}, {"imagePath": "\ud800.jpg"}])
def test_odd_values_in_labelme_s_files_are_data_errors(tmp_path, odd):
    root = with_texts(tmp_path, "a.jpg", {"b.json": json.dumps(json.loads(shapes("a.jpg", "cat")) | odd)})
    refuses("b.json", lambda: labelme(str(root)), BOXES)


def test_the_advice_for_lists_keeps_their_labels_and_splits(tmp_path):
    texts = {"train.txt": "a.jpg 0\nb.jpg 1\n", "val.txt": "c.jpg 1\n", "classes.txt": "cat\ndog\n"}
    root = with_texts(tmp_path / "lists", "a.jpg b.jpg c.jpg", texts)
    refuses(f"give 'csv:{root}/{{split}}.txt' as data", lambda: folder(str(root)), LABELS)
    assert csv(f"{root}/{{split}}.txt").open("val", LABELS).labels().tolist() == [1]

    table = "filename, cat, dog\na.jpg, 1, 0\nb.jpg, 0, 1\n"
    images = "train/a.jpg train/b.jpg valid/a.jpg valid/b.jpg"
    root = with_texts(tmp_path / "roboflow", images, {"train/_classes.csv": table, "valid/_classes.csv": table})
    refuses(f"give 'csv:{root}/{{split}}/_classes.csv' as data", lambda: folder(str(root)), LABELS, "valid")

    root = with_texts(tmp_path / "lone", "cat/a.jpg dog/b.jpg", {"test.txt": "cat/a.jpg\n"})
    refuses("List the others likewise, in train.txt", lambda: folder(str(root)), LABELS)


def test_from_table_takes_the_parameters_that_its_errors_name(tmp_path):
    root, table = with_texts(tmp_path, "a.jpg b.jpg", {}), {"path": ["a.jpg", "b.jpg"], "species": ["cat", "dog"]}
    refuses("label_column(?s:.*)pass it as a keyword", lambda: ginfeed.from_table(root=root, train=table), LABELS)
    assert ginfeed.from_table(root=root, train=table, label_column="species").class_names == ["cat", "dog"]


def test_a_table_of_boxes_for_images_of_another_size_is_noticed(tmp_path):
    root = with_texts(tmp_path, "a.jpg", {"t.csv": f"path,width,height,class,{CORNERS}\na.jpg,64,48,cat,2,2,9,9\n"})
    with pytest.raises(ginfeed.DataError, match="its annotation is 48 by 64"):
        ginfeed.load("detection.gin", data=f"{root}/t.csv", batch_size=1).batch_at("train", 0)


def test_a_quoted_comma_does_not_make_a_table_disagree_with_its_folders(tmp_path):
    text = 'path,caption,label\ncat/a.jpg,x,cat\ncat/b.jpg,"small, grey",cat\ndog/c.jpg,y,dog\n'
    assert len(examples(with_texts(tmp_path, "cat/a.jpg cat/b.jpg dog/c.jpg", {"all.csv": text}))["train"]) == 3


def test_labelme_s_files_without_shapes_are_not_taken_for_detection(tmp_path):
    root = with_texts(tmp_path, "a.jpg", {"a.json": shapes("a.jpg")})
    refuses("flags are not read", lambda: labelme(str(root)), BOXES)


@pytest.mark.parametrize(
    "paths, line",
    [
        (["{1,2,3}.jpg", "{1,2,3}_manual{A,B}.png"], "1.jpg 1_manualA.png"),
        (
            [
                *("training/images/{21,22}_training.tif", "training/1st_manual/{21,22}_manual1.gif"),
                *("test/images/{01,02}_test.tif", "test/1st_manual/{01,02}_manual1.gif"),
            ],
            "training/images/21_training.tif training/1st_manual/21_manual1.gif",
        ),
    ],
)
def test_advice_pairs_the_true_masks_and_takes_none_for_an_image(tmp_path, paths, line):
    root = pictures(tmp_path, *paths)
    with pytest.raises(ginfeed.DataError) as error:
        examples(root, MASKS)
    readings = [examples(root, MASKS, **each) for each in all_advised(error.value) if "mask" in each["patterns"]]
    assert any(line in each["train"] for each in readings)
    assert not any("manual" in found.split()[0] for each in readings for found in each["train"])
