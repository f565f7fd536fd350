"""The arguments and the printing that several commands have in common."""

from pathlib import Path
from typing import Annotated

import typer

Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON, and nothing else.")]
ConfigFile = Annotated[Path, typer.Argument(help="A YAML config.")]
Overrides = Annotated[
    list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Such as train.epochs=2.")
]
RunOrModel = Annotated[str, typer.Argument(help="A run folder, an export or a base model.")]
Weights = Annotated[str, typer.Option(help="live, ema, or best by validation loss.")]
Constrained = Annotated[
    bool | None,
    typer.Option(
        "--constrained/--unconstrained",
        help="Hold spans to their grammar; as in the config by default.",
    ),
]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change the config for this use. Repeatable."),
]
TokenOrFolder = Annotated[str, typer.Argument(help="A token type, or a saved tokenizer's folder.")]
