"""`SplitLoader`: delivers a split's batches, as a tf.data dataset or as NumPy arrays."""

import dataclasses
import functools
import uuid
from collections.abc import Callable, Iterator, Mapping

import numpy as np
import tensorflow as tf

from ginfeed.compiler import image_forms
from ginfeed.compiler.graph_calls import without_autograph
from ginfeed.compiler.plan import Plan
from ginfeed.compiler.planner import Planner
from ginfeed.compiler.program import Values
from ginfeed.config.settings import Config
from ginfeed.data.selection import MixedSelection, Selection
from ginfeed.registry.core import background, cluster, faults
from ginfeed.registry.core.errors import ConfigError, DataError, suggest
from ginfeed.registry.core.fields import Kind, kind_by_name
from ginfeed.registry.core.tensor_types import Example
from ginfeed.registry.geometry.transforms import Rescale
from ginfeed.registry.kernels import native
from ginfeed.registry.sources import object_stores
from ginfeed.runtime import groups, memory, memory_cache, positions, reading, service, stalls, threads
from ginfeed.runtime.bad_records import Reporter
from ginfeed.runtime.bundle_maker import BundleMaker
from ginfeed.runtime.disk_filling import Filler
from ginfeed.runtime.frameworks import eagerly_on_cpu
from ginfeed.runtime.request import MAX_POSITION, Request, checked_int
from ginfeed.runtime.stream import Bundle, Stages, Stream, whole_groups

Arrays = dict[str, np.ndarray]  # a batch

_FEWEST_BATCHES_HELD = 3  # the trainer's, the one that it waits for, and the next


class SplitLoader:
    """One split of a pipeline, in training or in evaluation. It holds the plan, and a `Stream` for each host."""

    def __init__(
        self, config: Config, selection: Selection, *, training: bool, count_classes: Callable[[], int | None]
    ) -> None:
        self.config, self.selection, self.training = config, selection, training
        native.announce()
        way = reading.of_stream(config, selection.split)
        self.planner = Planner(config, selection, training=training, reading=way, count_classes=count_classes)
        self.plan = self.planner.plan()
        self._reporter = Reporter(config, selection, training=training, planner=self.planner, size=self.plan.size)
        self._stages: dict[str, Stages] = {}
        self._streams: dict[tuple[range, str], Stream] = {}
        self._makers: dict[Stream, BundleMaker] = {}
        self._name = uuid.uuid4().hex  # at a dispatcher

    @property
    def steps_per_epoch(self) -> int:
        if self.training:
            return len(self.selection) // self.config.batch_size
        return int(groups.steps_of_each(self.selection, self.config.batch_size).sum())

    @property
    def shapes(self) -> tuple[tuple[int, int], ...]:
        """Each height and width that the batches' images can have."""
        shapes, buckets = self.plan.shapes, self.selection.buckets
        if shapes:
            numbers = range(len(shapes.sizes)) if buckets is None else np.unique(buckets)
            return tuple(dict.fromkeys(shapes.sizes[number] for number in numbers))
        name = self.plan.state.main_image(self.plan.fields)
        sides = list(self.plan.fields[name].shape[-3:]) if name else []
        return ((sides[0], sides[1]),) if len(sides) == 3 else ()

    @property
    def element_spec(self) -> dict[str, tf.TensorSpec]:
        rows = {name: self.plan.row_spec(name) for name in self.plan.fields}
        rows |= {"index": tf.TensorSpec([], tf.int64), "valid": tf.TensorSpec([], tf.bool)}
        rows |= {"source": tf.TensorSpec([], tf.int32)} if isinstance(self.selection, MixedSelection) else {}
        return {name: tf.TensorSpec([self.config.batch_size, *row.shape], row.dtype) for name, row in rows.items()}

    def kind(self, field: str) -> Kind:
        """A field's kind, for an adapter. An image that warps leave alone is still an image here."""
        kind = self.plan.state.kind(field)
        return kind_by_name(field) if kind == "other" else kind

    def evaluation_steps(self, rows: range, request: Request) -> int:
        """How many batches a host gets. Without padding, one that would hold no row is left out."""
        if self.selection.buckets is not None:
            if not request.pad and len(rows) < self.config.batch_size:
                raise ConfigError("With buckets and pad=False, hosts would differ in their batches' shapes. Drop pad.")
            return max(self.steps_per_epoch - request.start, 0)
        examples = len(self.selection) - (0 if request.pad else rows.start)
        return max(-(-examples // self.config.batch_size) - request.start, 0)

    def checked_step(self, step: object) -> int:
        limit = MAX_POSITION // self.config.batch_size if self.training else self.steps_per_epoch
        return checked_int("step", step, limit)

    def check(self, request: Request) -> None:
        """Raises now what would otherwise come from inside a trainer's loop."""
        self.input_reader(request.inputs)
        if request.service is not None:
            service.refuse_local_parts(self._cached[0], request.inputs)
            service.checked_address(request.service)

    def dataset(self, rows: range, request: Request, replicas: int, *, may_call_python: bool) -> tf.data.Dataset:
        """These rows of the requested batches, cut into one piece for each replica.

        Python gives fuller reports on bad records. Without `may_call_python`, it does so only if it reads them too.
        """
        count = max(self._stop(request) - request.start, 0)

        def reported(step: tf.Tensor, batch: Example) -> Example:
            if may_call_python or request.service or self.stages.plan.reads_with_python:
                return self._reporter.report_in_graph(step, rows.start, batch, self._named_inputs(request))
            return self._reporter.report_without_python(step, batch)

        dataset = self._bundles(rows, request, is_local=may_call_python and not request.service)
        if request.service:
            dataset = tf.data.Dataset.from_generator(self._served(rows, request), output_signature=dataset.element_spec)
        # The generator of a service waits for TensorFlow on one thread, and so needs another.
        own_threads = 2 if request.service else threads.cores()
        dataset = threads.with_options(dataset, None if cluster.remote_jobs() and not request.service else own_threads)
        if self._stream(rows, request).bundle_steps > 1:
            dataset = dataset.unbatch()
        else:  # the same, without a copy
            dataset = dataset.map(
                without_autograph(lambda *bundle: tf.nest.map_structure(lambda x: tf.squeeze(x, 0), bundle))
            )
        dataset = dataset.take(count).map(without_autograph(reported))
        if replicas > 1:
            dataset = dataset.rebatch(len(rows) // replicas, drop_remainder=True)
        if not request.pad and not self.training:
            dataset = dataset.filter(without_autograph(lambda batch: batch["index"][0] >= 0))
            dataset = dataset.map(
                without_autograph(lambda batch: _unpadded(batch, tf.math.count_nonzero(batch["index"] >= 0)))
            )
        # A distribution strategy keeps the batch axis static only if it knows that the stream is endless.
        length = tf.data.INFINITE_CARDINALITY
        if not self.training:
            share = len(rows) // replicas
            length = sum(self.evaluation_steps(rows[first:], request) for first in range(0, len(rows), share))
        return dataset.apply(tf.data.experimental.assert_cardinality(length))

    def arrays(self, rows: range, request: Request) -> Iterator[Arrays]:
        """These rows of the requested batches. What is wrong with the request is raised before the first of them."""
        with eagerly_on_cpu():
            start = self._served(rows, request) if request.service else self._computed(rows, request)
        return self._batches_of(start, rows, request)

    def batch(self, rows: range, step: int, request: Request | None = None) -> Arrays:
        """These rows of one step's batch, padding too."""
        (batch,) = self.arrays(rows, dataclasses.replace(request or Request(), start=step, stop=step + 1, pad=True))
        return batch

    def input_reader(self, inputs: Mapping[str, object]) -> Callable[[], Values]:
        """Checks the user's inputs. The result reads them, so that a variable gives its current value."""
        declared, given = self.plan.inputs, Values()
        unknown = inputs.keys() - declared.keys()
        if unknown:
            name = min(unknown)
            raise ConfigError(
                f"No step of '{self.selection.name}' has the input '{name}'. {suggest(name, declared, 'inputs')}"
            )
        for name, (symbol, default) in declared.items():
            value = inputs.get(name, default)
            given[symbol] = (
                value if tf.is_tensor(value) else tf.constant(np.asarray(value, symbol.dtype.as_numpy_dtype))
            )
            if not symbol.shape.is_compatible_with(given[symbol].shape):
                raise ConfigError(f"The input '{name}' must have the shape {symbol.shape}, not {given[symbol].shape}.")
        return lambda: {
            symbol: tf.ensure_shape(tf.cast(value, symbol.dtype), symbol.shape) for symbol, value in given.items()
        }

    @property
    def stages(self) -> Stages:
        return self._stages_for(Request())

    def rescalings(self, request: Request) -> Mapping[str, Rescale]:
        """What is left to do to the images that a request gets as uint8."""
        return self._as_levels[1] if request.as_levels else {}

    @functools.cached_property
    def _as_levels(self) -> tuple[Plan, dict[str, Rescale]]:
        with eagerly_on_cpu():
            return image_forms.as_levels(self._cached[0])

    def _stages_for(self, request: Request) -> Stages:
        if request.form not in self._stages:
            plan, read = self._cached
            plan = self._as_levels[0] if request.as_levels else plan
            plan = image_forms.with_channels_first(plan) if request.channels_first else plan
            self._stages[request.form] = Stages(plan, read)
        return self._stages[request.form]

    @functools.cached_property
    def _cached(self) -> tuple[Plan, reading.Read]:
        """Fills any cache, and gives what is then left of the plan, with its reader."""
        if self.config.cache == "disk":
            Filler(self.config, self.selection).fill()
        elif self.config.cache:
            return memory_cache.cached(self.plan, self.selection)
        return self.plan, reading.reader(self.plan, self.selection)

    def _batches_of(self, start: Callable[[], Iterator[Bundle]], rows: range, request: Request) -> Iterator[Arrays]:
        failures = tf.errors.OpError, UnicodeDecodeError  # `tf` is gone when Python, on exit, closes an open iterator
        stop = self._stop(request)
        try:
            with tf.device("CPU"):
                bundles = start()
            for steps, bundle in map(_as_arrays, bundles):
                for number, step in enumerate(steps[steps < stop]):
                    batch = {name: batches[number] for name, batches in bundle.items()}
                    if not batch["valid"].all():
                        records = np.asarray(self.selection.records(batch))
                        self._reporter.report(step, rows.start, records, batch["valid"], self._named_inputs(request))
                        batch = batch if request.pad else _unpadded(batch, np.count_nonzero(batch["index"] >= 0))
                    if len(batch["index"]):
                        yield batch
        except failures as error:
            raise DataError(f"A step failed on '{self.selection.name}': {faults.cause_of(error)}") from error

    def _named_inputs(self, request: Request) -> Callable[[], Example]:
        def read() -> Example:
            values = self.input_reader(request.inputs)()
            return {name: values[symbol] for name, (symbol, _) in self.plan.inputs.items()}

        return read

    def _stop(self, request: Request) -> int:
        return request.stop or (MAX_POSITION if self.training else self.steps_per_epoch)

    def _stream(self, rows: range, request: Request) -> Stream:
        key = rows, request.form
        if key not in self._streams:
            with tf.init_scope():
                stages = self._stages_for(request)
                self._streams[key] = Stream(
                    self.config, self.selection, training=self.training, stages=stages, own=rows
                )
        return self._streams[key]

    def _first_steps(self, rows: range, request: Request) -> range:
        return range(request.start, self._stop(request), self._stream(rows, request).bundle_steps)

    def _maker(self, rows: range, request: Request, *, is_local: bool = True) -> BundleMaker:
        self._refuse_oversized(rows, request)
        stream = self._stream(rows, request)
        # The usual one is kept, so that a further stream starts at once.
        makers = self._makers if is_local and not request.inputs and tf.executing_eagerly() else {}
        if stream not in makers:
            with object_stores.tracing(is_local=is_local):
                makers[stream] = BundleMaker(stream.bundles(self.input_reader(request.inputs)))
        return makers[stream]

    def _bundles(self, rows: range, request: Request, *, is_local: bool) -> tf.data.Dataset:
        steps, maker = self._first_steps(rows, request), self._maker(rows, request, is_local=is_local)
        return maker.bundles(tf.data.Dataset.range(steps.start, steps.stop, steps.step))

    def _computed(self, rows: range, request: Request) -> Callable[[], Iterator[Bundle]]:
        """The result starts a pass over the same bundles as `_bundles` gives, for a Python loop."""
        steps, maker = self._first_steps(rows, request), self._maker(rows, request)
        describe = functools.partial(self._blocking, rows, steps.step)
        return lambda: background.prefetched(maker, steps, self._stream(rows, request).ahead, describe=describe)

    def _blocking(self, rows: range, steps: int, step: int) -> str:
        """What a bundle that does not come is waiting for."""
        size = self.plan.group_size
        with eagerly_on_cpu():
            locate = positions.locating(
                self.config, self.selection, self.training, whole_groups(rows, size), size, steps
            )
            records = locate(tf.constant(step, tf.int64)).metadata.record.numpy()
        batch = f"step {step} of '{self.selection.name}'"
        where = stalls.blocking_record(self.selection.split, records)
        return f"{where}, in {batch}" if where else batch

    def _refuse_oversized(self, rows: range, request: Request) -> None:
        size = len(rows) * self.plan.row_bytes
        count = min(_FEWEST_BATCHES_HELD, self._stop(request) - request.start) + bool(self.plan.mixing)
        shapes = ", ".join(f"{name} {self.plan.row_spec(name).shape.as_list()}" for name in self.plan.fields)
        memory.refuse(
            f"A batch of {len(rows):,} rows ({shapes}) is {size / 1e9:,.1f} GB. The {count} held at once",
            count * size,
            "Lower the batch size, or use a preset that resizes, such as imagenet.gin, with a smaller IMAGE_SIZE.",
        )

    def _served(self, rows: range, request: Request) -> Callable[[], Iterator[Bundle]]:
        """The result starts a pass over the same bundles as `_bundles` gives, computed by remote workers."""
        with tf.init_scope(), tf.device("CPU"):
            endless = self._bundles(rows, dataclasses.replace(request, stop=MAX_POSITION), is_local=False)
            endless = threads.with_options(endless, None)
        firsts = self._first_steps(rows, request)
        name = uuid.uuid4().hex if request.inputs else f"{self._name}-{rows.start}-{len(rows)}-{request.form}"
        maker = functools.cache(lambda: self._maker(rows, request))

        def compute(first: int) -> Bundle:
            with eagerly_on_cpu():
                return background.awaited(
                    functools.partial(maker(), first), lambda: self._blocking(rows, firsts.step, first)
                )

        def is_sound(bundle: Bundle) -> bool:
            """Whether each row that a worker marked as bad is bad here too."""
            steps, batches = _as_arrays(bundle)
            records, inputs = np.asarray(self.selection.records(batches)), self._named_inputs(request)
            bad = np.argwhere(~batches["valid"] & (records >= 0))
            return all(self._reporter.is_bad(records[n, row], steps[n], rows[row], inputs) for n, row in bad)

        address, size = str(request.service), max(firsts.step * len(rows) * self.plan.row_bytes, 1)
        return lambda: service.bundles(address, f"{name}-{request.start}", endless, size, firsts, compute, is_sound)


def _as_arrays(bundle: Bundle) -> tuple[np.ndarray, Arrays]:
    steps, batches = bundle
    return _read_only(steps), {name: _read_only(tensor) for name, tensor in batches.items()}


def _read_only(tensor: tf.Tensor) -> np.ndarray:
    """Shares the tensor's memory, as `as_numpy_iterator` does. `numpy()` would copy it."""
    array = tensor._numpy()
    array.setflags(write=False)
    return array


def _unpadded(batch: Example, count: int | tf.Tensor) -> Example:
    return {name: rows[:count] for name, rows in batch.items()}
