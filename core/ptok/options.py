"""Typed options, and the parts that own them."""

from __future__ import annotations

import hashlib
import re
import sys
import typing
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Annotated, Any, TypeVar

import pydantic

from ptok.errors import InputError, fail, suggest
from ptok.registry import Entry, plugins


def _resolve(path: Path, info: pydantic.ValidationInfo) -> Path:
    return ((info.context or Path()) / path.expanduser()).resolve()


def _resolve_if_folder(name: str, info: pydantic.ValidationInfo) -> str:
    path = _resolve(Path(name), info)
    return str(path) if path.is_dir() else name


ConfigPath = Annotated[Path, pydantic.AfterValidator(_resolve)]
"""A path, relative to the config file."""

ModelName = Annotated[
    str, pydantic.Field(min_length=1), pydantic.AfterValidator(_resolve_if_folder)
]
"""A Hugging Face name, or a folder relative to the config file."""


def holding(*fields: str) -> pydantic.AfterValidator:
    """Annotates a template, such as a prompt, that must have these fields."""

    def check(template: str) -> str:
        if missing := [field for field in fields if field not in template]:
            raise ValueError(f"it must hold {' and '.join(missing)}.")
        return template

    return pydantic.AfterValidator(check)


def filled(template: str, **values: object) -> str:
    """Other braces, in the template or in the values, stay text."""
    return re.sub(r"\{(\w+)\}", lambda field: str(values.get(field[1], field[0])), template)


class Options(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


OptionsT = TypeVar("OptionsT", bound=Options)
RowT = TypeVar("RowT", bound=pydantic.BaseModel)


@cache
def _sources(module: str) -> str:
    """A hash of the Python files in the module's top package."""
    package = sys.modules.get(module.partition(".")[0])
    files = [
        file for folder in getattr(package, "__path__", ()) for file in Path(folder).rglob("*.py")
    ]
    files = sorted(files) or [Path(getattr(package, "__file__", None) or "")]
    return hashlib.sha256(b"".join(f.read_bytes() for f in files if f.is_file())).hexdigest()


class Part:
    """Anything that a config's `type:` picks. Annotate `options` with your own options class.

    A constructor is cheap: it reads no data and loads no weights.
    """

    options: Options
    entry: Entry  # set by `create`

    def __init__(self, options: Any) -> None:
        self.options = options

    @classmethod
    def options_class(cls) -> type[Options]:
        return typing.get_type_hints(cls)["options"]

    @property
    def revision(self) -> str:
        """For cache keys: it changes with the plugin's version, and with any edit to its code."""
        return f"{self.entry.name} {self.entry.version} {_sources(type(self).__module__)}"

    def spec(self) -> dict[str, Any]:
        """The config section that builds this part again."""
        return {"type": self.entry.name, **self.options.model_dump(mode="json")}


def parse(cls: type[OptionsT], values: Any, where: str, base: Path | None = None) -> OptionsT:
    """Validate the config section `where`; relative paths start from `base`."""
    try:
        return cls.model_validate(values, context=base)
    except pydantic.ValidationError as error:
        fail([_explain(cls, problem, where) for problem in error.errors()])
        raise


def parse_row(cls: type[RowT], row: Any, where: str) -> RowT:
    """Validate a row of a user's file, which the words `where` name."""
    try:
        return cls.model_validate(row)
    except pydantic.ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(map(str, problem["loc"]))
        raise InputError(f"{where}{', ' * bool(key)}{key}: {problem['msg']}.") from None


def _explain(cls: type[Options], problem: Mapping[str, Any], where: str) -> str:
    key = ".".join(str(step) for step in (where, *problem["loc"]) if step != "") or "config"
    if problem["type"] == "extra_forbidden":
        section: Any = cls
        for step in problem["loc"][:-1]:
            field = getattr(section, "model_fields", {}).get(step)
            section = field.annotation if field else None
        known = getattr(section, "model_fields", None)
        return f"{key}: unknown key. {suggest(problem['loc'][-1], known) if known else ''}"
    if problem["type"] == "missing":
        return f"{key}: this key is required."
    if problem["type"] == "value_error":
        return f"{key}: {problem['ctx']['error']}"
    return f"{key}: {problem['msg']}, not {problem['input']!r}."


def create(kind: str, spec: Mapping[str, Any], where: str = "", base: Path | None = None) -> Any:
    """Build a registered part from a config section such as {"type": "linear", "end": 0.2}."""
    where, values = where or kind, dict(spec)
    if "type" not in values:
        names = (entry.name for entry in plugins().of_kind(kind))
        raise InputError(f"{where}.type: this key is required. {suggest('', names)}")
    try:
        entry = plugins().find(kind, values.pop("type"))
    except InputError as error:
        raise InputError(f"{where}.type: {error}") from None
    cls = entry.load()
    part = cls(parse(cls.options_class(), values, where, base))
    part.entry = entry
    return part
