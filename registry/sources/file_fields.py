"""Which fields are image files, and what a source says of files that are in a field of no such kind."""

from collections.abc import Iterable, Mapping

from ginfeed.registry.core import notices
from ginfeed.registry.core.fields import PER_PIXEL, Fields, Kind, kind_by_name, kind_in

CAPTION_KEYS = ("caption", "captions", "text", "prompt", "title")  # where a caption usually is

_FILE_STARTS = (b"\x89PNG", b"\xff\xd8\xff", b"II*\0", b"MM\0*", b"II+\0", b"MM\0+", b"\x93NUMPY", b"PIEH")


def is_file(fields: Iterable[str], name: str) -> bool:
    """Whether a field is an image, a mask or a dense field, which a source hands over as its file's bytes."""
    return kind_in(fields, name) in PER_PIXEL


def declared(fields: Iterable[str]) -> Mapping[str, Kind]:
    """The config's FIELD_KINDS."""
    return fields.kinds if isinstance(fields, Fields) else {}


def how_to_declare(fields: Iterable[str], name: str) -> str:
    """Sentences with the FIELD_KINDS line that makes a field's files be decoded."""
    kind = kind_by_name(name) if kind_by_name(name) in PER_PIXEL else "dense"
    return (
        f"To decode the files, bind FIELD_KINDS = { {**declared(fields), name: kind} }. A 'dense' field, such as depth "
        "or a target image, follows geometry, a 'flow' has vectors that turn with it, an 'image' gets colour steps "
        "too, a 'mask' holds ids, and a 'text' captions."
    )


def warn_of_undecoded(fields: Iterable[str], name: str, first: object, where: str) -> None:
    """Warns if a field of no kind holds an image file. `first` is its first value."""
    is_undeclared = name not in declared(fields) and kind_by_name(name) == "other"
    if is_undeclared and isinstance(first, bytes) and first.startswith(_FILE_STARTS):
        remedy = f"{how_to_declare(fields, name)} To keep the bytes, declare it 'other'."
        notices.warn("undecoded_field", where, f"'{name}' holds image files, and is read as bytes.", remedy)


def texts(fields: Iterable[str]) -> list[str]:
    """The fields that are declared as text."""
    return [name for name in fields if kind_in(fields, name) == "text"]
