"""A mixture of many folders against one folder of the same files: the rate, and the seconds to the first batch.

python -m ginfeed.tools.benchmarks.mixtures --data=PHOTOS [--folders=64] [--baseline=PYTHON]

The folders hold links to the photos. Each figure is the median of three new processes, which take turns.
"""

import argparse
import pathlib
import statistics
import subprocess
import sys
import tempfile
import time

import ginfeed

_FILES_A_FOLDER, _BATCH_SIZE, _BATCHES = 200, 64, 60


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="A folder with JPEG files.")
    parser.add_argument("--folders", type=int, default=64, help="The number of folders.")
    parser.add_argument("--baseline", help="The Python of an environment that has another release of ginfeed.")
    parser.add_argument("--measure", nargs="+", help="Measure these folders alone, in this process.")
    options = parser.parse_args()
    if options.measure:
        _measure(options.measure)
        return
    with tempfile.TemporaryDirectory() as scratch:
        one, *many = _write_data(pathlib.Path(scratch), pathlib.Path(options.data), options.folders)
        runs = {"one folder": [sys.executable, one], "mixture": [sys.executable, *many]}
        if options.baseline:
            runs["mixture, baseline"] = [options.baseline, *many]
        results: dict[str, list[list[float]]] = {name: [] for name in runs}
        for _ in range(3):
            for name, (python, *folders) in runs.items():
                printed = subprocess.check_output([python, "-P", __file__, "--measure", *folders])
                results[name].append(list(map(float, printed.split())))
    print(f"{'':20}{'first batch, s':>16}{'images/s':>10}")
    for name, figures in results.items():
        seconds, rate = map(statistics.median, zip(*figures, strict=True))
        print(f"{name:20}{seconds:16.1f}{rate:10.0f}")


def _write_data(root: pathlib.Path, data: pathlib.Path, count: int) -> list[str]:
    """Gives the one folder, and then the mixture's. Each of those has two classes of its own."""
    photos = sorted(path for path in data.resolve().rglob("*") if path.suffix.lower() in (".jpg", ".jpeg"))
    for number in range(count * _FILES_A_FOLDER):
        part = number // _FILES_A_FOLDER
        for folder in ("all", f"part{part}"):
            link = root / folder / "train" / f"class {2 * part + number % 2}" / f"{number}.jpg"
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(photos[number % len(photos)])
    return [str(root / name) for name in ("all", *(f"part{part}" for part in range(count)))]


def _measure(folders: list[str]) -> None:
    ginfeed.load(data="shapes:", batch_size=1).info("train")  # starts TensorFlow
    began = time.perf_counter()
    data = {f"part{number}": folder for number, folder in enumerate(folders)} if len(folders) > 1 else folders[0]
    batches = ginfeed.load("photos.gin", data=data, batch_size=_BATCH_SIZE).iterate("train")
    next(batches)
    seconds = time.perf_counter() - began
    for _ in range(5):
        next(batches)
    began = time.perf_counter()
    for _ in range(_BATCHES):
        next(batches)
    print(seconds, _BATCHES * _BATCH_SIZE / (time.perf_counter() - began))


if __name__ == "__main__":
    main()
