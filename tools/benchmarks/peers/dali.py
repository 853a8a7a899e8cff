"""NVIDIA DALI with no GPU. It has no AugMix."""

from collections.abc import Callable

import numpy as np
from nvidia.dali import fn, math, pipeline_def, types
from nvidia.dali.auto_aug import rand_augment
from nvidia.dali.data_node import DataNode

from .job import CIFAR, IMAGENET, Batches, Job, Statistics, to_0_255

Example = tuple[DataNode, DataNode]  # an image, and its label or mask
Source = Callable[[], tuple[np.ndarray, np.ndarray]]  # gives a batch of images and labels

_BILINEAR = {"interp_type": types.INTERP_LINEAR, "antialias": False}


def cifar(job: Job) -> Batches:
    source = _in_memory(job)
    return _stream(job, lambda: _normalized(_cifar(source), CIFAR))


def cifar_randaugment(job: Job) -> Batches:
    source = _in_memory(job)
    return _stream(job, lambda: _normalized(_cifar(source), CIFAR, randaugment_side=32), conditionals=True)


def imagenet(job: Job) -> Batches:
    return _stream(job, lambda: _normalized(_imagenet(job), IMAGENET))


def photos(job: Job) -> Batches:
    return _stream(job, lambda: _normalized(_imagenet(job, as_photos=True), IMAGENET))


def large_photos(job: Job) -> Batches:
    return photos(job)


def imagenet_randaugment(job: Job) -> Batches:
    return _stream(job, lambda: _normalized(_imagenet(job), IMAGENET, randaugment_side=224), conditionals=True)


def simclr(job: Job) -> Batches:
    """Differs: the four colour steps are one linear map, with no clipping between them."""

    def view(image: DataNode) -> DataNode:
        image = fn.random_resized_crop(
            image, size=224, random_area=(0.1, 1.0), interp_type=types.INTERP_CUBIC, antialias=False
        )
        if fn.random.coin_flip(probability=0.8):
            factors = {name: fn.random.uniform(range=(0.2, 1.8)) for name in ("brightness", "contrast", "saturation")}
            image = fn.color_twist(image, hue=fn.random.uniform(range=(-72, 72)), **factors)
        if fn.random.coin_flip(probability=0.2):
            image = fn.saturation(image, saturation=0)
        if fn.random.coin_flip():
            image = fn.gaussian_blur(image, window_size=23, sigma=fn.random.uniform(range=(0.1, 2.0)))
        return fn.crop_mirror_normalize(image, std=255.0, mirror=fn.random.coin_flip())

    def graph() -> Example:
        data, label = _files(*job.labelled())
        image = fn.decoders.image(data, adjust_orientation=False)
        return fn.cat(view(image), view(image), axis=0), label

    return _stream(job, graph, conditionals=True)


def deeplab(job: Job) -> Batches:
    def graph() -> Example:
        image, mask = (_files(paths)[0] for paths in job.masked())
        scale, flips = fn.random.uniform(values=[quarters / 4 for quarters in range(2, 9)]), fn.random.coin_flip()
        size = math.floor(fn.peek_image_shape(image, adjust_orientation=False)[:2] * scale)
        corner = fn.cast((size - 513) * fn.random.uniform(range=(0, 1), shape=2), dtype=types.INT32)

        def resized_and_cropped(data: DataNode, colors: types.DALIImageType, fill: int, **method: object) -> DataNode:
            pixels = fn.decoders.image(data, output_type=colors, adjust_orientation=False)
            return _window(fn.resize(pixels, size=size, **method), corner, 513, fill)

        image = fn.crop_mirror_normalize(resized_and_cropped(image, types.RGB, 128, **_BILINEAR), mirror=flips)
        mask = fn.flip(resized_and_cropped(mask, types.GRAY, 255, interp_type=types.INTERP_NN), horizontal=flips)
        return image, fn.cast(mask, dtype=types.INT32)

    return _stream(job, graph)


def _stream(job: Job, graph: Callable[[], Example], conditionals: bool = False) -> Batches:
    define = pipeline_def(enable_conditionals=conditionals)(graph)
    pipeline = define(batch_size=job.batch_size, num_threads=job.workers, device_id=None)
    while True:
        yield [np.from_dlpack(output.as_tensor()) for output in pipeline.run()]


def _files(paths: list[str], labels: list[int] | None = None, shuffle: bool = True) -> Example:
    """Readers wrap around with no pause. One seed keeps images and masks in step."""
    return fn.readers.file(files=paths, labels=labels, random_shuffle=shuffle, seed=1)


def _window(image: DataNode, corner: DataNode, side: int, fill: int) -> DataNode:
    return fn.slice(image, start=corner, shape=[side, side], axes=[0, 1], out_of_bounds_policy="pad", fill_values=fill)


def _in_memory(job: Job) -> Source:
    paths, labels = job.labelled()
    whole = job._replace(batch_size=len(paths))
    images, classes = map(np.array, next(_stream(whole, lambda: _decoded(paths, labels))))

    def batch() -> tuple[np.ndarray, np.ndarray]:
        rows = np.random.randint(len(images), size=job.batch_size)
        return images[rows], classes[rows]

    return batch


def _cifar(source: Source) -> Example:
    image, label = fn.external_source(source, num_outputs=2, layout=["HWC", ""])
    return _window(image, fn.random.uniform(values=[-2, -1, 0, 1, 2], shape=2, dtype=types.INT32), 32, 0), label


def _decoded(paths: list[str], labels: list[int]) -> Example:
    data, label = _files(paths, labels, shuffle=False)
    return fn.decoders.image(data), label


def _imagenet(job: Job, as_photos: bool = False) -> Example:
    data, label = _files(*job.labelled())
    image = fn.decoders.image_random_crop(data, adjust_orientation=as_photos)
    return fn.resize(image, size=(224, 224), interp_type=types.INTERP_LINEAR, antialias=as_photos), label


def _normalized(example: Example, statistics: Statistics, randaugment_side: int = 0) -> Example:
    """Differs: DALI's RandAugment has 15 operations and a constant fill. The flip comes last, where it is free."""
    image, label = example
    if randaugment_side:
        shift = 100 * randaugment_side // 224
        image = rand_augment.rand_augment(image, 2, 30, interp_type=types.INTERP_NN, max_translate_abs=shift)
    mean, std = to_0_255(statistics)
    return fn.crop_mirror_normalize(image, mean=mean, std=std, mirror=fn.random.coin_flip()), label
