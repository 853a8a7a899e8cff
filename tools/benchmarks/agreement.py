"""How closely the steps and presets agree with the real timm and torchvision.

python -m ginfeed.tools.benchmarks.agreement --photos=FOLDER [--environments=FOLDER --install]

It downloads one small model from Hugging Face. The folder holds train/CLASS/FILE, and all its splits are evaluated.
"""

import itertools
import json
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
from absl import flags
from PIL import Image

import ginfeed
from ginfeed.registry.core.tensor_types import Example
from ginfeed.tools.benchmarks import contestants
from ginfeed.tools.benchmarks.peers.summaries import SAMPLES, summary
from ginfeed.tools.support import console

_PHOTOS = flags.DEFINE_string("photos", None, "A folder of photos.", required=True)
_ENVIRONMENTS = flags.DEFINE_string("environments", ".peers", "The folder of the peers' virtual environments.")
_INSTALL = flags.DEFINE_bool("install", False, "Install timm and torchvision if they are missing, with pip.")

_BATCH = 64


@ginfeed.augmenter("agreement.size", lazy=True)
def _size(example: Example, ctx: "ginfeed.Context") -> Example:
    return {**example, "size": ctx.size(example)}


def main(arguments: Sequence[str]) -> None:
    environments = Path(_ENVIRONMENTS.value).absolute()
    if _INSTALL.value and not contestants.python_of("timm", environments):
        contestants.install("timm", environments)
    if not (python := contestants.python_of("timm", environments)):
        raise ginfeed.ConfigError(f"timm is not installed in {environments}. Pass --install.")
    pipe = ginfeed.load("pretrained.gin", data=_PHOTOS.value, bindings={"CROP_FRACTION": 0.95})
    evaluated = np.concatenate([batch["image"] for batch in pipe.iterate("all", pad=False)])
    paths = [pipe.describe("all", index) for index in range(len(evaluated))]
    photo = Image.open(paths[0]).convert("RGB")
    images = {"photo": np.asarray(photo), "image": np.asarray(photo.resize((224, 224))), "evaluated": evaluated}
    with tempfile.TemporaryDirectory() as scratch:
        for name, pixels in images.items():
            np.save(Path(scratch, name), pixels)
        Path(scratch, "paths.json").write_text(json.dumps(paths))
        subprocess.run([python, "-m", "peers.references", scratch], cwd=Path(__file__).parent, check=True)
        ops, theirs = json.loads(Path(scratch, "ops.json").read_text()), dict(np.load(Path(scratch, "references.npz")))

    same = np.count_nonzero(np.equal(*theirs["predictions"]))
    print(
        f"pretrained.gin: {same} of {len(paths)} predictions agree, and pixels to {theirs['levels'].mean():.3f} levels"
    )
    print(f"\n{'Levels of difference':32}{'mean':>8}{'most':>6}{'over 1':>9}")
    for title, (step, bindings) in ops.items():
        errors = _errors(images["image"], step, bindings, theirs[title])
        print(f"{title:32}{errors.mean():8.3f}{errors.max():6}{np.mean(errors > 1):9.3%}", flush=True)
    print(f"\nKolmogorov-Smirnov distances. By chance, one in 1,000 is over {1.95 * (2 / SAMPLES) ** 0.5:.3f}.")
    for title, ours in _samples(images["photo"], [name for name in theirs if ".gin" in name]):
        print(f"{title:32}{max(map(_distance, ours.T, theirs[title].T)):8.3f}", flush=True)


def _errors(image: np.ndarray, step: str, bindings: dict[str, object], results: np.ndarray) -> np.ndarray:
    """Of eight rows, each against the nearest of their results, the worst."""
    is_overlay = step.startswith(("timm_", "trivial"))
    name = step.removeprefix("timm_").removesuffix("_wide")
    lines = [f"Pipeline.train = {'%AUGMENT' if is_overlay else f'[@augment.{name}()]'}"]
    lines += [f"augment.{name}.{key} = {value!r}" for key, value in bindings.items()]
    data = ginfeed.from_arrays(train={"image": image[None]})
    pipe = ginfeed.load(*([f"augment/{step}.gin"] if is_overlay else []), data=data, batch_size=8, bindings=lines)
    rows = pipe.batch_at("train", 0)["image"].astype(np.int16)
    return max((min((np.abs(row - result) for result in results), key=np.mean) for row in rows), key=np.mean)


def _samples(photo: np.ndarray, recipes: Sequence[str]) -> Iterator[tuple[str, np.ndarray]]:
    """The summaries of each recipe's images before mixing, then the crops' sizes, and the mixer's weights."""
    data = ginfeed.from_arrays(train={"image": [photo] * 2, "label": [0, 1]})

    def rows(preset: str, lines: list[str], take: Callable[[Example], object], size: int = _BATCH) -> Iterator[object]:
        return map(take, ginfeed.load(preset, data=data, batch_size=size, bindings=lines).iterate("train"))

    def first(parts: Iterator[object], count: int = SAMPLES // _BATCH) -> np.ndarray:
        return np.concatenate(list(map(np.asarray, itertools.islice(parts, count))))

    for title in recipes:
        preset, *view = title.split()

        def summaries(batch: Example, view: list[str] = view) -> object:
            return list(map(summary, batch[view[0]][:, int(view[1])] if view else batch["image"]))

        yield title, first(rows(preset, ["MIX = []"], summaries))
    sized = ["Pipeline.train = [@augment.area_crop(), @augment.agreement.size(), @augment.resize()]"]
    yield "crops", first(rows("pretrained.gin", sized, lambda batch: batch["size"]))
    pairs = ["Pipeline.order = @order.sequential()", "AUGMENT = []"]
    yield "mixing", first(rows("deit.gin", pairs, lambda batch: batch["label"][:1, :1], 2), SAMPLES)


def _distance(ours: np.ndarray, theirs: np.ndarray) -> float:
    # Rounding must not tell apart two values that are common on both sides, such as the saturation of grey.
    ours, theirs = (np.sort(each.astype(float).round(4)) for each in (ours, theirs))
    points = np.concatenate([ours, theirs])
    return float(np.abs(ours.searchsorted(points) / len(ours) - theirs.searchsorted(points) / len(theirs)).max())


if __name__ == "__main__":
    console.run(main)
