"""Finds the source that `data` names, or each of a mixture's: by its prefix, or else by the files at its path."""

import dataclasses
import os
import re
from collections.abc import Mapping
from typing import Any, TypeAlias

from ginfeed.config.gin_files import Reference
from ginfeed.config.resolver import Resolver
from ginfeed.registry.core import catalog
from ginfeed.registry.core.errors import ConfigError, DataError, suggest
from ginfeed.registry.sources import storage
from ginfeed.registry.steps.source import Source
from ginfeed.registry.steps.step import Step

Data: TypeAlias = Source | tuple[Step, str]  # a source, or the step that opens one and its location
GivenData: TypeAlias = str | os.PathLike[str] | Source | Mapping[str, str | os.PathLike[str] | Source]  # to `load`

MAX_SOURCES = 64

# Other sources say more about the same image files than `folder` can. Shards beside such files are other data.
_SHARD_SOURCES = {"parquet", "tfds", "tfrecord", "webdataset"}


def as_gin_data(data: GivenData | None) -> object:
    """`load`'s data as the value of DATA, with None for each source object."""
    parts = data if isinstance(data, Mapping) else {"": data}
    for part in parts.values():
        if not isinstance(part, Source | str | os.PathLike | None):
            raise ConfigError(
                f"data must be a path, 'SOURCE:LOCATION', a source or a dict of those, not {type(part).__name__}. "
                "For arrays, use ginfeed.from_arrays(train={'image': x, 'label': y}), and for a PyTorch, Hugging "
                "Face or Grain data set, ginfeed.from_dataset(train=dataset)."
            )
    values = {name: None if isinstance(part, Source) else part for name, part in parts.items()}
    return values if parts is data else values[""]


def resolve_data(
    setting: Mapping[str, Any], given: GivenData | None, resolver: Resolver
) -> Data | dict[str, Data] | None:
    """What DATA names. Each source of a mixture has its name as its gin scope."""
    bound, where = setting["DATA"], resolver.where("DATA")

    def resolved(text: str, scope: str) -> Data:
        is_folder_bound = resolver.binds("source.folder") or resolver.binds(f"{scope}source.folder")
        try:
            kind, location = locate(text, where, is_folder_bound=is_folder_bound)
        except DataError as error:
            if not _is_saved(resolver):
                raise
            return _absent(error, scope, resolver), text
        return resolver.step(Reference(f"{scope}source.{kind}", where)), location

    names = bound if isinstance(bound, dict) else {}
    for macro in ("DATA_WEIGHTS", "DATA_CLASS_NAMES"):
        unknown = (setting[macro] or {}).keys() - names.keys()
        if unknown:
            name = min(unknown)
            hint = suggest(name, names, "sources in a dict")
            raise ConfigError(f"{resolver.where(macro)}: {macro} has '{name}', which DATA has not. {hint}")
    if not isinstance(bound, dict):
        return resolved(bound, "") if bound is not None else given if isinstance(given, Source) else None
    if not 0 < len(bound) <= MAX_SOURCES or not all(re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) for name in bound):
        raise ConfigError(f"{where}: a mixture has 1 to {MAX_SOURCES} sources, each named by a word such as 'web_2'.")
    if (weights := setting["DATA_WEIGHTS"]) is not None and (len(weights) < len(bound) or not any(weights.values())):
        raise ConfigError(f"{resolver.where('DATA_WEIGHTS')}: give each of {list(bound)} a weight, and some above 0.")
    parts: dict[str, Data] = {}
    for name, text in bound.items():
        source = given.get(name) if isinstance(given, Mapping) else None
        if text is None and not isinstance(source, Source):
            raise ConfigError(f"{where}: the source '{name}' was an object, which a config cannot hold. Pass data=.")
        parts[name] = source if isinstance(source, Source) else resolved(text, f"{name}/")
    return parts


def _is_saved(resolver: Resolver) -> bool:
    """Whether DATA comes from a saved config, which spells out every default."""
    spelt_out = all(
        binding.origin != "default" for key, binding in resolver.read.items() if key.startswith("Pipeline.")
    )
    return spelt_out and resolver.read["DATA"].origin != "keyword"


def _absent(error: DataError, scope: str, resolver: Resolver) -> Step:
    """A source that raises the error once it is opened. A saved config serves `transform` without its data."""

    def raise_error(*_: object, **__: object) -> Source:
        raise error

    names = [name for name, entry in catalog.entries().items() if entry.family == "source"]
    bound = [name for name in names if resolver.binds(name) or resolver.binds(f"{scope}{name}")]
    steps = [resolver.step(Reference(f"{scope}{name}", resolver.where("DATA"))) for name in bound or ["source.folder"]]
    return dataclasses.replace(steps[0], entry=dataclasses.replace(steps[0].entry, function=raise_error))


def locate(data: str, where: str, *, is_folder_bound: bool = False) -> tuple[str, str]:
    """The name of a registered source, and the location to give it. `where` starts each error message.

    `is_folder_bound` says that the config binds a parameter of `source.folder`, which then reads a folder of images.
    """
    sources = {entry.short_name: entry for entry in catalog.entries().values() if entry.family == "source"}
    prefixed = re.fullmatch(r"([A-Za-z_][\w.]+):(?!//)(.*)", data, re.DOTALL)
    if prefixed and prefixed[1] in sources:
        return prefixed[1], os.path.expanduser(prefixed[2])
    path = os.path.expanduser(data)
    if prefixed and not storage.exists(path):
        raise ConfigError(f"{where}: there is no source '{prefixed[1]}:'. {suggest(prefixed[1], sources, 'sources')}")
    kinds = recognized_as(path, is_folder_bound=is_folder_bound)
    if len(kinds) == 1:
        return kinds[0], path
    if path and storage.exists(path):
        prefixes = ", ".join(f"{name}:" for name in sorted(kinds or sources))
        raise DataError(f"{where}: cannot tell what kind of data '{data}' holds. Put one of {prefixes} before it.")
    hint = f"Did you mean '{data}:'?" if data in sources else "For a TFDS data set, write tfds:NAME."
    raise DataError(f"{where}: there is no data at '{data}'. {hint}")


def recognized_as(path: str, *, is_folder_bound: bool = False) -> list[str]:
    """The sources that a path with no prefix could be meant for. `folder` is the fallback among those of images."""
    sources = {e.short_name: e.recognizes for e in catalog.entries().values() if path and e.recognizes}
    holds_images = bool(path) and sources.pop("folder")(path)
    if holds_images and is_folder_bound:
        return ["folder"]
    kinds = [name for name, recognizes in sources.items() if recognizes(path)]
    if is_folder_bound and not kinds and storage.is_folder(path):
        return ["folder"]  # patterns can name files of any extension
    return kinds + (["folder"] if holds_images and _SHARD_SOURCES.issuperset(kinds) else [])
