"""`FileSource`, the source that reads any layout."""

import contextlib
import copy
from collections.abc import Callable, Iterator, Sequence
from typing import Self

import numpy as np
import pyarrow
import pyarrow.compute

from ginfeed.registry.core import notices
from ginfeed.registry.core.errors import DataError, Error
from ginfeed.registry.core.fields import parts_in
from ginfeed.registry.sources import columns, identity, storage
from ginfeed.registry.sources.file_sizes import FileSizes
from ginfeed.registry.sources.file_split import FileSplit
from ginfeed.registry.sources.layouts.base import ImagesNotFoundError, Layout, UnclearFolderError
from ginfeed.registry.sources.manifest import ANNOTATION, Manifest
from ginfeed.registry.sources.rules import accounting
from ginfeed.registry.sources.rules.classes import Classes
from ginfeed.registry.steps.source import Source

_LARGE_SPLIT = 50_000  # examples
_PHOTO_NAME = r"(?i)\.(jpe?g|png|webp)$"


class FileSource(Source):
    """The data that a layout finds. `make_layout` is called at once, and `reworded` may add to errors."""

    needs_content_sample = True

    def __init__(self, make_layout: Callable[[], Layout], reworded: Callable[[str], str] = str) -> None:
        self._reworded = reworded
        with _advising(self._reworded):
            self._layout = make_layout()
        accounting.check_split_names(self._layout.location, self._layout.splits)
        self._sizes = FileSizes()
        self._fields: Sequence[str] = ()

    def for_fields(self, fields: Sequence[str]) -> Self:
        """The source with the classes of these fields. Masks that are drawn have one more, for their background."""
        source = copy.copy(self)
        source._fields = fields
        if parts_in(fields) == "clips":
            with _advising(self._reworded):
                source._layout = self._layout.of_clips()
        return source

    @property
    def splits(self) -> Sequence[str]:
        return self._layout.splits

    @property
    def class_names(self) -> Sequence[str] | None:
        return self._classes.names

    @property
    def class_ids(self) -> Sequence[int] | None:
        return self._classes.ids

    @property
    def num_classes(self) -> int | None:
        return self._classes.total

    def open(self, split: str, fields: Sequence[str]) -> FileSplit:
        manifest, pairs = self._checked_manifest(split, fields), self._layout.keypoint_pairs
        opened = FileSplit(manifest, self._sizes, pairs, gives_references=bool(parts_in(fields)))
        del manifest
        if len(opened) > _LARGE_SPLIT:
            columns.POOL.release_unused()  # or the process keeps what the manifest took
        return opened

    def _checked_manifest(self, split: str, fields: Sequence[str]) -> Manifest:
        layout = self._layout
        doubts = list(layout.doubts(split, fields))
        if doubts:
            from ginfeed.registry.sources.advice import folders

            folders.raise_if_confirmed(doubts, layout.location, fields)
        with _advising(self._reworded):
            manifest = layout.manifest(split, fields)
        if manifest.box_fields and "boxes" not in fields and "label" in fields and "label" not in manifest:
            text = "Its images have boxes and no labels, but the pipeline asks for labels and no boxes."
            notices.warn("unread_annotations", layout.location, text, "To read the boxes, load 'detection.gin'.")
        manifest = manifest.only(fields)
        accounting.check_pairs(manifest)
        self._measure(manifest, is_read_whole=not parts_in(fields))
        return manifest

    def identity(self) -> str:
        return self.identity_with(("label", "mask") if self._layout.kind == "metadata" else ())

    def identity_with(self, fields: Sequence[str]) -> str:
        with _advising(self._reworded):
            return identity.of(self._layout, fields, self._sizes)

    @property
    def _classes(self) -> Classes:
        with _advising(self._reworded):
            return self._layout.classes(self._fields)

    def _measure(self, manifest: Manifest, *, is_read_whole: bool) -> None:
        """Notes the files' sizes, and raises for a file that is too large to be read whole."""
        paths = pyarrow.chunked_array(map(manifest.present, manifest.files))
        self._sizes.on_opening(manifest.root, columns.Texts(paths))
        if ANNOTATION in manifest and self._layout.kind == identity.WITH_ANNOTATION_FILES:
            self._sizes.on_opening(manifest.root, columns.Texts(manifest.present(ANNOTATION)))
        if not is_read_whole:
            return
        # Asking the size of every photo would double the time to open them.
        for chunk in paths.chunks:
            is_photo = columns.as_array(pyarrow.compute.match_substring_regex(chunk, _PHOTO_NAME))
            for path in columns.Texts(columns.take(chunk, np.flatnonzero(~is_photo))):
                _check_size(manifest.root + path)


def _check_size(path: str) -> None:
    if storage.is_remote(path):
        return
    with contextlib.suppress(OSError):  # a file that is gone is reported when it is read
        size = storage.size_and_time(path)[0]
        if size > storage.MAX_RECORD_BYTES:
            raise DataError(
                f"{path} has {size:,} bytes, and the limit is {storage.MAX_RECORD_BYTES:,}. Move it, or read it "
                "in tiles: bind Pipeline.select = [@select.tiles()] and select.tiles.size = 512"
            )


@contextlib.contextmanager
def _advising(reworded: Callable[[str], str]) -> Iterator[None]:
    """Completes a layout's errors with the bindings that work. Only then is that code imported."""
    try:
        yield
    except UnclearFolderError as error:
        from ginfeed.registry.sources.advice import folders

        raise folders.with_advice(error) from None
    except ImagesNotFoundError as error:
        from ginfeed.registry.sources.advice import images

        raise DataError(reworded(str(images.with_advice(error)))) from None
    except Error as error:
        error.args = (reworded(error.args[0]), *error.args[1:])
        raise
