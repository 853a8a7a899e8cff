"""Checks a value from gin against a parameter's annotation."""

import collections.abc
import dataclasses
import types
import typing
from typing import Annotated, Any, Literal, get_args, get_origin

from ginfeed.registry.core.errors import ConfigError, suggest
from ginfeed.registry.core.parameters import DECIDES_A_SHAPE, Between, Side, TextFile
from ginfeed.registry.steps.scheduling import BatchShape, Scheduled
from ginfeed.registry.steps.step import Step

_UNIONS = (typing.Union, types.UnionType)
_SEQUENCES = (list, collections.abc.Sequence)
_MAPPINGS = (dict, collections.abc.Mapping)
_SIMPLE_TYPES: dict[object, str] = {
    bool: "True or False",
    int: "a whole number",
    float: "a number",
    str: "text in quotes",
    type(None): "None",
    Step: "a step such as @augment.flip()",
}


class _MismatchError(Exception):
    """Carries the innermost value that does not match its annotation."""


class _ShapeError(Exception):
    """A schedule stands where a number decides a shape."""


def check_type(value: object, annotation: object, subject: str) -> Any:
    """Checks a value against an annotation, and returns it as that type. `subject` starts the error message.

    The conversion makes 1 and 1.0, or a list and a tuple, mean the same. An unknown annotation accepts anything.
    """
    try:
        return _convert(value, annotation)
    except _ShapeError:
        raise ConfigError(
            f"{subject} decides a shape, so it cannot take a schedule of numbers. For an image's size, bind "
            "@schedule.sizes(). For any other, load a pipeline for each value, and go on in the next with start_step."
        ) from None
    except _MismatchError as mismatch:
        wrong, choices = mismatch.args[0], _choices(annotation)
    hint = suggest(wrong, choices, "choices") if isinstance(wrong, str) and choices else ""
    raise ConfigError(f"{subject} must be {_describe(annotation)}, not {value!r}. {hint}".strip())


def _convert(value: object, annotation: object) -> Any:
    origin, arguments = get_origin(annotation) or annotation, get_args(annotation)
    if isinstance(value, BatchShape):
        if annotation is object or (origin in _UNIONS and tuple[Side, Side] in arguments):
            return value
    elif origin is Annotated:
        converted = _convert(value, arguments[0])
        if isinstance(converted, Scheduled):
            if DECIDES_A_SHAPE in arguments[1:]:
                raise _ShapeError(value)
            return dataclasses.replace(converted, limits=tuple(x for x in arguments[1:] if isinstance(x, Between)))
        if all(converted in limits for limits in arguments[1:] if isinstance(limits, Between)):
            return converted
    elif origin in _UNIONS:
        for option in arguments:
            try:
                return _convert(value, option)
            except _MismatchError:
                continue
    elif isinstance(value, Scheduled):
        if origin in (int, float) or (origin not in _SIMPLE_TYPES and not arguments):
            return dataclasses.replace(value, is_integer=origin is int)
    elif origin is Literal:
        if any(value == choice and type(value) is type(choice) for choice in arguments):
            return value
    elif origin is tuple and arguments and arguments[-1] is not ...:
        if isinstance(value, list | tuple) and len(value) == len(arguments):
            return tuple(map(_convert, value, arguments))
    elif origin is tuple or origin in _SEQUENCES:
        item = arguments[0] if arguments else object
        if isinstance(value, list | tuple) or (item is Step and isinstance(value, Step)):
            items = value if isinstance(value, list | tuple) else [value]
            if item in (Step, str) or Step in get_args(item):
                items = _flatten(items)
            return (list if origin is list else tuple)(_convert(each, item) for each in items)
    elif origin in _MAPPINGS:
        # A frozen ConfigDict can hold a dict only as pairs.
        pairs = list(value.items()) if isinstance(value, dict) else value
        if isinstance(pairs, list | tuple) and all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in pairs):
            key_type, item_type = arguments or (object, object)
            return {_convert(key, key_type): _convert(item, item_type) for key, item in pairs}
    elif isinstance(origin, type) and issubclass(origin, TextFile):
        if isinstance(value, str):
            return origin(value).loaded()
    elif origin is float and type(value) is int:
        return float(value)
    elif origin not in _SIMPLE_TYPES or type(value) is origin:
        return value
    raise _MismatchError(value)


def _flatten(items: collections.abc.Iterable[object]) -> list[object]:
    return [leaf for item in items for leaf in (_flatten(item) if isinstance(item, list | tuple) else [item])]


def _describe(annotation: object) -> str:
    """An annotation in words, for messages."""
    origin, arguments = get_origin(annotation) or annotation, get_args(annotation)
    if origin is Annotated:
        return " ".join([_describe(arguments[0]), *(str(a) for a in arguments[1:] if isinstance(a, Between))])
    if origin in _UNIONS:
        return ", or ".join(dict.fromkeys(map(_describe, arguments)))
    if origin is Literal:
        return f"one of {', '.join(map(repr, arguments))}" if len(arguments) > 1 else repr(arguments[0])
    if origin is tuple and arguments and arguments[-1] is not ...:
        return f"{len(arguments)} values in brackets, each {' or '.join(dict.fromkeys(map(_describe, arguments)))}"
    if origin is tuple or origin in _SEQUENCES:
        return f"a list in which each item is {_describe(arguments[0])}" if arguments else "a list"
    if origin in _MAPPINGS:
        return f"a dict from {' to '.join(map(_describe, arguments))}" if arguments else "a dict"
    if isinstance(origin, type) and issubclass(origin, TextFile):
        return origin.DESCRIPTION
    return _SIMPLE_TYPES.get(origin, "anything")


def _choices(annotation: object) -> list[str]:
    """The strings in an annotation's `Literal`s."""
    if get_origin(annotation) is Literal:
        return [choice for choice in get_args(annotation) if isinstance(choice, str)]
    return [choice for argument in get_args(annotation) for choice in _choices(argument)]
