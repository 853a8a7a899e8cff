"""The package works outside the checkout, however it was installed."""

import shutil
import subprocess

from PIL import Image

from support import ROOT, run_python


def test_a_wheel_built_from_git_has_all_files_under_one_name_and_runs_the_demo(tmp_path):
    checkout, site = tmp_path / "checkout", tmp_path / "site"
    shutil.copytree(ROOT, checkout, ignore=shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__"))
    author = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    for command in (["init"], ["add", "."], [*author, "commit", "--no-gpg-sign", "-m", "All"]):
        subprocess.run(["git", *command], cwd=checkout, check=True, capture_output=True)
    run_python(
        "-m", "pip", "install", "--no-deps", "--no-build-isolation", "--target", site, f"git+{checkout.as_uri()}"
    )
    shutil.rmtree(checkout)

    assert {path.name for path in site.iterdir() if path.suffix != ".dist-info"} == {"bin", "ginfeed"}
    for folder, installed in {"pipeline": "", "registry": "registry", "tools": "tools", "gin": "presets"}.items():
        files = [path for path in (ROOT / folder).rglob("*.*") if path.suffix in (".py", ".gin", ".json")]
        assert [f for f in files if not (site / "ginfeed" / installed / f.relative_to(ROOT / folder)).exists()] == []
    script = "from ginfeed.tools import console, demo; print(demo.__file__); console.run(demo.main)"
    printed = run_python("-c", script, cwd=tmp_path, env={"PYTHONPATH": str(site)})
    assert printed.startswith(str(site)) and "@augment.randaugment()" in printed and "images a second" in printed
    assert len(Image.open(tmp_path / "demo.png").getcolors(2**24)) > 1000
