"""Captions: from each kind of source, through `label.caption` and `label.tokenize`."""

import collections
import io
import json
import tarfile

import numpy as np
import pytest
import tensorflow as tf
from annotation_support import coco_document, write_coco
from file_support import encoded, photo, write
from PIL import Image
from step_support import assert_close, op_by_op

import ginfeed
from ginfeed.api import engine_of
from ginfeed.debug import panels, preview
from ginfeed.registry.steps.source import example_at
from ginfeed.tools import cli
from support import noise, through

TEXT = "FIELD_KINDS = {'caption': 'text'}"
CAPTIONS = [["a cat", "ein Kätzchen, grau"], ["007"]]
PNG = encoded(photo())


def captions_of(captions, *lines, count=600):
    lines = TEXT, "Pipeline.labels = [@label.caption()]", *lines
    batch = through("", *lines, count=count, image=noise(len(captions)), caption=captions)
    return collections.Counter(text.decode() for text in batch["caption"])


def test_caption_matches_its_rates():
    counts = captions_of([["a", "b", "c"], ["d"]], "label.caption.drop_rate = 0.1")
    assert counts == pytest.approx({"": 60, "a": 90, "b": 90, "c": 90, "d": 270}, abs=30)


def test_tags_are_shuffled_and_dropped_behind_those_that_are_kept():
    lines = "caption.shuffle_tags = True", "caption.keep_tags = 1", "caption.tag_drop_rate = 0.5"
    counts = captions_of(["sks dog,a ,, b"], *lines, count=800)
    expected = {"sks dog": 200, "sks dog, a": 200, "sks dog, b": 200, "sks dog, a, b": 100, "sks dog, b, a": 100}
    assert counts == pytest.approx(expected, abs=45)


def beside(root, extension="txt", start="train/"):
    files = {f"{start}{n}.{extension}": "\r\n".join(own).encode("utf-8-sig") for n, own in enumerate(CAPTIONS)}
    return str(write(root, files | {f"train/{n}.png": PNG for n in range(2)})), []


def by_pattern(root):
    patterns = {"image": "train/{name}.png", "caption": "texts/{name}.txt"}
    return beside(root, start="texts/")[0], [f"source.folder.patterns = {patterns}"]


def in_metadata(root):
    rows = [json.dumps({"file_name": f"{n}.png", "text": own}) for n, own in enumerate(CAPTIONS)]
    return str(write(root, {"metadata.jsonl": "\n".join(rows).encode(), "0.png": PNG, "1.png": PNG})), []


def in_tar(root):
    with tarfile.open(root / "train-0.tar", "w") as tar:
        for n, own in enumerate(CAPTIONS):
            for name, data in {f"{n}.png": PNG, f"{n}.json": json.dumps({"captions": own}).encode()}.items():
                member = tarfile.TarInfo(name)
                member.size = len(data)
                tar.addfile(member, io.BytesIO(data))
    return f"webdataset:{root}", []


def test_a_caption_is_the_same_in_a_file_and_in_a_tar(tmp_path):
    files = {"0.png": PNG, "0.txt": "one\u2028line\r\n".encode("utf-8-sig")}
    write(tmp_path / "folder", files)
    with tarfile.open(tmp_path / "train.tar", "w") as tar:
        for name in files:
            tar.add(tmp_path / "folder" / name, name)
    for data in (tmp_path / "folder", tmp_path / "train.tar"):
        split = engine_of(ginfeed.load("clip.gin", data=data)).split("train")
        assert list(filter(None, example_at(split, tf.constant(0))["caption"].numpy())) == ["one\u2028line".encode()]


def in_coco(root):
    notes = [{"image_id": 10 + 10 * n, "caption": text} for n, own in enumerate(CAPTIONS) for text in own]
    document = {"images": coco_document()["images"][1:], "annotations": notes}
    write_coco(root, document, "annotations/captions_train2017.json", "train2017")
    return f"coco:{root}", ["source.coco.annotations = 'captions'"]


def in_a_pack(root):
    assert not cli.main(["pack", "clip.gin", f"--data={beside(root / 'in')[0]}", f"--out={root / 'out'}"])
    return str(root / "out"), []


SOURCES = {
    "beside": beside,
    ".caption": lambda root: beside(root, "caption"),
    "pattern": by_pattern,
    "metadata": in_metadata,
    "webdataset": in_tar,
    "coco": in_coco,
    "pack": in_a_pack,
    "arrays": lambda _: (ginfeed.from_arrays(train={"image": noise(2), "caption": CAPTIONS}), []),
    "dataset": lambda _: (ginfeed.from_dataset(train=[{"image": photo(), "caption": own} for own in CAPTIONS]), []),
}


@pytest.mark.parametrize("name", SOURCES)
def test_each_source_gives_all_choices(tmp_path, name):
    data, lines = SOURCES[name](tmp_path)
    split = engine_of(ginfeed.load("clip.gin", data=data, bindings=lines)).split("train")
    found = [example_at(split, tf.constant(n))["caption"].numpy() for n in range(len(split))]
    assert sorted([text.decode() for text in own if text] for own in found) == sorted(CAPTIONS)


def test_captions_are_in_the_fingerprint_and_a_missing_one_is_named(tmp_path):
    data = beside(tmp_path)[0]
    before = ginfeed.load("clip.gin", data=data).fingerprint
    (tmp_path / "train/1.txt").write_text("\ufeff008", "utf-8")
    assert ginfeed.load("clip.gin", data=data).fingerprint != before
    (tmp_path / "train/1.txt").unlink()
    with pytest.raises(ginfeed.DataError, match=r"1\.png has no caption"):
        ginfeed.load("clip.gin", data=data).info("train")
    (tmp_path / "train/1.txt").touch()
    assert sorted(op_by_op(ginfeed.load("clip.gin", data=data), [0, 1])["caption"])[0] == b""


def test_clip_evaluates_as_openclip_and_a_preview_shows_the_first_caption(tmp_path):
    data = {"one": ginfeed.from_arrays(test={"image": [PNG], "caption": [["a cat", "a pet"]]})}
    data["two"] = ginfeed.from_arrays(test={"image": [PNG], "caption": ["a dog"]})
    pipe = ginfeed.load("clip.gin", data=data, batch_size=2, bindings=["IMAGE_SIZE = 12"])
    rows = preview.BatchRows.of(engine_of(pipe), "test", 0, 2, None)
    levels = np.asarray(photo().resize((16, 12), Image.Resampling.BICUBIC))[:, 2:14]
    expected = (levels / 255 - [0.48145466, 0.4578275, 0.40821073]) / [0.26862954, 0.26130258, 0.27577711]
    assert_close(rows.examples[0]["image"], expected, atol=0.016)  # one level
    assert [panels.panels([row], rows.legend)[0].caption for row in rows.examples] == [["a cat"], ["a dog"]]


def save_tokenizer(folder, words="a b c", pad="<end>"):
    tokenizers, transformers = pytest.importorskip("tokenizers"), pytest.importorskip("transformers")
    vocabulary = {word: number for number, word in enumerate(["<start>", "?", "<end>", *words.split()])}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "?"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    ends = [("<start>", 0), ("<end>", 2)]
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing("<start> $A <end>", special_tokens=ends)
    wrapped = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token=pad)
    wrapped.save_pretrained(folder)
    return wrapped


def test_tokenize_matches_transformers(tmp_path):
    texts, reference = ["a b", "", "c é a b c a b"], save_tokenizer(tmp_path)
    lines = TEXT, "Pipeline.labels = [@label.tokenize()]", f"tokenize.tokenizer = '{tmp_path}/tokenizer.json'"
    batch = through("", *lines, "tokenize.length = 6", image=noise(3), caption=texts)
    expected = reference(texts, padding="max_length", truncation=True, max_length=6)
    assert batch["input_ids"].tolist() == expected["input_ids"] and batch["input_ids"][2, -1] == 2
    assert batch["attention_mask"].tolist() == expected["attention_mask"]


def test_the_fingerprint_has_the_tokenizers_content_and_not_its_path(tmp_path):
    def load(name, *lines, **options):
        save_tokenizer(tmp_path / name, **options)
        data = ginfeed.from_arrays(train={"image": noise(1), "caption": ["a"]})
        return ginfeed.load("clip.gin", data=data, bindings=[f"TOKENIZER = '{tmp_path / name}'", *lines])

    assert load("one").fingerprint == load("copy").fingerprint != load("other", words="b a c").fingerprint
    with pytest.raises(ginfeed.ConfigError, match=r"Bind label\.tokenize\.pad_id"):
        load("bare", pad=None).info("train")
    assert op_by_op(load("bare", "label.tokenize.pad_id = 9", pad=None), [0])["input_ids"][0, :4].tolist() == [
        0,
        3,
        2,
        9,
    ]
