"""What the terminal shows. Results go to stdout; progress and errors go to stderr."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from ptok.errors import InputError

if TYPE_CHECKING:
    from tqdm import tqdm

T = TypeVar("T")


def track(items: Iterable[T] | None, title: str, total: int | None = None, **options: Any) -> tqdm:
    """A progress bar with the time left. Quick work shows none; a log gets a line now and then."""
    from tqdm import tqdm

    interval = 0.2 if sys.stderr.isatty() else 20
    return tqdm(
        items, title, total, mininterval=interval, delay=1, **{"smoothing": 0.05, **options}
    )


def note(message: str) -> None:
    print(message, file=sys.stderr)


def run_command(work: Callable[[], T], show: Callable[[T], None], as_json: bool = False) -> None:
    """Run a command's work and print its result. Bad input exits with 2 and one message."""
    try:
        result = work()
    except (InputError, PermissionError, FileExistsError, NotADirectoryError) as error:
        note(f"error: {error}")
        raise SystemExit(2) from None
    if as_json:
        print(json.dumps(result, indent=2))
    else:
        show(result)


def show_table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(str(cell)) for cell in row))
    if table.row_count:
        Console(width=None if sys.stdout.isatty() else 200).print(table, "")


def show_results(results: dict[str, Any]) -> None:
    """Print what `train` or `evaluate` measured, and name the report."""
    show_table(
        ("task", "mode", "arm", "accuracy", "95% interval", "chance", "n", "unreadable"),
        (
            (
                *(row["task"], row["mode"], row["arm"], f"{row['accuracy']:.1%}"),
                "{:.1%} to {:.1%}".format(*row["interval"]),
                *(f"{row['chance']:.1%}", row["n"], row["unreadable"]),
            )
            for row in results["scores"]
        ),
    )
    show_table(
        ("task", "mode", "token", "n", "quality of the thoughts"),
        (
            (
                *(row["task"], row["mode"], row["token"], row["n"]),
                ", ".join(f"{name} {value:.3f}" for name, value in row["metrics"].items()),
            )
            for row in results.get("thoughts", ())
        ),
    )
    if "report" in results:
        print(f"Report: {results['report']}")
