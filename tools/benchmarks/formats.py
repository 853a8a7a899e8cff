"""Images a second through imagenet.gin from a folder, a mixture and packs, and what guarding for ON_ERROR costs.

python -m ginfeed.tools.benchmarks.formats --photos=FOLDER

The folder holds train/CLASS/FILE. The rows take turns, and each is compared with the first.
"""

import contextlib
import functools
import tempfile
from collections.abc import Sequence
from unittest import mock

from absl import flags

import ginfeed
from ginfeed.tools import cli
from ginfeed.tools.benchmarks import turns
from ginfeed.tools.support import console

_PHOTOS = flags.DEFINE_string("photos", None, "A folder of JPEG photos.", required=True)
_UNGUARDED = "folder, unguarded"
_PACKS = {"TFRecords": [], "raw, at most 256 a side": ["--encoding=raw", "--max_side=256"]}


def main(arguments: Sequence[str]) -> None:
    def load(data: str | dict[str, str], *bindings: str) -> "ginfeed.Pipeline":
        return ginfeed.load("imagenet.gin", data=data, batch_size=64, bindings=bindings)

    with tempfile.TemporaryDirectory() as scratch, mock.patch.dict("os.environ", GINFEED_CACHE=f"{scratch}/cache"):
        pipes = {"folder": load(_PHOTOS.value), "folder, ON_ERROR = 'mask'": load(_PHOTOS.value, "ON_ERROR = 'mask'")}
        pipes[_UNGUARDED] = load(_PHOTOS.value)
        pipes["a mixture of two folders"] = load({"one": _PHOTOS.value, "other": _PHOTOS.value})
        for number, (name, choices) in enumerate(_PACKS.items()):
            out = f"{scratch}/{number}"
            cli.main(["pack", "imagenet.gin", f"--data={_PHOTOS.value}", "--split=train", f"--out={out}", *choices])
            pipes[name] = load(out)
        rows = {name: functools.partial(_rate, pipe, guarded=name != _UNGUARDED) for name, pipe in pipes.items()}
        turns.compare("Images a second", rows)


def _rate(pipe: "ginfeed.Pipeline", guarded: bool) -> float:
    from ginfeed.runtime import rows

    without_fallback = mock.patch.object(rows, "_or_else", lambda first, _: first)
    with contextlib.nullcontext() if guarded else without_fallback:
        return turns.rate_of(len(batch["image"]) for batch in pipe.iterate("train"))


if __name__ == "__main__":
    console.run(main)
