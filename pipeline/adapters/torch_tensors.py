"""Turns a stream of arrays into PyTorch's tensors, which the trainer may keep and change."""

import functools
from collections.abc import Iterator

import numpy as np
import torch

from ginfeed.adapters.device_copy import Copier, Normalization, Sent
from ginfeed.adapters.keras_adapter import Batch
from ginfeed.compiler.image_forms import turned_fields
from ginfeed.registry.core import background
from ginfeed.registry.core.fields import PER_PIXEL, Kind
from ginfeed.runtime.request import Request
from ginfeed.runtime.split_loader import SplitLoader


def converted(
    loader: SplitLoader, request: Request, device: torch.device | None, arrays: Iterator[Batch]
) -> Iterator[Batch]:
    """What takes long is done ahead, on another thread: copying to a device, and widening or turning masks."""
    batches = map(functools.partial(_tensors, loader, request.channels_first), arrays)
    if device is None:
        has_copies = any(loader.kind(name) in PER_PIXEL and loader.kind(name) != "image" for name in loader.plan.fields)
        return background.one_ahead(batches) if has_copies else batches
    copier = Copier(device, _normalizations(loader, request))

    def send(batch: Batch) -> Sent:
        return copier.send(dict(enumerate(batch)) if request.as_tuple else batch)

    def receive(sent: Sent) -> Batch:
        tensors = copier.receive(sent)
        return tuple(tensors.values()) if request.as_tuple else tensors

    return map(receive, background.one_ahead(map(send, batches)))


def _normalizations(loader: SplitLoader, request: Request) -> dict[str, Normalization]:
    shape, dtype = [-1, 1, 1] if request.channels_first else [-1], getattr(torch, loader.config.dtype)
    return {
        name: Normalization(
            np.array(offset, np.float32).reshape(shape), np.array(factor, np.float32).reshape(shape), dtype
        )
        for name, (offset, factor) in loader.rescalings(request).items()
    }


def _tensors(loader: SplitLoader, channels_first: bool, batch: Batch) -> Batch:
    lent: list[np.ndarray] = []
    turned = turned_fields(loader.plan)

    def tensor(rows: np.ndarray, kind: Kind, name: str = "") -> torch.Tensor | list[bytes | str]:
        if rows.dtype == object:  # torch has no strings
            return rows.tolist()
        if channels_first and kind in PER_PIXEL and name not in turned and rows.ndim > 3:
            rows = np.moveaxis(rows, -1, -3)
        is_class = kind in ("label", "mask") and rows.dtype == np.int32  # torch's losses refuse int32
        is_shared = any(np.may_share_memory(rows, other) for other in lent)  # fields that no step parted are one array
        if (kind == "image" or rows.ndim > 3) and not is_class and not is_shared and rows.flags.c_contiguous:
            lent.append(rows)
            rows = np.asarray(_Writable(rows)).view(rows.dtype)
        else:
            rows = np.array(rows, np.int64 if is_class else rows.dtype, order="C")
        if rows.dtype.name == "bfloat16":  # NumPy's is not one that torch knows, but the bits agree
            return torch.from_numpy(rows.view(np.int16)).view(torch.bfloat16)
        return torch.from_numpy(rows)

    if isinstance(batch, dict):
        kinds = {name: "label" if name.endswith(("boxes_label", "input_ids")) else loader.kind(name) for name in batch}
        return {name: tensor(rows, kinds[name], name) for name, rows in batch.items()}
    image, target, weight = batch
    return (
        tensor(image, "image", "image"),
        tensor(target, "label" if weight.ndim == 1 else "mask"),
        tensor(weight, "other"),
    )


class _Writable:
    """Lends a batch's images to torch without a copy. The stream never reads or writes a batch that it has given."""

    def __init__(self, rows: np.ndarray) -> None:
        self._rows = rows  # while this lives, its buffer is not recycled
        self.__array_interface__ = {**rows.__array_interface__, "data": (rows.ctypes.data, False)}
