"""`Context`, the `ctx` argument of a step: everything that the step may use besides its example."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from ginfeed.registry.core import hashing
from ginfeed.registry.core.draws import Draw, Draws, Shape
from ginfeed.registry.core.entry import PixelRange
from ginfeed.registry.core.errors import ConfigError
from ginfeed.registry.core.fields import SPATIAL, Kind
from ginfeed.registry.core.tensor_types import BoolLike, Example, FloatLike, IntLike
from ginfeed.registry.geometry import transforms
from ginfeed.registry.geometry.lazy_image import LazyImage
from ginfeed.registry.kernels.resample import ImageSize, image_size
from ginfeed.registry.steps import control, draw_table, editing, warping
from ginfeed.registry.steps.bound_entry import BoundEntry
from ginfeed.registry.steps.trace_state import Per, RowMetadata, TraceState

# The name of a loop's step, or "view", with the number of the iteration or view. Each is folded into a draw's key.
Folds: TypeAlias = tuple[tuple[str, IntLike], ...]


class Context(Draws):
    """A step's `ctx`: named random draws, facts about the stream, and operations on all fields of an example.

    It holds the row's position in the stream and its random keys, and the step that is running. All of a step's
    randomness must come from its draws, such as `ctx.uniform('angle')`. A draw's name is any text: within a step and a
    row, one name always gives the same bits, so give each draw its own.

    Attributes:
        view: Which of the example's views this is; 0 if it has none.
    """

    def __init__(self, state: TraceState, metadata: RowMetadata, view: int, inputs: Mapping[str, tf.Tensor]) -> None:
        self._state = state
        self._inputs = inputs
        self._metadata = metadata
        self._step: BoundEntry | None = None  # set by `enter_step`
        self._per: Per = "row"
        # View 0 draws what the example would draw without views.
        self._folds: Folds = (("view", view),) if view else ()
        self._loop: tuple[tf.Tensor | None, IntLike] = None, 1  # the iteration and count of the innermost `repeat`
        self.view = view  # which of the example's views this is; 0 if it has none

    # The stream and the config

    @property
    def training(self) -> bool:
        """Whether this is a training stream, as opposed to an evaluation stream."""
        return self._state.training

    @property
    def epoch(self) -> tf.Tensor:
        """The row's epoch, counted from 0, as an int64 tensor."""
        return self._metadata.epoch

    @property
    def step(self) -> tf.Tensor:
        """The number of the row's batch, counted from 0, as an int64 tensor."""
        return self._metadata.step

    @property
    def position(self) -> tf.Tensor:
        """The row's number in the whole stream, as an int64 tensor: `step` times the batch size, plus the row."""
        return self._metadata.position

    @property
    def index(self) -> tf.Tensor:
        """The example's index in the unsliced split, as an int64 tensor."""
        return self._state.own_index(self._metadata.record)

    @property
    def num_classes(self) -> int:
        """The number of classes. It raises a `ConfigError` if that is unknown; see `knows_classes`."""
        if (count := self._state.num_classes) is None:
            raise ConfigError("it needs the number of classes, which the data does not tell. Bind NUM_CLASSES.")
        return count

    @property
    def knows_classes(self) -> bool:
        """Whether `num_classes` is known, from NUM_CLASSES, an earlier step or the data."""
        return self._state.num_classes is not None

    def declare_classes(self, count: int, new_number: Callable[[int], int | None] = lambda old: None) -> None:
        """Sets `num_classes` for later steps, after this one renumbers the classes. A bound NUM_CLASSES still wins.

        With `new_number`, which maps each old class to its new one, `info().class_names` and `.class_ids` follow.
        """
        self._state.declared_classes = count
        self._state.renumberings[self._current_step] = new_number

    @property
    def num_views(self) -> int | None:
        """The length of the view axis that a mixer's images have, or None if they have none."""
        return self._state.num_views

    @property
    def ignore_label(self) -> int:
        """IGNORE_LABEL: the mask value of pixels that belong to no class, such as padding."""
        return self._state.ignore_label

    @property
    def pixel_range(self) -> PixelRange:
        """The range of the images' values at this point: '0..255', '0..1' or 'normalized'."""
        return self._state.pixel_range

    @property
    def is_deep(self) -> bool:
        """Whether the images have more than 8 bits, as after `decode.image.value_range`, and so must not be rounded."""
        return self._state.is_deep

    def input(self, name: str, default: ArrayLike) -> tf.Tensor:
        """The tensor that the trainer passes as `inputs={name: ...}`, or else `default`.

        `default` is an array, and fixes the shape and dtype.
        """
        self._state.inputs.setdefault(name, tf.get_static_value(tf.constant(default)))
        return self._inputs[name] if name in self._inputs else tf.constant(default)

    # Draws

    def per(self, unit: Per) -> "Context":
        """A context whose draws are shared more widely than by one row.

        Args:
            unit: 'example' gives an example the same draws in every epoch, 'group' shares them in a mixer's group,
                and 'batch' in the whole batch. 'row' is the default of every step.
        """
        if unit not in self._metadata.keys:
            raise ConfigError(f"it draws per {unit!r}. Draws are per {', '.join(map(repr, self._metadata.keys))}.")
        return self._with(_per=unit)

    def iteration(self, number: IntLike) -> "Context":
        """A context with fresh draws for one iteration of a loop, in this step and the steps that it calls."""
        return self._with(_folds=(*self._folds, (self._current_step.name, number)))

    def note(self, name: str, value: FloatLike, options: Sequence[object] | None = None) -> None:
        """Records a number for `Pipeline.explain` to show, or `options[value]`. It does not change the stream.

        A note with a draw's name is shown in its place, such as the one attempt that was used.
        """
        if self._state.watcher and (number := tf.get_static_value(value)) is not None:
            shown = f"{number:.{4 if number % 1 else 9}g}" if options is None else options[int(number)]
            self._report(name, str(getattr(shown, "name", shown)))

    def _drew(self, name: str, value: tf.Tensor) -> tf.Tensor:
        if self._state.watcher:
            self._report(name, tf.get_static_value(value))
        return value

    def _report(self, name: str, value: np.ndarray | np.generic | str | None) -> None:
        """Tells the watcher about a draw or a note."""
        numbers = [tf.get_static_value(number) for _, number in self._folds[bool(self.view) :]]
        if watcher := self._state.watcher:
            iteration = tuple(int(number) for number in numbers if number is not None)
            watcher.drew(
                Draw(step=self._current_step.name, name=name, value=value, view=self.view, iteration=iteration)
            )

    def _key_for(self, name: str) -> tf.Tensor:
        key = self._metadata.keys[self._per]
        for loop, number in self._folds_of_draw():
            key = hashing.fold(tf.bitwise.bitwise_xor(key, loop), number)
        return hashing.named(key, self._current_step.name, name)

    def _folds_of_draw(self) -> list[tuple[np.uint64, IntLike]]:
        if self._state.drawn_by.setdefault(self._current_step.name, self._current_step) is not self._step:
            raise ConfigError(
                "it is random and is used twice, so both uses would draw the same values. "
                f"Drop one or, to have both, give one a scope of its own: @second/{self._current_step.name}()."
            )
        branch = [(hashing.of_text("branch", self._state.branch), 0)] if self._state.branch else []
        return [*branch, *((hashing.of_text(loop), number) for loop, number in self._folds)]

    def _bits(self, name: str, shape: Shape) -> tf.Tensor:
        found = self._from_table(name, shape, "bits")
        return super()._bits(name, shape) if found is None else found

    def _units(self, name: str, shape: Shape) -> tf.Tensor:
        found = self._from_table(name, shape, "unit_floats")
        return super()._units(name, shape) if found is None else found

    def _from_table(self, name: str, shape: Shape, column: str) -> tf.Tensor | None:
        """A small draw, if it was hashed ahead: in `repeat`, for each of its iterations."""
        if not self._state.ahead or self._per != "row" or not isinstance(shape, Sequence):
            return None
        (table, values), folds, (turn, count) = self._state.ahead, self._folds_of_draw(), self._loop
        numbers = *shape, count, *(number for _, number in folds if number is not turn)
        if not all(isinstance(number, int) for number in numbers) or math.prod(shape) * count > draw_table.SIZE // 4:
            return None
        last = hashing.of_text(self._current_step.name, name)
        paths = [
            (*((loop, each if number is turn else number) for loop, number in folds), (last, counter))
            for each in range(count)
            for counter in range(math.prod(shape))
        ]
        if (places := table.places(paths, [count, *shape])) is None:
            return None
        return tf.gather(getattr(values, column), places[0] if turn is None else tf.gather(places, turn))

    # Fields

    def kind(self, field: str) -> Kind:
        """The kind of a field, such as 'image', 'mask' or 'boxes': as it was declared, or else as its name implies."""
        return self._state.kind(field)

    def fields(self, example: Example, *kinds: Kind) -> list[str]:
        """The names of the example's fields of these kinds."""
        return self._state.names(example, *kinds)

    def declare(self, field: str, kind: Kind) -> None:
        """Sets the kind of a field that the step adds, if its name does not imply it."""
        self._state.kinds[field] = kind

    def size(self, example: Example) -> ImageSize:
        """The height and width of the example's images: ints where they are static, else int32 tensors."""
        name = self._state.main_image(example)
        if name is None:
            raise ConfigError(f"it needs an image, and the example has only {', '.join(example)}.")
        image = example[name]
        return image.size if isinstance(image, LazyImage) else image_size(image)

    def map_images(self, example: Example, function: Callable[[tf.Tensor], tf.Tensor]) -> Example:
        """The example with `function` applied to each of its images. Masks and other fields are unchanged."""
        return {**example, **{name: function(example[name]) for name in self.fields(example, "image")}}

    def warp(self, example: Example, move: transforms.Geometry) -> Example:
        """The example with one geometric transform applied to all its images, masks, dense fields, boxes and keypoints.

        Args:
            example: It is not modified.
            move: The transform: a `ginfeed.Crop`, `Pad`, `Flip`, `QuarterTurn`, `Resize` or `Affine`.
        """
        if not isinstance(move, transforms.Geometry):
            raise ConfigError("ctx.warp takes a ginfeed.Crop, Pad, Flip, QuarterTurn, Resize or Affine.")
        if isinstance(move, transforms.Resize) and move.align_corners and (move.method != "bilinear" or move.antialias):
            raise ConfigError("a Resize with align_corners must be bilinear, with no antialiasing.")
        if isinstance(move, transforms.Resize) and move.rounded and self.pixel_range != "0..255":
            raise ConfigError(f"a rounded resize needs pixels in 0..255. Move it before {self._state.range_set_by}.")
        if isinstance(move, transforms.Resize) and move.rounded and self.is_deep:
            raise ConfigError(
                "a rounded resize would cut images with a decode.image.value_range to 8 bits. "
                f"Bind {self._current_step.name}.rounded = False."
            )
        return warping.warp(example, move, self._state, self._current_step, lambda: self.size(example))

    def fill_of(self, field: str, fill: float) -> float:
        """What a field with a value for each pixel is padded with, where images are padded with `fill`."""
        return warping.fill_of(field, fill, self._state)

    def refuse_unknown_kinds(self, example: Example) -> None:
        """Raises if a field would be out of step with the image. It is for steps that move pixels without `warp`."""
        warping.require_one_size(example, self.size(example), self._state)
        warping.refuse_unknown_kinds(example, self.size(example), self._state, self._current_step)

    def rescale(self, example: Example, offset: ArrayLike, factor: ArrayLike) -> Example:
        """The example with every image made `(image - offset) * factor`, in float32.

        Each is a constant: a number, or one for each channel. In a lazy step, this is fused with the transforms
        before it. If it changes the pixel range, register the step with `gives`.
        """
        if tf.is_tensor(offset) or tf.is_tensor(factor):  # they are scheduled, and so cannot be fused
            plain = self.map_images(example, lambda x: x.materialize() if isinstance(x, LazyImage) else x)
            return self.map_images(plain, lambda image: (tf.cast(image, tf.float32) - offset) * factor)
        rescale = transforms.Rescale(*(tuple(np.ravel(values).astype(float).tolist()) for values in (offset, factor)))

        def rescaled(image: tf.Tensor | LazyImage) -> tf.Tensor | LazyImage:
            if not isinstance(image, LazyImage):
                return rescale.apply_to_image(image)
            fits = all(len(values) in (1, image.origin_spec.shape[2]) for values in np.broadcast_arrays(*rescale))
            return image.then(rescale) if fits else rescale.apply_to_image(image.materialize())

        return self.map_images(example, rescaled)

    def require(self, condition: BoolLike, message: str, *values: ArrayLike | tf.Tensor) -> None:
        """Makes the row a bad record unless all of `condition` holds. Unlike an assertion, this survives compiling.

        Each `{}` in the message stands for one of `values`. In a mixer, it makes the whole group bad. Inside a branch
        or loop other than `ctx.switch` and `ctx.repeat`, it keeps the step from being compiled.
        """
        self._state.require(condition, message, *values)

    # Control flow

    def switch(self, choice: IntLike, branches: Sequence[Callable[[], Example]], example: Example) -> Example:
        """Runs only `branches[choice]()`, like `tf.switch_case` for whole examples.

        Args:
            choice: The number of the branch to run, such as a draw of `ctx.integer`.
            branches: Functions of no arguments. Each returns a new version of `example`, with the same fields. All must
                leave the same pixel range.
            example: The example before the branches. It is not passed to them.

        Example:
            branches = [lambda: example, lambda: ctx.map_images(example, lambda x: 255 - x)]
            return ctx.switch(ctx.integer("which", 0, 2), branches, example)
        """
        before = self.pixel_range
        after = set()

        def run_branch(branch: Callable[[], Example]) -> Example:
            self._state.pixel_range = before
            outer, self._state.branching = self._state.branching, self._step
            result = branch()
            self._state.branching = outer
            after.add(self.pixel_range)
            return result

        wrapped = [functools.partial(run_branch, branch) for branch in branches]
        switch = editing.switch if editing.has_drafts(example) else control.switch
        result = switch(choice, wrapped, example, self._state.conditions)
        if len(after) > 1:
            raise ConfigError(f"its branches leave different pixel ranges: {' and '.join(sorted(after))}.")
        return result

    def repeat(
        self, count: IntLike, turn: Callable[[Example, "Context", tf.Tensor], Example], example: Example
    ) -> Example:
        """Runs a loop of `count` iterations, like `tf.while_loop` for whole examples. Its body is compiled once.

        The body, `turn(example, ctx, number)`, returns the next example, and its `ctx` has fresh draws each time. It
        may change the fields that `warp` does, but not their shapes or dtypes.
        """

        def body(current: Example, number: tf.Tensor) -> Example:
            return turn(current, self.iteration(number)._with(_loop=(number, count)), number)

        repeat = editing.repeat if editing.has_drafts(example) else control.repeat
        return repeat(count, body, example, self.fields(example, *SPATIAL), self._state.conditions)

    @property
    def _current_step(self) -> BoundEntry:
        assert self._step is not None, "only a step may draw or require"
        return self._step

    def _with(self, **attributes: object) -> "Context":
        changed = object.__new__(Context)
        vars(changed).update(vars(self), **attributes)
        return changed


# For ginfeed's own code. These are not methods, so that `ctx.` offers a step's author only what is public.


class RowValues(NamedTuple):
    """The parts of a context that hold tensors, and so vary from row to row."""

    metadata: RowMetadata
    folds: Folds
    inputs: Mapping[str, tf.Tensor]


def state_of(ctx: Context) -> TraceState:
    return ctx._state


def key_of(ctx: Context, name: str) -> tf.Tensor:
    """The key that a draw folds each value's number into, for a kernel that hashes only the values that it needs."""
    return ctx._key_for(name)


def running_step(ctx: Context) -> BoundEntry | None:
    return ctx._step


def row_values_of(ctx: Context) -> RowValues:
    return RowValues(metadata=ctx._metadata, folds=ctx._folds, inputs=dict(ctx._inputs))


def enter_step(ctx: Context, step: BoundEntry) -> Context:
    """The context to call `step` with, whose draws are that step's own."""
    if ctx._state.watcher and ctx._step and ctx._step is ctx._state.branching:
        ctx._report("applied", step.name)
    return ctx._with(_step=step, _per="row")


def scratch_context(ctx: Context, row: RowValues | None = None) -> Context:
    """A context for an extra call of a step, on a copy of the `TraceState`. With `row`, it is for that row."""
    row = row or row_values_of(ctx)
    return ctx._with(_state=ctx._state.copy(), _metadata=row.metadata, _folds=row.folds, _inputs=row.inputs)
