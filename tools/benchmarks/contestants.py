"""The loaders that `speed.py` compares, and the virtual environment that each needs."""

import ast
import importlib.util
import subprocess
import sys
import venv
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

OURS, OURS_IN_TORCH, OURS_IN_TENSORFLOW = "ginfeed", "ginfeed_torch", "ginfeed_tf"
BASELINE, FLOOR = "baseline", "floor"

_INSTALLED_MARKER = "installed.txt"
_TORCHVISION = "torch==2.14.1", "torchvision==0.29.1"
_OPENCV = "opencv-python-headless==5.1.0.95"


class Contestant(NamedTuple):
    """A loader to measure."""

    module: str  # in this package, with a function for each row that the loader can run
    requirements: tuple[str, ...] = ()  # none for those that run in ginfeed's own environment
    variables: Mapping[str, str] = {}  # of the environment
    extra: str = "ginfeed"  # a module that it needs there

    def runs(self, row: str) -> bool:
        """Whether it can run a row. This parses its module, whose imports may not be installed here."""
        source = (Path(__file__).parent / f"{self.module.replace('.', '/')}.py").read_text()
        return any(isinstance(node, ast.FunctionDef) and node.name == row for node in ast.parse(source).body)


CONTESTANTS = {
    OURS: Contestant("ours"),
    OURS_IN_TORCH: Contestant("ours_in_torch", extra="torch"),
    OURS_IN_TENSORFLOW: Contestant("ours", variables={"GINFEED_KERNELS": "tensorflow"}),
    BASELINE: Contestant("ours"),  # another installed ginfeed
    "published": Contestant("published"),
    FLOOR: Contestant("floor"),
    "model_garden": Contestant("peers.model_garden", ("tf-models-official==2.20.0",)),
    "torchvision": Contestant("peers.torchvision", _TORCHVISION),
    "torchvision_pillow": Contestant("peers.torchvision_pillow", _TORCHVISION),
    "timm": Contestant("peers.timm", (*_TORCHVISION, "timm==1.0.32")),
    "albumentations": Contestant("peers.albumentations", ("albumentations==2.0.8", _OPENCV, "torch==2.13.0")),
    "dali": Contestant("peers.dali", ("nvidia-dali-cuda120==2.4.0", "numpy")),
    "grain": Contestant("peers.grain", ("grain==0.2.19", _OPENCV)),
    # Loads the system's FFmpeg, such as Debian's ffmpeg.
    "spdl": Contestant("peers.spdl", ("spdl==0.8.0", _OPENCV)),
    # Builds against Debian's pkg-config, libopencv-dev and libturbojpeg0-dev.
    "ffcv": Contestant("peers.ffcv", ("ffcv==1.0.2", "numba==0.68.1", _OPENCV, "pillow", "torch==2.13.0")),
}


def python_of(name: str, environments: Path) -> str | None:
    """The interpreter that runs a contestant, or None if it is not installed."""
    if not CONTESTANTS[name].requirements:
        return sys.executable if importlib.util.find_spec(CONTESTANTS[name].extra) else None
    return str(environments / name / "bin/python") if (environments / name / _INSTALLED_MARKER).exists() else None


def install(name: str, environments: Path) -> None:
    """Makes a peer's virtual environment. If that fails, pip says why, and the peer is left out."""
    folder, requirements = environments / name, CONTESTANTS[name].requirements
    print(f"Installing {name} in {folder}", file=sys.stderr)
    venv.create(folder, symlinks=True, with_pip=True)
    if subprocess.run([folder / "bin/python", "-m", "pip", "install", "--quiet", *requirements]).returncode == 0:
        (folder / _INSTALLED_MARKER).write_text("\n".join(requirements) + "\n")
