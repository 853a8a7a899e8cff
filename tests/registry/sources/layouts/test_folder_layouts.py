"""What a folder with no patterns means: it is read rightly, or the message gives bindings that read it."""

import json
import logging
import re

import pytest
from file_support import encoded, photo, write
from folder_support import advised, all_advised, examples, pictures
from record_support import recognized_as

import ginfeed
from ginfeed.config.data_location import locate
from ginfeed.registry.sources.files import folder


def test_splits_inside_images_and_masks_stay_apart(tmp_path):
    assert examples(pictures(tmp_path, "{images,masks}/{train,val}/a.png")) == {
        "train": ["images/train/a.png masks/train/a.png"],
        "val": ["images/val/a.png masks/val/a.png"],
    }


def test_masks_inside_classes_are_no_examples(tmp_path):
    found = examples(pictures(tmp_path, "train/{ill,well}/{images,masks}/a.png"), ("image", "label"))
    assert found == {"train": ["train/ill/images/a.png ill", "train/well/images/a.png well"]}


def test_class_folders_are_not_silently_the_classes_of_masks(tmp_path, caplog):
    examples(
        pictures(tmp_path, "train/{ill,well}/{images,masks}/a.png"), ("image", "mask"), class_names=["skin", "mole"]
    )
    assert caplog.text == ""
    examples(tmp_path, ("image", "mask"))
    assert "taken for the classes ['ill', 'well']" in caplog.text


@pytest.mark.parametrize(
    ("paths", "first"),
    [
        (["images/a.png", "masks/a_mask.png"], "images/a.png masks/a_mask.png"),
        (["{train,val}/{images,labels}/a.png"], "train/images/a.png train/labels/a.png"),
        (["{img,ann}_dir/{training,val}/a.png"], "img_dir/training/a.png ann_dir/training/a.png"),
        (["{train,val}{,annot}/a.png"], "train/a.png trainannot/a.png"),
        (["{train,val}_{images,masks}/a.png"], "train_images/a.png train_masks/a.png"),
        (["{images,masks}/{train,val,x}/a.png"], "images/train/a.png masks/train/a.png"),
        (["data/{train,val}/{images,masks}/a.png"], "data/train/images/a.png data/train/masks/a.png"),
        (["{train,test}/a.jpg", "train_masks/a_mask.gif"], "train/a.jpg train_masks/a_mask.gif"),
        (["{train,test}/1_sat.jpg", "train/1_mask.png"], "train/1_sat.jpg train/1_mask.png"),
        (["Images/img_{1,2}.jpg", "Masks/mask_{1,2}.png"], "Images/img_1.jpg Masks/mask_1.png"),
        (["{xrays,masks}/{a,b}.png"], "xrays/a.png masks/a.png"),
        (["case{1,2}/{image,mask}.png"], "case1/image.png case1/mask.png"),
        (["{ill,well}/a (1){,_mask}.png"], "ill/a (1).png ill/a (1)_mask.png ill"),
        (["train/{ill,well}/{images,labels}/a.png"], "train/ill/images/a.png train/ill/labels/a.png ill"),
        (
            ["leftImg8bit/{train,val}/{x,y}/0_leftImg8bit.png", "gtFine/{train,val}/{x,y}/0_{color,labelIds}.png"],
            "leftImg8bit/train/x/0_leftImg8bit.png gtFine/train/x/0_labelIds.png",
        ),
        (["train/{ill,well}/{xrays,masks}/a.png"], "train/ill/xrays/a.png train/ill/masks/a.png ill"),
        (["train/{ill,well}/{,masks/}a.png"], "train/ill/a.png train/ill/masks/a.png ill"),
        (["{,masks/}a.png"], "a.png masks/a.png"),
        (["{train,val}/{images,depth}/a.png"], "train/images/a.png"),
        (["{cat,dog}/{train,val}/a.jpg"], "cat/train/a.jpg cat"),
        (["images/{train,val}/{cat,dog}/a.jpg"], "images/train/cat/a.jpg cat"),
        (["seg_{train,test}/seg_{train,test}/{hill,sea}/a.jpg"], "seg_train/seg_train/hill/a.jpg hill"),
    ],
)
def test_other_layout_is_refused_with_patterns_that_read_it(tmp_path, paths, first):
    with pytest.raises(ginfeed.DataError) as error:
        examples(pictures(tmp_path, *paths))
    found = examples(tmp_path, **advised(error.value))
    assert found["train"][0] == first
    assert all(name in {"train", "val", "test", "x"} for name in found)


def test_mask_of_another_name_is_named(tmp_path):
    with pytest.raises(ginfeed.DataError, match=r"masks/a_mask\.png looks like the mask of images/a\.png"):
        examples(pictures(tmp_path, "images/a.png", "masks/a_mask.png"))


@pytest.mark.parametrize("paths", [["train/images/{a,b}.jpg", "train/labels/a.txt"], ["images/a.jpg", "objects/a.xml"]])
def test_folder_of_box_files_is_no_class(tmp_path, paths):
    with pytest.raises(ginfeed.DataError) as error:
        examples(pictures(tmp_path, *paths))
    assert folder(str(tmp_path), **advised(error.value)).class_names in (["0"], ["cat"])
    assert examples(tmp_path, ("image",))["train"][0].endswith("images/a.jpg")


def test_advice_has_the_lists_if_only_some_images_have_masks(tmp_path):
    pictures(tmp_path, "JPEGImages/{a,b,c,d,e}.jpg", "Segmentation{Class,Object}/{a,b}.png")
    write(tmp_path, {"Sets/Main/train.txt": b"a\nc\nd", "Sets/Seg/train.txt": b"a", "Sets/Seg/val.txt": b"b"})
    with pytest.raises(ginfeed.DataError) as error:
        examples(tmp_path)
    assert examples(tmp_path, **advised(error.value)) == {
        "train": ["JPEGImages/a.jpg SegmentationClass/a.png"],
        "val": ["JPEGImages/b.jpg SegmentationClass/b.png"],
    }


@pytest.mark.parametrize(
    ("paths", "fields", "first"),
    [
        (["twin{1,2}.{jpg,png}"], ("image", "label"), "twin1.jpg twin1.png"),
        (["{face,mask}/{1,2}.png"], ("image", "label"), "face/1.png mask/1.png"),
        (["images/{cat,dog}/a.jpg"], ("image", "label"), "images/cat/a.jpg cat"),
        (["{ct,mri,masks}/{1,2}.png"], ("image", "label"), "ct/1.png masks/1.png ct"),
        (["photos/{1,2}.jpg", "manual/{1,2}.png"], ("image", "mask"), "photos/1.jpg manual/1.png"),
    ],
)
def test_usual_layout_that_holds_more_is_refused_with_patterns_that_read_it(tmp_path, paths, fields, first):
    with pytest.raises(ginfeed.DataError) as error:
        examples(pictures(tmp_path, *paths), fields)
    assert examples(tmp_path, **advised(error.value))["train"][0] == first


@pytest.mark.parametrize(
    "paths",
    [
        ["{with_mask,without_mask}/{1,2}.png"],
        ["{mask,nomask}/{mask,nomask}_{1,2}.png"],
        ["ann/{1,2}.jpg", "bob/{3,4}.jpg"],
        ["{train,val}/{cat,dog}/a.{jpg,txt}", "README.md", "train.csv"],
        ["fold{1,2}/{cat,dog}/a.jpg"],
        ["train/{images,masks}/a.png", "test/images/a.png", "classes.csv"],
    ],
)
def test_usual_layout_is_read_without_a_warning(tmp_path, caplog, paths):
    found = examples(pictures(tmp_path, *paths))
    assert all(found.values()) and caplog.text == ""


def test_classes_that_look_like_fields_are_read_once_bound(tmp_path):
    with pytest.raises(ginfeed.DataError, match=r"class_names = \['image', 'label'\]"):
        examples(pictures(tmp_path, "{image,label}/a.png"))
    assert examples(tmp_path, class_names=["image", "label"]) == {"train": ["image/a.png image", "label/a.png label"]}


@pytest.mark.parametrize(
    ("paths", "kind"),
    [
        (["{val,validation}/cat/a.jpg"], "similar_splits"),
        (["train/a.jpg", "annotations/boxes.json"], "unread_annotations"),
        (["{ill,well}/{images,masks}/a.png"], "guessed_layout"),
    ],
)
def test_what_is_right_but_surprising_gets_a_warning(tmp_path, caplog, paths, kind):
    examples(pictures(tmp_path, *paths))
    assert [record.notice.kind for record in caplog.records] == [kind]


def test_box_files_beside_unlabelled_images_lead_to_the_patterns_that_read_them(tmp_path, caplog):
    ginfeed.load("photos.gin", data=pictures(tmp_path, "train/a.{png,xml}")).info("train")
    assert "train/a.xml" in caplog.text and "load 'detection.gin'" in caplog.text
    with pytest.raises(ginfeed.DataError) as error:
        ginfeed.load("detection.gin", data=tmp_path).info("train")
    assert folder(str(tmp_path), **advised(error.value)).class_names == ["cat"]


def test_every_file_that_is_left_out_is_reported(tmp_path, caplog):
    caplog.set_level(logging.INFO, "ginfeed")
    pictures(tmp_path, "train/{images,masks,depth}/a.png", "train/images/a.json", "logo.png", "logs/run.log")
    examples(tmp_path, ("image",))
    text = " ".join(record.notice.text for record in caplog.records if record.notice.kind == "unused")
    assert all(name in text for name in ("train/depth/", "train/images/a.json", "logo.png", "logs/", "masks/"))


COCO = {"images": [{"id": 1, "file_name": "a.png"}], "categories": [], "annotations": [{"bbox": [0, 0, 1, 1]}]}


@pytest.mark.parametrize(
    ("paths", "file", "text", "source"),
    [
        (["train/images/a.png", "train/labels/a.txt"], "data.yaml", "train: train/images\nnames: [cat]", "yolo"),
        (["images/a.png"], "result.json", json.dumps(COCO), "coco"),
        (["train/a.png"], "train/metadata.csv", "file_name,label\na.png,cat", "csv"),
        (["train/{0,1}/a.png"], "train/metadata.jsonl", '{"file_name": "0/a.png", "label": "cat"}', "csv"),
        (["train/{cat,dog}/a.png"], "data.yaml", "train: train\nnames: [cat, dog]", "folder"),
        (["{cat,dog}/a.png"], "result.json", '{"accuracy": 1}', "folder"),
    ],
)
def test_bare_folder_goes_to_the_source_that_reads_its_annotations(tmp_path, paths, file, text, source):
    assert recognized_as(write(pictures(tmp_path, *paths), {file: text.encode()})) == [source]
    assert locate(str(tmp_path), "DATA", is_folder_bound=True) == ("folder", str(tmp_path))


@pytest.mark.parametrize("classes", ["gloves,helmets,masks", "gloves,masks", "images,tables,text", "input,target"])
@pytest.mark.parametrize("form", ["PNG", "JPEG"])
def test_classes_with_doubtful_names_are_read_if_their_files_are_photos(tmp_path, caplog, classes, form):
    names = classes.split(",")
    write(tmp_path, {f"{name}/{n}.{form.lower()}": encoded(photo(seed=n), form) for name in names for n in range(2)})
    assert len(examples(tmp_path)["train"]) == 2 * len(names) and not caplog.text


def test_the_parts_of_one_set_are_no_classes(tmp_path):
    with pytest.raises(ginfeed.DataError, match=r"class_names = \['images_001', 'images_002'\]"):
        examples(pictures(tmp_path, "images_00{1,2}/a.png"))
    assert len(examples(tmp_path, ("image",))["train"]) == 2
    assert len(examples(tmp_path, class_names=["images_001", "images_002"])["train"]) == 2


def test_advice_for_images_alone_has_their_lists_and_the_classes_in_their_names(tmp_path):
    write(
        pictures(tmp_path / "food", "images/{pie,soup}/{1,2}.jpg"),
        {"meta/train.txt": b"pie/1", "meta/test.txt": b"soup/2"},
    )
    pictures(tmp_path / "pets", "train/{cat,dog}.1.jpg", "test1/1.jpg")
    for name, expected in {
        "food": {"test": ["images/soup/2.jpg soup"], "train": ["images/pie/1.jpg pie"]},
        "pets": {"train": ["train/cat.1.jpg cat", "train/dog.1.jpg dog"]},
    }.items():
        with pytest.raises(ginfeed.DataError) as error:
            examples(tmp_path / name)
        assert examples(tmp_path / name, **advised(error.value)) == expected


@pytest.mark.parametrize(
    ("paths", "firsts"),
    [
        (
            ["training/images/2{1,2}_training.tif", "training/{1st_manual/21_manual1,mask/21_training_mask}.gif"]
            + ["training/{1st_manual/22_manual1,mask/22_training_mask}.gif"],
            {"images/21_training.tif 1st_manual/21_manual1.gif", "images/21_training.tif mask/21_training_mask.gif"},
        ),
        (
            ["train/{image,label}/{0,1}.png", "train/aug/{image,mask}_0_{17,58}.png"],
            {"image/0.png label/0.png", "aug/image_0_17.png aug/mask_0_17.png"},
        ),
    ],
)
def test_every_set_of_masks_is_shown_with_its_count(tmp_path, paths, firsts):
    with pytest.raises(ginfeed.DataError, match="Several readings fit") as error:
        examples(pictures(tmp_path, *paths), ("image", "mask"))
    found = [
        examples(tmp_path, ("image", "mask"), **each)["train"]
        for each in all_advised(error.value)
        if "mask" in each["patterns"]
    ]
    assert {re.sub(r"train(ing)?/", "", lines[0]) for lines in found} == firsts
    assert str(error.value).count("(images: 2, such files: 2)") == 2


def test_advice_that_would_fail_is_not_given(tmp_path):
    write(pictures(tmp_path, "images/a.png", "labels/a.png"), {"labels/a.png": encoded(photo(5, 5))})
    with pytest.raises(ginfeed.DataError) as error:
        examples(tmp_path)
    assert "'mask'" not in str(error.value)


@pytest.mark.parametrize(
    ("heading", "labels", "source", "warns"),
    [("category", "in out", "folder", False), ("label", "Cat Dog", "folder", False), ("label", "in out", "csv", True)],
)
def test_metadata_replaces_named_classes_only_as_a_label_and_says_so(tmp_path, caplog, heading, labels, source, warns):
    caplog.set_level(logging.INFO, "ginfeed")
    text = "file_name,{}\ncat/a.png,{}\ndog/a.png,{}".format(heading, *labels.split())
    assert recognized_as(write(pictures(tmp_path, "{cat,dog}/a.png"), {"metadata.csv": text.encode()})) == [source]
    assert ("not from the names of folders" in caplog.text) == warns
