"""The benchmark's command and its arithmetic. No speed is asserted, and no peer is installed."""

import re
import sys

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from ginfeed.tools.benchmarks import parallelism, results
from ginfeed.tools.benchmarks.process import Turn
from ginfeed.tools.benchmarks.rows import ROWS
from support import noise, run_python

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="the benchmark reads /proc")


def test_a_ratio_compares_turns_of_the_same_round():
    ours = results.Result(turns=[Turn(images, 1, 2) for images in (100, 400, 900)], starts=[1])
    theirs = results.Result(turns=[Turn(images, 2, 1) for images in (20, 400, 600)], starts=[9, 2, 3], peak_bytes=5e6)
    last = results.table({"ginfeed": ours, "peer": theirs}, ours, markdown=True).splitlines()[-1]
    assert last == "| peer | 200 (10-300) | 3.00 | 2,941 | 3.00 | 5 |"


def test_a_loader_that_does_less_work_is_not_accepted():
    labels = [[128], "int64"]
    assert ROWS["imagenet"].accepts([[[128, 3, 224, 224], "torch.float32"], labels])
    assert not ROWS["imagenet"].accepts([[[128, 224, 224, 3], "uint8"], labels])
    assert not ROWS["imagenet"].accepts([[[128, 192, 192, 3], "float32"], labels])
    assert not ROWS["deeplab"].accepts([[[16, 513, 513, 3], "float32"]])
    mosaics = [[16, 640, 640, 3], "float32"]
    assert ROWS["mosaic"].accepts([mosaics, [[16, 300, 4], "float32"], [[16, 300], "int32"]])
    assert not ROWS["mosaic"].accepts([mosaics, [[16], "int32"]])
    images = [[128, 224, 224, 3], "float32"]
    assert ROWS["imagenet_mixed"].accepts([images, [[128, 10], "float32"]])
    assert not ROWS["imagenet_mixed"].accepts([images, labels])


def test_the_baseline_is_compared_by_its_median_start_and_its_peak():
    ours, baseline = results.Result(starts=[1, 2, 30], peak_bytes=90), results.Result(starts=[5, 4, 6], peak_bytes=100)
    assert re.findall(r"\d\.\d+", results.against_baseline(ours, baseline)) == ["0.40", "0.90"]


@pytest.fixture
def photos(tmp_path):
    (tmp_path / "data/train/cat").mkdir(parents=True)
    for number, pixels in enumerate(noise(4, 32)):
        Image.fromarray(pixels).save(tmp_path / f"data/train/cat/{number}.jpg")
    return tmp_path / "data"


@on_linux
def test_the_command_measures_what_is_installed_says_which_kernels_ran_and_draws_a_chart(photos, tmp_path):
    # An earlier release, which refuses the config.
    (tmp_path / "python").write_text("""#!/bin/sh\nread request\necho '{"raised": "ConfigError", "traceback": ""}'\n""")
    (tmp_path / "python").chmod(0o755)
    options = [f"--cifar={photos}", "--only=ginfeed_tf,published,ffcv", "--rounds=2", "--seconds=0.05", "cifar"]
    out = run_python("-m", "ginfeed.tools.benchmarks.speed", *options, "--baseline=./python", cwd=tmp_path)
    assert re.findall(r"^(\w+) +[1-9][\d,]* \(", out, re.M) == ["ginfeed_tf", "published"]
    assert re.search(r"^ffcv +not installed", out, re.M) and re.search(r"^baseline: .* left out", out, re.M)
    assert "ginfeed_tf: Kernels: tensorflow" in out
    assert len(Image.open(tmp_path / "speed.png").getcolors(1 << 16)) > 2


def test_python_calls_are_counted_on_tensorflows_threads_too():
    def count(rows):
        with parallelism.python_calls() as calls:
            tf.data.Dataset.range(rows).map(through_python, 2).batch(rows).get_single_element()
        return calls["callbacks"]

    through_python = tf.function(lambda number: tf.numpy_function(np.negative, [number], tf.int64), autograph=False)
    assert (count(3), count(50)) == (3, 50)
