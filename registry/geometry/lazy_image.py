"""Images whose pixels are not computed yet, so that decoding and transforms can be fused."""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, TypeVar

import tensorflow as tf

from ginfeed.registry.geometry import sampling
from ginfeed.registry.geometry.transforms import Crop, Edits, Transform, apply_transform, size_after
from ginfeed.registry.kernels import edits
from ginfeed.registry.kernels.resample import ImageSize, Patch, image_size

Result = TypeVar("Result")


class Apply(Protocol):
    """A way to call `function(*arguments)`: directly, or by tracing it into a node of a program that has this name.

    When tracing, the arguments and the result hold symbolic tensors instead of tensors.
    """

    def __call__(self, name: str, function: Callable[..., Result], /, *arguments: object) -> Result: ...


def at_once(name: str, function: Callable[..., Result], *arguments: object) -> Result:
    """The `Apply` that calls the function directly."""
    return function(*arguments)


class LazyImage(NamedTuple):
    """An image or mask that is not computed yet: its origin, and the transforms that are still to be applied.

    Lazy steps get one instead of a tensor. A crop that is known before decoding lets only its window be decoded.
    """

    # `read(origin, window)` returns pixels that hold the window, or the whole image for None. A file gives uint8 RGB.
    read: Callable[[Any, Crop | None], Patch]
    origin: Any  # pixels, or whatever tensors `read` needs to decode a file
    sizes: tuple[ImageSize, ...]  # before each of `transforms`, and after the last
    transforms: tuple[Transform, ...] = ()
    ignore_label: float | None = None  # the padding of a field that is never blended, such as a mask

    @classmethod
    def of(cls, pixels: tf.Tensor, ignore_label: float | None, size: ImageSize | None = None) -> "LazyImage":
        """Wraps decoded pixels: an image or, if `ignore_label` is given, a mask."""
        return cls(read=_read_pixels, origin=pixels, sizes=(size or image_size(pixels),), ignore_label=ignore_label)

    @property
    def size(self) -> ImageSize:
        """The height and width after all transforms."""
        return self.sizes[-1]

    @property
    def is_decoded(self) -> bool:
        """Whether its origin is pixels, and not a file."""
        return self.read is _read_pixels

    @property
    def origin_spec(self) -> tf.TensorSpec:
        """The shape and dtype of the pixels before any transform."""
        is_decoded = self.is_decoded
        return tf.TensorSpec(*(self.origin.shape, self.origin.dtype) if is_decoded else ([None, None, 3], tf.uint8))

    @property
    def has_fixed_size(self) -> bool:
        """Whether `size` is static."""
        return all(isinstance(side, int) for side in self.size)

    def is_same_as(self, other: "LazyImage") -> bool:
        """Whether both are made of the very same tensors and transforms, and so have the same pixels."""
        first, second = tf.nest.flatten(self), tf.nest.flatten(other)
        return len(first) == len(second) and all(x is y for x, y in zip(first, second, strict=True))

    def then(self, transform: Transform) -> "LazyImage":
        """This image with one more transform."""
        size = size_after(transform, self.size)
        return self._replace(sizes=(*self.sizes, size), transforms=(*self.transforms, transform))

    @property
    def is_editable(self) -> bool:
        """Whether it has a `draft`: it is pixels, to which at most edits are still to be applied."""
        return self.is_decoded and all(isinstance(transform, Edits) for transform in self.transforms)

    def draft(self) -> edits.Draft:
        """What an editing step gets in its place."""
        last = self.transforms[-1] if self.transforms else None
        return edits.Draft(
            self.size, self.origin.shape[2], last.dtype if isinstance(last, Edits) else self.origin.dtype
        )

    def edited(self, draft: edits.Draft) -> "LazyImage":
        """This image with the edits that were added to its draft."""
        if draft.table is None:
            return self
        earlier = next((each.table for each in self.transforms if isinstance(each, Edits)), None)
        bare = self._replace(sizes=self.sizes[:1], transforms=())
        return bare.then(Edits(edits.joined(earlier, draft.table), draft.dtype))

    def materialize(self, apply: Apply = at_once) -> tf.Tensor:
        """Computes the pixels. Each part goes through `apply` separately, so the planner can choose where it runs."""
        if self.is_decoded and not self.transforms:
            return self.origin
        spec = self.origin_spec
        fused = sampling.pass_length(self.transforms, spec.dtype, self.ignore_label is not None) if spec.shape[2] else 0
        crops = len(list(itertools.takewhile(lambda transform: isinstance(transform, Crop), self.transforms)))
        count = fused or crops or int(self.is_decoded)
        first = self._replace(sizes=self.sizes[: count + 1], transforms=self.transforms[:count])
        pixels = first._apply_fused(apply) if fused else apply(first._node_name(), LazyImage.apply_in_turn, first)
        rest = self._replace(
            read=_read_pixels, origin=pixels, sizes=self.sizes[count:], transforms=self.transforms[count:]
        )
        return rest.materialize(apply)

    def apply_in_turn(self) -> tf.Tensor:
        """Computes the pixels without fusing: one transform after another, in TensorFlow's own ops."""
        window, transforms = None, list(self.transforms)
        while transforms and isinstance(crop := transforms[0], Crop) and not self.is_decoded:
            window = crop._replace(top=window.top + crop.top, left=window.left + crop.left) if window else crop
            del transforms[0]
        patch = self.read(self.origin, window)
        pixels = patch.crop(*window) if window else patch.pixels
        for transform in transforms:
            pixels = apply_transform(transform, pixels, self.ignore_label)
        sides = [side if isinstance(side, int) else None for side in self.size]
        return pixels if pixels.shape[:2] == sides else tf.ensure_shape(pixels, [*sides, None])

    def read_window(self, table: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Decodes the pixels that a native pass needs, and returns them with their top and left."""
        patch = self.read(self.origin, sampling.window_of(table))
        return patch.pixels, tf.stack([patch.top, patch.left])

    def _apply_fused(self, apply: Apply) -> tf.Tensor:
        """Computes the pixels in one native pass."""
        table = apply(
            "list transforms", sampling.table_of, self.sizes[0], self.transforms, self.ignore_label is not None
        )
        sampler = sampling.Sampler.of(self.transforms, self.origin_spec, self.size, self.ignore_label)
        name = self._replace(read=_read_pixels)._node_name()
        if isinstance(self.transforms[0], Edits):
            return apply(name, sampler, self.origin, table, self.transforms[0].table)
        if self.is_decoded:
            return apply(name, sampler, self.origin, table)
        is_window = any(isinstance(transform, Crop) for transform in self.transforms)
        pixels, corner = apply("(decode, crop)" if is_window else "(decode)", LazyImage.read_window, self, table)
        return apply(name, sampler, pixels, table, corner)

    def _node_name(self) -> str:
        """A name for its work, such as `(decode, crop, flip)`."""
        transforms = [type(transform).__name__.lower() for transform in self.transforms]
        return f"({', '.join(transforms if self.is_decoded else ['decode', *transforms])})"


def _read_pixels(pixels: tf.Tensor, window: Crop | None) -> Patch:
    return Patch(pixels, 0, 0)
