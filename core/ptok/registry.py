"""Which parts are installed. Plugins are pluggy plugins in the entry-point group `ptok`."""

from __future__ import annotations

import logging
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import entry_points
from pkgutil import resolve_name
from typing import Any

import pluggy

from ptok.errors import InputError, suggest

KINDS = (
    "token",
    "task",
    "representation",
    "source",
    "specialist",
    "backbone",
    "language-model",
    "schedule",
    "benchmark",
    "format",
    "recipe",
    "command",
)

hookimpl = pluggy.HookimplMarker("ptok")
_log = logging.getLogger("ptok")


class _Hooks:
    @pluggy.HookspecMarker("ptok")
    def ptok_register(self, registry: Registry) -> None:
        """Call `registry.add` once for each part that the plugin gives."""


@dataclass(frozen=True)
class Entry:
    kind: str
    name: str
    target: Any
    summary: str
    plugin: str
    distribution: str
    version: str

    @property
    def owner(self) -> str:
        return f"plugin '{self.plugin}' ({self.distribution})"

    def load(self) -> Any:
        if not isinstance(self.target, str):
            return self.target
        try:
            return resolve_name(self.target)
        except Exception as error:
            raise InputError(
                f"The {self.kind} '{self.name}' of {self.owner} failed to import: {error!r}"
            ) from error


@dataclass
class Registry:
    """What `ptok_register` is handed."""

    plugin: str
    distribution: str
    version: str
    entries: list[Entry] = field(default_factory=list)

    def add(self, kind: str, name: str, target: Any, summary: str = "") -> None:
        """Register a class, a function (command) or a `Path` (recipe).

        Give `target` as "module:name" to put off its imports until it is used.
        """
        if kind not in KINDS:
            raise InputError(f"Unknown kind of part '{kind}'. {suggest(kind, KINDS)}")
        origin = (self.plugin, self.distribution, self.version)
        self.entries.append(Entry(kind, name, target, summary, *origin))


class Plugins:
    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self.broken: dict[str, str] = {}  # plugin -> why it did not load

    def register(
        self, plugin: Any, name: str, distribution: str = "local", version: str = ""
    ) -> None:
        """Add a module or object with a `ptok_register` hook, without packaging it."""
        # A manager of its own ties each part to its plugin, and keeps a failure to that plugin.
        manager = pluggy.PluginManager("ptok")
        manager.add_hookspecs(_Hooks)
        manager.register(plugin)
        manager.check_pending()
        registry = Registry(name, distribution, version)
        manager.hook.ptok_register(registry=registry)
        self.entries += registry.entries

    def unregister(self, name: str) -> None:
        self.entries = [entry for entry in self.entries if entry.plugin != name]

    def discover(self) -> None:
        for point in sorted(entry_points(group="ptok"), key=lambda point: point.name):
            name, version = (point.dist.name, point.dist.version) if point.dist else ("local", "")
            try:
                self.register(point.load(), point.name, name, version)
            except Exception as error:
                self.broken[f"{point.name} ({name})"] = repr(error)
                _log.warning("The plugin '%s' (%s) failed to load: %r", point.name, name, error)

    def of_kind(self, kind: str) -> list[Entry]:
        return sorted((e for e in self.entries if e.kind == kind), key=lambda entry: entry.name)

    def find(self, kind: str, name: str) -> Entry:
        found = [entry for entry in self.of_kind(kind) if entry.name == name]
        if len(found) > 1:
            owners = " and ".join(entry.owner for entry in found)
            raise InputError(f"The {kind} '{name}' is given by both {owners}. Uninstall one.")
        if not found:
            hint = suggest(name, (entry.name for entry in self.of_kind(kind)))
            if self.broken:
                hint += f" These plugins failed to load: {', '.join(self.broken)}."
            raise InputError(f"Unknown {kind} '{name}'. {hint}")
        return found[0]


@cache
def plugins() -> Plugins:
    """The installed plugins, discovered on first use."""
    found = Plugins()
    found.register(resolve_name("ptok.builtins"), "core", "perception-tokens")
    found.discover()
    return found
