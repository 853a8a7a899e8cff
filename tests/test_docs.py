"""The docs' examples run, and their reference is complete and current. MkDocs checks their links, in `make lint`."""

import re
import runpy

import pytest

import ginfeed
from ginfeed.config import settings
from ginfeed.config.gin_search import PRESETS
from ginfeed.registry.core import catalog
from ginfeed.tools.cli import SUBCOMMANDS
from support import ROOT, run_python

OUTSIDE_THE_SITE = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md"]
PAGES = [*OUTSIDE_THE_SITE, *sorted((ROOT / "docs").glob("*.md"))]
RUNNER = """
import pathlib, runpy
# The tutorial goes first, since it makes the folder of photos that the README reads.
for path in sorted(pathlib.Path().glob("page_*.py"), key=lambda path: (path.stem != "page_tutorial", path)):
    runpy.run_path(str(path), run_name="__main__")
    print(path.stem)
"""


def program_of(page):
    """A page's Python blocks. The tutorial's commands run between them, in the same process to save its start."""
    parts = ["import shlex", "from ginfeed.tools import cli"]
    for language, text in re.findall(r"^```(python|sh)\n(.*?)^```", page.read_text("utf-8"), re.S | re.M):
        if language == "python":
            parts.append(text)
        elif page.name == "tutorial.md":
            parts.append(f"assert not cli.main(shlex.split({text!r})[1:])")
    return "\n".join(parts)


@pytest.mark.slow
def test_every_python_example_runs(tmp_path):
    for page in PAGES:
        (tmp_path / f"page_{page.stem}.py").write_text(program_of(page), "utf-8")
    assert run_python("-c", RUNNER, cwd=tmp_path).count("page_") == len(PAGES)


@pytest.mark.parametrize("page", OUTSIDE_THE_SITE, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text("utf-8")):
        target = page.parent / (path or page.name)
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


def test_the_generated_pages_are_current():
    pages = runpy.run_path(str(ROOT / "docs/generate.py"))["pages"]()
    assert [name for name, text in pages.items() if read(name) != text] == [], "Run: make docs"


def test_every_built_in_has_a_docstring():
    assert [e.name for e in catalog.entries().values() if e.is_built_in and not e.function.__doc__] == []


def test_the_reference_has_every_public_name():
    assert set(ginfeed.__all__) <= set(re.findall(r"^### `(?:@ginfeed\.)?(\w+)", read("api.md"), re.M))


def test_the_reference_has_every_preset():
    names = {path.relative_to(PRESETS).as_posix() for path in PRESETS.rglob("*.gin")}
    assert names == set(re.findall(r"^### `(.*)`", read("presets.md"), re.M))


def test_the_reference_has_every_macro_and_list():
    names = {binding.key for binding in settings._defaults()}
    names.update(re.findall(r"^([A-Z_]+) =", read("presets.md"), re.M))
    assert names <= set(re.findall(r"`([\w.]+)`", read("macros.md")))


def test_the_reference_has_every_command():
    assert set(SUBCOMMANDS) <= set(re.findall(r"^## (\w+)$", read("commands.md"), re.M))


def read(name):
    return (ROOT / "docs" / name).read_text("utf-8")
