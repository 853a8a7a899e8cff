"""Turns an item of a PyTorch, Hugging Face or Grain data set into arrays, and finds the form that the items share."""

import io
import pathlib
from collections.abc import Mapping, Sequence
from typing import Literal, TypeAlias

import numpy as np
import tensorflow as tf
from PIL import Image

from ginfeed.registry.codecs import npy_files, raw_pixels
from ginfeed.registry.core.errors import DataError
from ginfeed.registry.core.fields import DENSE, INSTANCE_MASKS, PER_PIXEL, Kind

Arrays: TypeAlias = dict[str, np.ndarray]

_MAX_CHANNELS = 4  # of a mask
_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")
_PER_BOX = ("boxes", "keypoints", "per_box")


def fields_of(item: object) -> dict[str, object]:
    """An item's values by field. A label of -1 is withheld, as in public test sets, and so is left out like None."""
    if isinstance(item, tuple) and hasattr(item, "_asdict"):
        item = item._asdict()
    if isinstance(item, Mapping):
        fields = {str(name): value for name, value in item.items()}
    elif not isinstance(item, tuple | list):
        fields = {"image": item}
    elif len(item) not in (1, 2):
        raise DataError(f"it has {len(item)} parts. Give (image, label), or a dict that names them.")
    elif len(item) == 2 and isinstance(item[1], Mapping):
        fields = {**fields_of(item[1]), "image": item[0]}
    else:
        is_mask = isinstance(item[-1], Image.Image) or getattr(item[-1], "ndim", 0) > 1
        fields = dict(zip(("image", "mask" if is_mask else "label"), item, strict=False))
    if "boxes" in fields and "labels" in fields:  # torchvision's form for detection
        fields.setdefault("boxes_label", fields.pop("labels"))
    if "boxes" in fields and "masks" in fields:
        fields.setdefault(INSTANCE_MASKS, fields.pop("masks"))
    if getattr(label := fields.get("label"), "ndim", 0) == 0 and label == -1:
        del fields["label"]
    return {name: value for name, value in fields.items() if value is not None}


def as_array(field: str, kind: Kind, value: object) -> np.ndarray:
    """A value in the dtype that the pipeline uses. Text and files are bytes, in an array of objects."""
    if kind in PER_PIXEL:
        if isinstance(value, Mapping) and value.keys() == {"bytes", "path"}:  # Hugging Face's Image(decode=False)
            value = value["bytes"] or pathlib.Path(value["path"]).read_bytes()
        if isinstance(value, Image.Image) and kind != "mask":
            value = _as_file(value)
        if isinstance(value, bytes):
            return np.array(value, object)
        return _mask(field, value) if kind == "mask" else _pixels(field, value)
    array = np.array(value, object) if isinstance(value, bytes | str) or kind == "text" else np.asarray(value)
    array = array.reshape(-1) if kind == "text" else array
    if array.dtype.kind in "biuf":
        if field == INSTANCE_MASKS:
            return array  # as int64 they would take eight times the memory
        if kind in ("boxes", "keypoints") or array.dtype.kind == "f":
            return array.astype(np.float32)
        return array.astype(bool if array.dtype == bool and kind != "label" else np.int64)
    if not all(isinstance(each, bytes | str) for each in array.flat):
        raise DataError(f"its '{field}' is a {type(value).__name__}. Give numbers or text, one field for each.")
    if kind == "label":
        raise DataError("its label is text. Give the class's number, and pass the names as class_names=.")
    texts = [x.encode(errors="surrogateescape") if isinstance(x, str) else bytes(x) for x in array.flat]
    return np.array(texts, object).reshape(array.shape)


def _as_file(image: Image.Image) -> bytes:
    """The image as an uncompressed file, so that `decode.image` can tell its bands, depth and transparency."""
    if image.mode.startswith(("I", "F")):
        if not image.mode.startswith("I;16"):
            return npy_files.encode(np.asarray(image))
        image = Image.fromarray(np.asarray(image).astype(np.uint16))
    elif image.mode not in _PNG_MODES:
        image = image.convert({"La": "LA", "PA": "RGBA", "RGBa": "RGBA"}.get(image.mode, "RGB"))
    if image.mode == "RGB" and "transparency" not in image.info:
        return raw_pixels.encode(np.asarray(image))
    image.copy().save(file := io.BytesIO(), "PNG", compress_level=0, icc_profile=None)  # saving is not thread-safe
    return file.getvalue()


def _pixels(field: str, value: object) -> np.ndarray:
    pixels = _channels_last(field, value)
    return pixels.astype(np.float32 if pixels.dtype.kind == "f" else pixels.dtype.newbyteorder("="), copy=False)


def _mask(field: str, value: object) -> np.ndarray:
    pixels = _channels_last(field, value)
    if pixels.shape[2] > _MAX_CHANNELS:
        raise DataError(f"its {field} has {pixels.shape[2]} channels. Give it at most {_MAX_CHANNELS}.")
    if pixels.dtype.kind not in "biu" or ((ids := pixels.astype(np.int32)) != pixels).any():
        raise DataError(f"its {field} is {pixels.dtype}, and must hold ids that fit in int32. Give it as it is stored.")
    return ids[..., :3] if ids.shape[2] >= 3 else ids[..., :1]


def _channels_last(field: str, value: object) -> np.ndarray:
    """[H, W, C], from that, [H, W] or PyTorch's [C, H, W]."""
    pixels = np.asarray(value)
    if pixels.ndim not in (2, 3) or not pixels.size or pixels.dtype.kind not in "biuf":
        found = f"has the shape {pixels.shape}" if pixels.ndim else f"is a {type(value).__name__}"
        raise DataError(f"its {field} {found}. Give a Pillow image, an array of pixels, or a file's bytes.")
    shape = (pixels := np.atleast_3d(pixels)).shape
    is_first = shape[0] <= _MAX_CHANNELS < shape[2] or npy_files.has_channels_first(shape)
    return pixels.transpose(1, 2, 0) if is_first else pixels


def common_spec(field: str, kind: Kind, arrays: Sequence[np.ndarray]) -> tf.TensorSpec:
    """The form of a field, going by some items' values. Heights, widths and numbers of boxes may vary."""
    filled = [array for array in arrays if array.size]
    if kind in _PER_BOX and not filled:  # an empty list tells neither its shape nor its dtype
        filled = [np.zeros([1, 4], np.float32) if kind == "boxes" else np.zeros([1], np.int64)]
        filled = [np.zeros([1, 1, 1], np.uint8)] if field == INSTANCE_MASKS else filled
    first = (filled := filled or list(arrays))[0]
    if kind in ("image", *DENSE) and any(array.dtype == object for array in filled):
        return tf.TensorSpec([], tf.string)
    if first.dtype == object:
        return tf.TensorSpec([None] if kind in ("per_box", "text") else first.shape, tf.string)
    if kind == "label" and first.dtype.kind == "i" and first.size > 1 and all({*x.flat} == {0, 1} for x in filled):
        raise DataError("its label could be class numbers or a one-hot row. For one-hot, give float32.")
    if kind in ("image", *DENSE):
        counts = {array.shape[2] for array in filled}
        if kind == "image":  # grey may stand among RGB
            return tf.TensorSpec([None, None, 3 if counts == {1, 3} else first.shape[2]], first.dtype)
        return tf.TensorSpec([None, None, first.shape[2]], np.result_type(*{array.dtype for array in filled}))
    varying = 3 if field == INSTANCE_MASKS else 2 if kind == "mask" else int(kind in _PER_BOX)
    shape = () if kind == "label" and first.dtype.kind == "i" and first.shape == (1,) else first.shape[varying:]
    is_float = any(array.dtype.kind == "f" for array in filled)
    return tf.TensorSpec([None] * varying + list(shape), tf.float32 if is_float else first.dtype)


def conformed(field: str, kind: Kind, array: np.ndarray, spec: tf.TensorSpec) -> np.ndarray:
    """The array in the form that the field has in other items."""
    dtype = np.dtype(spec.dtype.as_numpy_dtype)
    if not array.size and spec.shape[:1].as_list() == [None]:
        return array.astype(dtype) if field == INSTANCE_MASKS and array.ndim == spec.shape.rank else blank(spec)
    if kind in ("image", *DENSE) and spec.dtype == tf.string and array.dtype != object:
        return np.array(npy_files.encode(array), object)
    if kind == "image" and array.shape[2:] == (1,) and spec.shape[2:] == [3]:
        array = np.repeat(array, 3, axis=2)
    if array.shape == (1,) and not spec.shape.rank:  # as Keras and MedMNIST give labels
        array = array.reshape([])
    # An image's dtype says what white is, and a dense field's values must stay exact.
    casting: Literal["no", "safe", "same_kind"] = "no" if kind == "image" else "safe" if kind in DENSE else "same_kind"
    is_castable = (array.dtype == object) == (dtype.kind == "O") and np.can_cast(array.dtype, dtype, casting)
    if not is_castable or not spec.shape.is_compatible_with(array.shape):
        found = "bytes" if array.dtype == object else array.dtype.name
        hint = " Pad lists of classes to one length with -1." if kind == "label" and array.ndim > 0 else ""
        raise DataError(
            f"its '{field}' is {found} {list(array.shape)}, and other items have {spec.dtype.name} "
            f"{spec.shape.as_list()}. Give it one form in all.{hint}"
        )
    return np.array(array, dtype, order="C")  # a copy, since the data set may keep and change its own


def blank(spec: tf.TensorSpec) -> np.ndarray:
    """An array of this form that holds nothing."""
    return np.full([side or 0 for side in spec.shape], b"" if spec.dtype == tf.string else 0, spec.dtype.as_numpy_dtype)
