"""Where the parts of a run or an export came from, and what to do when one is not here."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ptok.errors import InputError
from ptok.registry import Entry, plugins


def record(entries: Iterable[Entry]) -> dict[str, dict[str, str]]:
    """For a manifest's `parts`. A file is known by its name and hash, and never by its path:
    nothing that a manifest names is run."""
    return {
        f"{entry.kind} {entry.name}": {"file": entry.distribution, "sha256": entry.version}
        if entry.is_file
        else {"distribution": entry.distribution, "version": entry.version}
        for entry in entries
    }


class Origins:
    """What the manifest in `folder` says of its parts."""

    def __init__(self, folder: Path, manifest: Mapping[str, Any]) -> None:
        self._folder, self._parts = folder, manifest.get("parts", {})

    def check(self, kind: str, name: Any) -> None:
        """Refuse if the part is missing, or comes from another state of its file."""
        origin = self._parts.get(f"{kind} {name}", {})
        here = [entry for entry in plugins().of_kind(kind) if entry.name == name]
        if "file" in origin:
            self._check_file(origin["file"], origin["sha256"], here)
        elif not here and origin:
            self._ask_for(origin["distribution"], origin["version"], f"{kind} '{name}'")

    def _check_file(self, file: str, sha256: str, here: list[Entry]) -> None:
        needs = f"{self._folder} was trained with the plugin file {file} (SHA-256 {sha256})"
        if not here:
            raise InputError(
                f"{needs}. Give it: `--plugin {file}`, or `ptok.use_plugin` in Python."
            )
        # A distribution may stand in: that is the file, packaged since.
        if here[0].is_file and here[0].version != sha256:
            raise InputError(
                f"{needs}, and {here[0].plugin} differs from it. Give the file as it was then."
            )

    def _ask_for(self, name: str, version: str, part: str) -> None:
        found, needs = plugins(), f"{self._folder} needs"
        if name == "local":
            raise InputError(f"{needs} the {part}, which a script registered. Do that again.")
        if why := next((w for n, w in found.broken.items() if n.endswith(f"({name})")), None):
            raise InputError(f"{needs} the plugin {name} {version}, which fails to load: {why}")
        if any(entry.distribution == name for entry in found.entries):
            raise InputError(
                f"{needs} the {part} of {name} {version}, which the installed {name} lacks. "
                f"Install that version: `pip install {name}=={version}`."
            )
        raise InputError(
            f"{needs} the plugin {name} {version}, which is not installed. "
            f"Install it from its source, as in `pip install {name}`."
        )
