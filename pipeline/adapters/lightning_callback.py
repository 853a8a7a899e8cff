"""Keeps the place of `iterate_torch` in Lightning's checkpoints. Every `Trainer` gets it, through an entry point.

Lightning stores loaders' states itself. But it withholds them between epochs and once it has counted a scheduler's
steps, does not look inside a `DataLoader`, and reads ahead in a loader that has no length.
"""

import importlib
import sys
import weakref
from collections.abc import Iterator, Mapping
from typing import Any

from ginfeed.registry.core.errors import ConfigError

# The callbacks whose `fit` has been set up and has not begun to train. Lightning's tuner runs then, without them.
_starting: weakref.WeakSet[object] = weakref.WeakSet()


def is_tuning() -> bool:
    return bool(_starting)


def for_lightning(package: str = "lightning.pytorch") -> object:
    """The callback. It must be of the trainer's own package."""
    return type("GinfeedLoaders", (_Hooks, importlib.import_module(package).Callback), {})(package)


def for_pytorch_lightning() -> object:
    return for_lightning("pytorch_lightning")


class _Hooks:
    """They do nothing, and import nothing, in a job that has no loader of ours."""

    def __init__(self, package: str) -> None:
        self._package = package
        self._stored: list[Mapping[str, Any]] = []  # the states that the next loaders go on from
        self._lacks_states = False  # whether the checkpoint that is resumed has none
        self._batches = 0  # that the model has had

    def __reduce__(self) -> tuple[object, ...]:
        return for_lightning, (self._package,), vars(self)

    def setup(self, trainer: Any, module: object, stage: str) -> None:
        _starting.add(self)

    def teardown(self, trainer: Any, module: object, stage: str) -> None:
        _starting.discard(self)

    def on_save_checkpoint(self, trainer: Any, module: object, checkpoint: dict[str, Any]) -> None:
        if states := [loader.state_dict() for loader in _ours(trainer.train_dataloader)]:
            checkpoint["ginfeed"] = {"loaders": states, "batches": self._batches}

    def on_load_checkpoint(self, trainer: Any, module: object, checkpoint: Mapping[str, Any]) -> None:
        if trainer.state.fn != "fit":
            return
        if "ginfeed" in checkpoint:
            self._stored, self._batches = checkpoint["ginfeed"]["loaders"], checkpoint["ginfeed"]["batches"]
        else:  # 0.2.0 left them to Lightning
            states = checkpoint.get("loops", {}).get("fit_loop", {}).get("state_dict", {}).get("combined_loader", [])
            self._stored = [state for state in states if {"fingerprint", "step_in_epoch"} <= set(state)]
        self._lacks_states = not self._stored and bool(checkpoint.get("global_step"))

    def on_train_start(self, trainer: Any, module: object) -> None:
        _starting.discard(self)
        loaders, stored, self._stored = list(_ours(trainer.train_dataloader)), self._stored, []
        if loaders and stored and len(loaders) != len(stored):
            raise ConfigError(
                f"The checkpoint has the places of {len(stored)} ginfeed loaders, and this run has {len(loaders)}. "
                "Resume with the loaders of that run, or load only its weights."
            )
        for loader in loaders:
            loader.is_watched = True
            if self._lacks_states and not loader.arguments.per_epoch and loader.state_dict()["step"] == 0:
                raise ConfigError(
                    "The checkpoint has no place in the stream, so the loader would repeat its first batches. Pass "
                    f"start_step={trainer.global_step * trainer.accumulate_grad_batches} to iterate_torch."
                )
        self._lacks_states = False
        for loader, state in zip(loaders, stored, strict=False):
            _resume(loader, state)
        self.on_train_epoch_start(trainer, module)  # which a run that is resumed within an epoch skips

    def on_train_epoch_start(self, trainer: Any, module: object) -> None:
        for loader in _ours(trainer.train_dataloader):
            loader.is_watched = True
            loader.begin_epoch(trainer.current_epoch, self._batches)

    def on_train_batch_start(self, trainer: Any, module: object, batch: object, number: int) -> None:
        self._batches += 1
        for loader in _ours(trainer.train_dataloader):
            loader.unused = max(loader.unused - 1, 0)

    def on_train_end(self, trainer: Any, module: object) -> None:
        """Gives back what Lightning has read ahead, for the next loop."""
        for loader in _ours(trainer.train_dataloader):
            if loader.is_watched and loader.unused:
                loader.load_state_dict(loader.state_dict())
            loader.is_watched = False

    def on_exception(self, trainer: Any, module: object, exception: BaseException) -> None:
        _starting.discard(self)
        self.on_train_end(trainer, module)


def _resume(loader: Any, state: Mapping[str, Any]) -> None:
    if not loader.unused:
        loader.load_state_dict(state)
        return
    loader.check_state(state)
    if loader.state_dict()["step"] != state["step"]:
        raise ConfigError(
            "Lightning has read a batch before it resumed this loader, as it does when one has no length. Give it "
            "pipe.iterate_torch(split, per_epoch=True)."
        )


def _ours(loaders: object) -> Iterator[Any]:
    """The training results of `iterate_torch` in a loader, or in lists and dicts of loaders."""
    if not (adapter := sys.modules.get("ginfeed.adapters.torch_adapter")):
        return
    if isinstance(loaders, Mapping | list | tuple):
        for each in loaders.values() if isinstance(loaders, Mapping) else loaders:
            yield from _ours(each)
    elif isinstance(batches := getattr(loaders, "dataset", loaders), adapter.Training):
        yield batches
