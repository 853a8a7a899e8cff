"""Installs the example plugin beside a broken one and two that clash, and uses them all in one new process."""

import json
import shutil

import numpy as np
import pytest

from support import ROOT, run_python

STEP = "import ginfeed\n@ginfeed.augmenter({!r})\ndef step(example, ctx): return example\n"
OTHERS = {
    "aaa_broken": "import acme_steps\n" + STEP.format("broken.half") + STEP.format("tint") + "import no_such_library",
    "left": STEP.format("shade") + STEP.format("left.own"),
    "right": STEP.format("shade") + STEP.format("right.own") + STEP.format("tint"),
    "thief": STEP.format("flip"),
}
USER = """
import contextlib, io, json, logging, sys
logging.getLogger("ginfeed").addHandler(logging.StreamHandler(log := io.StringIO()))
import ginfeed
found = {"early": "acme_steps" in sys.modules or "tensorflow" in sys.modules}
import right  # as a user may, before anything has loaded the plugins

def refusal(*files, **keywords):
    try:
        ginfeed.load(*files, **keywords)
    except ginfeed.ConfigError as error:
        return str(error)

found["batch"] = {name: x.tolist() for name, x in ginfeed.load("acme_stripes.gin").batch_at("train", 0).items()}
for step in ("broken.half", "shade", "tint", "left.own", "right.own", "flip"):
    found[step] = refusal(batch_size=1, bindings=f"Pipeline.train = @augment.{step}()")
found["twice"] = refusal("twice.gin")
found["included"] = refusal(bindings="include 'acme_stripes.gin'")
found["overlay"] = refusal("cifar10.gin", "augment/acme_flip.gin")
found["built in"] = refusal("yolo.gin")
found["by path"] = ginfeed.load(found["built in"].split("(")[1].split(")")[0]).to_config_dict().IMAGE_SIZE
from ginfeed.tools import cli
with contextlib.redirect_stdout(io.StringIO()) as listed:
    cli.main(["list"])
print(json.dumps({**found, "log": log.getvalue(), "list": listed.getvalue()}))
"""


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugins")
    source, site = shutil.copytree(ROOT / "examples/plugin", folder / "source"), folder / "site"
    (source / "acme_steps/presets/augment").mkdir()
    (source / "acme_steps/presets/augment/acme_flip.gin").write_text("AUGMENT = [@acme/augment.flip()]")
    (source / "acme_steps/presets/yolo.gin").write_text("BATCH_SIZE = 3")
    run_python("-m", "pip", "install", "--no-deps", "--no-build-isolation", "--no-index", "--target", site, source)
    shutil.rmtree(source)
    for name, code in OTHERS.items():
        files = {
            f"{name}/__init__.py": code,
            f"{name}/presets/twice.gin": "BATCH_SIZE = 1",
            f"{name}-1.dist-info/METADATA": f"Name: {name}\nVersion: 1\n",
            f"{name}-1.dist-info/entry_points.txt": f"[ginfeed.plugins]\n{name} = {name}\n",
        }
        for path, text in files.items():
            (site / path).parent.mkdir(parents=True, exist_ok=True)
            (site / path).write_text(text)
    return json.loads(run_python("-c", USER, cwd=folder, env={"PYTHONPATH": str(site)}))


def test_installed_plugin_works_from_gin_with_no_import(found):
    images, labels, index = (np.array(found["batch"][name]) for name in ("image", "label", "index"))
    y, x = np.mgrid[:16, :16]
    stripes = [np.where([y, x, x + y][n % 3] // (1 + n // 3 % 4) % 2, 200, 40) for n in index]
    for row, partner in enumerate(np.arange(8) ^ 1):
        # The first column is the row's own and the last its partner's, each dimmed by a share of its own.
        own, other = (
            stripes[n] * images[row, :, at, 0].max() / stripes[n][:, at].max() for n, at in ((row, 0), (partner, -1))
        )
        cuts = [
            cut for cut in range(1, 16) if np.allclose(images[row, ..., 0], np.where(x < cut, own, other), atol=0.03)
        ]
        upright = [(cut * (index[row] % 3 == 1) + (16 - cut) * (index[partner] % 3 == 1)) / 16 for cut in cuts]
        assert labels[row, 1] in upright
    assert labels.shape == (8, 2) and 100 / 255 <= images.max() < 200 / 255
    assert not found["early"] and found["included"] is None


def test_broken_plugin_is_reported_by_name_and_leaves_no_steps(found):
    complaint = "'aaa_broken' (aaa_broken) failed to load, so its steps are missing: ModuleNotFoundError"
    assert all(complaint in found[place] for place in ("log", "list", "broken.half"))
    assert "nothing is registered as" in found["broken.half"] and "broken.half()" not in found["list"]


def test_name_that_two_plugins_claim_is_given_to_neither(found):
    assert "both left.step and right.step" in found["shade"]
    assert "both aaa_broken.step and right.step" in found["tint"]
    assert found["left.own"] is found["right.own"] is None
    assert "of 'left'" in found["twice"] and "and 'right'" in found["twice"]


def test_no_plugin_takes_the_name_of_a_built_in(found):
    assert "thief.step cannot register 'augment.flip': ginfeed.registry.augmenters" in found["log"]
    assert found["flip"] is None
    assert "of 'ginfeed'" in found["built in"] and "and 'acme'" in found["built in"] and found["by path"] == 640


def test_list_shows_what_plugins_bring(found):
    for text in ("acme_stripes.gin", "@augment.acme.dim()", "at_most=0.5", "acme.stripes:", "Darkens every image"):
        assert text in found["list"]


def test_an_overlay_in_a_subfolder_is_shipped_and_found(found):
    assert found["overlay"] is None
