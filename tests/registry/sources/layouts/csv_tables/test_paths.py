"""Where a row's file is."""

import re

import pytest
from file_support import encoded, photo, write
from table_support import tree, values

import ginfeed
from ginfeed.registry.sources.files import csv


@pytest.mark.parametrize(("cell", "file"), [("a", "set/train_images/a.png"), ("set/train/a.png", "set/train/a.png")])
def test_the_template_that_is_advised_finds_the_files(tmp_path, cell, file):
    location = tree(tmp_path, {"set/t.csv": f"path,label\n{cell},x", file: None}) + "/set/t.csv"
    write(tmp_path, {file: encoded(photo())})
    with pytest.raises(ginfeed.DataError) as error:
        values(csv(location), "label")
    template = re.search(r"path_template = '(.*?)'", str(error.value))[1]
    write(tmp_path, [file])
    assert values(csv(location, path_template=template), "label") == {file: 0}
