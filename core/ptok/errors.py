"""The error for bad input, and helpers that word it."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Iterable
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

_LISTED = 20


class InputError(Exception):
    """Something that the user can fix. The message names the file, row or key, and the fix."""


def suggest(word: object, known: Iterable[str]) -> str:
    """The end of a message about an unknown name."""
    names = sorted(known)
    if close := difflib.get_close_matches(str(word).lower(), names, n=1):
        return f"Did you mean '{close[0]}'?"
    return f"Choose from: {', '.join(names)}." if names else "There are none to choose from."


def fail(problems: list[str]) -> None:
    """Raise one error for all the problems, if there are any."""
    if len(problems) == 1:
        raise InputError(problems[0])
    if problems:
        lines = [f"{len(problems)} problems:", *problems[:_LISTED]]
        if len(problems) > _LISTED:
            lines.append(f"... and {len(problems) - _LISTED} more")
        raise InputError("\n  ".join(lines))


def try_each(function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Map over all the items, so that one message lists the bad ones together."""
    results, problems = [], []
    for item in items:
        try:
            results.append(function(item))
        except InputError as error:
            problems.append(str(error))
    fail(list(dict.fromkeys(problems)))
    return results
