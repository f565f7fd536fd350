"""The depth plugin's commands. They import nothing heavy until they run."""

from pathlib import Path
from typing import Annotated, Any

import typer

import ptok


def markers(
    photos: Annotated[Path, typer.Argument(help="A folder of photos.")],
    out: Annotated[Path, typer.Option(help="The benchmark's folder.")],
    specialist: Annotated[
        str, typer.Option(help="A type, or a section such as '{type: depth-model, model: NAME}'.")
    ] = "depth-model",
    points: Annotated[
        list[int] | None, typer.Option(help="Points in a question; 3, 4 and 5. Repeatable.")
    ] = None,
    limit: Annotated[int | None, typer.Option(help="Photos.")] = None,
    seed: int = 0,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
) -> None:
    """Build a relative-depth benchmark like HardBLINK from any photos."""
    from ptok_depth.marker_set import build

    def show(found: dict[str, Any]) -> None:
        ptok.show_table(("points", "questions", "too flat"), (s.values() for s in found["sets"]))

    ptok.run_command(
        lambda: build(photos, out, specialist, points or (3, 4, 5), limit, seed), show, as_json
    )
