"""This plugin's commands. They import nothing heavy until they run."""

from pathlib import Path
from typing import Annotated, Any

import typer

import ptok


def selftest(
    folder: Annotated[
        Path,
        typer.Option(exists=True, file_okay=False, help="For scratch files; all nodes see it."),
    ] = Path(),
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
) -> None:
    """Check that DDP and FSDP2 on these devices give one device's weights. Needs no network."""
    from ptok_vlms.selftest import selftest

    def show(found: dict[str, Any]) -> None:
        rows = ((name, found["devices"], f"{gap:.1e}") for name, gap in found["difference"].items())
        ptok.show_table(("parallel", "devices", "largest difference from one device"), rows)
        print("Passed.")

    ptok.run_command(lambda: selftest(folder), show, as_json)
