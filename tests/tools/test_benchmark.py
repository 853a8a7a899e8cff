"""The benchmark's command and its arithmetic. No speed is asserted, and no peer is installed."""

import re
import sys

import pytest
from PIL import Image

from ginfeed.tools.benchmarks import results
from ginfeed.tools.benchmarks.process import Turn
from ginfeed.tools.benchmarks.rows import ROWS
from support import noise, run_python


def test_a_ratio_compares_turns_of_the_same_round():
    ours = results.Result(turns=[Turn(images, 1, 2) for images in (100, 400, 900)])
    theirs = results.Result(turns=[Turn(images, 2, 1) for images in (20, 400, 600)], peak_bytes=5e6)
    last = results.table({"ginfeed": ours, "peer": theirs}, ours, markdown=True).splitlines()[-1]
    assert last == "| peer | 200 (10-300) | 3.00 | 2,941 | 0.00 | 5 |"


def test_a_loader_that_does_less_work_is_not_accepted():
    labels = [[128], "int64"]
    assert ROWS["imagenet"].accepts([[[128, 3, 224, 224], "torch.float32"], labels])
    assert not ROWS["imagenet"].accepts([[[128, 224, 224, 3], "uint8"], labels])
    assert not ROWS["imagenet"].accepts([[[128, 192, 192, 3], "float32"], labels])
    assert not ROWS["deeplab"].accepts([[[16, 513, 513, 3], "float32"]])


@pytest.mark.skipif(sys.platform != "linux", reason="the benchmark reads /proc")
def test_the_command_measures_what_is_installed_and_draws_a_chart(tmp_path):
    (tmp_path / "data/train/cat").mkdir(parents=True)
    for number, pixels in enumerate(noise(4, 32)):
        Image.fromarray(pixels).save(tmp_path / f"data/train/cat/{number}.jpg")
    options = ["--cifar=data", "--only=published,ffcv", "--rounds=2", "--seconds=0.05", "cifar"]
    out = run_python("-m", "ginfeed.tools.benchmarks.speed", *options, cwd=tmp_path)
    assert re.search(r"^published +[1-9][\d,]* \(", out, re.M) and re.search(r"^ffcv +not installed", out, re.M)
    assert len(Image.open(tmp_path / "speed.png").getcolors(1 << 16)) > 2
