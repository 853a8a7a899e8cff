import logging

import pytest
from table_support import tree

from ginfeed.registry.sources.files import csv


@pytest.fixture
def table(tmp_path):
    def opened(text, **parameters):
        name = "t.jsonl" if text.startswith("{") else "t.csv"
        return csv(f"{tree(tmp_path, {name: text, 'a': None, 'b': None, 'c': None})}/{name}", **parameters)

    return opened


@pytest.fixture
def told(caplog):
    caplog.set_level(logging.INFO, "ginfeed")
    return lambda kind: [r.getMessage() for r in caplog.records if hasattr(r, "notice") and r.notice.kind == kind]
