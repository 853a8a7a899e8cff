import os
import subprocess
import sys

import pytest
from file_support import encoded, write
from process_support import optional

from support import noise

SCRIPT = """
import os, {framework}, ginfeed
pipe = ginfeed.load("segmentation.gin", data=".", batch_size=2, bindings=["CACHE = 'disk'", "NUM_CLASSES = 3"])
batches = iter(pipe.iterate_{framework}("train"))  # and left open at the exit
next(batches), next(batches), list(pipe.iterate_{framework}("train", training=False))
"""


def printed(folder, framework, script=SCRIPT, **variables):
    optional(framework)
    files = {f"train/images/{n}.jpg": encoded(x, "JPEG") for n, x in enumerate(noise(4, 32))}
    write(folder, files | {f"train/masks/{n}.png": encoded(x[..., 0] % 3) for n, x in enumerate(noise(4, 32))})
    env = {name: value for name, value in os.environ.items() if name != "TF_CPP_MIN_LOG_LEVEL"} | variables
    command = [sys.executable, "-c", script.format(framework=framework)]
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


@pytest.mark.parametrize(("framework", "kernels"), [("torch", ""), ("jax", "tensorflow")])
def test_a_correct_run_prints_nothing(tmp_path, framework, kernels):
    assert printed(tmp_path, framework, GINFEED_KERNELS=kernels) == ""


def test_the_users_own_level_wins(tmp_path):
    script = "import ginfeed; ginfeed.load(data='shapes:', batch_size=1).info('train')"
    assert "I0000" in printed(tmp_path, "jax", script, TF_CPP_MIN_LOG_LEVEL="0")
