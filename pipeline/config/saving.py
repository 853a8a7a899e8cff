"""The forms in which users store a config: gin text and a ConfigDict."""

import itertools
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


def config_text(config: Config) -> str:
    """The config as gin text, with every default written out."""
    bindings = [binding for binding in config.bindings.values() if has_gin_syntax(binding.value)]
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
        if has_gin_syntax(value):
            *path, name = key.split(".")
            branch = tree
            for part in path:
                branch = branch.setdefault(part, {})
            branch[name] = _freeze(value)
    return ml_collections.FrozenConfigDict(tree)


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


def has_gin_syntax(value: object) -> bool:
    """Whether a value can be written in gin. A plugin's default may be something else, such as a function."""
    if isinstance(value, Mapping):
        return has_gin_syntax(list(value.items()))
    if isinstance(value, list | tuple):
        return all(map(has_gin_syntax, value))
    is_literal = type(value) in (bool, int, float, str, bytes, type(None)) and value == value
    return is_literal or isinstance(value, Reference | Macro | BoundEntry | TextFile)
