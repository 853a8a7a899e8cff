"""Reopening large data: the seconds, the memory a record, and the size of the graph.

python -m ginfeed.tools.benchmarks.scale [--thousands=1300] [--baseline=PYTHON]

The folder's classes are links to one folder of files, and the shards are links to one shard. At ten times the
size, a manifest lists each shard ten times. Each figure comes from a new process. Linux only.
"""

import io
import os
import pathlib
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence

from absl import flags
from PIL import Image

import ginfeed
from ginfeed.tools.benchmarks.process import own_memory
from ginfeed.tools.support import console

_THOUSANDS = flags.DEFINE_integer("thousands", 1300, "The smaller size, in thousands of records.", lower_bound=1)
_BINDING = flags.DEFINE_multi_string("binding", [], "A line of gin for --measure.")
_BASELINE = flags.DEFINE_string("baseline", None, "The Python of an environment that has another release of ginfeed.")
_MEASURE = flags.DEFINE_string("measure", None, "Measure this data alone, in this process.")

_PARTS = 1000  # classes, or shards
_PATTERNS = "source.folder.patterns = {'image': '{split}/{class}/{name}.JPEG'}"


def main(arguments: Sequence[str]) -> None:
    if _MEASURE.value:
        _measure(_MEASURE.value)
        return
    print(f"{'':22}{'records':>12}{'seconds':>9}{'bytes a record':>16}{'at the peak':>13}{'graph, MB':>11}")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["GINFEED_CACHE"] = f"{scratch}/cache"
        for name, data in _write_data(pathlib.Path(scratch)).items():
            arguments = [f"--measure={data}", *([f"--binding={_PATTERNS}"] if name.startswith("patterns") else [])]
            for label, python in {name: sys.executable, "  baseline": _BASELINE.value}.items():
                if python:
                    figures = subprocess.check_output([python, "-P", __file__, *arguments], text=True)
                    print(f"{label:22}{figures}", end="", flush=True)


def _write_data(root: pathlib.Path) -> dict[str, str]:
    """Writes the data sets, and returns each one's location by its name in the table."""
    import tensorflow as tf

    from ginfeed.registry.sources.records.pack_manifest import PackManifest

    Image.new("RGB", (1, 1)).save(image := io.BytesIO(), "PNG")
    example = tf.train.Example()
    example.features.feature["image/encoded"].bytes_list.value.append(image.getvalue())
    example.features.feature["image/class/label"].int64_list.value.append(0)
    for name in ("files", "shards", "shards10", "folder/train", "folder10/train"):
        (root / name).mkdir(parents=True)
    with tf.io.TFRecordWriter(f"{root}/shard") as writer:
        for number in range(_THOUSANDS.value):
            writer.write(example.SerializeToString())
            (root / f"files/n00000000_{number:05}.JPEG").write_bytes(image.getvalue())  # named as in ImageNet
    shards = [f"train-{number:05}-of-{_PARTS:05}" for number in range(_PARTS)]
    links = {f"shards/{name}": "shard" for name in shards}
    links |= {f"folder/train/n{number:08}": "files" for number in range(_PARTS)}
    links |= {f"folder10/train/n{number:08}": "files" for number in range(10 * _PARTS)}
    for name, target in links.items():
        (root / name).symlink_to(root / target)
    ten_times = [f"../shards/{name}" for name in shards] * 10
    PackManifest(complete=True, splits={"train": ten_times}).write(f"{root}/shards10")
    for name in ("shards", "shards10"):  # indexes them
        ginfeed.load(data=f"tfrecord:{root / name}", batch_size=1).info("train")
    kinds = {"TFRecords": f"tfrecord:{root}/shards", "folder": f"folder:{root}/folder"}
    kinds["patterns"] = kinds["folder"]
    return kinds | {f"{name}, ten times": f"{data}10" for name, data in kinds.items()}


def _measure(data: str) -> None:
    import tensorflow as tf

    from ginfeed.api import engine_of

    engine = engine_of(pipe := ginfeed.load(data=data, batch_size=256, bindings=_BINDING.value))
    pathlib.Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before, began = own_memory("VmRSS"), time.perf_counter()
    count, _ = len(engine.split("train")), engine.num_classes
    seconds = time.perf_counter() - began
    kept, peak = ((own_memory(kind) - before) / count for kind in ("VmRSS", "VmHWM"))
    next(pipe.iterate("train"))
    dataset = tf.data.experimental.to_variant(pipe.make_input_fn("train")())
    graph_bytes = len(tf.raw_ops.DatasetToGraphV2(input_dataset=dataset).numpy())
    print(f"{count:12,}{seconds:9.2f}{kept:16.0f}{peak:13.0f}{graph_bytes / 1e6:11.1f}")


if __name__ == "__main__":
    console.run(main)
