"""What the terminal shows. Results go to stdout; progress and errors go to stderr."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from ptok.errors import InputError, LocalError, Stopped, explained
from ptok.ranks import is_main

if TYPE_CHECKING:
    from tqdm import tqdm

T = TypeVar("T")


def track(items: Iterable[T] | None, title: str, total: int | None = None, **options: Any) -> tqdm:
    """A progress bar with the time left. Quick work shows none; a log gets a line now and then."""
    from tqdm import tqdm

    interval = 0.2 if sys.stderr.isatty() else 20
    options = {"smoothing": 0.05, "disable": not is_main(), **options}
    return tqdm(items, title, total, mininterval=interval, delay=1, **options)


def note(message: str) -> None:
    if is_main():
        print(message, file=sys.stderr)


def run_command(work: Callable[[], T], show: Callable[[T], None], as_json: bool = False) -> None:
    """Run a command's work and print its result. Bad input exits with 2 and one message."""
    try:
        with explained():
            result = work()
    except InputError as error:
        if is_main() or isinstance(error, LocalError):
            print(f"error: {error}", file=sys.stderr)
        raise SystemExit(2) from None
    except Stopped as stop:
        note(str(stop))
        raise SystemExit(128 + stop.signal) from None
    if not is_main():
        return
    if as_json:
        print(json.dumps(result, indent=2))
    else:
        show(result)


def show_table(columns: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(str(cell)) for cell in row))
    if table.row_count:
        Console(width=None if sys.stdout.isatty() else 200).print(table, "")


def show_fields(found: dict[str, Any]) -> None:
    show_table(list(found), [found.values()])


def _splits(row: dict[str, Any]) -> list[dict[str, Any]]:
    splits = row.get("splits", {}).items()
    return [split | {"task": f"  {name}", "mode": "", "arm": ""} for name, split in splits]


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
            for whole in results["scores"]
            for row in (whole, *_splits(whole))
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
    for name, count in results.get("seen", {}).items():
        print(f"{name}: {count} questions are left out, as their images were trained on.")
    if "report" in results:
        print(f"Report: {results['report']}")
