"""Pictures whose pixels are not computed yet, so that decoding and geometry can be done in one go."""

from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from ginfeed.registry import geometry, sampling
from ginfeed.registry.geometry import Crop, Geometry
from ginfeed.registry.kernels.resample import Extent, extent_of

# `apply(name, function, *arguments)` gives the function's result: in slots when tracing, else in tensors.
Apply = Callable[..., Any]


def at_once(name: str, function: Callable[..., Any], *arguments: Any) -> Any:
    """The `Apply` that traces nothing."""
    return function(*arguments)


class Deferred(NamedTuple):
    """What lazy steps find in place of an image or a mask: its origin, and the geometry applied so far."""

    read: Callable[..., tf.Tensor]  # (origin, window, rough=False) gives a window of `origin`, or all of it
    origin: Any
    extents: tuple[Extent, ...]  # before each of `moves`, and after the last
    moves: tuple[Geometry, ...] = ()
    ignore_label: int | None = None  # set for masks
    margin: int = 0  # this many columns on each side of a `rough` window may be wrong, bar the picture's own

    @classmethod
    def of(cls, pixels: tf.Tensor, ignore_label: int | None) -> "Deferred":
        return cls(_read_pixels, pixels, (extent_of(pixels),), ignore_label=ignore_label)

    @property
    def extent(self) -> Extent:
        return self.extents[-1]

    @property
    def is_plain(self) -> bool:
        """Whether its origin is pixels, and not a file."""
        return self.read is _read_pixels

    @property
    def summary(self) -> str:
        """The work that `render` does, for a person."""
        moves = [type(move).__name__.lower() for move in self.moves]
        return f"({', '.join(moves if self.is_plain else ['decode', *moves])})"

    @property
    def is_fixed(self) -> bool:
        return all(isinstance(side, int) for side in self.extent)

    @property
    def is_sampled(self) -> bool:
        """Whether `render` computes only the pixels that are kept, which makes further crops and flips free."""
        return self.is_fixed and sampling.start_of_chain(self.moves) is not None

    def then(self, move: Geometry) -> "Deferred":
        extent = geometry.extent_after(move, self.extent)
        return self._replace(extents=(*self.extents, extent), moves=(*self.moves, move))

    def render(self, apply: Apply = at_once) -> tf.Tensor:
        """Its pixels. The work goes through `apply` in parts, so that each can be compiled with its neighbours."""
        if not self.is_fixed or (start := sampling.start_of_chain(self.moves)) is None:
            return apply(self.summary, Deferred.moved, self) if self.moves or not self.is_plain else self.origin
        source = self._replace(extents=self.extents[: start + 1], moves=self.moves[:start])
        chain = sampling.Chain(self.moves[start:], self.extents[start:], self.ignore_label)
        name = self._replace(read=_read_pixels, moves=self.moves[start:]).summary
        margin = None if source.is_fixed else 0 if source.moves else self.margin
        window, readings = apply("trace back", sampling.traced_back, chain, margin)
        if window is None:
            pixels = source.render(apply)
            return apply(name, sampling.sample, pixels, pixels.shape[2], readings, chain)
        reading = source._replace(moves=(*source.moves, Crop(0, 0, 0, 0))).summary
        return apply(name, sampling.sample, *apply(reading, Deferred.on_canvas, source, window), readings, chain)

    def on_canvas(self, window: tf.Tensor) -> tuple[tf.Tensor, int]:
        def read(crop: Crop) -> tf.Tensor:
            return self.then(crop).moved() if self.moves else self.read(self.origin, crop, rough=True)

        return sampling.on_canvas(read, window)

    def moved(self) -> tf.Tensor:
        """Its pixels, by one move after another."""
        window, moves = None, list(self.moves)
        while moves and isinstance(crop := moves[0], Crop):
            window = crop._replace(top=window.top + crop.top, left=window.left + crop.left) if window else crop
            del moves[0]
        pixels = self.read(self.origin, window)
        for move in moves:
            pixels = geometry.move(move, pixels, self.ignore_label)
        sides = [side if isinstance(side, int) else None for side in self.extent]
        return pixels if pixels.shape[:2] == sides else tf.ensure_shape(pixels, [*sides, None])


def _read_pixels(pixels: tf.Tensor, window: Crop | None, rough: bool = False) -> tf.Tensor:
    return window.move_image(pixels) if window else pixels
