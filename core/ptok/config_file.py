"""Reads a config: its YAML, and the overrides from the command line."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from ptok.config import Config, ConfigLike, Section
from ptok.errors import InputError
from ptok.files import read_bytes
from ptok.options import parse

_HINTS = {
    r"'\t'": " Indent with spaces.",
    "escape": " Write a path with forward slashes.",
    "mapping values": " Put a plain space after each key's colon, and quote text that holds one.",
    "block end": " Check the indent, and quote text that starts with a brace.",
}


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:  # YAML would drop the first without a word
                    problem = f"the key '{key.value}' is given twice"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def _read_yaml(data: bytes | str, where: str) -> Any:
    try:
        return yaml.load(data, _Loader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else "?"
        hint = next((fix for sign, fix in _HINTS.items() if sign in str(error.problem)), "")
        raise InputError(f"{where}, line {line}: {error.problem}.{hint}") from None
    except yaml.YAMLError:
        raise InputError(f"{where} is not UTF-8 text. Save it as UTF-8.") from None


def _override(values: dict[str, Any], override: str) -> None:
    key, equals, text = override.partition("=")
    if not equals:
        raise InputError(f"'{override}' is not of the form KEY=VALUE, such as train.epochs=2.")
    node: Any = values
    steps = key.split(".")
    for depth, step in enumerate(steps, 1):
        if isinstance(node, list) and step.isdecimal() and int(step) < len(node):
            place: Any = int(step)
        elif isinstance(node, dict):
            place = step
            node.setdefault(step, {})
        else:
            raise InputError(f"{override}: {'.'.join(steps[: depth - 1])} has no entry '{step}'.")
        # A copy, because a YAML alias may share this section with another.
        node[place] = _read_yaml(text, override) if depth == len(steps) else copy.copy(node[place])
        node = node[place]


def read_section(source: str | Mapping[str, Any]) -> Section:
    """A part's section, also from YAML text or from its bare type."""
    found = _read_yaml(source, source) if isinstance(source, str) else source
    return dict(found) if isinstance(found, Mapping) else {"type": found}


def read_config(source: ConfigLike, overrides: Sequence[str] = ()) -> tuple[Config, Path]:
    """The config, and the folder that its paths start from."""
    if isinstance(source, Mapping):
        values, base = dict(source), Path.cwd()
    else:
        values, base = _read_yaml(read_bytes(Path(source)), str(source)), Path(source).parent
        if not isinstance(values, dict):
            raise InputError(f"{source} holds no config. `ptok init` prints one to start from.")
        # A section whose keys are all commented out.
        values = {key: value for key, value in values.items() if value is not None}
    for override in overrides:
        _override(values, override)
    return parse(Config, values, "", base), base
