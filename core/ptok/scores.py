"""Accuracies and their differences, with 95% intervals."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

T = TypeVar("T")

_Z = 1.959964


@dataclass(frozen=True)
class Outcome:
    answer: str  # the true one
    right: bool | None  # None if no answer could be read
    cut: bool = False
    split: str = ""


def groups(items: Iterable[T], key: Callable[[T], Any]) -> dict[Any, list[T]]:
    """The items under their keys, in the order that those first appear."""
    found = defaultdict(list)
    for item in items:
        found[key(item)].append(item)
    return dict(found)


def grouped(items: Iterable[T], key: Callable[[T], Any]) -> list[tuple[Any, list[T]]]:
    return sorted(groups(items, key).items())


def wilson(right: int, n: int) -> list[float]:
    centre = (right + _Z**2 / 2) / (n + _Z**2)
    half = _Z * math.sqrt(right * (n - right) / n + _Z**2 / 4) / (n + _Z**2)
    return [max(0.0, centre - half), min(1.0, centre + half)]


def score(outcomes: Sequence[Outcome]) -> dict[str, Any]:
    """An unreadable answer is wrong, and counted. `chance` is the best constant answer's score."""
    n, right = len(outcomes), sum(bool(outcome.right) for outcome in outcomes)
    return {
        "accuracy": right / n,
        "n": n,
        "interval": wilson(right, n),
        "chance": max(Counter(outcome.answer for outcome in outcomes).values()) / n,
        "unreadable": sum(outcome.right is None for outcome in outcomes),
        "cut": sum(outcome.cut for outcome in outcomes),
    }


def score_by_split(outcomes: Sequence[Outcome]) -> dict[str, Any]:
    splits = {name: score(part) for name, part in grouped(outcomes, lambda o: o.split) if name}
    return score(outcomes) | ({"splits": splits} if splits else {})


def paired(pairs: Sequence[tuple[bool, bool]]) -> dict[str, Any]:
    """The second accuracy minus the first, on the same questions.

    The interval is Bonett and Price's: Wald's, after adding one disagreement each way.
    """
    n, gained, lost = len(pairs), sum(b > a for a, b in pairs), sum(a > b for a, b in pairs)
    up, down = (gained + 1) / (n + 2), (lost + 1) / (n + 2)
    half = _Z * math.sqrt((up + down - (up - down) ** 2) / (n + 2))
    interval = [max(-1.0, up - down - half), min(1.0, up - down + half)]
    return {"difference": (gained - lost) / n, "interval": interval, "n": n}
