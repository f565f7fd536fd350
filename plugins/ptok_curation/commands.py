"""This plugin's commands. They import nothing heavy until they run."""

from pathlib import Path
from typing import Annotated

import typer

import ptok

Model = Annotated[str, typer.Option(help="A section, such as '{type: openai, model: NAME}'.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


def motion(
    file: Annotated[
        Path, typer.Argument(help="JSON Lines of two images, a question and an answer.")
    ],
    out: Annotated[Path, typer.Option(help="The JSON Lines file to write.")],
    model: Model,
    as_json: Json = False,
) -> None:
    """Rewrite questions about camera motion into prompts for imagining the second view."""
    from ptok_curation.motion import curate

    ptok.run_command(lambda: curate(file, out, model), ptok.show_fields, as_json)


def paths(
    pictures: Annotated[Path, typer.Argument(help="A folder of top-down pictures.")],
    out: Annotated[Path, typer.Option(help="The folder to write.")],
    model: Model,
    count: Annotated[int, typer.Option(min=1, help="Paths proposed on each picture.")] = 3,
    as_json: Json = False,
) -> None:
    """Make model-labelled path-tracing questions from real top-down pictures."""
    from ptok_curation.paths import curate

    ptok.run_command(lambda: curate(pictures, out, model, count), ptok.show_fields, as_json)
