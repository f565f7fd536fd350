"""Fills in the templates of a new plugin."""

from __future__ import annotations

import re
from contextlib import suppress
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import jinja2
import yaml

import ptok

_KINDS = ("representation", "token", "task")  # the parts that get the plugin's name


def _name(folder: Path) -> str:
    """`Surface_Normals` and `ptok-surface-normals` both give `surface-normals`."""
    given = folder.resolve().name
    name = re.sub(r"[-_. ]+", "-", given.lower()).strip("-").removeprefix("ptok-")
    if not re.fullmatch(r"[a-z0-9-]+", name):
        raise ptok.InputError(
            f"'{given}' cannot name a Python package. Use the letters a to z, digits and hyphens."
        )
    return name


def _refuse_clashes(name: str, module: str, prefix: str) -> None:
    def taken(what: str) -> ptok.InputError:
        return ptok.InputError(f"{what}. Choose another name, such as my-{name}.")

    for entry in ptok.plugins().entries:
        if entry.kind in _KINDS and entry.name == name:
            raise taken(f"The {entry.kind} '{name}' is given by {entry.owner} already")
    if find_spec(module):
        raise taken(f"There is a module {module} already")
    for entry in ptok.plugins().of_kind("token"):
        spelled = None
        with suppress(ptok.InputError):  # a type that fails to import is in no one's config
            spelled = entry.load().default_prefix
        if spelled == prefix:
            raise taken(f"The token type '{entry.name}' spells its tokens <{prefix}_0> already")


def write_project(folder: Path, kind: str) -> dict[str, Any]:
    """`kind` is `grid`, `structured` or `continuous`."""
    name = _name(folder)
    slug = name.replace("-", "_")
    module, prefix = f"ptok_{slug}", slug.upper()
    if folder.is_file() or any(folder.glob("*")):
        raise ptok.InputError(f"{folder} is in use. Choose another name, or an empty folder.")
    _refuse_clashes(name, module, prefix)
    shape = "points" if kind == "structured" else "map"
    templates = {
        "pyproject.toml": "pyproject.toml",
        "README.md": "README.md",
        "config.yaml": "config.yaml",
        ".gitignore": "gitignore",
        ".github/workflows/release.yml": "release.yml",
        f"{module}/__init__.py": "hook.py",
        f"{module}/values.py": f"values-{shape}.py",
        f"{module}/tokens.py": f"tokens-{kind}.py",
        f"{module}/task.py": f"task-{shape}.py",
        f"tests/test_{slug}.py": "test.py",
    }
    made = {"name": name, "distribution": f"ptok-{name}", "module": module, "kind": kind}
    fields = {"prefix": prefix, "api": ptok.API_VERSION, "version": version("perception-tokens")}
    fields["key"] = yaml.safe_dump(name).split()[0]  # in quotes if it is such as `no` or `360`
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("ptok_authoring"),
        undefined=jinja2.StrictUndefined,
        keep_trailing_newline=True,
        trim_blocks=True,
    )
    for path, template in templates.items():
        ptok.write_text(
            folder / path, pages.get_template(f"{template}.jinja").render(made | fields)
        )
    return made | {"folder": str(folder), "files": list(templates)}
