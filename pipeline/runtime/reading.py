"""How a stream gets its examples: what reads a batch, what fetches each record, and the steps that decode it."""

from collections.abc import Callable

import tensorflow as tf

from ginfeed.compiler.plan import Plan
from ginfeed.compiler.program import Values
from ginfeed.compiler.step_runner import Reading
from ginfeed.config.settings import Config, decodes_files_first
from ginfeed.data.selection import Selection
from ginfeed.registry.core.fields import kind_by_name
from ginfeed.registry.core.tensor_types import Example
from ginfeed.registry.decoders.conversion import Conversion
from ginfeed.registry.sources.records.raw_records import StoredImage
from ginfeed.registry.sources.records.record_split import RawSplit
from ginfeed.registry.steps.source import Split
from ginfeed.runtime.disk_cache import CachedImage, DiskCache

# Gives a batch of rows, from their indices in the unsliced split and their offsets in the selection.
Read = Callable[[tf.Tensor, tf.Tensor], Values]


def reader(plan: Plan, selection: Selection) -> Read:
    """Reads from the source itself."""

    def read(indices: tf.Tensor, offsets: tf.Tensor) -> Values:
        rows = selection.split.read(indices)
        values = {
            symbol: tf.ensure_shape(rows[name], [*indices.shape, *symbol.shape]) for name, symbol in plan.row.items()
        }
        return {**values, plan.opened: tf.ones(indices.shape, tf.bool)}

    return read


def of_stream(config: Config, split: Split) -> Reading:
    """Where only `decode.image` would see an image's bytes, the fetch may give it a quicker way to the pixels."""
    decoders = config.steps["decode"]
    if config.cache is True or not decodes_files_first(decoders) or conversion_lines(config):
        return Reading(split.fetch, decoders)
    # A raw image that FIELD_KINDS calls something else is needed as bytes.
    is_redeclared = any(kind_by_name(name) == "image" != kind for name, kind in config.field_kinds.items())
    fetch = split.fetch_lazily if isinstance(split, RawSplit) and not is_redeclared else split.fetch
    if not config.cache:
        return Reading(fetch, decoders)
    cache = disk_cache_of(config)

    def through_cache(image: tf.Tensor | StoredImage) -> tf.Tensor | StoredImage | CachedImage:
        if isinstance(image, StoredImage):
            return image if image.data is None else image._replace(data=through_cache(image.data))
        return CachedImage(image, cache) if image.dtype == tf.string else image

    def fetch_through_cache(row: Example) -> Example:
        example = dict(fetch(row))
        kinds = {**split.kinds, **config.field_kinds}
        images = [name for name in example if kinds.get(name, kind_by_name(name)) == "image"]
        return example | {name: through_cache(example[name]) for name in images}

    return Reading(fetch_through_cache, decoders)


def conversion_lines(config: Config) -> list[str]:
    """The bindings by which `decode.image` gives other than plain uint8 RGB, all that the quicker ways hold."""
    bound = config.steps["decode"][0].arguments
    changed = [name for name, default in Conversion()._asdict().items() if bound.get(name, default) != default]
    return [f"decode.image.{name} = {bound[name]!r}" for name in changed]


def disk_cache_of(config: Config) -> DiskCache:
    bound = config.steps["decode"][0].arguments
    return DiskCache(bound.get("dct", "accurate"), bound.get("exif", "apply") == "apply")
