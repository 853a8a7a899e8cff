"""The package works outside the checkout, however it was installed, and with or without a compiler."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import venv
from pathlib import Path

import pytest
from PIL import Image

from support import ROOT, run_python

NATIVE = "registry/kernels/native"
NO_COMPILER = {"CC": "/no/such/compiler", "CXX": "/no/such/compiler"}

WITHOUT_KERNELS = """
import logging, os, sys
import numpy as np
import ginfeed
from ginfeed.registry.kernels import native

logging.getLogger("ginfeed").addHandler(logging.StreamHandler(sys.stdout))
data = ginfeed.from_arrays(train={"image": np.full([2, 200, 300, 3], (51, 102, 153), np.uint8)})
pipe = ginfeed.load("imagenet_yolo.gin", data=data, batch_size=2)
native.announce()
np.testing.assert_allclose(pipe.batch_at("train", 0)["image"], np.full([2, 224, 224, 3], (0.2, 0.4, 0.6)), atol=1e-5)
native.announce()
os.environ["GINFEED_KERNELS"] = "native"
try:
    native.enabled()
except ginfeed.ConfigError as error:
    print(error)
"""


@pytest.fixture
def checkout(tmp_path):
    ignored = shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__", "*.so")
    return shutil.copytree(ROOT, tmp_path / "checkout", ignore=ignored)


@pytest.fixture
def site(tmp_path):
    """The packages' folder of a new environment, which finds our dependencies without installing them."""
    venv.create(tmp_path / "venv", symlinks=True)
    site = Path(sysconfig.get_path("platlib", "venv", {"platbase": tmp_path / "venv"}))
    (site / "dependencies.pth").write_text("\n".join(path for path in sys.path if path.endswith("-packages")))
    return site


@pytest.fixture
def python(site, tmp_path, monkeypatch):
    monkeypatch.delenv("GINFEED_KERNELS", raising=False)
    return lambda *arguments, env=None: run_python(
        *arguments, cwd=tmp_path, env=env, python=tmp_path / "venv/bin/python"
    )


def install(python, *arguments, env=None):
    python("-m", "pip", "install", "--no-deps", "--no-build-isolation", "--no-compile", *arguments, env=env)


def test_a_git_url_installs_without_a_compiler_and_the_advice_then_builds_the_kernels(checkout, site, python, tmp_path):
    author = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    for command in (["init"], ["add", "."], [*author, "commit", "--no-gpg-sign", "-m", "All"]):
        subprocess.run(["git", *command], cwd=checkout, check=True, capture_output=True)
    # pip keeps the wheel of a named commit, and would install that again.
    commit = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=checkout, text=True).strip()
    url, cache = f"git+{checkout.as_uri()}@{commit}", {"PIP_CACHE_DIR": str(tmp_path / "pip")}
    install(python, url, env=cache | NO_COMPILER)

    logged, refused = python("-c", WITHOUT_KERNELS).splitlines()
    assert logged.startswith("Kernels: tensorflow") and "were not built" in logged
    assert refused.startswith("GINFEED_KERNELS is 'native', but") and "install a C++17 compiler" in refused

    if not shutil.which(sysconfig.get_config_var("CXX").split()[0]):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs a C++17 compiler, such as g++")
    # Optimising takes most of a build's time, and the library of all other tests has been through it.
    hasty = tmp_path / "hasty"
    hasty.write_text(f'#!/bin/sh\nexec {sysconfig.get_config_var("CXX")} "$@" -O0\n')
    hasty.chmod(0o755)
    install(python, url, *re.findall(r"--[\w-]+", logged), env=cache | {"CC": str(hasty), "CXX": str(hasty)})
    shutil.rmtree(checkout)

    (record,) = site.glob("ginfeed-*.dist-info")
    assert "Tag: cp311-abi3-" in (record / "WHEEL").read_text()
    assert {path.name for path in site.iterdir()} == {"dependencies.pth", "ginfeed", record.name}
    for folder, installed in {"pipeline": "", "registry": "registry", "tools": "tools", "gin": "presets"}.items():
        files = [path for path in (ROOT / folder).rglob("*.*") if path.suffix in (".py", ".gin", ".json")]
        assert [f for f in files if not (site / "ginfeed" / installed / f.relative_to(ROOT / folder)).exists()] == []
    script = "from ginfeed.tools import demo; print(demo.__file__); demo.console.run(demo.main)"
    printed = python("-c", script, env={"GINFEED_KERNELS": "native"})
    assert printed.startswith(str(site)) and "@augment.randaugment()" in printed and "images a second" in printed
    assert len(Image.open(tmp_path / "demo.png").getcolors(2**24)) > 1000


def test_an_sdist_holds_all_that_the_kernels_are_built_from(checkout, tmp_path):
    run_python("-c", f"from setuptools import build_meta; build_meta.build_sdist({str(tmp_path)!r})", cwd=checkout)
    with tarfile.open(next(tmp_path.glob("*.tar.gz"))) as sdist:
        names = {name.partition("/")[2] for name in sdist.getnames()}
    assert {"setup.py", *(f"{NATIVE}/{path.name}" for path in (checkout / NATIVE).iterdir())} <= names


@pytest.mark.parametrize("editable", [False, True])
def test_a_build_that_fails_installs_no_library_of_an_earlier_one(editable, checkout, site, python):
    built = f"build/lib.{sysconfig.get_platform()}-{sys.implementation.cache_tag}/ginfeed"
    earlier = checkout / ("" if editable else built) / NATIVE / "_kernels.abi3.so"
    earlier.parent.mkdir(parents=True, exist_ok=True)
    earlier.write_bytes(b"old")
    install(python, *["-e"] * editable, checkout, env=NO_COMPILER)
    assert list(site.glob("ginfeed-*.dist-info")) and not earlier.exists() and not list(site.rglob("*.so"))
