"""The fingerprint: a hash of everything that determines the batches."""

import hashlib
import json
from collections.abc import Collection, Mapping

from ginfeed.config.saving import has_gin_syntax
from ginfeed.config.settings import Config
from ginfeed.registry.core.parameters import TextFile
from ginfeed.registry.steps.bound_entry import BoundEntry

FORMAT = 2

_HASHED_SETTINGS = ("batch_size", "seed", "dtype", "num_classes", "ignore_label", "max_boxes", "keypoint_pairs")
# So that a config without these keeps its fingerprint.
_HASHED_IF_SET = ("select", "field_kinds", "field_scales", "missing_values", "gives_corners")


def current(config: Config, data_identity: str, sampled_data: str) -> str:
    """A hash of all that decides the batches. The data's location, CACHE, CACHE_GB and ON_ERROR are no part of it."""
    return f"v{FORMAT}-{_digest(config, [data_identity, sampled_data], ())}"


def first_format(config: Config, data_identity: str, later_parameters: Collection[str]) -> str:
    """Format 1, which has no sample of the data. `later_parameters`, by their full names, are left out."""
    return f"v1-{_digest(config, data_identity, later_parameters)}"


def _digest(config: Config, data: object, left_out: Collection[str]) -> str:
    hashed = {
        "data": data,
        **{name: getattr(config, name) for name in _HASHED_SETTINGS},
        "fields": sorted(config.fields),
        "order": config.order,
        **config.steps,
        **{name: getattr(config, name) for name in _HASHED_IF_SET if getattr(config, name)},
    }
    return hashlib.sha256(json.dumps(_canonical(hashed, left_out)).encode()).hexdigest()[:24]


def _canonical(value: object, left_out: Collection[str] = ()) -> object:
    """A value as JSON data that is the same for values that mean the same, such as 1 and 1.0."""
    if isinstance(value, BoundEntry):
        return [value.name, _canonical(_hashed_arguments(value, left_out), left_out)]
    if isinstance(value, TextFile):
        return hashlib.sha256(value.text.encode()).hexdigest()
    if isinstance(value, Mapping):
        return sorted(([_canonical(key), _canonical(item, left_out)] for key, item in value.items()), key=json.dumps)
    if isinstance(value, list | tuple):
        return [_canonical(item, left_out) for item in value]
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value if isinstance(value, str | int | float | None) else repr(value)


def _hashed_arguments(step: BoundEntry, left_out: Collection[str]) -> dict[str, object]:
    # A default that gin cannot write, such as a function, has no text that is the same in every process.
    defaults = {name: each.default for name, each in step.entry.parameters.items() if has_gin_syntax(each.default)}
    arguments = {**defaults, **step.arguments}
    if not step.entry.is_built_in:
        return arguments
    # A built-in's defaults never change. Leaving them out lets it gain parameters in later releases.
    return {
        name: value
        for name, value in arguments.items()
        if f"{step.entry.name}.{name}" not in left_out
        and (name not in defaults or _canonical(value) != _canonical(defaults[name]))
    }
