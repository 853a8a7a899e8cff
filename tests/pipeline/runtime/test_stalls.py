"""A read that blocks. A named pipe with no writer stands in for a stalled mount."""

import os
import signal

import pytest
from file_support import encoded, write
from process_support import Process, eventually

from support import noise

SCRIPT = """
import os, sys, ginfeed
from ginfeed.registry.core import background
from ginfeed.runtime import stalls
background._SECONDS_BEFORE_WARNING = stalls._SECONDS_A_READ = 1
folder, stalled, cache, when = sys.argv[1:]
pipe = ginfeed.load("cifar10.gin", data=folder, batch_size=4, bindings=[f"CACHE = {cache}"])
pipe.describe("train", 0) if when == "planning" else pipe.info("train")
os.remove(stalled), os.mkfifo(stalled)
for batch in pipe.iterate("train"):
    pass
"""


@pytest.mark.parametrize(
    ("cache", "when"), [("False", "streaming"), ("False", "planning"), ("True", "caching"), ("'disk'", "caching")]
)
def test_a_warning_names_the_file_and_ctrl_c_ends_the_process(tmp_path, cache, when):
    write(tmp_path, {f"train/cat/{n:02}.png": encoded(pixels) for n, pixels in enumerate(noise(40, 32))})
    stalled = tmp_path / "train/cat" / ("00.png" if when == "planning" else "02.png")
    with Process("-c", SCRIPT, tmp_path, stalled, cache, when, env={"GINFEED_CACHE": str(tmp_path / ".cache")}) as job:
        assert "Still waiting for" in job.line_with(str(stalled))
        os.kill(job.popen.pid, signal.SIGINT)
        eventually(lambda: job.popen.poll() is not None)
        assert job.popen.returncode == -signal.SIGINT and "KeyboardInterrupt" in job.output
