"""The forms in which users store a config: gin text, a ConfigDict, and a fingerprint."""

import hashlib
import itertools
import json
from collections.abc import Mapping
from typing import Any

import ml_collections
import tensorflow as tf

from ginfeed.config.gin_files import SPECIAL_TEXT, Macro, Reference
from ginfeed.config.gin_text import as_gin
from ginfeed.config.settings import Config
from ginfeed.registry.core.parameters import TextFile
from ginfeed.registry.steps.bound_entry import BoundEntry

CONFIG_FORMAT = 1
FINGERPRINT_FORMAT = 1

_HASHED_SETTINGS = ("batch_size", "seed", "dtype", "num_classes", "ignore_label", "max_boxes", "keypoint_pairs")
# So that a config without these keeps its fingerprint.
_HASHED_IF_SET = ("select", "field_kinds", "missing_values", "gives_corners")


def config_text(config: Config) -> str:
    """The config as gin text, with every default written out."""
    bindings = [binding for binding in config.bindings.values() if _has_gin_syntax(binding.value)]
    bindings.sort(key=lambda b: (bool(b.parameter), b.selector != "Pipeline", b.selector, b.scope, b.parameter))
    paragraphs = [
        [f"# A resolved ginfeed config, format {CONFIG_FORMAT}."],
        [f"import {m}" for m in config.imports],
    ]
    for _, group in itertools.groupby(bindings, lambda b: b.selector if b.parameter else ""):
        paragraphs.append([f"{binding.key} = {as_gin(binding.value)}" for binding in group])
    return "\n\n".join("\n".join(lines) for lines in paragraphs if lines) + "\n"


def config_dict(config: Config) -> ml_collections.FrozenConfigDict:
    """The config as a ConfigDict, with macros expanded. Slots are left out, since their steps are in the lists."""
    # For each macro that is a parameter's whole value, that parameter's key.
    readers = {b.value.name: key for key, b in config.bindings.items() if b.parameter and isinstance(b.value, Macro)}
    # Nested steps take their scope from where they are used, unless a macro resets it. So they stay as written.
    nested = {key for key, value in config.values.items() if _holds_steps(value) and "." in key}
    written = {key: config.bindings[key].value for key in nested if not key.startswith("Pipeline.")}
    kept_macros = {leaf.name for leaf in tf.nest.flatten(list(written.values())) if isinstance(leaf, Macro)}
    tree: dict[str, Any] = {}  # nested by the parts of each key
    for key, value in {**config.values, **written}.items():
        if "." not in key and key not in kept_macros and key.lower() not in (*vars(config), "extra_fields"):
            if key not in readers or readers[key].startswith("Pipeline.") or _holds_steps(value):
                continue
            value = config.values[readers[key]]
        if _has_gin_syntax(value):
            *path, name = key.split(".")
            branch = tree
            for part in path:
                branch = branch.setdefault(part, {})
            branch[name] = _freeze(value)
    return ml_collections.FrozenConfigDict(tree)


def fingerprint(config: Config, data_identity: str) -> str:
    """A hash of everything that determines the batches. The data's location, CACHE, CACHE_GB and ON_ERROR do not."""
    hashed = {
        "data": data_identity,
        **{name: getattr(config, name) for name in _HASHED_SETTINGS},
        "fields": sorted(config.fields),
        "order": config.order,
        **config.steps,
        **{name: value for name in _HASHED_IF_SET if (value := getattr(config, name))},
    }
    digest = hashlib.sha256(json.dumps(_canonical(hashed)).encode()).hexdigest()
    return f"v{FINGERPRINT_FORMAT}-{digest[:24]}"


def _canonical(value: object) -> object:
    """A value as JSON data that is the same for values that mean the same, such as 1 and 1.0."""
    if isinstance(value, BoundEntry):
        defaults = {name: p.default for name, p in value.entry.parameters.items() if _has_gin_syntax(p.default)}
        arguments = {**defaults, **value.arguments}
        # A built-in's defaults never change. Leaving them out lets it gain parameters in later releases.
        if value.entry.is_built_in:
            arguments = {
                k: v for k, v in arguments.items() if k not in defaults or _canonical(v) != _canonical(defaults[k])
            }
        return [value.name, _canonical(arguments)]
    if isinstance(value, TextFile):
        return hashlib.sha256(value.text.encode()).hexdigest()
    if isinstance(value, Mapping):
        return sorted(([_canonical(key), _canonical(item)] for key, item in value.items()), key=json.dumps)
    if isinstance(value, list | tuple):
        return [_canonical(item) for item in value]
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value if isinstance(value, str | int | float | None) else repr(value)


def _freeze(value: object) -> object:
    """A value as a FrozenConfigDict can hold it: tuples for lists, pairs for dicts, and text for steps and macros."""
    if isinstance(value, Mapping):
        return _freeze(list(value.items()))
    if isinstance(value, list | tuple):
        return tuple(map(_freeze, value))
    if isinstance(value, str):
        return f"'{value}'" if SPECIAL_TEXT.fullmatch(value) else str(value)
    return as_gin(value) if isinstance(value, BoundEntry | Reference | Macro) else value


def _holds_steps(value: object) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_holds_steps, value))
    return isinstance(value, BoundEntry)


def _has_gin_syntax(value: object) -> bool:
    """Whether a value can be written in gin. A plugin's default may be something else, such as a function."""
    if isinstance(value, Mapping):
        return _has_gin_syntax(list(value.items()))
    if isinstance(value, list | tuple):
        return all(map(_has_gin_syntax, value))
    is_literal = type(value) in (bool, int, float, str, bytes, type(None)) and value == value
    return is_literal or isinstance(value, Reference | Macro | BoundEntry | TextFile)
