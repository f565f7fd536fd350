"""Which parts are installed. Plugins are pluggy plugins in the entry-point group `ptok`."""

from __future__ import annotations

import logging
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import entry_points
from pkgutil import resolve_name
from typing import Any

import pluggy

from ptok.errors import InputError, suggest

API_VERSION = 1
"""Goes up when a change to what `ptok` exports would break a plugin. Additions keep it."""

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


class Hooks:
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
    is_file: bool = False  # then `distribution` is the file's name, and `version` its SHA-256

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
    is_file: bool = False
    entries: list[Entry] = field(default_factory=list)

    def add(self, kind: str, name: str, target: Any, summary: str = "") -> None:
        """Register a class, a function (command) or a `Path` (recipe).

        Give `target` as "module:name" to put off its imports until it is used.
        """
        if kind not in KINDS:
            raise InputError(f"Unknown kind of part '{kind}'. {suggest(kind, KINDS)}")
        origin = (self.plugin, self.distribution, self.version, self.is_file)
        self.entries.append(Entry(kind, name, target, summary, *origin))


def _check_api(plugin: Any) -> None:
    wanted = getattr(plugin, "PTOK_API", 1)  # one that does not say is for the first
    if not isinstance(wanted, int):
        raise InputError(f"Its PTOK_API is {wanted!r}. Make it a number, such as {API_VERSION}.")
    if wanted != API_VERSION:
        raise InputError(
            f"It is written for plugin API {wanted}, and this ptok has API {API_VERSION}. "
            f"Upgrade {'perception-tokens' if wanted > API_VERSION else 'the plugin'}."
        )


class Plugins:
    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self.broken: dict[str, str] = {}  # plugin -> why it did not load

    def register(
        self,
        plugin: Any,
        name: str,
        distribution: str = "local",
        version: str = "",
        is_file: bool = False,
    ) -> None:
        """Add a module or object with a `ptok_register` hook, without packaging it."""
        _check_api(plugin)
        # A manager of its own ties each part to its plugin, and keeps a failure to that plugin.
        manager = pluggy.PluginManager("ptok")
        manager.add_hookspecs(Hooks)
        manager.register(plugin)
        manager.check_pending()
        if not manager.hook.ptok_register.get_hookimpls():
            raise InputError("It has no function `ptok_register` under `@ptok.hookimpl`.")
        registry = Registry(name, distribution, version, is_file)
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
                why = str(error) if isinstance(error, InputError) else repr(error)
                self.broken[f"{point.name} ({name})"] = why
                _log.warning("The plugin '%s' (%s) failed to load: %s", point.name, name, why)

    @property
    def files(self) -> dict[str, str]:
        """The paths of the plugins that are single files, and their hashes."""
        return {entry.plugin: entry.version for entry in self.entries if entry.is_file}

    def hint(self, name: str, among: Iterable[Entry]) -> str:
        """The end of a message about an unknown part."""
        broken = f" These plugins failed to load: {', '.join(self.broken)}."
        return suggest(name, {entry.name for entry in among}) + broken * bool(self.broken)

    def of_kind(self, kind: str) -> list[Entry]:
        return sorted((e for e in self.entries if e.kind == kind), key=lambda entry: entry.name)

    def find(self, kind: str, name: str) -> Entry:
        found = [entry for entry in self.of_kind(kind) if entry.name == name]
        if len(found) > 1:
            owners = " and ".join(entry.owner for entry in found)
            fix = "Leave out the file" if any(e.is_file for e in found) else "Uninstall one"
            raise InputError(f"The {kind} '{name}' is given by both {owners}. {fix}.")
        if not found:
            raise InputError(f"Unknown {kind} '{name}'. {self.hint(name, self.of_kind(kind))}")
        return found[0]


@cache
def plugins() -> Plugins:
    """The installed plugins, discovered on first use."""
    found = Plugins()
    found.register(resolve_name("ptok.builtins"), "core", "perception-tokens")
    found.discover()
    return found
