"""This plugin's command. It imports nothing heavy until it runs."""

import shlex
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

import ptok


class Kind(StrEnum):
    grid = "grid"
    structured = "structured"
    continuous = "continuous"


def new_plugin(
    name: Annotated[Path, typer.Argument(help="The folder to write, such as normals.")],
    kind: Annotated[
        Kind, typer.Option(help="A map as codes, a list of items as codes, or a map as vectors.")
    ] = Kind.grid,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
) -> None:
    """Write an installable plugin: a token type, a task, a config and tests."""
    from ptok_authoring.project import write_project

    def show(made: dict[str, Any]) -> None:
        print("{distribution} gives a representation, a token type and a task, each".format(**made))
        print(f"called '{made['name']}'. Next:\n\n  cd {shlex.quote(made['folder'])}")
        print("  pip install -e '.[test]'\n  pytest\n  ptok train config.yaml")

    ptok.run_command(lambda: write_project(name, kind.value), show, as_json)
