"""torchvision's v2 transforms on uint8 tensors, in DataLoader workers."""

import random
from collections.abc import Callable

import torch
from torchvision import io, tv_tensors
from torchvision.transforms import InterpolationMode, v2

from .job import CIFAR, IMAGENET, Batches, Columns, Job, Statistics, to_0_255
from .torch_data import stream
from .torchvision_pillow import dino_views, multi_crop

Transform = Callable[..., torch.Tensor]


def cifar(job: Job) -> Batches:
    return _cifar(job)


def cifar_randaugment(job: Job) -> Batches:
    return _cifar(job, v2.RandAugment(magnitude=30))


def cifar_augmix(job: Job) -> Batches:
    augmix = v2.AugMix(severity=10, alpha=0.5, all_ops=False)
    return _cifar(job, lambda image: torch.stack([image, augmix(image)]))


def imagenet(job: Job) -> Batches:
    return _imagenet(job)


def photos(job: Job) -> Batches:
    """Differs: it ignores EXIF orientations."""
    return _imagenet(job, antialias=True)


def large_photos(job: Job) -> Batches:
    return photos(job)


def imagenet_randaugment(job: Job) -> Batches:
    return _imagenet(job, v2.RandAugment(magnitude=30))


def dino(job: Job) -> Batches:
    normalize = v2.Normalize(*to_0_255(IMAGENET), inplace=True)
    views = dino_views(v2.GaussianBlur(13), v2.RandomSolarize(128, 1), lambda image: normalize(image.float()))
    return multi_crop(job, _read, views)


def simclr(job: Job) -> Batches:
    view = v2.Compose(
        [
            v2.RandomResizedCrop(224, (0.1, 1.0), interpolation=InterpolationMode.BICUBIC, antialias=False),
            v2.RandomHorizontalFlip(),
            v2.RandomApply([v2.ColorJitter(0.8, 0.8, 0.8, 0.2)], 0.8),
            v2.RandomGrayscale(0.2),
            v2.RandomApply([v2.GaussianBlur(23)], 0.5),
            v2.ToDtype(torch.float32, scale=True),
        ]
    )

    def prepare(path: str, label: int) -> tuple[torch.Tensor, int]:
        image = _read(path)
        return torch.cat([view(image), view(image)]), label

    return stream(job, job.labelled(), prepare)


def deeplab(job: Job) -> Batches:
    crop = v2.RandomCrop(513, pad_if_needed=True, fill={tv_tensors.Mask: 255, "others": 128})
    crop_and_flip = v2.Compose([crop, v2.RandomHorizontalFlip()])

    def prepare(image_path: str, mask_path: str) -> tuple[torch.Tensor, torch.Tensor]:
        pair, scale = (_read(image_path), tv_tensors.Mask(io.decode_image(mask_path))), random.randint(2, 8) / 4
        size = [int(side * scale) for side in pair[0].shape[1:]]
        image, mask = crop_and_flip(*(v2.functional.resize(pixels, size, antialias=False) for pixels in pair))
        return image.float(), mask.as_subclass(torch.Tensor).int()

    return stream(job, job.masked(), prepare)


def _read(path: str) -> torch.Tensor:
    return io.decode_image(path, io.ImageReadMode.RGB)


def _cifar(job: Job, *augment: Transform) -> Batches:
    paths, labels = job.labelled()
    steps = [v2.RandomCrop(32, padding=2), v2.RandomHorizontalFlip(), *augment]
    return _normalized(job, ([_read(path) for path in paths], labels), steps, CIFAR)


def _imagenet(job: Job, *augment: Transform, antialias: bool = False) -> Batches:
    steps = [_read, v2.RandomResizedCrop(224, antialias=antialias), v2.RandomHorizontalFlip(), *augment]
    return _normalized(job, job.labelled(), steps, IMAGENET)


def _normalized(job: Job, columns: Columns, steps: list[Transform], statistics: Statistics) -> Batches:
    transform = v2.Compose(steps)
    normalize = v2.Normalize(*to_0_255(statistics), inplace=True)
    return stream(job, columns, lambda image, label: (normalize(transform(image).float()), label))
