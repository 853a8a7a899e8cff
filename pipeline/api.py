"""`load` and `Pipeline`."""

import dataclasses
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, SupportsIndex, Unpack

import ml_collections
import numpy as np
import tensorflow as tf

from ginfeed.adapters import numpy_adapter, tf_adapter
from ginfeed.adapters.keras_adapter import Batch
from ginfeed.config import saving
from ginfeed.config.data_location import GivenData
from ginfeed.config.settings import read_config
from ginfeed.data.mixed_split import MixedSplit
from ginfeed.debug import notebook, replay
from ginfeed.debug.explanation import Explanation
from ginfeed.options import BatchOptions, StreamOptions
from ginfeed.registry.core.errors import ConfigError
from ginfeed.runtime import frameworks
from ginfeed.runtime.engine import Engine
from ginfeed.runtime.request import checked_int

if TYPE_CHECKING:
    import jax
    import torch


def load(
    *gin_files: str | os.PathLike[str],
    data: GivenData | None = None,
    batch_size: int | None = None,
    seed: int | None = None,
    bindings: str | Sequence[str] | Mapping[str, Any] | ml_collections.ConfigDict | None = None,
) -> "Pipeline":
    """Makes a `Pipeline` from gin files.

    Later files win over earlier ones, then `bindings`, then the other keywords.

    Args:
        *gin_files: Paths, or the names of presets and overlays, such as 'imagenet.gin' and 'mix/mixup.gin'.
        data: Where the examples come from, in place of `DATA`. One of: a path, whose kind of data is recognised;
            'SOURCE:LOCATION', such as 'tfds:cifar10'; a `Source` object, from `from_arrays`, `from_dataset` or your own
            subclass, which need not be registered; or a dict of those by name, which is a mixture. A saved config does
            not hold a `Source` object, so pass it again.
        batch_size: The global batch size, over all hosts, in place of `BATCH_SIZE`.
        seed: The seed of the order and of all random augmentation, in place of `SEED`, which is 0 by default.
        bindings: Changes to the config. Gin lines, as one string or a list: `['IMAGE_SIZE = 160']`. Or a mapping or
            `ConfigDict` of literals, whose nested keys are joined by dots: `{'mix.mixup.alpha': 0.4}`.
    """
    return Pipeline(Engine(read_config(gin_files, bindings, data, batch_size, seed)))


@dataclasses.dataclass(frozen=True)
class Info:
    """What `Pipeline.info` tells about a split.

    Attributes:
        num_examples: The number of examples, after any slice and selectors.
        steps_per_epoch: The number of batches in an epoch: rounded down in training, and up in evaluation.
        num_classes: The number of classes in the batch's labels, or None if it is unknown.
        class_names: The name of each class, in the order of their numbers, or None.
        element_spec: A `tf.TensorSpec` for each field of the global batch.
        class_ids: The data's own id of each class, such as COCO's, or None if it has no such ids.
        shapes: Each (height, width) that the images can have. If there are several, `element_spec` has None there.
    """

    num_examples: int
    steps_per_epoch: int
    num_classes: int | None
    class_names: tuple[str, ...] | None
    element_spec: Mapping[str, tf.TensorSpec]
    class_ids: tuple[int, ...] | None = None
    shapes: tuple[tuple[int, int], ...] = ()


class Pipeline:
    """An immutable recipe for batches, made by `load`. It can be copied and pickled, and travels as its config.

    A `split` is a name such as 'train', a slice such as 'train[:90%]', or a join such as 'train+validation'.

    `make_input_fn`, `batch_at` and the `iterate` methods take these keyword options:
        start_step: The first step to give, to resume a run; 0 by default. Any step costs the same to start at. Not for
            `batch_at`.
        host_index, host_count: Give, and read, only this host's contiguous slice of each batch. The count must divide
            the batch size. One host by default. Required when JAX or PyTorch runs on several processes, unless an input
            context, `iterate_jax` or `iterate_torch` supplies both.
        training: Whether to shuffle, repeat and augment. True for `train`, false for other splits, and
            required for a slice or a join of `train`.
        expect_fingerprint: A saved `fingerprint`. Refuse to run if the config or the data has changed since.
        as_tuple: Give (image, label or mask, weight), for Keras. The weight is zero where nothing counts.
        class_weight: With `as_tuple`, a factor for the weight of each class: a list, or a dict by number.
        text_as_str: Give text fields, such as `file_name`, as `str` and not as bytes. Bytes that are not UTF-8 become
            surrogates, as in `os.fsdecode`. Not for `make_input_fn`.
        pad: If false, evaluation leaves out its padding rows, and the batch axis is no longer static. True by default,
            except for tuples that go to Keras on one host.
        inputs: Arrays or variables, by name, for the steps that declare them with `ctx.input`.
        service: The HOST:PORT of a `ginfeed serve dispatcher`, whose workers then compute the batches.
    """

    _engine: Engine

    def __init__(self, engine: Engine) -> None:
        vars(self).update(_engine=engine)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("A Pipeline is immutable. Load another, with bindings.")

    def __repr__(self) -> str:
        return notebook.pipeline_text(self._engine.config)

    def _repr_html_(self) -> str:
        return notebook.pipeline_html(self._engine)

    def make_input_fn(self, split: str, **options: Unpack[StreamOptions]) -> Callable[..., tf.data.Dataset]:
        """Gives `input_fn(input_context=None)`, a function that returns a `tf.data.Dataset` of batches.

        With a `tf.distribute.InputContext`, the dataset yields per-replica batches.
        """
        return tf_adapter.make_input_fn(*self._engine.request(split, options))

    def iterate(self, split: str, **options: Unpack[StreamOptions]) -> Iterator[Batch]:
        """Yields dicts of read-only NumPy arrays: without end in training, and once through in evaluation.

        After Ctrl-C or an error it goes on from the same step. In evaluation it has `len`.
        """
        return numpy_adapter.batches(*self._engine.request(split, options))

    def iterate_jax(
        self, split: str, sharding: "jax.sharding.Sharding | None" = None, **options: Unpack[StreamOptions]
    ) -> Iterator[Batch]:
        """Yields global JAX arrays, one batch ahead. Each process computes the rows that its devices hold.

        `sharding` is a `NamedSharding` of the batch axis. By default that axis is split over all devices.
        """
        frameworks.require("jax")
        from ginfeed.adapters import jax_adapter

        return jax_adapter.batches(*self._engine.request(split, options), sharding)

    def iterate_torch(
        self,
        split: str,
        channels_first: bool = False,
        *,
        per_epoch: bool = False,
        device: "str | torch.device | None" = None,
        **options: Unpack[StreamOptions],
    ) -> Iterable[Batch]:
        """A PyTorch `IterableDataset` of this rank's batches, as tensors. Loop over it in place of a `DataLoader`.

        Integer labels and masks are int64. Evaluation has `len`. Training has `state_dict()` and
        `load_state_dict(state)`.

        Args:
            channels_first: Give images, masks and dense fields as [B, C, H, W], and not as [B, H, W, C]. Clips
                are then [B, T, C, H, W].
            per_epoch: Make each training loop the next `steps_per_epoch` batches; otherwise training has no end. The
                data set then has `len` and `set_epoch(epoch)`.
            device: Where the batches arrive, such as 'cuda'. They are copied ahead. By default they are on the CPU.
        """
        frameworks.require("torch")
        from ginfeed.adapters import torch_adapter

        arguments = torch_adapter.Arguments(
            engine=self._engine,
            split=split,
            options=options,
            channels_first=channels_first,
            per_epoch=per_epoch,
            device=torch_adapter.checked_device(device),
        )
        return torch_adapter.batches(arguments)

    def batch_at(self, split: str, step: SupportsIndex, **options: Unpack[BatchOptions]) -> Batch:
        """The batch that `iterate` yields at a step, without computing those before it."""
        if "start_step" in options:
            raise ConfigError("batch_at takes the step itself. Drop start_step.")
        return numpy_adapter.batch_at(*self._engine.request(split, {**options}), step)

    def info(self, split: str, *, training: bool | None = None) -> Info:
        """An `Info`: a split's size and classes, and the shapes and dtypes of its batches."""
        loader, source = self._engine.loader(split, training), self._engine.source
        names = loader.plan.state.class_names(source.class_names)
        return Info(
            num_examples=len(loader.selection),
            steps_per_epoch=loader.steps_per_epoch,
            num_classes=loader.plan.state.num_classes,
            class_names=names,
            element_spec=loader.element_spec,
            class_ids=loader.plan.state.class_ids(source.class_ids),
            shapes=loader.shapes,
        )

    def describe(self, split: str, index: SupportsIndex, source: SupportsIndex | None = None) -> str:
        """Where the example with a batch's `index` comes from: its path, or its shard and record.

        In a mixture, give the batch's `source` too, unless the split is one source's.
        """
        unsliced = self._engine.split(split)
        if isinstance(unsliced, MixedSplit):
            unsliced = unsliced.of_source(
                None if source is None else checked_int("source", source, len(unsliced.names))
            )
        return unsliced.describe(checked_int("index", index, len(unsliced)))

    def explain(
        self,
        split: str,
        step: SupportsIndex,
        row: SupportsIndex,
        *,
        training: bool | None = None,
        inputs: Mapping[str, object] | None = None,
    ) -> Explanation:
        """An `Explanation` of one row: its origin, its draws, its example after each step, and what the model got.

        `row` counts through the global batch, over all hosts. Pass `training` and `inputs` as to `iterate`.
        """
        return replay.explain(self._engine, split, step, row, training=training, inputs=inputs or {})

    def transform(self, image: object, **fields: object) -> dict[str, np.ndarray]:
        """The evaluation row of one new image, as a dict of arrays with no batch axis. It needs no data.

        Args:
            image: A path, a file's bytes, a Pillow image, or an array of pixels.
            **fields: Others that go through the steps with it, such as `mask` or `boxes`.
        """
        return self._engine.transformer.transform({"image": image, **fields})

    def export(self, folder: str | os.PathLike[str]) -> None:
        """Writes the evaluation steps as a SavedModel, from encoded JPEGs and PNGs to a batch. It needs no ginfeed.

        Args:
            folder: A new or empty folder, or an earlier export.
        """
        self._engine.export(folder)

    def config_str(self) -> str:
        """The resolved config, as gin that `load` reads back."""
        return saving.config_text(self._engine.config)

    def to_config_dict(self) -> ml_collections.FrozenConfigDict:
        """The resolved config, in a form that `load(bindings=...)` reads back."""
        return saving.config_dict(self._engine.config)

    @property
    def fingerprint(self) -> str:
        """A hash of the config and the data, wherever that is mounted. Save it with the step and the split."""
        return self._engine.fingerprint


def engine_of(pipe: Pipeline) -> Engine:
    """The way in for ginfeed's own tools and tests. It is not public."""
    return pipe._engine
