"""`iterate_torch`: batches of CPU tensors that the trainer may keep and change."""

import dataclasses
import functools
import threading
import traceback
import types
import weakref
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch

from ginfeed import forks
from ginfeed.adapters import numpy_adapter
from ginfeed.adapters.batch_iterator import BatchIterator
from ginfeed.adapters.keras_adapter import Batch, converter
from ginfeed.compiler.channels_first import turned_fields
from ginfeed.options import StreamOptions
from ginfeed.registry.core.errors import ConfigError
from ginfeed.registry.core.fields import PER_PIXEL, Kind
from ginfeed.runtime import frameworks, hosts
from ginfeed.runtime.engine import Engine
from ginfeed.runtime.request import MAX_POSITION, UNSTATED_HOST, Request, checked_int, host_rows
from ginfeed.runtime.split_loader import SplitLoader

STATE_FORMAT = 1
_UNNUMBERED = -1  # a state's epoch, if the trainer never told it


def batches(engine: Engine, split: str, options: StreamOptions, channels_first: bool, per_epoch: bool) -> "_Batches":
    loader, request = engine.request(split, options)
    converter(loader, request)  # what is wrong with the options should show now
    kind = _Evaluation if not loader.training else _Epochs if per_epoch else _Endless
    return kind(engine, split, options, channels_first)


class _Batches(torch.utils.data.IterableDataset):
    """This rank's batches. The rank is looked up as they are read, since trainers start their process group late."""

    def __init__(self, engine: Engine, split: str, options: StreamOptions, channels_first: bool) -> None:
        self._engine, self._split, self._options, self._channels_first = engine, split, options, channels_first
        self._step = self._opened[1].start
        self._stream: BatchIterator | None = None
        self._lock = threading.Lock()
        self._last_host: tuple[int, int] | None = None
        if hosts.torch_host():
            self._rows()

    def __getstate__(self) -> dict[str, object]:
        """A copy, as for a spawned rank, opens the data again and finds its own rank."""
        state = {**vars(self), "_stream": None, "_last_host": None}
        return {name: value for name, value in state.items() if name not in ("_opened", "_lock")}

    def __setstate__(self, state: Mapping[str, object]) -> None:
        frameworks.require("torch")
        vars(self).update(state, _lock=threading.Lock())

    @functools.cached_property
    def _opened(self) -> tuple[SplitLoader, Request]:
        return self._engine.request(self._split, self._options)

    def __iter__(self) -> Iterator[Batch]:
        if torch.utils.data.get_worker_info() is not None:
            raise ConfigError(
                "Each DataLoader worker would repeat every batch of iterate_torch, and ginfeed uses all cores already. "
                "Loop over it directly, or use DataLoader(batches, batch_size=None, num_workers=0)."
            )
        return self._loop()

    def _loop(self) -> Iterator[Batch]:
        """It does nothing until its first batch is asked for: Lightning makes iterators that it never reads."""
        raise NotImplementedError

    def _rows(self) -> range:
        loader, request = self._opened
        self._last_host = hosts.torch_host() or self._last_host  # a rank stays one when its group has ended
        return host_rows(loader.config, *((request.host == UNSTATED_HOST and self._last_host) or request.host))

    def _from(self, step: int) -> BatchIterator:
        loader, request = self._opened
        tensors = functools.partial(_tensors, loader, self._channels_first)
        # A bound method would make a cycle, and the stream's threads would outlive this object.
        rows = functools.partial(type(self)._rows, weakref.proxy(self))
        request = dataclasses.replace(request, start=step, channels_first=self._channels_first)
        return numpy_adapter.batches(loader, request, rows, lambda x: map(tensors, x))

    def _next(self) -> Batch:
        """One stream serves all loops, so that none has to wait for its first batch."""
        forks.refuse_child()  # a fork may have copied the lock while it was held
        with self._lock:
            if self._stream is None or self._stream.step != self._step:
                self._stream = self._from(self._step)
            batch = next(self._stream)
            self._step += 1
        return batch


class _Endless(_Batches):
    """Training without end. A new loop goes on where the last one stopped."""

    def _loop(self) -> Iterator[Batch]:
        while True:
            yield self._next()


class _Evaluation(_Batches):
    """Each loop is one pass over the split."""

    def __len__(self) -> int:
        loader, request = self._opened
        return loader.evaluation_steps(range(1) if request.pad else self._rows(), request)

    def _loop(self) -> Iterator[Batch]:
        yield from self._from(self._step)


class _Epochs(_Batches):
    """Training in epochs. Each loop is the next `len` batches or, after a resume, the rest of its epoch."""

    def __init__(self, engine: Engine, split: str, options: StreamOptions, channels_first: bool) -> None:
        super().__init__(engine, split, options, channels_first)
        if not len(self):
            raise ConfigError(
                f"'{split}' has {len(self._opened[0].selection)} examples, fewer than a batch of "
                f"{engine.config.batch_size}, so an epoch would have no step. Lower the batch size, or drop per_epoch."
            )
        self._taken = self._step % len(self)  # by the current loop
        self._is_resumed = True
        self._epoch: int | None = None  # as the trainer counts

    def __len__(self) -> int:
        return self._opened[0].steps_per_epoch

    def _loop(self) -> Iterator[Batch]:
        self._taken, self._is_resumed = self._taken if self._is_resumed else 0, False
        for _ in range(self._taken, len(self)):
            batch = self._next()
            self._taken = (self._taken + 1) % len(self)
            yield batch

    @property
    def sampler(self) -> types.SimpleNamespace:
        """Where Lightning looks for a `set_epoch`."""
        return types.SimpleNamespace(set_epoch=self._begin_epoch)

    def _begin_epoch(self, epoch: int) -> None:
        """Lightning's epochs may be longer or shorter than ours, so they only place a loader that is made anew."""
        _make_lightning_load_state()
        if self._epoch is None and self._stream is None:
            self._step += epoch * len(self)
        elif epoch != self._epoch and self._epoch != _UNNUMBERED:
            self._taken = 0
        self._epoch = epoch

    def set_epoch(self, epoch: int) -> None:
        """Makes the next loop this epoch, counted from 0. If a resume lies within it, that stands."""
        self._epoch = checked_int("epoch", epoch, MAX_POSITION // len(self._opened[0].selection))
        if not self._is_resumed or self._step // len(self) != self._epoch:
            self._step, self._taken = self._epoch * len(self), 0

    def state_dict(self) -> dict[str, int | str]:
        """What a checkpoint needs to go on after the last batch that was given. It is the same on every rank."""
        return {
            "format": STATE_FORMAT,
            "split": self._split,
            "fingerprint": self._engine.fingerprint,
            "step": self._step,
            "epoch": _UNNUMBERED if self._epoch is None else self._epoch,
            "step_in_epoch": self._taken,
        }

    def load_state_dict(self, state: Mapping[str, object]) -> None:
        """Goes on from a `state_dict`, on any number of ranks. It raises if the config, data or split has changed."""
        if state.get("format") != STATE_FORMAT:
            raise ConfigError(
                f"This state has the format {state.get('format')!r}, not {STATE_FORMAT}. Pass what state_dict() gave "
                "or, if a later ginfeed wrote it, upgrade."
            )
        if state["split"] != self._split:
            raise ConfigError(f"This state is of the split {state['split']!r}, not '{self._split}'. Resume with that.")
        self._engine.expect(str(state["fingerprint"]))
        self._step = self._opened[0].checked_step(state["step"])
        self._epoch = checked_int("epoch", state["epoch"], MAX_POSITION, least=_UNNUMBERED)
        self._taken, self._is_resumed = checked_int("step_in_epoch", state["step_in_epoch"], len(self)), True


def _make_lightning_load_state() -> None:
    """Lightning withholds a checkpoint's loader states between epochs, and if it has counted a scheduler's steps.

    The resumed epoch would then repeat its first batches, or accept other data. No public hook comes between.
    """
    frames = (frame for frame, _ in traceback.walk_stack(None))
    fitting = (frame for frame in frames if frame.f_globals.get("__name__", "").endswith(".loops.fit_loop"))
    loop: Any = next((frame.f_locals.get("self") for frame in fitting), None)
    if states := getattr(loop, "_combined_loader_states_to_load", None):
        loop._combined_loader_states_to_load = []
        loop._combined_loader._load_state_dicts(states)


def _tensors(loader: SplitLoader, channels_first: bool, batch: Batch) -> Batch:
    lent: list[np.ndarray] = []
    turned = turned_fields(loader.plan)

    def tensor(rows: np.ndarray, kind: Kind, name: str = "") -> torch.Tensor | list[bytes | str]:
        if rows.dtype == object:  # torch has no strings
            return rows.tolist()
        if channels_first and kind in PER_PIXEL and name not in turned:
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
        kinds = {name: "label" if name.endswith("boxes_label") else loader.kind(name) for name in batch}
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
