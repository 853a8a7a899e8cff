"""`check_step`, for the authors of steps: the checks that every built-in step passes."""

import functools
import io
import itertools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from PIL import Image

from ginfeed import api
from ginfeed.compiler import implicit_steps, mixing, row_metadata
from ginfeed.compiler.step_runner import StepRunner
from ginfeed.registry.core import catalog
from ginfeed.registry.core.entry import Entry
from ginfeed.registry.core.errors import ConfigError, Error, UnfixedSizeError, suggest
from ginfeed.registry.geometry.lazy_image import at_once
from ginfeed.registry.sources.arrays import from_arrays
from ginfeed.registry.steps.source import Source
from ginfeed.registry.steps.step import Step
from ginfeed.runtime.split_loader import SplitLoader

__all__ = ["check_step"]

_Batch = Mapping[str, np.ndarray]

_PHASES = {"decode": "decode", "augment": "train", "label": "labels", "mix": "mix"}
_STEP = 2  # with the default data, the first epoch ends inside it
_OTHER_SEEDS = 32  # so many, because a step may change only a few rows


def check_step(
    step: str | Callable[..., object],
    *gin_files: str | os.PathLike[str],
    data: str | os.PathLike[str] | Source | None = None,
    bindings: str | Sequence[str] = (),
) -> None:
    """Tests a decoder, augmenter, label transform or mixer. An AssertionError says which promise it breaks.

    Args:
        step: The registered function, or its name in gin, such as 'augment.acme.dim'.
        *gin_files: A config that holds the step. Without one, it is checked on its own.
        data: As for `load`, with a split `train`. By default small labelled images, as PNG files for a decoder.
        bindings: Gin lines, for the step's parameters or to put other steps around it.
    """
    entry = _find_entry(step)
    lines = [bindings] if isinstance(bindings, str) else bindings
    if data is None and not gin_files:
        data = _noise_source(as_files=entry.family == "decode")

    def load(resizes: bool) -> api.Pipeline:
        standalone = [] if gin_files else _standalone_gin(entry, resizes)
        return api.load(*gin_files, data=data, batch_size=2 * max(entry.group_size, 2), bindings=[*standalone, *lines])

    pipe = load(resizes=False)
    if not _uses(list(api.engine_of(pipe).config.values.values()), entry):
        raise ConfigError(f"The config has no @{entry.name}(). Add it, or leave out the gin files.")
    try:
        pipe.info("train")
    except UnfixedSizeError:
        # The data's images may differ in size, and a crop may leave the size to a later step.
        if not any("Pipeline.train" in line for line in lines):
            pipe = load(resizes=True)
    except ConfigError:
        pass  # the first check raises it again, as a broken promise
    for promise, check in _Checks(entry, pipe).all():
        try:
            check()
        except (Error, AssertionError) as error:
            raise AssertionError(f"@{entry.name}() breaks the promise '{promise}': {error}") from error


class _ReplayedField(NamedTuple):
    rows: np.ndarray
    is_uint8: bool  # whether it was uint8 before mixing and casting


class _Checks:
    """The checks of one step, on a pipeline that holds it. All look at the training batch number `_STEP`."""

    def __init__(self, entry: Entry, pipe: api.Pipeline) -> None:
        self._entry, self._pipe = entry, pipe

    def all(self) -> Iterator[tuple[str, Callable[[], object]]]:
        """Each promise, and a function that raises if it is broken."""
        yield "builds and runs, with fixed shapes", self._has_fixed_shapes
        yield "deterministic", lambda: _compare(self._batch, self._from_the_start())
        yield "resumes", lambda: _compare(self._batch, next(self._pipe.iterate("train", start_step=_STEP)))
        yield "the same on any host count", self._is_the_same_on_another_host
        yield "compiled agrees with uncompiled", self._agrees_with_uncompiled
        yield "a new seed gives new bytes", self._follows_the_seed

    @functools.cached_property
    def _loader(self) -> SplitLoader:
        return api.engine_of(self._pipe).loader("train", True)

    @functools.cached_property
    def _batch(self) -> _Batch:
        return self._from_the_start()

    def _from_the_start(self) -> _Batch:
        return next(itertools.islice(self._pipe.iterate("train"), _STEP, None))

    def _has_fixed_shapes(self) -> None:
        for name, spec in self._loader.element_spec.items():
            rows = self._batch[name]
            if not spec.shape.is_compatible_with(rows.shape) or rows.dtype != spec.dtype.as_numpy_dtype:
                raise AssertionError(f"'{name}' is {rows.dtype} {rows.shape}, and was declared as {spec}.")
            if spec.dtype.is_floating and np.isnan(rows.astype(np.float32)).any():
                raise AssertionError(f"'{name}' holds NaN.")
        if not self._batch["valid"].all():
            raise AssertionError("a row is a bad record.")

    def _is_the_same_on_another_host(self) -> None:
        own = self._pipe.batch_at("train", _STEP, host_index=1, host_count=len(self._batch["index"]))
        _compare({name: rows[1:2] for name, rows in self._batch.items()}, own)

    def _agrees_with_uncompiled(self) -> None:
        for name, (rows, is_uint8) in self._replayed.items():
            found = self._batch[name]
            if rows.dtype.kind not in "OSb" and (is_uint8 or rows.dtype.kind not in "iu"):
                # A value that is very near a whole number may be truncated to either side.
                rounding = 1e-4 if rows.dtype.itemsize > 2 else 1e-2
                is_close = np.isclose(found.astype(float), rows.astype(float), rounding, 1 if is_uint8 else 2e-3)
                found = np.where(is_close, rows, found)
            _compare({name: rows}, {name: found})

    def _follows_the_seed(self) -> None:
        if not any(step.entry is self._entry for step in self._loader.plan.state.drawn_by.values()):
            return
        for offset in range(1, _OTHER_SEEDS + 1):
            other = self._replay((self._loader.config.seed + offset) % 2**64)
            if any(not np.array_equal(rows, other[name].rows) for name, (rows, _) in self._replayed.items()):
                return
        raise AssertionError(f"it draws, but {_OTHER_SEEDS} other seeds gave the same batch. Does it use its draws?")

    @functools.cached_property
    def _replayed(self) -> dict[str, _ReplayedField]:
        return self._replay(self._loader.config.seed)

    def _replay(self, seed: int) -> dict[str, _ReplayedField]:
        """The batch's fields for a seed, computed eagerly, op by op."""
        loader, config, index = self._loader, self._loader.config, self._batch["index"]
        group_size = loader.plan.group_size
        rows = np.arange(len(index))
        position = _STEP * len(index) + rows
        epoch, step = position // len(loader.selection), np.full_like(rows, _STEP)
        finished, uint8_fields = [], set[str]()
        with tf.device("CPU"):
            metadata = row_metadata.metadata_of(seed, index, epoch, step, rows // group_size, position)
            for group in rows.reshape(-1, group_size):
                states = [loader.planner.new_state() for _ in group]
                examples = [
                    loader.planner.replay(row_metadata.rows_of(metadata, row), loader.plan.size, state=state)
                    for row, state in zip(group, states, strict=True)
                ]
                uint8_fields |= {name for name, values in examples[0].items() if values.dtype == tf.uint8}
                if config.steps["mix"]:
                    finished += mixing.mix_at_once(
                        config, states[0], row_metadata.rows_of(metadata, group), examples, {}
                    )
                else:
                    runner = StepRunner(at_once, states[0], row_metadata.rows_of(metadata, group[0]), examples[0], {})
                    runner.take([implicit_steps.cast(config.dtype)])
                    finished.append(runner.example)
        return {
            name: _ReplayedField(np.stack([row[name] for row in finished]), name in uint8_fields)
            for name in finished[0]
        }


def _compare(expected: _Batch, found: _Batch) -> None:
    for name, rows in expected.items():
        if rows.shape != found[name].shape:
            raise AssertionError(f"'{name}' has the shape {rows.shape} one way, and {found[name].shape} the other.")
        if count := np.count_nonzero(rows != found[name]):
            raise AssertionError(f"{count:,} of the {rows.size:,} values of '{name}' differ.")


def _find_entry(step: str | Callable[..., object]) -> Entry:
    steps = {name: entry for name, entry in catalog.entries().items() if entry.family in _PHASES}
    name = step.removeprefix("@").removesuffix("()") if isinstance(step, str) else None
    found = [entry for entry in steps.values() if name in (entry.name, entry.short_name) or step is entry.function]
    if len(found) != 1:
        hint = suggest(name or getattr(step, "__name__", ""), [entry.name for entry in found] or steps, "steps")
        raise ConfigError(f"{step!r} is not one registered decoder, augmenter, label transform or mixer. {hint}")
    return found[0]


def _uses(value: object, entry: Entry) -> bool:
    """Whether a resolved value is, or contains, a step of this entry."""
    if isinstance(value, Mapping):
        return _uses(list(value.values()), entry)
    if isinstance(value, list | tuple):
        return any(_uses(item, entry) for item in value)
    return isinstance(value, Step) and value.entry is entry


def _standalone_gin(entry: Entry, resizes: bool) -> list[str]:
    """Gin lines for a pipeline of only this step, with the scaling and the resize that it needs."""
    scalers = {"0..255": [], "0..1": ["@check/augment.rescale()"], "normalized": ["@check/augment.normalize()"]}
    steps = {"train": min((scalers[pixel_range] for pixel_range in entry.accepted_ranges), key=len)}
    steps.setdefault(_PHASES[entry.family], []).append(f"@{entry.name}()")
    steps["train"] += ["@check/augment.resize()"] if resizes else []
    lines = [f"Pipeline.{phase} = [{', '.join(names)}]" for phase, names in steps.items()]
    return [*lines, *(["check/augment.resize.size = 64"] if resizes else [])]


def _noise_source(as_files: bool) -> Source:
    """Ten small labelled images of noise, as arrays or as PNG files."""

    def encoded(image: np.ndarray) -> bytes:
        Image.fromarray(image).save(file := io.BytesIO(), "PNG")
        return file.getvalue()

    images = np.random.default_rng(0).integers(0, 256, (10, 24, 32, 3), np.uint8)
    return from_arrays(train={"image": [*map(encoded, images)] if as_files else images, "label": np.arange(10) % 5})
