"""`Job`, which tells a contestant what to load, and the types and constants that all contestants share."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol


class Array(Protocol):
    """What a NumPy array and a PyTorch tensor have in common."""

    @property
    def shape(self) -> Sequence[int]: ...

    @property
    def dtype(self) -> object: ...

    def __len__(self) -> int: ...


Batches = Iterator[Sequence[Array]]  # images, then labels, masks, or boxes and their labels
ArraySpec = tuple[list[int], str]  # shape and dtype
Columns = tuple[Sequence[object], Sequence[object]]  # each example's image or path, and its annotation
Statistics = tuple[tuple[float, ...], tuple[float, ...]]

# Means and standard deviations, for pixels in 0..1.
CIFAR: Statistics = (0.4914, 0.4822, 0.4465), (0.2470, 0.2435, 0.2616)
IMAGENET: Statistics = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
MAX_BOXES = 300  # the rows that an example's boxes are padded to, as in yolo.gin


class Job(NamedTuple):
    """The data and the settings for one recipe of the benchmark."""

    folder: str  # holds train/CLASS/FILE, or train/images beside train/masks or train/labels
    scratch: str  # holds packed copies of the folder
    batch_size: int
    workers: int
    start_step: int = 0

    def to_json(self) -> str:
        return json.dumps(self._asdict())

    def labelled(self) -> tuple[list[str], list[int]]:
        """The images' paths and their labels."""
        paths = sorted(Path(self.folder).glob("train/*/*"))
        classes = {name: number for number, name in enumerate(sorted({path.parent.name for path in paths}))}
        return [str(path) for path in paths], [classes[path.parent.name] for path in paths]

    def masked(self) -> tuple[list[str], list[str]]:
        """The images' paths and their masks' paths."""
        return self._files("images"), self._files("masks")

    def boxed(self) -> tuple[list[str], list[str]]:
        """The images' paths and the paths of their YOLO label files."""
        return self._files("images"), self._files("labels")

    def _files(self, kind: str) -> list[str]:
        return sorted(map(str, Path(self.folder).glob(f"train/{kind}/*")))

    @property
    def raw_records(self) -> str:
        return str(Path(self.scratch, "raw_records"))

    @property
    def disk_cache(self) -> str:
        return str(Path(self.scratch, "disk_cache"))


def to_0_255(statistics: Statistics) -> tuple[list[float], list[float]]:
    """The same statistics, for pixels in 0..255."""
    mean, std = ([255 * value for value in values] for values in statistics)
    return mean, std
