import itertools
import json

import gin
import hypothesis
import hypothesis.strategies as st
import ml_collections
import numpy as np
import pytest

import ginfeed
from ginfeed.api import engine_of
from ginfeed.config.resolver import Resolver
from support import arrays, assert_same, run_python


@ginfeed.augmenter("test.anything")
def anything(example, ctx, *, value=None):
    return example


def load(*files, **keywords):
    return ginfeed.load(*files, **{"data": "shapes:", **keywords})


def values(*files, **keywords):
    return load(*files, **keywords).to_config_dict()


def write(folder, name, text):
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder / name


def test_later_files_win_then_bindings_then_keywords(tmp_path):
    mine = write(tmp_path, "mine.gin", "BATCH_SIZE = 2\nSEED = 2\nIMAGE_SIZE = 2")
    config = values("imagenet.gin", mine, bindings=["BATCH_SIZE = 3", "SEED = 3"], batch_size=4)
    assert (config.BATCH_SIZE, config.SEED, config.augment.resize.size) == (4, 3, 2)


def test_includes_find_siblings_and_presets(tmp_path):
    write(tmp_path, "base.gin", "include 'cifar10.gin'\nPAD = 1\naugment.pad_crop.padding = %PAD")
    assert values(write(tmp_path, "mine.gin", "include 'base.gin'\nPAD = 3")).augment.pad_crop.padding == 3


@pytest.mark.slow
def test_a_scope_has_its_own_parameters():
    lines = ["AUGMENT = @up/augment.flip()", "up/augment.flip.vertical = True", "flip.probability = 1"]
    pipe = load(
        "cifar10.gin", data=arrays(), bindings=[*lines, "pad_crop.padding = 0", "NORMALIZE = []"], batch_size=10
    )
    train, test = pipe.batch_at("train", 0), pipe.batch_at("test", 0)
    np.testing.assert_array_equal(train["image"], test["image"][train["index"], ::-1, ::-1])


@pytest.mark.parametrize("kind", [dict, ml_collections.ConfigDict])
def test_a_mapping_binds_as_gin_lines_do(kind):
    mapping = kind({"IMAGE_SIZE": (20, 30), "augment": {"area_crop": {"min_area": np.float64(0.5)}}})
    lines = ["IMAGE_SIZE = [20, 30]", "augment.area_crop.min_area = 0.5"]
    assert load("imagenet.gin", bindings=mapping).fingerprint == load("imagenet.gin", bindings=lines).fingerprint


@pytest.mark.slow
def test_saved_configs_read_back_as_the_same_pipeline(tmp_path):
    lines = [
        "IMAGE_SIZE = 16",
        "AUGMENT = [@a/augment.flip()]",
        "a/augment.flip.vertical = True",
        "source.shapes.size = 20",
    ]
    pipe = load("imagenet.gin", bindings=lines, seed=3, batch_size=4)
    from_text = ginfeed.load(write(tmp_path, "saved.gin", pipe.config_str()))
    from_dict = ginfeed.load(bindings=pipe.to_config_dict())
    assert from_text.config_str() == pipe.config_str()
    assert from_text.fingerprint == from_dict.fingerprint == pipe.fingerprint
    assert isinstance(pipe.to_config_dict(), ml_collections.FrozenConfigDict)
    assert_same(from_dict.batch_at("train", 9), pipe.batch_at("train", 9))


def test_a_config_dict_keeps_the_scopes_of_nested_steps():
    lines = ["INNER = [@augment.rotate()]", "a/maybe.steps = %INNER", "maybe.steps = [@augment.shear_x()]"]
    pipe = load("cifar10.gin", bindings=[*lines, "AUGMENT = [@a/maybe(), @b/maybe(), @c/maybe()]"])
    assert ginfeed.load(bindings=pipe.to_config_dict()).fingerprint == pipe.fingerprint


LITERALS = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False)
    | st.text().filter(lambda t: not t.startswith(("@", "%"))),
    lambda inner: (
        st.lists(inner, max_size=3) | st.tuples(inner) | st.dictionaries(st.text("ab", max_size=2), inner, max_size=2)
    ),
    max_leaves=6,
)


@hypothesis.given(LITERALS)
def test_any_literal_survives_config_str(value):
    bindings = {"AUGMENT": ["@augment.test.anything()"], "augment.test.anything.value": value}
    again = ginfeed.load(bindings=load("cifar10.gin", bindings=bindings).config_str())
    assert engine_of(again).config.values["augment.test.anything.value"] == value


@hypothesis.given(st.text("AUGMENT=@%[](){}:,./'\"\\#\n\t 1-eflip\0é", max_size=20))
@hypothesis.settings(max_examples=300)
def test_any_text_is_read_or_refused_as_a_config_error(text):
    try:
        assert load("cifar10.gin", bindings=text).config_str()
    except ginfeed.ConfigError as error:
        assert "bindings:" in str(error)


def test_the_fingerprint_follows_what_decides_the_stream():
    base = load("cifar10.gin").fingerprint
    assert base == "v2-49b485fac9ae821cb6864940"
    same = ["ON_ERROR = 'mask'", "CACHE = False", "augment.flip.probability = 0.5"]
    assert {load("cifar10.gin", bindings=line).fingerprint for line in same} == {base}
    other = ["SEED = 1", "BATCH_SIZE = 4", "DTYPE = 'float16'", "flip.probability = 0.4", "source.shapes.size = 33"]
    assert len({base, *(load("cifar10.gin", bindings=line).fingerprint for line in other)}) == 6
    with pytest.raises(ginfeed.ConfigError, match="fingerprint is"):
        load("cifar10.gin", seed=1).iterate("train", expect_fingerprint=base)


def test_a_file_with_a_bom_and_crlf_reads_as_a_clean_one(tmp_path):
    text = "include 'cifar10.gin'\n# größer\nAUGMENT = [\n  @b/augment.flip(),  # again\n]\nSEED = \\\n 4"
    saved = write(tmp_path, "saved.gin", b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    assert load(saved).config_str() == load(write(tmp_path, "clean.gin", text)).config_str()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("AUGMENT = [@augment.flpi()]", "Did you mean 'augment.flip'"),
        ("augment.pad_crop.paddin = 1", "Did you mean 'padding'"),
        ("augment.pad_corp.padding = 1", "Did you mean 'augment.pad_crop'"),
        ("Pipeline.trian = []", "Did you mean 'train'"),
        ("secnod/augment.flip.vertical = True\nAUGMENT = @second/augment.flip()", "Did you mean 'second'"),
        ("BATCH_SIEZ = 4", "Did you mean 'BATCH_SIZE'"),
        ("SEED = %BATCH_SIEZ", "Did you mean 'BATCH_SIZE'"),
        ("AUGMNET = [@augment.randaugment()]", "Did you mean 'AUGMENT'"),
        ("augment.randaugment.layers = 1", "has no @augment.randaugment"),
        ("include 'cifar1.gin'", "Did you mean 'cifar10.gin'"),
        ("augment.pad_crop.padding = '2'", "must be a whole number"),
        ("augment.flip.probability = 2", "from 0 to 1"),
        ("augment.normalize.mean = (123.7, 116.3, 103.5)", "from 0 to 1"),
        ("BATCH_SIZE = 0", "must be a whole number from 1"),
        ("DTYPE = 'bfloat'", "Did you mean 'bfloat16'"),
        ("AUGMENT = [%AUGMENT]", "cycle: AUGMENT -> AUGMENT"),
        ("include 'mine.gin'", "cycle"),
        ("MIX = @augment.flip()", "cannot stand in Pipeline.mix"),
        ("import no_such_module", "cannot import"),
        ("SEED 4", "this is not gin"),
        ("DATA = 'tdfs:mnist'", "Did you mean 'tfds'"),
    ],
)
def test_a_mistake_names_its_line_and_the_remedy(tmp_path, line, message):
    with pytest.raises(ginfeed.ConfigError) as caught:
        ginfeed.load(write(tmp_path, "mine.gin", f"include 'cifar10.gin'\n\n{line}\n"))
    assert "mine.gin:3" in str(caught.value) and message in str(caught.value)


def test_the_combined_line_leaves_out_what_an_overlay_overrode():
    with pytest.raises(ginfeed.ConfigError, match=r"AUGMENT = \[@augment.augmix\(\), @augment.color_jitter\(\)\]"):
        load("cifar10.gin", "augment/augmix.gin", "augment/color_jitter.gin")


def test_two_overlays_on_one_slot_are_refused_with_the_combined_line(tmp_path):
    other = write(tmp_path, "other.gin", "AUGMENT = [@up/augment.flip()]")
    combined = "AUGMENT = [@augment.randaugment(), @up/augment.flip()]"
    with pytest.raises(ginfeed.ConfigError) as caught:
        load("cifar10.gin", "augment/randaugment.gin", other)
    assert combined in str(caught.value)
    assert combined in load("cifar10.gin", "augment/randaugment.gin", other, bindings=combined).config_str()


@pytest.mark.parametrize(
    ("split", "options", "message"),
    [
        ("trian", {}, "Did you mean 'train'"),
        ("train[:0]", {"training": True}, "is empty"),
        ("train[:50%]", {}, "training=True or training=False"),
        ("test[:11]", {}, "no place in a split of 10"),
        ("test[1:2:3]", {}, "is no split"),
        ("train", {"host_index": 0, "host_count": 3}, "3 hosts cannot share a batch of 8 equally. Use 6 or 9"),
        ("train", {"host_index": 2, "host_count": 2}, "host_index must be"),
        ("train", {"host_count": 2}, "both host_index and host_count"),
        ("train", {"start_stpe": 1}, "Did you mean 'start_step'"),
        ("train", {"start_step": -1}, "start_step must be"),
    ],
)
def test_a_bad_request_is_refused_before_the_first_batch(split, options, message):
    with pytest.raises(ginfeed.Error, match=message):
        load(data=arrays(), batch_size=8).iterate(split, **options)


@pytest.mark.slow
def test_two_pipelines_coexist_and_leave_gins_state_alone():
    before = gin.config_str()
    first, second = (load("imagenet.gin", bindings={"IMAGE_SIZE": side}, batch_size=2) for side in (8, 12))
    streams = zip(second.iterate("train"), first.iterate("train"), strict=True)
    assert [batch["image"].shape[1] for batch in next(streams)] == [12, 8]
    assert gin.config_str() == before
    with pytest.raises(AttributeError, match="immutable"):
        first.seed = 1


@pytest.mark.slow
def test_a_trainers_own_finalized_gin_config_is_unharmed():
    script = '''
import gin

@gin.configurable
def normalize(mean=None): return mean
@gin.configurable
def Pipeline(train=None): return train

gin.constant("mine.DATA", "my data")
gin.parse_config("BATCH_SIZE = 99\\nnormalize.mean = %BATCH_SIZE\\nPipeline.train = %DATA")
gin.finalize()
import ginfeed
with gin.unlock_config():
    gin.parse_config("""
ginfeed.files = ['cifar10.gin']
ginfeed.bindings = ['augment.normalize.mean = 0.5']
ginfeed.data = 'shapes:'
ginfeed.batch_size = 4
ginfeed.seed = %BATCH_SIZE
""")
batch = next(iter(ginfeed.make_input_fn("train")()))
assert ginfeed.current() is ginfeed.current() and gin.config_is_locked()
print(normalize(), Pipeline(), batch["image"].shape, ginfeed.current().to_config_dict().SEED)
'''
    assert run_python("-c", script).strip() == "99 my data (4, 32, 32, 3) 99"


@pytest.mark.parametrize("text", ["%SEED", "@augment.flip()", "'%SEED'", "''@x()''", "'%SEED", "100%"])
def test_text_that_looks_like_a_macro_or_a_step_survives_a_config_dict(text):
    pipe = load(batch_size=1, bindings=["Pipeline.train = [@test.anything()]", f"test.anything.value = [{text!r}]"])
    for saved in pipe.to_config_dict(), json.loads(pipe.to_config_dict().to_json()):
        assert list(engine_of(load(bindings=saved)).config.steps["train"][0].arguments["value"]) == [text]


def test_includes_that_double_are_refused_and_single_ones_load(tmp_path):
    def chain(times):
        for number in range(28):
            write(tmp_path, f"{number}.gin", f"include '{number + 1}.gin'\n" * times)
        return load(write(tmp_path, "28.gin", "BATCH_SIZE = 7").with_name("0.gin"))

    with pytest.raises(ginfeed.ConfigError, match=r"more than 1,000 files.*Include each file once"):
        chain(2)
    assert chain(1).to_config_dict().BATCH_SIZE == 7


@pytest.mark.parametrize(("leaf", "limit"), [("'a'", "1,000,000 values"), ("@augment.flip()", "2,000 steps")])
def test_macros_that_expand_too_far_are_refused_without_expanding_them(leaf, limit, monkeypatch):
    calls, resolve = itertools.count(), Resolver._resolve
    monkeypatch.setattr(Resolver, "_resolve", lambda *arguments: (next(calls), resolve(*arguments))[1])
    lines = [f"M0 = [{leaf}]", *(f"M{n + 1} = [%M{n}, %M{n}]" for n in range(40)), "Pipeline.train = %M40"]
    with pytest.raises(ginfeed.ConfigError, match=limit):
        ginfeed.load(batch_size=1, bindings=lines)
    assert next(calls) < 20_000
