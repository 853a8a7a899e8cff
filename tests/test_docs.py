"""The docs' examples run, and their links and lists are complete."""

import re

import pytest

from ginfeed.gin_files import preset_names
from ginfeed.registry import catalog
from support import ROOT, run_python

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
RUNNER = """
import pathlib, runpy
for path in sorted(pathlib.Path().glob("page_*.py")):
    runpy.run_path(str(path), run_name="__main__")
    print(path.stem)
"""


def test_every_python_example_runs(tmp_path):
    for page in PAGES:
        blocks = re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.S | re.M)
        (tmp_path / f"page_{page.stem}.py").write_text("\n".join(blocks), "utf-8")
    assert run_python("-c", RUNNER, cwd=tmp_path).count("page_") == len(PAGES)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([\w./]+)(?:#([\w-]+))?\)", page.read_text("utf-8")):
        assert (target := page.parent / path).exists()
        assert not anchor or f"# {anchor.replace('-', ' ')}\n" in target.read_text("utf-8").lower()


def test_every_preset_and_built_in_step_is_named():
    text = "".join(page.read_text("utf-8") for page in PAGES)
    built_in = [e.short_name for e in catalog.entries().values() if e.function.__module__.startswith("ginfeed.")]
    assert [name for name in (*preset_names(), *built_in) if not re.search(rf"[`.]{name}[`:(]", text)] == []
