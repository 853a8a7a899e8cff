"""Prints the clips a second that a torchvision DataLoader gives: `python -P THIS FOLDER BATCH_SIZE SECONDS`."""

import os
import random
import sys
import time
from pathlib import Path

import torch
from torchvision.io import decode_image
from torchvision.transforms import v2

_FRAMES, _STRIDE = 16, 4


class Clips(torch.utils.data.Dataset):
    def __init__(self, root: Path) -> None:
        self._videos = [sorted(map(str, folder.iterdir())) for folder in root.glob("*/*")]
        steps = [v2.RandomResizedCrop(224, antialias=False), v2.RandomHorizontalFlip(), v2.ToDtype(torch.float32, True)]
        self._transform = v2.Compose([*steps, v2.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225), True)])

    def __len__(self) -> int:
        return 10**6

    def __getitem__(self, index: int) -> torch.Tensor:
        files = self._videos[index % len(self._videos)]
        start = random.randrange(max(len(files) - (_FRAMES - 1) * _STRIDE, 1))
        chosen = [files[min(start + number * _STRIDE, len(files) - 1)] for number in range(_FRAMES)]
        return self._transform(torch.stack([decode_image(file) for file in chosen]))


def main(root: str, batch_size: str, seconds: str) -> None:
    workers = len(os.sched_getaffinity(0))
    batches = iter(torch.utils.data.DataLoader(Clips(Path(root)), int(batch_size), num_workers=workers))
    for _ in range(2 * workers + 1):
        next(batches)
    began, clips = time.perf_counter(), 0
    while time.perf_counter() - began < float(seconds):
        clips += len(next(batches))
    print(clips / (time.perf_counter() - began))


if __name__ == "__main__":
    main(*sys.argv[1:])
