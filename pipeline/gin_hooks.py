"""What a trainer's own gin config holds for ginfeed by mistake or as macros. All use of gin's private names is here."""

import os
from collections.abc import Callable, Iterable
from typing import NoReturn

import gin

from ginfeed.registry.core import catalog
from ginfeed.registry.core.errors import ConfigError

_FAMILIES = ("augment", "decode", "label", "mix", "order", "schedule", "select", "source")
_NOT_THE_TRAINERS = ("gin.macro", "ginfeed.ginfeed")

skipped: set[str] = set()  # our steps that gin was told to skip, as unknown to it


def install(is_preset: Callable[[str], bool]) -> None:
    """Makes gin say where a step or a preset belongs. Registered steps would make the trainer's names ambiguous."""
    should_skip = gin.config._should_skip

    def checked(selector: str, skip_unknown: object) -> bool:
        skips = should_skip(selector, skip_unknown)
        if _is_ours(selector) and not gin.config._REGISTRY.matching_selectors(selector):
            if not skips:
                raise misplaced(selector)
            skipped.add(selector)
        return skips

    def is_only_a_preset(name: str) -> bool:
        paths = [os.path.join(prefix, name) for prefix in gin.config._LOCATION_PREFIXES]
        checks = [exists for reader, exists in gin.config._FILE_READERS if reader is not _refuse_include]
        return not any(exists(path) for path in paths for exists in checks) and is_preset(name)

    gin.config._should_skip = checked
    gin.config.register_file_reader(_refuse_include, is_only_a_preset)


def misplaced(selector: str) -> "MisplacedError":
    return MisplacedError(
        f"'{selector}' is ginfeed's, and your trainer's gin config does not reach it. Put the line, in quotes, into "
        f"ginfeed.bindings = ['...'], or into a file of its own that you add to ginfeed.files."
    )


class MisplacedError(ConfigError, ValueError):
    """Gin's own error for an unknown name is a `ValueError`."""


def unread_macros() -> dict[str, object]:
    """The macros of the trainer's config that none of its own bindings refers to, with their values."""
    macros = {
        scope: bound["value"] for (scope, selector), bound in gin.config._CONFIG.items() if selector == "gin.macro"
    }
    others = [bound for (_, selector), bound in gin.config._CONFIG.items() if selector not in _NOT_THE_TRAINERS]
    read: set[str] = set()
    waiting = _macros_in(others)
    while waiting:
        read |= waiting
        waiting = _macros_in([macros.get(name) for name in waiting]) - read
    return {name: value for name, value in macros.items() if name not in read and not _was_skipped(value)}


def _was_skipped(value: object) -> bool:
    """Whether it holds a step, which `skipped` accounts for."""
    leaves = gin.config._iterate_flattened_values(value)
    return any(isinstance(leaf, gin.config._UnknownConfigurableReference) for leaf in leaves)


def _macros_in(values: Iterable[object]) -> set[str]:
    references = gin.config.iterate_references(list(values))
    return {"/".join(each.scopes) for each in references if each.configurable.selector == "gin.macro"}


def _is_ours(selector: str) -> bool:
    return selector == "Pipeline" or (selector.partition(".")[0] in _FAMILIES and selector in catalog.entries())


def _refuse_include(name: str) -> NoReturn:
    raise ConfigError(f"'{name}' is a preset of ginfeed's, which reads it itself. Write ginfeed.files = ['{name}']")
