"""Benchmarks, and how one is found from a name or a path."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from ptok.errors import InputError, suggest
from ptok.examples import Example
from ptok.hub import download
from ptok.options import ConfigPath, Options, Part, create
from ptok.registry import plugins


class BenchmarkOptions(Options):
    path: ConfigPath | None = None  # a local copy; from the hub by default
    subset: str | None = None  # all by default
    choices: bool = False  # show the options; AURORA asks without them


class Benchmark(Part, ABC):
    options: BenchmarkOptions
    tasks: ClassVar[Mapping[str, str]]  # each subset, and the type of task that asks like it
    hub: ClassVar[str] = ""  # its dataset on the Hugging Face hub
    hub_files: ClassVar[tuple[str, ...]] = ("*",)

    @classmethod
    @abstractmethod
    def accepts(cls, path: Path) -> bool:
        """Does this file or folder look like the benchmark?"""

    @abstractmethod
    def questions(self, limit: int | None) -> dict[str, list[Example]]:
        """By subset: at most `limit` questions in all, spread over `subsets` and their splits.

        A question whose true value is known has it as its response, in a span with no token name.
        """

    @property
    def subsets(self) -> list[str]:
        return [name for name in self.tasks if self.options.subset in (None, name)]

    @cached_property
    def path(self) -> Path:
        if self.options.path is None and not self.hub:
            raise InputError(f"{self.entry.name} is not on a hub. Give the path of its folder.")
        path = self.options.path or download(self.hub, self.hub_files, "dataset")
        if not self.accepts(path):
            problem = f"is not laid out as {self.entry.name}" if path.exists() else "does not exist"
            raise InputError(f"{path} {problem}.")
        return path


def _identify(name: str, base: Path) -> dict[str, Any]:
    kinds = {entry.name: entry.load() for entry in plugins().of_kind("benchmark")}
    path = base / Path(name).expanduser()
    if not path.exists():
        for known, kind in kinds.items():
            if name.casefold() in (known, kind.hub.casefold()):
                return {"type": known}
        if name.count("/") != 1 or path.parent.exists():
            raise InputError(f"'{name}' is neither a path nor a benchmark. {suggest(name, kinds)}")
        path = download(name, ("*",), "dataset")
    for known, kind in kinds.items():
        if kind.accepts(path):
            return {"type": known, "path": path.absolute()}
    raise InputError(f"{path} is not laid out as a known benchmark ({', '.join(kinds)}).")


def open_benchmark(
    source: str | Path | Mapping[str, Any], where: str = "", base: Path = Path(), **options: Any
) -> Benchmark:
    """From a registered name, a hub name, a path, or a config section."""
    spec = dict(source) if isinstance(source, Mapping) else _identify(str(source), base)
    if "type" not in spec and "path" in spec:
        spec |= _identify(str(spec["path"]), base)
    benchmark: Benchmark = create("benchmark", spec | options, where, base)
    if not benchmark.subsets:
        wanted = benchmark.options.subset
        hint = suggest(wanted, benchmark.tasks)
        raise InputError(f"{benchmark.entry.name} has no subset '{wanted}'. {hint}")
    return benchmark
