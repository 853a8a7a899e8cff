"""Pictures whose pixels are not computed yet, so that decoding and geometry can be done in one go."""

from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from ginfeed.registry import geometry, sampling
from ginfeed.registry.geometry import Crop, Geometry
from ginfeed.registry.kernels.resample import Extent, extent_of


class Deferred(NamedTuple):
    """What lazy steps find in place of an image or a mask: its origin, and the geometry applied so far."""

    read: Callable[[Any, Crop | None], tf.Tensor]  # gives a window of `origin`, or all of it
    origin: Any
    extents: tuple[Extent, ...]  # before each of `moves`, and after the last
    moves: tuple[Geometry, ...] = ()
    ignore_label: int | None = None  # set for masks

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

    def render(self) -> tf.Tensor:
        if self.is_fixed and (start := sampling.start_of_chain(self.moves)) is not None:
            source = self._replace(extents=self.extents[: start + 1], moves=self.moves[:start])

            def read(window: Crop | None) -> tf.Tensor:
                return (source.then(window) if window else source).render()

            return sampling.sample(read, self.moves[start:], self.extents[start:], self.ignore_label)
        window, moves = None, list(self.moves)
        while moves and isinstance(crop := moves[0], Crop):
            window = crop._replace(top=window.top + crop.top, left=window.left + crop.left) if window else crop
            del moves[0]
        pixels = self.read(self.origin, window)
        for move in moves:
            pixels = geometry.move(move, pixels, self.ignore_label)
        sides = [side if isinstance(side, int) else None for side in self.extent]
        return pixels if pixels.shape[:2] == sides else tf.ensure_shape(pixels, [*sides, None])


def _read_pixels(pixels: tf.Tensor, window: Crop | None) -> tf.Tensor:
    return window.move_image(pixels) if window else pixels
