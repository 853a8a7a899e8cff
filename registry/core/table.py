"""The table of registered names. Built-ins and installed plugins are imported when it is first read."""

import dataclasses
import functools
import importlib
import logging
import pkgutil
import threading
from collections.abc import Mapping, Sequence

from ginfeed.registry.core import plugins
from ginfeed.registry.core.entry import FAMILIES, Entry
from ginfeed.registry.core.errors import ConfigError
from ginfeed.registry.core.plugins import Plugin

_log = logging.getLogger("ginfeed")


class EntryTable:
    """Holds the `Entry` of each registered name, the installed plugins, and the names that are in conflict."""

    def __init__(self) -> None:
        self._entries: dict[str, Entry] = {}
        self._owners: dict[str, set[str]] = {}  # of each name, including those in broken plugins
        self._plugins: list[Plugin] | None = None
        self._lock = threading.RLock()
        self._loading_thread: int | None = None

    def entries(self) -> Mapping[str, Entry]:
        """Everything registered, by its full name in gin."""
        self.plugins()
        return dict(self._entries)

    def plugins(self) -> Sequence[Plugin]:
        """The installed plugins, including broken ones. The first call imports them."""
        _import_builtins()
        with self._lock:
            if self._plugins is None:
                self._plugins, self._loading_thread = [], threading.get_ident()  # a plugin may itself read the table
                try:
                    installed = plugins.installed()
                    for plugin in installed:
                        self._plugins.append(self._import_plugin(plugin, installed))
                except BaseException:  # such as Ctrl-C, after which the next use starts over
                    self._plugins = None
                    raise
                finally:
                    self._loading_thread = None
            return self._plugins

    def complaints(self) -> str:
        """A line for each plugin that failed to import, to end a message about a missing name."""
        return "".join(f"\n{plugin.failure_message}" for plugin in self.plugins() if plugin.import_error)

    def clash(self, name: str) -> str | None:
        """The error message for a name that several plugins register, or None if the name can be used."""
        if len(owners := sorted(self._owners.get(name, ()))) < 2:
            return None
        return f"'{name}' is registered by both {' and '.join(owners)}, so neither is used. Rename or uninstall one."

    def add(self, entry: Entry) -> None:
        """Registers an entry. If another function has its name, this raises or, for installed plugins, warns."""
        if not entry.is_built_in:
            _import_builtins()  # first, so that a conflict is reported as the plugin's
        # The same owner again is a notebook cell that ran twice. An installed plugin may finish importing, so that
        # all its conflicts are known and its other steps work.
        existing, is_installed = self._entries.get(entry.name), self._loading_thread == threading.get_ident()
        if existing and existing.owner != entry.owner and (existing.is_built_in or not is_installed):
            raise ConfigError(
                f"{entry.owner} cannot register '{entry.name}': {existing.owner} already has. "
                f"Give it a prefix of your own, such as 'acme.{entry.short_name}'."
            )
        self._entries[entry.name] = entry
        if is_installed or existing:
            self._owners.setdefault(entry.name, set()).update(each.owner for each in (entry, existing or entry))
        else:  # the user's own step may replace a broken plugin's
            self._owners.pop(entry.name, None)
        if clash := self.clash(entry.name):
            _log.warning("%s", clash)

    def _import_plugin(self, plugin: Plugin, installed: Sequence[Plugin]) -> Plugin:
        """Imports a plugin. If that fails, removes what it registered and returns it with its `import_error`."""
        before = dict(self._entries)
        try:
            importlib.import_module(plugin.module)
        except (Exception, SystemExit) as error:
            plugin = dataclasses.replace(plugin, import_error=f"{type(error).__name__}: {error}")
            _log.warning("%s", plugin.failure_message)
            for name, entry in list(self._entries.items()):
                if entry is not before.get(name) and plugin.owns(entry.function.__module__, installed):
                    del self._entries[name]
                    if name in before and before[name].owner != entry.owner:
                        self._entries[name] = before[name]
        return plugin


@functools.cache
def _import_builtins() -> None:
    for folder in FAMILIES.values():
        package = importlib.import_module(f"ginfeed.registry.{folder}")
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            if ".advice." not in module.name:  # it registers nothing, and serves only errors
                importlib.import_module(module.name)
