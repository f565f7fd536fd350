"""Scores with intervals, and the quality of the thoughts."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ptok.decoding import Reply
from ptok.examples import Example
from ptok.representation import Representation

_Z = 1.959964  # 95%
_RIVALS = 20  # other images that each thought is compared with


@dataclass(frozen=True)
class Prediction:
    task: str
    arm: str
    example: Example
    reply: Reply
    right: bool | None  # None if the reply gives no answer, or none was asked for
    values: list[Any]  # for each span of the true response, what the model wrote in its place


def wilson(right: int, n: int) -> list[float]:
    centre = (right + _Z**2 / 2) / (n + _Z**2)
    half = _Z * math.sqrt(right * (n - right) / n + _Z**2 / 4) / (n + _Z**2)
    return [max(0.0, centre - half), min(1.0, centre + half)]


def score(predictions: Sequence[Prediction]) -> dict[str, Any]:
    """An unreadable answer is wrong, and counted. `chance` is the best constant answer's score."""
    n, right = len(predictions), sum(bool(p.right) for p in predictions)
    return {
        "accuracy": right / n,
        "n": n,
        "interval": wilson(right, n),
        "chance": max(Counter(p.example.answer for p in predictions).values()) / n,
        "unreadable": sum(p.right is None for p in predictions),
        "cut": sum(p.reply.cut for p in predictions),
    }


def thought_quality(
    predictions: Sequence[Prediction], token: str, representation: Representation
) -> dict[str, Any] | None:
    """The representation's own metrics, and `closer_to_own`: how often a thought is nearer to its
    own truth than to another image's. Ignoring the image scores at most about a half."""
    cases = [
        (value, span.value.load(), p.example.pictures)
        for p in predictions
        for span, value in zip(p.example.spans, p.values, strict=True)
        if span.token == token
    ]
    if not cases:
        return None
    values, truths, _ = zip(*cases, strict=True)
    metrics = representation.metrics(values, truths)
    wins = []
    for index, (value, truth, pictures) in enumerate(cases):
        rivals = [c[1] for c in (*cases[index + 1 :], *cases[:index]) if c[2] != pictures][:_RIVALS]
        if value is None:
            wins += [False] * len(rivals)
        else:
            own = representation.distance(value, truth)
            wins += [own < representation.distance(value, rival) for rival in rivals]
    if wins:
        metrics["closer_to_own"] = sum(wins) / len(wins)
    metrics["written"] = sum(value is not None for value in values) / len(values)
    return {"token": token, "n": len(cases), "metrics": metrics}
