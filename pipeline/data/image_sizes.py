"""The height and width of every image of a split, from its annotations or its files' headers, and kept in the cache."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import tqdm

from ginfeed.config.settings import Config, decoder_arguments
from ginfeed.data.joined_split import JoinedSplit
from ginfeed.data.relabeling import as_files
from ginfeed.data.selection import Selection
from ginfeed.registry.codecs import pillow_files
from ginfeed.registry.codecs.npy_files import UnclearAxesError
from ginfeed.registry.core import faults, notices
from ginfeed.registry.core.errors import DataError, UnfitDataError
from ginfeed.registry.core.fields import ANNOTATED_SIZE
from ginfeed.registry.sources import cache, references, storage, tile_files
from ginfeed.registry.sources.tile_files import Decoding
from ginfeed.registry.steps.samples import Samples
from ginfeed.registry.steps.source import Split

_REMOTE_READERS = 32
_MOST_IN_SMALL_BUCKETS = 0.05  # of the images, before a warning


def decoding_of(config: Config) -> Decoding:
    bound, has_threshold = (
        decoder_arguments(config, "decode.image"),
        decoder_arguments(config, "decode.mask").get("threshold"),
    )
    return Decoding(bound.get("exif", "apply") == "apply", bound.get("axes"), bool(has_threshold))


def sizes_of(split: Split, decoding: Decoding) -> np.ndarray:
    """int64 [N, 2], as the images are decoded. One that cannot be read has zeros."""
    if isinstance(split, JoinedSplit):
        return np.concatenate([sizes_of(part, decoding) for part in split.parts.values()])
    files = as_files(split)
    stated = files.listed(ANNOTATED_SIZE) if files else None
    if stated is not None and stated.all():
        return stated.astype(np.int64)

    def measured() -> np.ndarray:
        images = _references(files.paths()) if files else Samples(split).each_of("image")
        is_remote = files is not None and storage.is_remote(split.describe(0))
        with ThreadPoolExecutor(_REMOTE_READERS) as pool:
            each = pool.map if is_remote else map
            sizes = each(lambda index, image: _size_of(split, index, image, decoding), range(len(split)), images)
            shown = tqdm.tqdm(sizes, "Measuring images", len(split), leave=False, delay=2, disable=None)
            return np.array(list(shown), np.int64)

    return kept(f"sizes:{decoding[:2]}", split, ["image"], measured, np.int64).reshape(-1, 2)


def in_buckets(selection: Selection, config: Config, training: bool) -> Selection:
    """The selection with each example's bucket, if the config has buckets."""
    shapes = config.shapes(training)
    if not (shapes and shapes.are_buckets):
        return selection
    sizes = sizes_of(selection.split, decoding_of(config))[selection.all_indices()]
    if not sizes.any():
        raise DataError(
            f"Buckets go by the images' sizes, and no header of '{selection.name}' can be read, such as that of "
            f"{selection.split.describe(next(iter(selection)))}. Save the images in a usual format, or bind one size."
        )
    buckets = shapes.buckets_of(sizes)
    counts = np.bincount(buckets)
    if training and (rare := counts[2 * counts < config.batch_size].sum()) > _MOST_IN_SMALL_BUCKETS * len(buckets):
        text = f"{rare:,} images are in buckets that cannot fill half a batch. They come seldom, and then many times."
        notices.warn("small_buckets", selection.name, text, "Bind fewer buckets, or a smaller BATCH_SIZE.")
    return dataclasses.replace(selection, buckets=buckets)


def kept(key: str, split: Split, fields: Sequence[str], compute: Callable[[], np.ndarray], dtype: type) -> np.ndarray:
    """The flat result of a pass over some fields' files, from the cache if the split can tell that none has changed."""
    files, digest = as_files(split), getattr(getattr(split, "unwrapped", split), "digest", None)
    paths = [path for field in fields for path in files.paths(field) if path] if files else []
    if not paths and not digest:
        return compute().ravel()
    version = b"".join(map(_version, paths))
    entry = cache.entry_path(key, digest or "\0".join(paths))
    return np.frombuffer(cache.kept(entry, version, lambda: compute().astype(dtype).tobytes()), dtype)


def _version(path: str) -> bytes:
    with faults.skipping_bad_record():
        return storage.version(path)
    return b"missing\n"


def _references(paths: Sequence[str]) -> Iterator[bytes]:
    return map(references.of_path, paths)


def _size_of(split: Split, index: int, image: bytes | np.ndarray | None, decoding: Decoding) -> Sequence[int]:
    if not isinstance(image, bytes):
        return (0, 0) if image is None else image.shape[:2]
    try:
        return tile_files.size_of(image, decoding)
    except (UnclearAxesError, pillow_files.TooLargeError) as error:
        raise UnfitDataError(f"{split.describe(index)}: {error}") from None
    except DataError as error:
        faults.raise_if_machine_fault(error)
        return 0, 0  # it is reported when its turn comes
