"""`ptok demo`: the main job on rendered rooms."""

from pathlib import Path
from typing import Annotated

import typer

import ptok


def demo(
    long: Annotated[bool, typer.Option("--long", help="Train for long enough to learn.")] = False,
    out: Annotated[Path | None, typer.Option(help="The run folder; runs/demo by default.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
) -> None:
    """Teach SmolVLM-256M depth and box tokens on rendered rooms, with no input."""
    recipe = ptok.plugins().find("recipe", "demo-long" if long else "demo").load()
    ptok.run_command(lambda: ptok.train(recipe, out=out).results, ptok.show_results, as_json)
