"""A trainer's own gin file."""

import gin
import pytest

import ginfeed

BASE = "ginfeed.files = ['photos.gin']\nginfeed.data = 'shapes:'\n"


@gin.configurable
def train_model(size=None):
    return size


@pytest.fixture(autouse=True)
def clean_gin():
    yield
    gin.clear_config()


def bound(text, name="IMAGE_SIZE", **options):
    gin.parse_config(BASE + text, **options)
    return ginfeed.current().to_config_dict()[name]


def test_a_macro_takes_effect():
    gin.parse_config(BASE + "SIDE = 24\nIMAGE_SIZE = %SIDE\nBATCH_SIZE = 2\nSTEPS = 1000")
    assert ginfeed.make_input_fn("train")().element_spec["image"].shape == (2, 24, 24, 3)
    assert "IMAGE_SIZE = 24" in ginfeed.current().config_str()
    gin.parse_config("SIDE = 32")
    assert ginfeed.current().to_config_dict().IMAGE_SIZE == 32


@pytest.mark.parametrize("use", ["train_model.size = %IMAGE_SIZE", "SIDES = [%IMAGE_SIZE]\ntrain_model.size = %SIDES"])
def test_a_macro_that_the_trainer_reads_is_its_own(use):
    assert bound(f"IMAGE_SIZE = 24\n{use}") == 224


@pytest.mark.parametrize("name", ["IMAGE_SIZE", "augment.resize.size"])
def test_a_macro_that_only_ginfeeds_bindings_use_takes_effect(name):
    assert bound(f"IMAGE_SIZE = 24\nginfeed.bindings = {{'{name}': %IMAGE_SIZE}}") == 24


def test_a_macro_that_is_set_twice_is_an_error_unless_both_agree():
    assert bound("BATCH_SIZE = 4\nginfeed.batch_size = 4", "BATCH_SIZE") == 4
    with pytest.raises(
        ginfeed.ConfigError, match=r"BATCH_SIZE in your trainer's gin config is 8, and ginfeed.batch_size"
    ):
        bound("BATCH_SIZE = 8\nginfeed.batch_size = 4")


@pytest.mark.parametrize("skip_unknown", [False, True])
@pytest.mark.parametrize(
    "line", ["augment.area_crop.min_area = 0.5", "AUGMENT = [@augment.flip()]", "Pipeline.train = []"]
)
def test_a_step_says_where_it_belongs(line, skip_unknown):
    with pytest.raises(ginfeed.ConfigError, match=r"into ginfeed\.bindings"):
        bound(line, skip_unknown=skip_unknown)
    gin.clear_config()
    lines = [line, "DATA = 'shapes:'"] if "Pipeline" not in line else ["Pipeline.eval = []"]
    gin.parse_config(f"{BASE}ginfeed.bindings = {lines!r}")
    assert lines[0] in ginfeed.current().config_str()


def test_a_file_that_both_read_is_no_mistake(tmp_path):
    (path := tmp_path / "data.gin").write_text(
        "IMAGE_SIZE = 24\nAUGMENT = [@augment.flip()]\naugment.flip.probability = 1"
    )
    assert bound(f"include '{path}'\nginfeed.files = ['photos.gin', '{path}']", skip_unknown=True) == 24


def test_a_preset_says_where_it_belongs_and_the_trainers_own_file_of_that_name_wins(tmp_path, monkeypatch):
    with pytest.raises(ginfeed.ConfigError, match=r"Write ginfeed.files = \['photos.gin'\]"):
        gin.parse_config("include 'photos.gin'")
    (tmp_path / "photos.gin").write_text("train_model.size = 7")
    monkeypatch.setattr(gin.config, "_LOCATION_PREFIXES", ["", str(tmp_path)])
    gin.parse_config("include 'photos.gin'")
    assert train_model() == 7
