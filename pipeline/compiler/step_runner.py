"""Takes one example through the steps of a config, to trace them or to run them at once."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from ginfeed.compiler import box_steps, drafts, frames, implicit_steps, program
from ginfeed.compiler.frames import Frame
from ginfeed.config.settings import Config
from ginfeed.registry.core import faults
from ginfeed.registry.core.errors import ConfigError, DataError, UnfitDataError, UnfixedSizeError
from ginfeed.registry.core.fields import CROWDS, HAS_LABEL, INSTANCE_MASKS, PER_PIXEL, SPATIAL, TILE_CORNER
from ginfeed.registry.core.tensor_types import Example
from ginfeed.registry.geometry.lazy_image import Apply, LazyImage
from ginfeed.registry.kernels import native
from ginfeed.registry.kernels.resample import ImageSize
from ginfeed.registry.steps import editing
from ginfeed.registry.steps.batch_shapes import NO_SHAPE, Shapes
from ginfeed.registry.steps.context import Context, RowMetadata, TraceState
from ginfeed.registry.steps.control import Conditions
from ginfeed.registry.steps.draw_table import DrawTable, TableValues
from ginfeed.registry.steps.step import Step

_RESERVED = ("index", "valid")
_MAX_BRANCHES = 16


class Reading(NamedTuple):
    """How an example gets its pixels: what fetches the record, and the steps that decode it."""

    fetch: Callable[[Example], Example]
    decoders: Sequence[Step]


class LabelSteps(NamedTuple):
    before_mixers: Sequence[Step]
    after_mixers: Sequence[Step]


def label_steps(config: Config) -> LabelSteps:
    """`Pipeline.labels`, cut before the first step that has to wait for the mixers."""
    steps = config.steps["labels"]
    cut = next((number for number, step in enumerate(steps) if step.entry.after_mixers), len(steps))
    return LabelSteps(steps[:cut], steps[cut:])


class StepRunner:
    """Holds one example, or its views, as it goes through steps. `apply` either traces each step or runs it."""

    def __init__(
        self,
        apply: Apply,
        state: TraceState,
        metadata: RowMetadata,
        example: Example,
        inputs: Example,
        next_table: Callable[[], tuple[DrawTable, TableValues]] | None = None,
        frame: Frame | None = None,
    ) -> None:
        self._next_table, self.frame = next_table, frame or Frame()
        self._apply, self._state, self._metadata, self._inputs = apply, state, metadata, inputs
        self._has_views = False
        self._sizes: dict[int, tuple[object, ImageSize]] = {}  # by the id of pixels that were lazy, with those
        self.views = [example]
        self.conditions: list[tf.Tensor] = []  # from `ctx.require`

    @property
    def example(self) -> Example:
        return self.views[0]

    def fetch(self, fetch: Callable[[Example], Example], config: Config) -> None:
        for step in config.select:
            if step.entry.takes and step.arguments.get("jitter") and self._state.training:
                self.take([implicit_steps.shift_tiles(step.arguments["jitter"])])
        with faults.running_user_code():
            self.views = [self._apply("fetch", lambda row: dict(fetch(row)), self.example)]
        for name in _RESERVED:
            if name in self.example:
                raise DataError(f"The data has a field '{name}', a name that every batch uses already. Rename it.")

    def decode(self, decoders: Sequence[Step], config: Config, size: tuple[int, int] | None) -> None:
        """With a `size`, every image is required to have it."""
        self.take(decoders)
        has_boxes, has_images = "boxes" in self.example, bool(self._state.names(self.example, "image"))
        self._state.has_boxes = has_boxes
        if has_boxes and self._state.training and CROWDS in self.example and CROWDS not in self._state.kinds:
            self.take([box_steps.drop_crowds()])
        if has_boxes and has_images and INSTANCE_MASKS in self.example and INSTANCE_MASKS not in self._state.kinds:
            self.take([box_steps.pack_masks(config.max_boxes)])
        shared_size = self._size_of_first_frame() if self._state.clip else None
        self.take([implicit_steps.check_sizes(), implicit_steps.conform_fields(config.fields)])
        if shared_size:
            self._assume_size(shared_size)
        self.take([box_steps.pad_boxes(config.max_boxes)] if has_boxes else [])
        self.take([implicit_steps.require_size(size)] if size else [])
        is_for_boxes = has_boxes or "boxes" in config.fields or not {"label", "mask"} & set(config.fields)
        is_mapped_back = (is_for_boxes or TILE_CORNER in self.example) and not self._state.training
        if has_images and (self._state.tracks_corners or is_mapped_back):
            self.take([box_steps.track_corners()])

    def take_frame(self, group_axes: int = 0) -> None:
        """Puts one frame in the place of each field that has several."""
        assert self._state.clip
        axes = {name: axis + group_axes for name, axis in self._state.clip.time_axes.items()}
        stacks = {name: self.example[name] for name in axes}
        self.frame.clip_fields = list(self.example)
        self.views = [self.example | self._apply("take frame", frames.taken, stacks, axes, self.frame.number)]

    def _size_of_first_frame(self) -> ImageSize | None:
        """It is checked that every frame has that size. Draws then depend on no frame, and are made once."""
        name = self._state.main_image(self.example)
        if name is None or self._has_fixed_sizes():
            return None
        if self.frame.first_size is None:
            self.frame.first_size = self._apply("measure", _stacked_size, self.example[name])
            self.frame.shared.append(self.frame.first_size)
        self.views = [{**self.example, implicit_steps.FIRST_FRAME_SIZE: self.frame.first_size}]
        height, width = self._apply("first frame's size", tf.unstack, self.frame.first_size)
        return height, width

    def _assume_size(self, size: ImageSize) -> None:
        for name in self._state.names(self.example, *PER_PIXEL):
            image = self.example[name]
            if name in self._state.scales:
                continue
            if not isinstance(image, LazyImage):
                self._sizes[id(image)] = image, size
            elif not image.transforms:
                self.example[name] = image._replace(sizes=(size,))

    def _share_geometry(self, before: Sequence[Example]) -> None:
        """A lazy step may look at a mask to choose its crop. The first frame's choice then holds for all."""
        old = set(program.symbols_in(before))
        for view in self.views:
            for name, value in view.items():
                if isinstance(value, LazyImage):
                    value = value.sizes[1:], value.transforms
                elif self._state.kind(name) in PER_PIXEL:
                    continue
                self.frame.shared += [symbol for symbol in program.symbols_in(value) if symbol not in old]

    def transform(self, config: Config) -> None:
        """All that is left to do for one example, bar mixing and casting."""
        state, mixers = self._state, [step for step in config.steps["mix"] if step.entry.family == "mix"]
        shapes = config.shapes(state.training)
        if shapes and shapes.are_buckets and not state.is_in_stream:
            self._default_to_own_bucket(shapes)
        self.augment(config.steps["train" if state.training else "eval"])
        if state.branches and state.training and mixers:
            raise ConfigError(f"{mixers[0].where}: {mixers[0]!r} cannot mix branches. Drop it, or use views instead.")
        self.take([*label_steps(config).before_mixers, implicit_steps.check_labels(mixers)])
        self.take([implicit_steps.choose_texts()] if state.names(self.example, "text") else [])
        if not (state.training and mixers):
            self.finish(config)

    def _default_to_own_bucket(self, shapes: Shapes) -> None:
        """An image that is in no stream, as in `transform`, has the shape that is nearest to its own."""
        name = self._state.main_image(self.example)
        if name is None:
            return

        def chosen(number: tf.Tensor, image: tf.Tensor | LazyImage) -> tf.Tensor:
            return tf.where(number == NO_SHAPE, shapes.nearest(_stacked_size(image)), number)

        number = self._apply("choose bucket", chosen, self._metadata.shape, self.example[name])
        self._metadata = self._metadata._replace(shape=number)

    def finish(self, config: Config) -> None:
        """Gives the example the fields of a batch's row. Only casting is left."""
        state = self._state
        self.take(label_steps(config).after_mixers)
        self.take([box_steps.unpack_masks()] if state.names(self.example, "mask_bits") else [])
        if state.training and not config.gives_corners:
            self.views = [{name: value for name, value in self.example.items() if state.kind(name) != "corners"}]

    def augment(self, steps: Sequence[Step]) -> None:
        """Runs a list of augmenters, and joins the views or branches that they make."""
        if self._state.num_views and not self._state.branch:
            raise ConfigError(
                f"{steps[0].where}: {steps[0]!r} cannot follow a mixer of views. Move it to Pipeline.train."
            )
        fork = next((number for number, step in enumerate(steps) if step.entry.makes_branches), len(steps))
        self.take(steps[:fork])
        self.materialize()
        if fork < len(steps):
            self._branch(steps[fork], steps[fork + 1 :])
            return
        self.take([box_steps.tidy_boxes()] if "boxes_valid" in self.example else [])
        self._stack_views()

    def _branch(self, fork: Step, later: Sequence[Step]) -> None:
        """Takes the decoded example through each branch and the later augmenters, and joins what they give."""
        state, start = self._state, self.example
        branches = fork(start, Context(state, self._metadata, 0, self._inputs))
        with fork.blamed():
            _check_branches(branches, self._has_views)
        before, drawn_by, ranges = (state.pixel_range, state.range_set_by), state.drawn_by, set()
        joined = {name: value for name, value in start.items() if state.kind(name) not in SPATIAL}
        fixed_by, have_shapes = state.fixed_by, True
        for branch, steps in branches.items():
            state.fixed_by = fixed_by
            state.branch, state.drawn_by, (state.pixel_range, state.range_set_by) = branch, {}, before
            self.views = [dict(start)]
            self.augment([*steps, *(step for step in later if step.entry.family == "augment")])
            ranges.add(state.pixel_range)
            have_shapes &= state.has_batch_shape or self._has_fixed_sizes()
            own = [
                name
                for name in self.example
                if state.kind(name) in SPATIAL or self.example[name] is not start.get(name)
            ]
            state.branches[branch] = own
            for name in own:
                if (renamed := f"{branch}_{name}") in joined:
                    raise ConfigError(f"{fork.where}: there is a field '{renamed}' already. Rename the branch.")
                joined[renamed], state.kinds[renamed] = self.example[name], state.kind(name)
        if len(ranges) > 1:
            raise ConfigError(
                f"{fork.where}: its branches leave different pixel ranges: {' and '.join(sorted(ranges))}. Normalise "
                f"after {fork!r}, which does so for all."
            )
        state.branch, state.drawn_by, state.num_views, self.views = "", drawn_by, None, [joined]
        state.has_batch_shape = have_shapes and bool(state.batch_sides)
        self.take([step for step in later if step.entry.family != "augment"])

    def take(self, steps: Sequence[Step]) -> None:
        for step in steps:
            edits = self._prepared_for_edits(step)
            if not (edits or step.entry.lazy):
                self.materialize()
            elif not edits and step.entry.family not in ("decode", ""):
                self._make_lazy()
            if step.entry.joins_views:
                self.views, self._has_views = [self._run(step, self.views, 0)], False
            else:
                state, results = self._state, []
                before = state.pixel_range, state.declared_classes, state.fixed_by
                for view, example in enumerate(self.views):
                    state.pixel_range, state.declared_classes, state.fixed_by = before
                    results.append(self._run(step, example, view, edits))
                inputs, self.views = self.views, self._spread(step, results)
                if step.entry.takes == "clips":
                    self.take_frame()
                elif self._state.clip and step.entry.lazy and step.entry.family == "augment":
                    self._share_geometry(inputs)
            if self._state.watcher:
                self._state.watcher.passed(step, self.views)

    def materialize(self, keeps: Callable[[LazyImage], bool] = lambda image: False) -> None:
        done: list[tuple[LazyImage, tf.Tensor]] = []  # views may share an image
        for example in self.views:
            for name, image in example.items():
                if not isinstance(image, LazyImage) or keeps(image):
                    continue
                pixels = next((pixels for other, pixels in done if image.is_same_as(other)), None)
                example[name] = image.materialize(self._apply) if pixels is None else pixels
                done.append((image, example[name]))
                self._sizes[id(example[name])] = example[name], image.size

    def _make_lazy(self) -> None:
        for example in self.views:
            for name in self._state.names(example, *PER_PIXEL):
                if not isinstance(example[name], LazyImage) and example[name].shape.rank == 3:
                    example[name] = self._lazy(example[name], self._state.nearest_fill(name))

    def _lazy(self, pixels: tf.Tensor, fill: float | None) -> LazyImage:
        """A size that is known already lets later steps draw without waiting for the pixels."""
        if pixels.shape[:2].is_fully_defined():
            return LazyImage.of(pixels, fill)
        if id(pixels) in self._sizes:
            return LazyImage.of(pixels, fill, self._sizes[id(pixels)][1])
        return self._apply("measure", LazyImage.of, pixels, fill)

    def _prepared_for_edits(self, step: Step) -> bool:
        """Whether the step gets drafts. If so, this makes each field with pixels a lazy image that has one."""
        state = self._state
        if not (self._next_table and native.enabled() and editing.only_edits(step)) or state.is_deep:
            return False
        self.materialize(keeps=lambda image: image.is_editable)
        fields = [(name, view[name]) for view in self.views for name in state.names(view, *PER_PIXEL)]
        if not state.names(self.example, "image") or not all(drafts.fits(name, value, state) for name, value in fields):
            return False
        self._make_lazy()
        return True

    def _run(self, step: Step, example: Any, view: int, edits: bool = False) -> Any:
        table, values = (
            self._next_table() if self._next_table and (edits or self._may_be_native(step)) else (None, None)
        )

        def call(example: Any, metadata: RowMetadata, inputs: Example, values: Any) -> tuple[Any, list[tf.Tensor]]:
            self._state.conditions, self._state.ahead = Conditions(), (table, values) if table else None
            has_label = example.get(HAS_LABEL) if step.entry.family == "label" else None
            self._state.excused = False if has_label is None else ~has_label
            ctx = Context(self._state, metadata, view, inputs)
            result = drafts.call(step, example, ctx) if edits else step(example, ctx)
            self._state.excused, self._state.ahead = False, None
            with step.blamed():
                if isinstance(result, list) and result:
                    result = [_tensors(each) for each in result]
                elif (result := _tensors(result)) and has_label is not None:
                    for name in self._state.names(result, "label"):
                        result[name] = implicit_steps.label_or_none(result[name], has_label)
                return result, [tf.identity(condition) for condition in self._state.conditions]

        try:
            result, conditions = self._apply(step.name, call, example, self._metadata, self._inputs, values)
        except UnfitDataError:
            raise
        except ConfigError as error:
            # A step that takes a height for a Python int fails in any number of ways. Our lazy steps never do that.
            if not (step.entry.lazy and step.entry.is_built_in) and not self._has_fixed_sizes():
                raise UnfixedSizeError(*error.args) from error.__cause__
            raise
        self.conditions += conditions
        return result

    def _may_be_native(self, step: Step) -> bool:
        if step.entry.family != "augment" or step.entry.lazy or step.entry.numpy or not native.enabled():
            return False
        counts = [self.example[name].shape.num_elements() for name in self._state.names(self.example, "image")]
        return any(count is None or count > native.TINY_IMAGE for count in counts)

    def _has_fixed_sizes(self) -> bool:
        images = [view[name] for view in self.views for name in self._state.names(view, "image", "mask")]
        return all(x.has_fixed_size if isinstance(x, LazyImage) else x.shape.is_fully_defined() for x in images)

    def _spread(self, step: Step, results: list[Any]) -> list[Example]:
        """A step that returns a list of examples has made views."""
        if not isinstance(results[0], list):
            return results
        if self._has_views or step.entry.family != "augment":
            raise ConfigError(
                f"{step.where}: {step!r} makes views, which only one augmenter can do, and there are views "
                "already or it stands too early or late. Use one step or overlay that makes views."
            )
        self._has_views = True
        return results[0]

    def _stack_views(self) -> None:
        if not self._has_views:
            return
        stacked = {}
        for name, first in self.example.items():
            values = [view.get(name) for view in self.views]
            if self._state.kind(name) in ("label", "other") and all(value is first for value in values):
                stacked[name] = first
            elif any(value is None or not value.shape.is_compatible_with(first.shape) for value in values):
                raise ConfigError(f"The views differ in the shape of '{name}', so they cannot share a batch.")
            else:
                stacked[name] = self._apply("stack views", stack, values)
        self._state.num_views = len(self.views)
        self.views, self._has_views = [stacked], False


def _stacked_size(image: tf.Tensor | LazyImage) -> tf.Tensor:
    return tf.stack(image.size) if isinstance(image, LazyImage) else tf.shape(image)[:2]


def _check_branches(branches: Mapping[str, Sequence[Step]], has_views: bool) -> None:
    if has_views:
        raise ConfigError("there are views already. Make them inside a branch.")
    if not 0 < len(branches) <= _MAX_BRANCHES or not all(name.isidentifier() for name in branches):
        raise ConfigError(f"it needs 1 to {_MAX_BRANCHES} branches, with names of letters, digits and underscores.")
    for step in itertools.chain(*branches.values()):
        if step.entry.family != "augment":
            raise ConfigError(f"a branch holds only augmenters. Move {step!r} out of it.")


def stack(values: list[tf.Tensor]) -> tf.Tensor:
    """As float32, if their dtypes differ."""
    is_mixed = len({value.dtype for value in values}) > 1
    return tf.stack([tf.cast(value, tf.float32) if is_mixed else value for value in values])


def _tensors(example: object) -> Example:
    if not isinstance(example, dict):
        raise ConfigError(f"it must return the example, a dict, and gave {type(example).__name__}.")
    for name in _RESERVED:
        if name in example:
            raise ConfigError(f"it sets the field '{name}', a name that every batch uses already. Pick another.")
    return {
        name: value if isinstance(value, LazyImage) else tf.convert_to_tensor(value) for name, value in example.items()
    }
