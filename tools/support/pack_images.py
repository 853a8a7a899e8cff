"""Shrinks and encodes an example's images for `ginfeed pack`, and scales its other fields to match."""

import contextlib
import copy
import logging
from typing import Literal

import numpy as np
import tensorflow as tf
from PIL import Image

from ginfeed.config.settings import Config, decoder_arguments
from ginfeed.registry.codecs import band_files, image_files, lost_pictures, pillow_files, python_files, raw_pixels
from ginfeed.registry.core.errors import ConfigError, DataError
from ginfeed.registry.core.fields import DENSE, INSTANCE_MASKS, PER_PIXEL, Kind, kind_in
from ginfeed.registry.core.tensor_types import Example
from ginfeed.registry.decoders import probing, videos
from ginfeed.registry.decoders.conversion import Conversion
from ginfeed.registry.geometry import annotations
from ginfeed.registry.sources import references
from ginfeed.registry.steps.samples import Samples
from ginfeed.registry.steps.source import Split
from ginfeed.tools.support import pack_bands, pack_masks, reading
from ginfeed.tools.support.pack_bands import Pixels, Size

_NEAREST = Image.Resampling.NEAREST
_log = logging.getLogger("ginfeed")


class Repacker:
    """A function from an example as its source gives it to the example to store. The options are `pack`'s flags."""

    def __init__(
        self, config: Config, *, encoding: Literal["keep", "jpeg", "raw"], max_side: int | None, quality: int
    ) -> None:
        self._config, self._encoding, self._max_side, self._quality = config, encoding, max_side, quality
        self._conversion, (dct, apply_exif) = reading.conversion(config), reading.decode_options(config)
        self._options = self._conversion.file_options(dct, apply_exif)
        threshold = decoder_arguments(config, "decode.mask").get("threshold")
        self._mask_options = pack_masks.MaskOptions(apply_exif, has_threshold=bool(threshold))
        self._allows_dim: dict[str, bool] = {}  # by field
        self._read_image = pack_bands.Reader(self._options)
        if set(DENSE) & set(config.field_kinds.values()):
            self._read_dense = pack_bands.Reader(band_files.Options(dct, apply_exif, axes=self._conversion.axes))
        self._orientation = reading.traced(image_files.orientation, tf.string) if apply_exif else None
        if max_side and (config.field_scales or config.fields.parts == "tiles"):
            raise ConfigError("--max_side would change the pixels that tiles and FIELD_SCALES count. Leave it out.")
        self._warnings: dict[str, object] = {}

    def for_split(self, split: Split) -> "Repacker":
        """The function for one split. Where the pack would lose its pictures, this raises as `decode.image` does."""
        own, samples, config = copy.copy(self), Samples(split), self._config
        names = [name for name in config.fields if kind_in(config.fields, name) == "image"]
        if config.fields.parts == "clips":
            samples = samples.converted(lambda fields: fields | {x: videos.first_frame(fields[x]) for x in names})
        if self._encoding != "keep" or self._max_side:
            with tf.device("CPU"):
                own._allows_dim = {name: probing.check_images(samples, name, self._conversion, True) for name in names}
        return own

    def __call__(self, example: Example) -> Example:
        return self._of_video(example) if self._config.fields.parts == "clips" else self._of_picture(example)

    def _of_video(self, example: Example) -> Example:
        """A video's file is kept if it can be. Otherwise each field has a file for each frame."""
        names = self._names(example, *PER_PIXEL)
        file = videos.one_file(example["image"])
        is_kept = file is not None and self._encoding == "keep"
        if is_kept and self._max_side:
            raise ConfigError("a video's file cannot be shrunk. Add --encoding=jpeg, which stores its frames.")
        frames = {name: list(videos.each_frame(example[name])) for name in names if name != "image"}
        packed, count = [], 0
        for count, image in enumerate(videos.each_frame(example["image"]), 1):  # kept too, to find a bad one
            if frames or not is_kept or count == 1:
                own = {name: each[min(count, len(each)) - 1] for name, each in frames.items()}
                packed.append(self._of_picture({**example, **own, "image": image}))
        if not count:
            raise DataError("the video has no frames.")
        for name, each in frames.items():
            if len(each) not in (1, count):
                raise DataError(f"its image has {count} frames, and its {name} has {len(each)}.")
        stacks = {name: np.array([each[name] for each in packed], object) for name in names}
        return packed[0] | stacks | ({"image": references.content(file)} if file and is_kept else {})

    def _of_picture(self, example: Example) -> Example:
        """Images, masks and dense fields become bytes. Files are decoded even if they are kept, to find bad ones."""
        images = {name: self._read_image(example[name]) for name in self._names(example, "image")}
        dense = {name: self._read_dense(example[name]) for name in self._names(example, *DENSE)}
        repacked = {
            **example,
            **{name: self._encode_image(name, example[name], pixels) for name, pixels in images.items()},
        }
        if not (images or dense):
            return repacked
        size = images.get("image", next(iter((images | dense).values()))).size
        scales = self._config.field_scales
        orientation = self._orientation_of(example.get("image")) if annotations.AS_STORED in example else 1
        repacked |= _annotations_in_pixels(example, size, orientation)
        for mark in (annotations.IN_FRACTIONS, annotations.AS_STORED):
            repacked.pop(mark, None)
        if (stated := tuple(np.asarray(repacked.pop(annotations.SIZE, (0, 0))).tolist())) not in (size[::-1], (0, 0)):
            raise DataError(f"its image has the height and width {size[::-1]}, but its annotation has {stated}.")
        for name in self._names(example, "mask"):
            own = images[image_name].size if (image_name := name.removesuffix("mask") + "image") in images else size
            if name in scales:
                own = size[0] * scales[name], size[1] * scales[name]
            repacked[name] = pack_masks.encode_mask(
                name, example[name], own, self._shrunk_size(own), self._mask_options
            )
        for name, pixels in (dense | {name: x for name, x in images.items() if name in scales}).items():
            scale = scales.get(name, 1)
            if pixels.size != (size[0] * scale, size[1] * scale):
                times = f", with a scale of {scale}" if name in scales else ""
                raise DataError(f"its {name} is {pixels.size} pixels across and down, and its image is {size}{times}.")
            if name in dense:
                repacked[name] = self._encode_dense(name, example[name], pixels)
        if INSTANCE_MASKS in self._names(example, "per_box"):
            turn = orientation if np.any(example.get(annotations.AS_STORED)) else 1
            repacked[INSTANCE_MASKS] = pack_masks.encode_instances(
                example[INSTANCE_MASKS], size, self._shrunk_size(size), turn
            )
        x, y = np.divide(self._shrunk_size(size), size)
        for name in self._names(example, "boxes"):
            repacked[name] = (repacked[name] * [x, y, x, y]).astype(np.float32)
        for name in self._names(example, "keypoints"):
            if (points := repacked[name]).shape[-1] == 2:
                points = np.concatenate([points, np.full_like(points[..., :1], annotations.VISIBLE)], -1)
            repacked[name] = (points * [x, y, 1]).astype(np.float32)
        return repacked

    def _names(self, example: Example, *kinds: Kind) -> list[str]:
        return [name for name in example if kind_in(self._config.fields, name) in kinds]

    def _orientation_of(self, value: object) -> int:
        """The EXIF orientation that decoding applies to a file."""
        return int(self._orientation(value)) if self._orientation and isinstance(value, bytes) else 1

    def _shrunk_size(self, size: Size) -> Size:
        scale = min(1.0, (self._max_side or max(size)) / max(size))
        return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))

    def _encode_image(self, name: str, original: bytes | np.ndarray, pixels: Pixels) -> bytes:
        size, file = self._shrunk_size(pixels.size), original if isinstance(original, bytes) else b""
        is_jpeg = file.startswith(image_files.JPEG_START)
        if size == pixels.size and {"keep": file, "jpeg": is_jpeg, "raw": False}[self._encoding]:
            return file
        self._refuse_lost_picture(name, file, pixels)
        if self._options.cuts_16_bits and not is_jpeg and python_files.is_16_bit(file):
            pixels = self._uncut(file, pixels)
        if self._encoding != "keep":
            pixels = Pixels(self._grey_or_rgb(pixels))
        count, conversion = pixels.values.shape[2], self._conversion
        is_laid = conversion.background is not None and conversion.count_colors(count, pixels.has_alpha) < count
        if is_laid and size != pixels.size:
            values = pack_bands.resized_with_alpha(pixels.values, size)
        else:
            has_gaps = self._has_gaps(name, pixels)
            values = pack_bands.resized(pixels.values, size, _NEAREST if has_gaps else Image.Resampling.BICUBIC)
        if self._encoding == "raw":
            return raw_pixels.encode(values if values.shape[2] == 3 else values.repeat(3, 2))
        if is_jpeg or self._encoding == "jpeg":
            return pack_bands.jpeg(values, self._quality)
        return pack_bands.lossless(pixels._replace(values=values))

    def _refuse_lost_picture(self, name: str, file: bytes, pixels: Pixels) -> None:
        """What is a bad record to `decode.image` must not come out of the pack as a black image."""
        values, has_alpha = pixels.values, pixels.has_alpha
        may_be_dim = self._options.cuts_16_bits and not self._allows_dim.get(name) and not image_files.is_plain(file)
        if may_be_dim and python_files.dim_peak(file, values, has_alpha) is not None:
            raise DataError(lost_pictures.DIM_ERROR)
        drops_alpha = has_alpha and self._conversion.drops_alpha
        white = pillow_files.white_of(values.dtype)
        if drops_alpha and lost_pictures.is_lost_without_alpha(values, white, self._conversion.span):
            raise DataError(lost_pictures.ALPHA_ERROR)

    def _has_gaps(self, name: str, pixels: Pixels) -> bool:
        """Whether some values may stand for no data, and so must not be blended."""
        is_marked = name in self._config.missing_values or pixels.conventions.missing is not None
        return is_marked or (pixels.values.dtype.kind == "f" and not np.isfinite(pixels.values).all())

    def _uncut(self, file: bytes, cut: Pixels) -> Pixels:
        """All bits of a file of which the config reads 8, if the pack can hold them and would give the same 8."""
        if self._encoding == "keep":
            with contextlib.suppress(DataError):
                whole = Pixels(*band_files.read(file, self._options._replace(cuts_16_bits=False)))
                if whole.values.dtype.kind == "u" and np.array_equal(whole.values >> 8, cut.values):
                    return whole
        if cut.values.dtype == np.uint8:
            self._warn_once("Some images have more than 8 bits a sample. The pack holds the 8 that this config reads.")
        return cut

    def _grey_or_rgb(self, pixels: Pixels) -> np.ndarray:
        """The uint8 bands for a JPEG or raw pixels. It raises unless they hold all that the config reads."""
        conversion, values, has_alpha = self._conversion, pixels.values, pixels.has_alpha
        count, is_opaque = values.shape[2], python_files.is_opaque(values)
        colors = int(conversion.count_colors(count, has_alpha or (is_opaque and conversion.channels != "keep")))
        is_laid = conversion.background is not None and colors < count
        fits = (3,) if conversion.channels == "keep" and self._encoding == "raw" else (1, 3)
        if values.dtype != np.uint8 or colors not in fits or (is_laid and conversion.value_range):
            # To a config for 8-bit RGB, such an image is a bad record.
            raise (DataError if conversion == Conversion() else ConfigError)(
                f"its image has {count} band{'s' if count > 1 else ''} of {values.dtype.name}, and "
                f"--encoding={self._encoding} holds only 8-bit {'RGB' if self._encoding == 'raw' else 'grey and RGB'}. "
                "Use --encoding=keep."
            )
        if colors < count and not is_opaque:
            fate = "laid on decode.image.background" if is_laid else "without their alpha"
            self._warn_once(f"Some images are transparent. The pack holds them as this config reads them: {fate}.")
        if not is_laid:
            return values[..., :colors]
        laying = conversion._replace(channels=3 if isinstance(conversion.background, tuple) else "keep")
        with tf.device("CPU"):
            return laying.apply(band_files.Bands(tf.constant(values), has_alpha, 255), colors).numpy()

    def _encode_dense(self, name: str, original: bytes | np.ndarray, pixels: Pixels) -> bytes:
        """Whatever --encoding says, a file is copied if it can be."""
        size, shrunk = pixels.size, self._shrunk_size(pixels.size)
        if shrunk == size:
            return original if isinstance(original, bytes) else pack_bands.lossless(pixels)
        values, is_flow = pixels.values, kind_in(self._config.fields, name) == "flow"
        if is_flow:
            missing = float(self._config.missing_values.get(name, pixels.conventions.missing or "nan"))
            scaled = (values * np.divide(shrunk, size)).astype(np.float32)
            values = np.where(values == missing, values, scaled).astype(np.float32)
        # A target image shrinks as its input does. Other values must not overshoot, as a depth might below zero.
        resampling = Image.Resampling.BICUBIC if values.dtype == np.uint8 else Image.Resampling.BILINEAR
        small = pack_bands.resized(values, shrunk, _NEAREST if self._has_gaps(name, pixels) else resampling)
        return pack_bands.lossless(pixels._replace(values=small))

    def _warn_once(self, text: str) -> None:
        if self._warnings.setdefault(text, token := object()) is token:  # several threads may get here at once
            _log.warning("%s To keep all, use --encoding=keep and no --max_side.", text)


def _annotations_in_pixels(example: Example, size: Size, orientation: int) -> Example:
    if not {annotations.IN_FRACTIONS, annotations.AS_STORED} & example.keys():
        return {}
    names = ("boxes", "keypoints", annotations.SIZE, annotations.IN_FRACTIONS, annotations.AS_STORED)
    with tf.device("CPU"):
        given = {name: tf.constant(example[name]) for name in names if name in example}
        if np.any(example.get(annotations.AS_STORED)):
            given[annotations.ORIENTATION] = tf.constant(orientation)
        return {name: value.numpy() for name, value in annotations.in_pixels(given, size[::-1]).items()}
