"""`iterate_torch`: the data sets that a PyTorch trainer loops over, and their place in the stream."""

import dataclasses
import functools
import sys
import threading
import types
import weakref
from collections.abc import Iterator, Mapping
from typing import Any, NoReturn

import torch

from ginfeed import forks
from ginfeed.adapters import lightning_callback, numpy_adapter, torch_tensors
from ginfeed.adapters.batch_iterator import BatchIterator
from ginfeed.adapters.keras_adapter import Batch, converter
from ginfeed.options import StreamOptions
from ginfeed.registry.core.errors import ConfigError
from ginfeed.runtime import frameworks, hosts
from ginfeed.runtime.engine import Engine
from ginfeed.runtime.request import MAX_POSITION, UNSTATED_HOST, Request, checked_int, host_rows
from ginfeed.runtime.split_loader import SplitLoader

STATE_FORMAT = 1
_UNNUMBERED = -1  # a state's epoch, if the trainer never told it

State = dict[str, int | str]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Arguments:
    """Those of `iterate_torch`."""

    engine: Engine
    split: str
    options: StreamOptions
    channels_first: bool
    per_epoch: bool
    device: torch.device | None


def batches(arguments: Arguments) -> "Batches":
    loader, request = arguments.engine.request(arguments.split, arguments.options)
    converter(loader, request)  # what is wrong with the options should show now
    kind = _Evaluation if not loader.training else _Epochs if arguments.per_epoch else Training
    return kind(arguments)


def checked_device(device: Any) -> torch.device | None:
    try:
        checked = None if device is None else torch.device(device)
        is_present = checked is None or checked.type == "meta" or torch.get_device_module(checked).is_available()
    except (RuntimeError, TypeError):
        is_present = False
    if not is_present:
        raise ConfigError(f"PyTorch has no device {device!r} here. Pass one such as 'cuda' that it has, or None.")
    return checked


class Batches(torch.utils.data.IterableDataset):
    """This rank's batches. The rank is looked up as they are read, since trainers start their process group late."""

    def __init__(self, arguments: Arguments) -> None:
        self.arguments = arguments
        self._step = self.opened[1].start
        self._stream: BatchIterator | None = None
        self._lock = threading.Lock()
        self._last_host: tuple[int, int] | None = None
        if hosts.torch_host():
            self._rows()

    def __getstate__(self) -> dict[str, object]:
        """A copy, as for a spawned rank, opens the data again and finds its own rank."""
        state = {**vars(self), "_stream": None, "_last_host": None}
        return {name: value for name, value in state.items() if name not in ("opened", "_lock")}

    def __setstate__(self, state: Mapping[str, object]) -> None:
        frameworks.require("torch")
        vars(self).update(state, _lock=threading.Lock())

    @functools.cached_property
    def opened(self) -> tuple[SplitLoader, Request]:
        return self.arguments.engine.request(self.arguments.split, self.arguments.options)

    def __iter__(self) -> Iterator[Batch]:
        if torch.utils.data.get_worker_info() is not None:
            raise ConfigError(
                "Each DataLoader worker would repeat every batch of iterate_torch, and ginfeed uses all cores already. "
                "Loop over it directly, or use DataLoader(batches, batch_size=None, num_workers=0)."
            )
        self._refuse_prepared_loader()
        return self._loop()

    @property
    def generator(self) -> NoReturn:
        """Accelerate asks for this as it is about to shard a data set."""
        if (accelerate := sys.modules.get("accelerate.state")) and accelerate.is_initialized():
            _refuse_accelerate()
        raise AttributeError("generator")

    def _refuse_prepared_loader(self) -> None:
        accelerate = sys.modules.get("accelerate.state")
        reading = accelerate.GradientState().active_dataloader if accelerate else None
        if getattr(reading, "dataset", None) is self:
            reading.end()  # type: ignore[union-attr]
            _refuse_accelerate()

    def _loop(self) -> Iterator[Batch]:
        """It does nothing until its first batch is asked for: Lightning makes iterators that it never reads."""
        raise NotImplementedError

    def _rows(self) -> range:
        loader, request = self.opened
        self._last_host = hosts.torch_host() or self._last_host  # a rank stays one when its group has ended
        return host_rows(loader.config, *((request.host == UNSTATED_HOST and self._last_host) or request.host))

    def _from(self, step: int) -> BatchIterator:
        self._refuse_prepared_loader()  # a stateful one makes its iterator before Accelerate knows of it
        (loader, request), device = self.opened, self.arguments.device
        as_levels = device is not None and device.type != "cpu" and not request.as_tuple
        request = dataclasses.replace(
            request, start=step, channels_first=self.arguments.channels_first, as_levels=as_levels
        )
        # A bound method would make a cycle, and the stream's threads would outlive this object.
        rows = functools.partial(type(self)._rows, weakref.proxy(self))
        return numpy_adapter.batches(
            loader, request, rows, functools.partial(torch_tensors.converted, loader, request, device)
        )


class _Evaluation(Batches):
    """Each loop is one pass over the split."""

    def __len__(self) -> int:
        loader, request = self.opened
        return loader.evaluation_steps(range(1) if request.pad else self._rows(), request)

    def _loop(self) -> Iterator[Batch]:
        yield from self._from(self._step)


class Training(Batches):
    """Training without end. A new loop goes on where the last one stopped."""

    batch_sampler = None  # Lightning reads it wherever there is a `sampler`

    def __init__(self, arguments: Arguments) -> None:
        super().__init__(arguments)
        self._epoch: int | None = None  # as the trainer counts
        self._taken = self._step % self.epoch_steps  # by the current loop
        self._is_resumed = True
        self.unused = 0  # how many batches the latest loop has given or, under a watcher, the model has not had yet
        self.is_watched = False  # by `lightning_callback`

    @property
    def epoch_steps(self) -> int:
        return max(self.opened[0].steps_per_epoch, 1)

    def __iter__(self) -> Iterator[Batch]:
        if not self.is_watched:
            self.unused = 0
        return super().__iter__()

    def _loop(self) -> Iterator[Batch]:
        while True:
            yield self._next()

    def _next(self) -> Batch:
        """One stream serves all loops, so that none has to wait for its first batch."""
        forks.refuse_child()  # a fork may have copied the lock while it was held
        with self._lock:
            if self._stream is None or self._stream.step != self._step:
                self._stream = self._from(self._step)
            batch = next(self._stream)
            self._step, self._taken = self._step + 1, (self._taken + 1) % self.epoch_steps
            self.unused += 1
        return batch

    @property
    def sampler(self) -> types.SimpleNamespace:
        """Lightning looks here for a `set_epoch`, and so shows that it is the trainer."""
        return types.SimpleNamespace(set_epoch=self._expect_watcher)

    def _expect_watcher(self, epoch: int) -> None:
        # A loader that is made for a later epoch is watched a moment after this.
        has_lightning = {"lightning", "pytorch_lightning"} & sys.modules.keys()
        if epoch == 0 and has_lightning and not (self.is_watched or lightning_callback.is_tuning()):
            raise ConfigError(
                "Lightning runs this loader without ginfeed's callback, so a resumed run would repeat batches. Pass "
                "the loader itself, keep trainer.callbacks whole, and if ginfeed's is missing there, install ginfeed "
                "again with pip. In a loop of your own, call the loader's set_epoch, and not its sampler's."
            )

    def begin_epoch(self, epoch: int, batches_before: int) -> None:
        """Lightning's epochs may be longer or shorter than ours, so they only place a loader that is made anew."""
        if self._epoch is None and self._stream is None and self._step == 0:
            self._step = batches_before
        self._epoch = epoch

    def state_dict(self) -> State:
        """What a checkpoint needs to go on after the last batch that was given. It is the same on every rank."""
        unused = self.unused if self.is_watched else 0
        return {
            "format": STATE_FORMAT,
            "split": self.arguments.split,
            "fingerprint": self.arguments.engine.fingerprint,
            "step": self._step - unused,
            "epoch": _UNNUMBERED if self._epoch is None else self._epoch,
            "step_in_epoch": (self._taken - unused) % self.epoch_steps,
        }

    def check_state(self, state: Mapping[str, object]) -> None:
        """Raises if the config, data or split has changed."""
        if state.get("format") != STATE_FORMAT:
            raise ConfigError(
                f"This state has the format {state.get('format')!r}, not {STATE_FORMAT}. Pass what state_dict() gave "
                "or, if a later ginfeed wrote it, upgrade."
            )
        if state["split"] != (split := self.arguments.split):
            raise ConfigError(f"This state is of the split {state['split']!r}, not '{split}'. Resume with that.")
        self.arguments.engine.expect(str(state["fingerprint"]))

    def load_state_dict(self, state: Mapping[str, object]) -> None:
        """Goes on from a `state_dict`, on any number of ranks. It raises if the config, data or split has changed."""
        self.check_state(state)
        self._step = self.opened[0].checked_step(state["step"])
        self._epoch = checked_int("epoch", state["epoch"], MAX_POSITION, least=_UNNUMBERED)
        self._taken = checked_int("step_in_epoch", state["step_in_epoch"], self.epoch_steps)
        self._is_resumed, self.unused = True, 0


class _Epochs(Training):
    """Training in epochs. Each loop is the next `len` batches or, after a resume, the rest of its epoch."""

    def __init__(self, arguments: Arguments) -> None:
        super().__init__(arguments)
        if not len(self):
            raise ConfigError(
                f"'{arguments.split}' has {len(self.opened[0].selection)} examples, fewer than a batch of "
                f"{arguments.engine.config.batch_size}, so an epoch would have no step. Lower the batch size, or drop "
                "per_epoch."
            )

    def __len__(self) -> int:
        return self.opened[0].steps_per_epoch

    def _loop(self) -> Iterator[Batch]:
        self._taken, self._is_resumed = self._taken if self._is_resumed else 0, False
        for _ in range(self._taken, len(self)):
            yield self._next()

    def begin_epoch(self, epoch: int, batches_before: int) -> None:
        if self._epoch is None and self._stream is None:
            self._step += epoch * len(self)
        elif self._epoch not in (epoch, _UNNUMBERED, None):
            self._taken = 0
        self._epoch = epoch

    def set_epoch(self, epoch: int) -> None:
        """Makes the next loop this epoch, counted from 0. If a resume lies within it, that stands."""
        self._epoch = checked_int("epoch", epoch, MAX_POSITION // len(self.opened[0].selection))
        if not self._is_resumed or self._step // len(self) != self._epoch:
            self._step, self._taken = self._epoch * len(self), 0


def _refuse_accelerate() -> NoReturn:
    raise ConfigError(
        "Accelerate would share out these batches a second time, and lose their place in the stream. Each rank gets "
        "its own rows already, so make no DataLoader and prepare nothing: batches = pipe.iterate_torch(split, "
        "device=accelerator.device) and, for training, accelerator.register_for_checkpointing(batches). In place of "
        "transformers.Trainer, use ginfeed.huggingface.Trainer."
    )
