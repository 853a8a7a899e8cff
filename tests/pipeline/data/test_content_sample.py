"""The fingerprint covers the bytes of some files."""

import io
import shutil
import tarfile

import numpy as np
import pytest
from file_support import npy, write

import ginfeed


def fingerprint(data):
    return ginfeed.load(data=str(data), batch_size=1).fingerprint


def image(last_value):
    pixels = np.zeros([100, 100, 3], np.uint8)
    pixels[-1] = last_value  # past the start of the file, which a tar's index covers
    return npy(pixels)


def folder(root, value):
    return write(root, {f"train/a/{n}.npy": image(value) for n in range(40)})


def table(root, value):
    rows = "".join(f"train/a/{n}.npy,a\n" for n in range(40))
    return write(folder(root, value), {"t.csv": f"path,label\n{rows}".encode()}) / "t.csv"


def tar(root, value):
    root.mkdir(exist_ok=True)
    with tarfile.open(root / "train.tar", "w") as archive:
        for name, content in [
            (f"{n}.{suffix}", x) for n in range(40) for suffix, x in [("npy", image(value)), ("cls", b"0")]
        ]:
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return root / "train.tar"


@pytest.mark.parametrize("make", [folder, table, tar])
def test_files_that_are_rewritten_at_their_size_change_the_fingerprint_and_a_copy_does_not(tmp_path, make):
    data = make(tmp_path / "data", 1)
    before = fingerprint(data)
    shutil.copytree(tmp_path / "data", tmp_path / "copy")
    assert fingerprint(str(data).replace("/data", "/copy")) == before and before.startswith("v2-")
    assert fingerprint(make(tmp_path / "data", 2)) != before
