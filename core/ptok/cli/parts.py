"""The commands that show what is installed, and that use parts without a language model."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

import ptok
from ptok.cli.shared import ConfigFile, Json, Overrides, TokenOrFolder
from ptok.console import run_command, show_fields, show_table
from ptok.files import read_bytes
from ptok.registry import API_VERSION, KINDS

_COLUMNS = ("kind", "name", "distribution", "summary")


def _installed() -> dict[str, Any]:
    entries = [entry for kind in KINDS for entry in ptok.plugins().of_kind(kind)]
    parts = [{column: getattr(entry, column) for column in _COLUMNS} for entry in entries]
    return {"api": API_VERSION, "parts": parts, "broken": ptok.plugins().broken}


def _show_installed(found: dict[str, Any]) -> None:
    show_table(_COLUMNS, (list(part.values()) for part in found["parts"]))
    show_table(("broken plugin", "error"), found["broken"].items())


def _show_options(found: dict[str, Any]) -> None:
    def default(option: dict[str, Any]) -> str:
        return "required" if option["required"] else json.dumps(option["default"])

    for part in found["parts"]:
        print("{kind} {name} ({distribution}): {summary}\n".format(**part))
        rows = (
            (each["name"], each["type"], default(each), each["meaning"]) for each in part["options"]
        )
        show_table(("option", "type", "default", "meaning"), rows)


def plugins(
    name: Annotated[str | None, typer.Argument(help="Show this part's options.")] = None,
    as_json: Json = False,
) -> None:
    """List what is installed, and which distribution gives it."""
    if name is None:
        run_command(_installed, _show_installed, as_json)
    else:
        run_command(lambda: {"parts": ptok.describe(name)}, _show_options, as_json)


def schema() -> None:
    """Print the config's JSON Schema, for editors, with the installed parts' options."""
    run_command(ptok.schema, print, as_json=True)


def init(recipe: Annotated[str | None, typer.Argument()] = None) -> None:
    """Print a commented config. Without a name, list the recipes."""
    if recipe is None:
        show_table(
            ("recipe", "summary"), ((e.name, e.summary) for e in ptok.plugins().of_kind("recipe"))
        )
    else:
        run_command(
            lambda: ptok.plugins().find("recipe", recipe).load().read_text(encoding="utf-8"),
            lambda text: print(text, end=""),
        )


def fit(
    config: ConfigFile,
    token: Annotated[str, typer.Argument(help="A name in the config's tokens.")],
    out: Annotated[Path, typer.Option(help="The tokenizer's folder.")],
    overrides: Overrides = None,
    as_json: Json = False,
) -> None:
    """Fit one tokenizer alone."""
    run_command(lambda: ptok.fit(config, token, out, overrides or ()), show_fields, as_json)


def encode(token: TokenOrFolder, files: list[Path], as_json: Json = False) -> None:
    """Print each file's span, one a line."""
    run_command(lambda: ptok.encode(token, files), _show_lines, as_json)


def decode(
    token: TokenOrFolder,
    file: Annotated[Path, typer.Argument(help="One span a line; - is stdin.", allow_dash=True)],
    out: Annotated[Path, typer.Option(help="Line N, from 0, becomes N.png and N.npy here.")],
    as_json: Json = False,
) -> None:
    """Turn spans back into pictures and values."""

    def work() -> list[str]:
        data = sys.stdin.buffer.read() if str(file) == "-" else read_bytes(file)
        lines = data.decode("utf-8-sig", "replace").splitlines()
        return [str(path) for path in ptok.decode(token, lines, out)]

    run_command(work, _show_lines, as_json)


def data(
    config: ConfigFile,
    out: Annotated[Path, typer.Option(help="The folder to write.")],
    overrides: Overrides = None,
    format: Annotated[str, typer.Option(help="llava, or ipt for IPT's parquet.")] = "llava",
    as_json: Json = False,
) -> None:
    """Write the examples as LLaVA JSON, with a page to browse them."""
    run_command(lambda: ptok.data(config, out, overrides or (), format), show_fields, as_json)


def _show_lines(lines: list[str]) -> None:
    print(*lines, sep="\n")
