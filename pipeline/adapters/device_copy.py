"""Copies batches to an accelerator on a stream of their own. It needs no TensorFlow, so any GPU can test it."""

import collections
import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

Tensors = dict[Any, Any]  # by field. Text is a list, and stays where it is

_SLOTS = 2  # one is filled while the other's copy is under way


class Normalization(NamedTuple):
    """What turns a field's uint8 into the batch's values: `(levels - offset) * factor`, and zeros if not `valid`."""

    offset: np.ndarray  # shaped to broadcast over the channels
    factor: np.ndarray
    dtype: torch.dtype


class Sent(NamedTuple):
    """A batch on its way."""

    tensors: Tensors
    arrived: Any  # the event that follows its copy, if that is asynchronous


@dataclasses.dataclass
class _Slot:
    """Pinned memory for one batch."""

    buffers: dict[Any, torch.Tensor] = dataclasses.field(default_factory=dict)
    copied: Any = None  # the event after which they may be filled again


class Copier:
    """One thread calls `send`, ahead of the trainer. The trainer's calls `receive`, and makes the copier."""

    def __init__(self, device: torch.device, normalizations: Mapping[str, Normalization]) -> None:
        self._backend = backend_of(device)
        if self._backend and device.index is None:  # each thread has a current device of its own
            device = torch.device(device.type, self._backend.current_device())
        self._device, self._normalizations = device, normalizations
        self._stream: Any = self._backend.Stream(device) if self._backend else None
        self._slots = collections.deque(_Slot() for _ in range(_SLOTS))
        self._constants: dict[str, list[torch.Tensor]] = {}

    def send(self, batch: Tensors) -> Sent:
        tensors = {name: rows for name, rows in batch.items() if isinstance(rows, torch.Tensor)}
        if not self._backend:
            return Sent(batch | self._normalized({name: x.to(self._device) for name, x in tensors.items()}), None)
        self._slots.rotate()
        slot = self._slots[0]
        if slot.copied:
            slot.copied.synchronize()
        with self._backend.device(self._device), self._backend.stream(self._stream):
            moved = {name: to_device(_staged(slot, name, rows), self._device) for name, rows in tensors.items()}
            slot.copied = self._stream.record_event()
            return Sent(batch | self._normalized(moved), self._stream.record_event())

    def receive(self, sent: Sent) -> Tensors:
        """The trainer's stream waits for the copy. Its thread does not."""
        if self._backend:
            stream = self._backend.current_stream(self._device)
            stream.wait_event(sent.arrived)
            for rows in sent.tensors.values():
                if isinstance(rows, torch.Tensor):
                    rows.record_stream(stream)  # or its memory could go to the next copy while the trainer reads it
        return sent.tensors

    def _normalized(self, batch: Tensors) -> Tensors:
        for name, normalization in self._normalizations.items():
            if name not in self._constants:
                self._constants[name] = [torch.tensor(each, device=self._device) for each in normalization[:2]]
            offset, factor = self._constants[name]
            is_blank = ~batch["valid"].reshape(-1, *[1] * (batch[name].ndim - 1))
            batch[name] = (batch[name] - offset).mul_(factor).masked_fill_(is_blank, 0).to(normalization.dtype)
        return batch


def backend_of(device: torch.device) -> Any:
    """The module of a device that has streams, such as `torch.cuda`, or else None."""
    return torch.get_device_module(device) if device.type in ("cuda", "xpu") else None


def pinned_like(rows: torch.Tensor) -> torch.Tensor:
    return torch.empty(rows.shape, dtype=rows.dtype, device="cpu", pin_memory=True)


def to_device(pinned: torch.Tensor, device: torch.device) -> torch.Tensor:
    return pinned.to(device, non_blocking=True)


def _staged(slot: _Slot, name: object, rows: torch.Tensor) -> torch.Tensor:
    if name not in slot.buffers or slot.buffers[name].shape != rows.shape:
        slot.buffers[name] = pinned_like(rows)
    return slot.buffers[name].copy_(rows)
