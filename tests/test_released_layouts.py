"""Each layout that 0.2.0's tests made keeps its splits, classes, rows and fingerprint, unless it was read wrongly."""

import collections
import runpy
import types

import pytest

import ginfeed
from ginfeed.api import engine_of
from support import ROOT

record = types.SimpleNamespace(**runpy.run_path(str(ROOT / "tests/fixtures/0.2.0/record_layouts.py")))
RECORDING = record.read_recording()

# The tests whose layouts 0.2.0 read wrongly, by the start of their names, and how.
CORRECTED = {}


def layouts_by_test():
    found = collections.defaultdict(list)
    for layout in RECORDING["layouts"]:
        name = layout["test"].partition("::")[2].partition("[")[0]
        if layout["read"] and not name.startswith(tuple(CORRECTED)):
            found[name].append(layout)
    return found


@pytest.mark.slow
@pytest.mark.parametrize("layouts", layouts_by_test().values(), ids=layouts_by_test())
def test_a_layout_is_read_as_before(tmp_path, layouts):
    for number, layout in enumerate(layouts):
        root, then = tmp_path / str(number) / "data", layout["read"]
        record.unpack(layout, RECORDING["contents"], root)
        pipe = record.pipeline(layout, root)
        now = record.observe(pipe, root)
        assert now == {key: then[key] for key in now}, layout["test"]
        assert list(now["splits"]) == list(then["splits"]), layout["test"]
        try:
            engine_of(pipe).expect(then["fingerprint"] or pipe.fingerprint)
        except ginfeed.ConfigError as error:
            assert "Crowds are no longer" in str(error), layout["test"]
