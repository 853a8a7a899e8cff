"""Decodes TIFF, GIF, BMP and drawn masks to their stored ids, with Pillow."""

import io
from collections.abc import Sequence

import numpy as np
from PIL import ExifTags, Image, ImageOps

from ginfeed.registry.codecs import drawn_masks, exif, pillow_files
from ginfeed.registry.core.errors import DataError

STARTS = (b"II", b"MM", b"GI", b"BM")  # the first two bytes of these formats
RGB_ERROR = (
    "the mask is RGB, so its ids are unknown. Bind decode.mask.encoding = 'red' or 'coco_panoptic', "
    "decode.mask.colors = {(r, g, b): id, ...} or, for black and white, decode.mask.threshold = 128."
)
FORMAT_ERROR = (
    "the mask is no PNG, TIFF, GIF or BMP, nor raw int32 of the image's size. Save it as PNG, since JPEG changes ids. "
    "If it is black and white, bind decode.mask.threshold = 128."
)

_Tag = ExifTags.Base
_PNG_DEPTH, _PNG_COLOR_TYPE = 24, 25  # offsets in the file
_SIGNED = 2  # a TIFF's SampleFormat


def decode_or_error(data: bytes, size: np.ndarray, as_colors: bool) -> tuple[np.ndarray, str]:
    """The mask as int32 [H, W, 1], or as RGB if `as_colors`, and an error message that is empty on success.

    It must have the height and width `size`. As RGB, a drawn mask has its ids as R + 256 G + 65536 B.
    """
    try:
        if data.startswith(drawn_masks.START):
            ids = drawn_masks.draw(data, (int(size[1]), int(size[0])))[..., None]
            return ids >> np.array([0, 8, 16], np.int32) & 255 if as_colors else ids, ""
        image = read(data, (int(size[1]), int(size[0])))
        if as_colors:
            return np.asarray(image.convert("RGB"), np.int32), ""
        if image.mode == "RGB":
            raise DataError(RGB_ERROR)
        if image.mode == "P" and data.startswith(b"GIF"):
            _refuse_renumbered_greys(image)
        return np.asarray(image, np.int32)[..., None], ""
    except DataError as error:
        return np.zeros([0, 0, 3 if as_colors else 1], np.int32), str(error)


def read(data: bytes, size: tuple[int, int]) -> Image.Image:
    """A mask of this width and height, in the mode L, P, I or RGB. It may be raw int32 that starts like a file."""
    is_file = False
    try:
        with pillow_files.opened(data) as image:
            is_file = True
            if image.width * image.height == size[0] * size[1]:  # or a header could ask for any amount of memory
                image.load()  # which applies a TIFF's orientation
            if image.size != size:
                raise DataError(
                    f"its image and mask differ in size. Their heights and widths are {size[::-1]} and "
                    f"{image.size[::-1]}. {exif.IF_TURNED}"
                )
            return _stored_values(image)
    except DataError as error:
        if is_file:
            raise
        if len(data) != 4 * size[0] * size[1]:
            raise DataError(f"its mask cannot be read: {error}") from None
    return Image.fromarray(np.frombuffer(data, "<i4").reshape(size[::-1]))


def read_any_size(data: bytes) -> Image.Image:
    """A mask in any format that Pillow reads, with its stored values, or as RGB."""
    with pillow_files.opened(data, "PNG") as image:
        image.load()
        depth = data[_PNG_DEPTH] if image.format == "PNG" and data[_PNG_COLOR_TYPE] == 0 else None
        if depth in (2, 4):  # Pillow stretches these to 0..255
            return Image.fromarray(np.asarray(image) // (255 // (2**depth - 1)))
        return image if depth == 16 else _stored_values(image)


def joined(files: Sequence[bytes]) -> bytes:
    """One PNG for the files that each hold a part of a mask. Where they overlap, the highest value counts."""
    images = []
    for data in files:
        with pillow_files.opened(data, "PNG") as image:
            images.append(ImageOps.exif_transpose(image))
    modes = {image.mode for image in images}
    if len({image.size for image in images}) > 1:
        raise DataError(f"the files of its mask differ in size: {[image.size for image in images]}.")
    if len(modes) > 1 and not modes <= {"1", "L", "LA", "RGB", "RGBA"}:
        raise DataError(f"the files of its mask have the modes {sorted(modes)}. Save them alike.")
    if len(modes) > 1:
        images = [image.convert("L" if modes <= {"1", "L", "LA"} else "RGB") for image in images]
    union = Image.fromarray(np.maximum.reduce([np.asarray(image) for image in images]))
    if modes == {"P"}:
        union.putpalette(images[0].getpalette() or [])
    file = io.BytesIO()
    union.save(file, "TIFF" if union.mode in ("I", "F") else "PNG", compress_level=1)
    return file.getvalue()


def _stored_values(image: Image.Image) -> Image.Image:
    """Undoes what Pillow does to show the values as greys."""
    tags = getattr(image, "tag_v2", {})
    if "jpeg" in str(image.info.get("compression")):
        raise DataError("the mask is a TIFF with JPEG compression, which changes ids. Save the original without it.")
    image.info.pop("transparency", None)
    if image.mode in ("P", "PA"):
        return image.convert("P")
    if len(image.getbands()) > 2:
        return image.convert("RGB")
    values = np.atleast_3d(np.asarray(image))[..., 0]
    if image.mode in ("1", "L", "LA"):
        highest = 2 ** tags.get(_Tag.BitsPerSample, [1 if image.mode == "1" else 8])[0] - 1
        values = (values != 0).astype(np.uint8) if image.mode == "1" else values // (255 // highest)
        if tags.get(_Tag.PhotometricInterpretation) == 0:  # zero is white
            values = highest - values
        if _SIGNED not in tags.get(_Tag.SampleFormat, ()):
            return Image.fromarray(values)
        values = values.view(np.int8)
    if image.mode == "F" and not ((values == np.round(values)) & (np.abs(values) < 2**31)).all():
        raise DataError("the mask holds floats that are not whole numbers, so they are no ids. Save it as integers.")
    return Image.fromarray(values.astype(np.int32))


def _refuse_renumbered_greys(gif: Image.Image) -> None:
    """GIF has no grey mode. Writers put the greys that occur into a palette, so each file would number them anew."""
    indices = np.unique(np.asarray(gif))
    colors = np.reshape([*(gif.getpalette() or ()), *[0] * 768][:768], [256, 3])[indices]
    levels = colors[:, 0]
    is_plain = (levels == indices).all() or (levels == 255 * indices.astype(int)).all()
    if (colors == levels[:, None]).all() and not is_plain:
        raise DataError(
            f"the mask is a GIF whose ids could be its greys, {levels[:8].tolist()}, or their places in its palette, "
            f"{indices[:8].tolist()}. Bind decode.mask.encoding = 'red' for the greys, or decode.mask.colors = "
            "{(r, g, b): id, ...}."
        )
