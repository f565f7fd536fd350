"""This plugin's command. It imports nothing heavy until it runs."""

from typing import Annotated

import typer

import ptok


def serve(
    run: Annotated[str, typer.Argument(help="A run folder, or a base model.")],
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="On 127.0.0.1; 0 takes a free one.")
    ] = 7860,
    weights: Annotated[str, typer.Option(help="live, ema, or best by validation loss.")] = "live",
    download: Annotated[
        bool, typer.Option("--download", help="Let the base model come from the Hugging Face hub.")
    ] = False,
) -> None:
    """Try a run in the browser: drop in pictures, place markers, ask, and see its thoughts."""
    from ptok_serve.server import serve

    ptok.run_command(lambda: serve(run, port, weights, download), print)
