import pytest

import ginfeed
from ginfeed.config.gin_search import presets
from ginfeed.registry.core import catalog
from ginfeed.tools import cli


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    monkeypatch.setattr("ginfeed.registry.sources.records.tfds._builder", lambda *_: pytest.fail("it would download"))

    def printed(*arguments, status=0):
        assert cli.main(arguments) == status
        return capsys.readouterr()[status]

    return printed


def test_list_names_everything_with_summaries_and_defaults(run):
    printed = run("list")
    steps = [f"@{name}()" for name in catalog.entries() if not name.startswith("source.")]
    assert [name for name in (*presets(), *steps, "folder:") if f"\n  {name}\n" not in printed] == []
    assert "  @augment.flip()\n      Mirrors left and right" in printed and "probability=0.5, vertical=False" in printed


def test_list_filters_and_then_tells_more(run):
    printed = run("list", "--match=Block_shuffle")
    assert "block_size = 8  # How many neighbours" in printed and "flip" not in printed
    assert "Did you mean 'flip'" in run("list", "--match=flpi", status=1)


def test_config_prints_gin_that_loads_to_the_fingerprint_that_it_states(run):
    printed = run("config", "cifar10.gin", "mix/mixup.gin", "--data=shapes:", "--seed=3")
    expected = ginfeed.load("cifar10.gin", "mix/mixup.gin", data="shapes:", seed=3).fingerprint
    assert printed.endswith(f"# Fingerprint: {expected}\n") and ginfeed.load(bindings=printed).fingerprint == expected


@pytest.mark.parametrize(
    ("data", "reason"), [("tfds:cifar10", "not prepared"), ("gone", "no data at"), ("folder:gone", "gone")]
)
def test_config_does_without_the_data(run, data, reason):
    printed = run("config", "cifar10.gin", f"--data={data}")
    assert f"DATA = '{data}'" in printed and reason in printed.partition("# Fingerprint: unknown.")[2]
    assert ginfeed.load(bindings=printed, data="shapes:").to_config_dict().augment.pad_crop.padding == 2


def test_config_shows_only_what_differs(run, tmp_path):
    (tmp_path / "saved.gin").write_text(run("config", "cifar10.gin", "--data=shapes:"))
    same = ["config", "cifar10.gin", "--data=shapes:", "--against=saved.gin"]
    assert run(*same).startswith("The configs are the same.\nFingerprint of both: v2-")
    *lines, before, after = run(*same, "--against=mix/cutmix.gin", "--seed=1").splitlines()
    assert lines[:4] == ["- MIX = [@mix.cutmix()]", "+ MIX = []", "- SEED = 0", "+ SEED = 1"]
    assert lines[4:] == ["- mix.cutmix.alpha = 1.0", "- mix.cutmix.per = 'row'"]
    assert before.startswith("- Fingerprint: v2-") and before[1:] != after[1:]
