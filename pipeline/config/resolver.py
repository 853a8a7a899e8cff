"""Resolves macros, scopes and references as gin does, but without gin's global state."""

import dataclasses
import functools
import inspect
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ginfeed.config.gin_files import Binding, GinValue, Macro, Reference
from ginfeed.config.type_checks import check_type
from ginfeed.registry.core import catalog
from ginfeed.registry.core.entry import Entry
from ginfeed.registry.core.errors import ConfigError, UnreadBindingError, suggest
from ginfeed.registry.steps.scheduling import BatchShape, Scheduled, schedules_in
from ginfeed.registry.steps.step import Step

MAX_NESTING = 64
MAX_VALUES = 1_000_000
MAX_STEPS = 2_000

_SCHEDULED_FAMILIES = ("decode", "augment", "label", "mix")


class Resolver:
    """Turns a list of bindings into checked values and `Step`s, on demand.

    It records in `read` and `values` what was used, which is what a saved config holds. In its methods, `stack` is
    the keys that are being resolved, outermost first.
    """

    def __init__(self, bindings: Sequence[Binding], pipeline_parameters: Sequence[str]) -> None:
        self._entries = catalog.entries()
        self._pipeline_parameters = pipeline_parameters
        self._macros = {binding.key for binding in bindings if not binding.parameter}
        qualified = [self._qualify(binding) for binding in bindings]
        self._bindings = {binding.key: binding for binding in qualified}  # the last for each key wins
        self._scopes: set[str] = set()
        self._visited = 0
        self._steps_made = 0
        self._plain_macros: dict[str, tuple[object, int]] = {}  # for each that holds no step: its value, and its size
        self.read: dict[str, Binding] = {}  # the bindings that were used, and one for each default that was
        self.values: dict[str, object] = {}  # the resolved value of each of those

    def value(self, key: str, annotation: object = object, scope: str = "", stack: tuple[str, ...] = ()) -> Any:
        """Resolves a binding or macro, and returns its value as the type that `annotation` gives."""
        binding = self.read[key] = self._bindings[key]
        if key in stack:
            cycle = " -> ".join([*stack[stack.index(key) :], key])
            raise ConfigError(f"{binding.where}: this is a cycle: {cycle}. A value cannot contain itself.")
        if len(stack) > MAX_NESTING:
            raise ConfigError(f"{binding.where}: macros and steps nest more than {MAX_NESTING} deep. Flatten them.")
        value = self._resolve(binding.value, scope, (*stack, key))
        subject = f"{binding.where}: {key}"
        if isinstance(binding.value, Macro):  # the macro's own line is the one to fix
            subject = f"{self._bindings[binding.value.name].where}: {binding.value.name}, which {key} reads,"
        self.values[key] = check_type(value, annotation, subject)
        return self.values[key]

    def where(self, key: str) -> str:
        """The file and line that bind a key."""
        return self._bindings[key].where

    def binds(self, name: str) -> bool:
        """Whether a parameter of the step or source with this full name is bound."""
        return any(binding.key.rpartition(".")[0] == name for binding in self._bindings.values())

    def step(self, reference: Reference, scope: str = "", stack: tuple[str, ...] = ()) -> Step:
        """Resolves a reference. Each parameter takes the binding in the innermost scope that has one."""
        own_scope, _, selector = reference.name.rpartition("/")
        scope = own_scope or scope
        entry = self._entry(selector, reference.where)
        parts = scope.split("/") if scope else []
        prefixes = ["".join(f"{part}/" for part in parts[:depth]) for depth in range(len(parts), -1, -1)]
        self._scopes.update(prefix.rstrip("/") for prefix in prefixes if prefix)
        annotations = _annotations(entry.function)
        arguments = {}
        for name, parameter in entry.parameters.items():
            key = f"{entry.name}.{name}"
            if bound := next((prefix + key for prefix in prefixes if prefix + key in self._bindings), None):
                # A saved config spells out defaults, and those need not fit their annotations.
                is_default = repr(self._bindings[bound].value) == repr(parameter.default)
                annotation = object if is_default else annotations.get(name, object)
                arguments[name] = self.value(bound, annotation, scope, stack)
            elif parameter.default is inspect.Parameter.empty:
                raise ConfigError(f"{reference.where}: @{reference.name}() needs a value. Bind {prefixes[0]}{key}.")
            elif entry.family != "source":
                self.read[key] = Binding(
                    selector=entry.name, parameter=name, value=parameter.default, where="default", origin="default"
                )
                self.values[key] = parameter.default
        if entry.family not in _SCHEDULED_FAMILIES:
            refuse_schedules({f"{entry.name}.{name}": value for name, value in arguments.items()}, reference.where)
        return Step(entry=entry, scope=scope, arguments=arguments, where=reference.where)

    def refuse_unread(self) -> None:
        """Raises for a binding that nothing has read, such as a misspelt macro, which would otherwise go unnoticed."""
        for key, binding in self._bindings.items():
            fills_slot = not binding.parameter and binding.value and isinstance(binding.value, list)
            is_overlay = binding.is_from_preset and binding.files[-1].parent.name in ("augment", "mix")
            if key in self.read or binding.origin == "default" or self._was_expanded(binding):
                continue
            if not binding.is_from_preset or (fills_slot and is_overlay):
                message = f"{binding.where}: nothing reads {key}. {self._unread_hint(binding)}"
                raise UnreadBindingError(message, key=key, where=binding.where)

    def _was_expanded(self, macro: Binding) -> bool:
        """Whether a macro is unread only because `to_config_dict` saved it and also put its value in each use."""
        saved = [binding for binding in self.read.values() if binding.origin == "mapping"]
        is_from_saved = macro.origin == "mapping" and any(b.selector == "Pipeline" for b in saved)
        return is_from_saved and not macro.parameter and any(b.parameter and b.value == macro.value for b in saved)

    def _unread_hint(self, binding: Binding) -> str:
        if not binding.parameter:
            if isinstance(binding.value, list) and any(isinstance(item, Reference) for item in binding.value):
                slots = [key for key, value in self.values.items() if "." not in key and isinstance(value, list)]
                return f"No list of steps holds %{binding.key}. {suggest(binding.key, slots, 'slots')}"
            return suggest(binding.key, [key for key in self.read if "." not in key], "macros that are read")
        if binding.scope and binding.scope not in self._scopes:
            return f"No step is in the scope '{binding.scope}'. {suggest(binding.scope, self._scopes, 'scopes')}"
        if binding.selector.startswith("source."):
            return "The data comes from another kind of source. Remove the line."
        unscoped = f"/{binding.selector}.{binding.parameter}"
        if scoped := [key for key in self.read if key.endswith(unscoped)]:
            return f"Where that step is used, {' and '.join(scoped)} overrides it. Bind that."
        step = binding.key.rpartition(".")[0]
        return f"The pipeline has no @{step}(). Add it, or the overlay that does, or remove the line."

    def _resolve(self, value: GinValue, scope: str, stack: tuple[str, ...]) -> object:
        self._count(1, stack)
        if isinstance(value, Reference):
            self._steps_made += 1
            if self._steps_made > MAX_STEPS:
                raise ConfigError(f"{self.where(stack[0])}: its macros expand to more than {MAX_STEPS:,} steps.")
            step = self.step(value, scope, stack)
            if step.entry.gives_shapes:
                return BatchShape(**vars(step))
            return Scheduled(**vars(step)) if step.entry.family == "schedule" else step
        if isinstance(value, Macro):
            if value.name not in self._macros:
                hint = suggest(value.name, self._macros, "macros")
                raise ConfigError(f"{value.where}: the macro %{value.name} is not defined. {hint}")
            return self._macro(value.name, stack)
        if isinstance(value, list | tuple):
            items = [self._resolve(item, scope, stack) for item in value]
            return items if isinstance(value, list) else tuple(items)
        if isinstance(value, dict):
            return {self._resolve(key, scope, stack): self._resolve(item, scope, stack) for key, item in value.items()}
        return value

    def _macro(self, name: str, stack: tuple[str, ...]) -> object:
        """One without steps is expanded once, so that its size is known at once. Each use of a step is its own."""
        if name in self._plain_macros:
            value, size = self._plain_macros[name]
            self._count(size, stack)
            return value
        visited, steps_made = self._visited, self._steps_made
        value = self.value(name, object, "", stack)  # a macro resets the scope
        if self._steps_made == steps_made:
            self._plain_macros[name] = value, self._visited - visited
        return value

    def _count(self, values: int, stack: tuple[str, ...]) -> None:
        self._visited += values
        if self._visited > MAX_VALUES:
            raise ConfigError(f"{self.where(stack[0])}: its macros expand to more than {MAX_VALUES:,} values.")

    def _qualify(self, binding: Binding) -> Binding:
        """The binding with its step's full name. It raises if the step or the parameter does not exist."""
        if not binding.parameter:
            return binding
        if binding.selector == "Pipeline":
            selector, known = "Pipeline", [*self._pipeline_parameters]
        else:
            entry = self._entry(binding.selector, binding.where, extra_name="Pipeline")
            selector, known = entry.name, [*entry.parameters]
        if binding.parameter not in known:
            hint = suggest(binding.parameter, known, "parameters")
            if selector == "Pipeline" and binding.parameter.upper() in self._macros:
                hint = f"Did you mean the macro {binding.parameter.upper()}?"
            raise ConfigError(f"{binding.where}: {selector} has no parameter '{binding.parameter}'. {hint}")
        return dataclasses.replace(binding, selector=selector)

    def _entry(self, selector: str, where: str, extra_name: str | None = None) -> Entry:
        """The entry that a selector names. `extra_name` is one more name to suggest if there is none."""
        entry = self._match(selector, where, extra_name)
        if clash := catalog.table.clash(entry.name):
            raise ConfigError(f"{where}: {clash}")
        return entry

    def _match(self, selector: str, where: str, extra_name: str | None) -> Entry:
        """Finds an entry by the end of its name, as gin does."""
        if selector in self._entries:
            return self._entries[selector]
        matches = [entry for name, entry in self._entries.items() if name.endswith(f".{selector}")]
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise ConfigError(f"{where}: '{selector}' could be {' or '.join(e.name for e in matches)}. Spell it out.")
        same_ending = [name for name in self._entries if name.endswith(f".{selector.rpartition('.')[2]}")]
        hint = suggest(selector, [*(same_ending or self._entries), *filter(None, [extra_name])], "steps")
        raise ConfigError(
            f"{where}: nothing is registered as '{selector}'. {hint} For a plugin's step, install its package or "
            f"import its module.{catalog.table.complaints()}"
        )


def refuse_schedules(values: Mapping[str, object], where: str) -> None:
    for key, value in values.items():
        if any(schedules_in(value)):
            raise ConfigError(
                f"{where}: {key} cannot be scheduled: only the parameters of decoders, augmenters, label transforms "
                "and mixers can. Load a pipeline for each value."
            )


@functools.cache
def _annotations(function: Callable[..., object]) -> Mapping[str, object]:
    try:
        return typing.get_type_hints(function, include_extras=True)
    except NameError:  # a plugin's annotations may name what it imports only for type checkers
        return {}
