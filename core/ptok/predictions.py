"""What the model wrote for an example, and the quality of its thoughts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from ptok.decoding import Reply
from ptok.examples import CurriculumTask, Example
from ptok.representation import Representation
from ptok.scores import Outcome

_RIVALS = 20  # other images that each thought is compared with


@dataclass(frozen=True)
class Prediction:
    task: str
    arm: str
    example: Example
    reply: Reply
    right: bool | None  # None if the reply gives no answer, or none was asked for
    values: list[Any]  # for each span of the true response, what the model wrote in its place

    @property
    def outcome(self) -> Outcome:
        return Outcome(self.example.answer or "", self.right, self.reply.cut, self.example.split)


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


def span_agreement(predictions: Sequence[Prediction], task: CurriculumTask) -> dict[str, float]:
    """`span_accuracy`: the score if the answer were read off the span, as in AURORA's Table 3.
    `agrees`: how often the model's answer is that one. A missing span fails both."""
    implied = [
        (p, None if p.values[0] is None else task.answer_from(p.example, p.values[0]))
        for p in predictions
        if p.example.answer is not None and p.values
    ]
    found = [(p, answer) for p, answer in implied if answer is not None]
    if not found:
        return {}
    right = sum(answer == p.example.answer for p, answer in found)
    same = sum(bool(task.score(replace(p.example, answer=a), p.reply.words)) for p, a in found)
    return {"span_accuracy": right / len(implied), "agrees": same / len(implied)}
