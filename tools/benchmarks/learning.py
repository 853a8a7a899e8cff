"""Trains one small network with cifar10.gin's recipe, through ginfeed and through torchvision, and compares them.

python -m ginfeed.tools.benchmarks.learning --cifar=FOLDER

It needs torchvision. The folder holds train/CLASS/FILE and test/CLASS/FILE, of 32 by 32 pixels. For a seed, both runs
start from the same weights and take as many steps. Each is tested through its own loader.
"""

import itertools
import statistics
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
import torchvision
from absl import flags
from torch import nn
from torchvision import transforms

import ginfeed
from ginfeed.tools.support import console

_CIFAR = flags.DEFINE_string("cifar", None, "A folder of CIFAR-sized images.", required=True)
_EPOCHS = flags.DEFINE_integer("epochs", 10, "How long a run trains.", lower_bound=1)
_SEEDS = flags.DEFINE_integer("seeds", 3, "How many runs each loader gets.", lower_bound=1)
_WORKERS = flags.DEFINE_integer("workers", 2, "The DataLoader's workers.", lower_bound=0)

_BATCH_SIZE = 128
_MEAN, _STD = (0.4914, 0.4822, 0.4465), (0.2470, 0.2435, 0.2616)

_Batches = Iterable[tuple[torch.Tensor, torch.Tensor]]


class Loaders(NamedTuple):
    train: _Batches  # endless
    test: _Batches
    steps_per_epoch: int
    num_classes: int


def through_ginfeed(folder: Path, seed: int) -> Loaders:
    pipe = ginfeed.load("cifar10.gin", data=str(folder), batch_size=_BATCH_SIZE, seed=seed)
    train, test = (pipe.iterate_torch(split, channels_first=True) for split in ("train", "test"))
    info = pipe.info("train")
    return Loaders(
        ((batch["image"], batch["label"]) for batch in train),
        ((batch["image"][batch["valid"]], batch["label"][batch["valid"]]) for batch in test),
        info.num_examples // _BATCH_SIZE,
        info.num_classes or 0,
    )


def through_torchvision(folder: Path, seed: int) -> Loaders:
    torch.manual_seed(seed)
    finish = [transforms.ToTensor(), transforms.Normalize(_MEAN, _STD)]
    augment = [transforms.RandomCrop(32, padding=2), transforms.RandomHorizontalFlip()]
    train_set = torchvision.datasets.ImageFolder(folder / "train", transforms.Compose(augment + finish))
    test_set = torchvision.datasets.ImageFolder(folder / "test", transforms.Compose(finish))
    workers = _WORKERS.value
    train = torch.utils.data.DataLoader(
        train_set, _BATCH_SIZE, shuffle=True, drop_last=True, num_workers=workers, persistent_workers=workers > 0
    )
    test = torch.utils.data.DataLoader(test_set, _BATCH_SIZE)
    return Loaders(itertools.chain.from_iterable(itertools.repeat(train)), test, len(train), len(train_set.classes))


def _network(num_classes: int) -> nn.Module:
    layers: list[nn.Module] = []
    for before, after in itertools.pairwise((3, 16, 32, 64)):
        layers += [nn.Conv2d(before, after, 3, padding=1, bias=False), nn.MaxPool2d(2)]
        layers += [nn.BatchNorm2d(after), nn.ReLU()]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(64 * 4 * 4, num_classes))


def _accuracy_after_training(loaders: Loaders, seed: int) -> float:
    torch.manual_seed(seed)
    network, steps = _network(loaders.num_classes), _EPOCHS.value * loaders.steps_per_epoch
    optimizer = torch.optim.SGD(network.parameters(), 0.05, momentum=0.9, weight_decay=5e-4, nesterov=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.05, total_steps=steps)
    for images, labels in itertools.islice(loaders.train, steps):
        optimizer.zero_grad()
        nn.functional.cross_entropy(network(images), labels).backward()
        optimizer.step()
        schedule.step()
    network.eval()
    with torch.no_grad():
        hits = torch.cat([network(images).argmax(1) == labels for images, labels in loaders.test])
    return 100 * hits.float().mean().item()


def main(arguments: Sequence[str]) -> None:
    makers = {"torchvision": through_torchvision, "ginfeed": through_ginfeed}
    accuracies: dict[str, list[float]] = {name: [] for name in makers}
    for seed in range(_SEEDS.value):
        for name, make in makers.items():
            began = time.perf_counter()
            accuracy = _accuracy_after_training(make(Path(_CIFAR.value), seed), seed)
            accuracies[name].append(accuracy)
            print(f"{name:12} seed {seed}: {accuracy:.1f}% in {time.perf_counter() - began:.1f} s", flush=True)
    for name, each in accuracies.items():
        print(f"{name:12} mean:   {statistics.mean(each):.1f}%")


if __name__ == "__main__":
    console.run(main)
