"""What `ginfeed check` learns from one example, by taking it through the config's own evaluation steps."""

import contextlib
import dataclasses
import hashlib
from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from ginfeed.compiler import row_metadata
from ginfeed.compiler.step_runner import StepRunner
from ginfeed.registry.codecs import pillow_files
from ginfeed.registry.core import faults
from ginfeed.registry.core.fields import PER_PIXEL, TILE_CORNER
from ginfeed.registry.geometry.lazy_image import at_once
from ginfeed.registry.steps.source import example_at
from ginfeed.runtime.split_loader import SplitLoader
from ginfeed.tools.support import console, reading
from ginfeed.tools.support.check_frames import FrameChecker

_LIBJPEG_WARNING = "Corrupt JPEG data: "
_HALF = 128  # only an image that is darker is looked at closely
_TIFF_STARTS = b"II", b"MM"


@dataclasses.dataclass(kw_only=True)
class ExampleFacts:
    """What is known about one example."""

    problem: str | None = None  # why it is a bad record; if so, nothing else is known
    is_readable: bool = True  # false if that problem arises before any step after decoding
    digest: bytes = b""  # of the image as it is stored
    num_bytes: int = 0
    size: tuple[int, int] | None = None  # height and width
    labels: tuple[int, ...] = ()
    brightest: int = 255  # the highest value of the decoded image
    is_one_color: bool = False  # known only if it is dark
    is_blank_tile: bool = False
    boxes: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros([0, 4]))  # before any step moves them
    mask_values: tuple[int, ...] | None = None
    ignored_orientation: int | None = None  # an EXIF orientation that the config does not apply


class Inspector:
    """A function from an example's index to its `ExampleFacts`. It also collects libjpeg's warnings."""

    def __init__(self, loader: SplitLoader) -> None:
        self._loader = loader
        self._traced_inspect = reading.traced(self._inspect)
        self._frames = FrameChecker(loader) if loader.config.fields.parts == "clips" else None
        self._ignores_exif = not reading.decode_options(loader.config).apply_exif
        self.jpeg_warnings: dict[int, str] = {}  # by index

    def __call__(self, index: int) -> ExampleFacts:
        try:
            if not (found := self._traced_inspect(index))["is_valid"]:
                return ExampleFacts(problem=self._failed_requirement(index))
        except faults.FAILURES as error:  # in a graph, an op may fail before the assertion that explains it
            self._loader.selection.split.check_storage(index)
            return ExampleFacts(problem=self._failed_requirement(index, faults.cause_of(error)), is_readable=False)
        if self._frames:
            try:
                found["stored"] = self._frames(index)
            except faults.FAILURES as error:
                return ExampleFacts(problem=faults.cause_of(error), is_readable=False)
        facts = ExampleFacts(labels=_class_numbers(found.get("label", np.zeros(0))))
        if "mask" in found:
            facts.mask_values = tuple(sorted(found["mask"].tolist()))
        facts.boxes = found.get("boxes", facts.boxes)
        if "stored" in found:
            stored = reading.as_bytes(found["stored"])
            facts.digest, facts.num_bytes = hashlib.blake2b(stored, digest_size=16).digest(), len(stored)
            facts.size = tuple(found["size"].tolist())
            facts.brightest, facts.is_one_color = int(found.get("brightest", 255)), bool(found.get("is_one_color"))
            facts.is_blank_tile = bool(found.get("is_blank_tile"))
            is_file = isinstance(found["stored"], bytes)
            if is_file and self._ignores_exif and not stored.startswith(_TIFF_STARTS):  # a TIFF's is always applied
                orientation = int(pillow_files.orientation(stored))
                facts.ignored_orientation = orientation if orientation > 1 else None
        return facts

    @contextlib.contextmanager
    def catching_jpeg_warnings(self, indices: list[int]) -> Iterator[None]:
        """Records libjpeg's warnings for the examples that are decoded inside the block.

        libjpeg fills in corrupt data, and says so only on stderr. If it does, each example is decoded again, alone.
        """
        with console.captured_stderr() as stderr:
            yield
        for index in indices if _LIBJPEG_WARNING in stderr.getvalue() else ():
            with console.captured_stderr() as alone:
                facts = self(index)
            if (warning := alone.getvalue().partition(_LIBJPEG_WARNING)[2]) and not facts.problem:
                self.jpeg_warnings[index] = warning.splitlines()[0]

    def _inspect(self, index: tf.Tensor) -> dict[str, object]:
        """Decodes and transforms an example, and gives the tensors that `ExampleFacts` are made from."""
        loader = self._loader
        found: dict[str, object] = {}
        stored = example_at(loader.selection.split, index)
        metadata = row_metadata.metadata_of(loader.config.seed, index)
        runner = StepRunner(at_once, state := loader.planner.new_state(), metadata, stored, {})
        runner.decode(loader.config.steps["decode"], loader.config, loader.plan.size)
        runner.materialize()  # whole, since a window would miss damage below it
        images = [name for name in runner.example if loader.kind(name) == "image"]
        pixels = {
            name: value for name, value in runner.example.items() if name in images or state.kind(name) in PER_PIXEL
        }
        decoded = [tf.reshape(value, [-1])[0] for value in pixels.values()]  # keeps decoding from being pruned
        if "image" in stored and "image" in images:
            found |= {"stored": stored["image"], "size": tf.shape(runner.example["image"])[:2]}
            image = runner.example["image"]
            if TILE_CORNER in stored:
                found["is_blank_tile"] = tf.reduce_all(image == image[0, 0])
            elif image.dtype == tf.uint8:  # a tile of the sea or of a margin may well be dark
                found["brightest"] = brightest = tf.reduce_max(image)
                found["is_one_color"] = tf.cond(
                    brightest < _HALF, lambda: tf.reduce_all(image == image[0, 0]), lambda: False
                )
        if "boxes" in runner.example:
            found["boxes"] = tf.boolean_mask(runner.example["boxes"], runner.example["boxes_valid"])
        runner.transform(loader.config)
        if "label" in runner.example and runner.example["label"].dtype != tf.string:
            found["label"] = runner.example["label"]
        elif "boxes_label" in runner.example and runner.example["boxes_label"].dtype.is_integer:
            found["label"] = tf.where(runner.example["boxes_valid"], runner.example["boxes_label"], -1)
        if "mask" in runner.example:
            found["mask"] = _distinct(runner.example["mask"])
        return {**found, "decoded": decoded, "is_valid": tf.reduce_all([True, *runner.conditions])}

    def _failed_requirement(self, index: int, otherwise: str = "a step refused it once, and not again.") -> str:
        """The message of the `ctx.require` that an example fails, which is raised only in eager mode."""
        try:
            with tf.device("CPU"):
                self._inspect(tf.constant(index, tf.int64))
        except faults.FAILURES as error:
            return faults.cause_of(error)
        return otherwise


def _class_numbers(label: np.ndarray) -> tuple[int, ...]:
    if label.dtype.kind != "f":
        return tuple(sorted(set(label[label >= 0].tolist())))
    return tuple(np.flatnonzero(label > 0.5).tolist()) if label.ndim == 1 else ()


def _distinct(mask: tf.Tensor) -> tf.Tensor:
    return tf.unique(tf.reshape(mask, [-1])).y
