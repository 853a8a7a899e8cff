"""Microseconds of CPU time an image for each built-in augmenter and mixer alone, as a Markdown table.

python -m ginfeed.tools.benchmarks.steps --photos=FOLDER [STEP ...]

The photos, train/CLASS/FILE, are scaled to squares and held in memory. Each time includes writing float32.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from absl import flags
from PIL import Image

import ginfeed
from ginfeed.registry.core import catalog
from ginfeed.tools.support import console

_PHOTOS = flags.DEFINE_string("photos", None, "A folder of photos.", required=True)

_ROWS = {32: 256, 224: 48}  # for each side
_CROP_AND_RESIZE = "Pipeline.train = [@augment.area_crop(), @augment.resize()]\naugment.resize.size = SIDE\n"
_SPECIAL = {
    "none": "",
    "area_crop, resize": _CROP_AND_RESIZE,
    "area_crop, bicubic": _CROP_AND_RESIZE + "augment.resize.method = 'bicubic'",
    "area_crop, antialiased": _CROP_AND_RESIZE + "augment.resize.antialias = True",
    "random_scale, crop_or_pad": "Pipeline.train = [@augment.random_scale(), @augment.crop_or_pad()]\n"
    "augment.crop_or_pad.size = SIDE",
}
# These only arrange other steps or fields, or are timed above.
_LEFT_OUT = {"area_crop", "random_scale", "views", "join_views", "join_frames", "drop_small_boxes", "flatten"}


def main(arguments: Sequence[str]) -> None:
    import tensorflow as tf

    from ginfeed.api import engine_of
    from ginfeed.tools.support import stage_times

    paths = sorted(Path(_PHOTOS.value).glob("train/*/*"))[: min(_ROWS.values())]
    photos = [Image.open(path).convert("RGB") for path in paths]
    images = {side: np.stack([np.asarray(photo.resize((side, side))) for photo in photos]) for side in _ROWS}
    print(f"| Step | {' | '.join(f'{side} px' for side in _ROWS)} |\n|---|{'--:|' * len(_ROWS)}")
    for name, lines in _configs().items():
        if arguments and name not in arguments:
            continue
        times = []
        for side, rows in _ROWS.items():
            data = ginfeed.from_arrays(train={"image": images[side], "label": np.arange(len(photos)) % 10})
            pipe = ginfeed.load(data=data, batch_size=rows, bindings=lines.replace("SIDE", str(side)))
            with tf.device("CPU"):
                _, *stages = stage_times.measure(engine_of(pipe).loader("train", training=True))
            times.append(sum(stage.microseconds for stage in stages))
        print(f"| {name} | {times[0]:,.1f} | {times[1]:,.0f} |", flush=True)


def _configs() -> dict[str, str]:
    """The gin lines for each line of the table. SIDE stands for the image size."""
    configs = dict(_SPECIAL)
    for entry in sorted(catalog.entries().values(), key=lambda entry: entry.name):
        needs_values = any(parameter.default is parameter.empty for parameter in entry.parameters.values())
        if entry.family == "mix":
            configs[entry.short_name] = f"MIX = @{entry.name}()"
        elif entry.family == "augment" and not needs_values and entry.short_name not in _LEFT_OUT:
            before = "@augment.rescale(), " if entry.needs == "0..1" else ""
            configs[entry.short_name] = f"Pipeline.train = [{before}@{entry.name}()]"
    return configs


if __name__ == "__main__":
    console.run(main)
