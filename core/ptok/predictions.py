"""What the model wrote for an example, and the quality of its thoughts."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from ptok.examples import Example
from ptok.job import Job
from ptok.replies import Reply
from ptok.representation import Representation
from ptok.scores import Outcome, grouped, score, score_by_split
from ptok.tasks import CurriculumTask
from ptok.tokens import PerceptionToken

_RIVALS = 20  # other images that each thought is compared with


@dataclass(frozen=True)
class Prediction:
    task: str
    arm: str
    example: Example
    reply: Reply
    right: bool | None  # None if the reply gives no answer, or none was asked for

    @property
    def outcome(self) -> Outcome:
        return Outcome(self.example.answer or "", self.right, self.reply.cut, self.example.split)

    def value(self, name: str, token: PerceptionToken, number: int = 0) -> Any:
        """What the span of this type and number decodes to. None if it is missing or cut."""
        spans = [span for span in self.reply.spans if span.token == name]
        if number < len(spans):
            return spans[number].decoded(token)
        is_empty = token.can_vanish and not self.reply.cut  # an empty span has no tokens
        return token.decoder.decode([[]])[0] if is_empty else None


def thought_quality(
    predictions: Sequence[Prediction],
    name: str,
    token: PerceptionToken,
    representation: Representation,
) -> dict[str, Any] | None:
    """The representation's own metrics, and `closer_to_own`: how often a thought is nearer to its
    own truth than to another image's. Ignoring the image scores at most about a half."""
    cases = [
        (p.value(name, token, number), truth.value.load(), p.example.pictures)
        for p in predictions
        for number, truth in enumerate(span for span in p.example.spans if span.token == name)
    ]
    if not cases:
        return None
    values, truths, _ = zip(*cases, strict=True)
    metrics = representation.metrics(values, truths)
    wins = []
    for index, (value, truth, pictures) in enumerate(cases):
        later = (cases[(index + step) % len(cases)] for step in range(1, len(cases)))
        rivals = list(islice((case[1] for case in later if case[2] != pictures), _RIVALS))
        if value is None:
            wins += [False] * len(rivals)
        else:
            own = representation.distance(value, truth)
            wins += [own < representation.distance(value, rival) for rival in rivals]
    if wins:
        metrics["closer_to_own"] = sum(wins) / len(wins)
    metrics["written"] = sum(value is not None for value in values) / len(values)
    return {"n": len(cases), "metrics": metrics}


def span_agreement(
    predictions: Sequence[Prediction], task: CurriculumTask, token: PerceptionToken
) -> dict[str, float]:
    """`span_accuracy`: the score if the answer were read off the span, as in AURORA's Table 3.
    `agrees`: how often the model's answer is that one. A missing span fails both."""
    right = same = count = 0
    can_read = False
    for p in predictions:
        value = p.value(task.token, token)
        answer = None if value is None else task.answer_from(p.example, value)
        count += value is None or answer is not None  # a question may lack the facts to read it
        if answer is not None:
            can_read = True
            right += answer == p.example.answer
            same += bool(task.score(replace(p.example, answer=answer), p.reply.words))
    return {"span_accuracy": right / count, "agrees": same / count} if can_read else {}


def summarise(
    job: Job, tasks: Mapping[str, CurriculumTask], predictions: Sequence[Prediction]
) -> dict[str, Any]:
    scores, thoughts = [], []
    overall: dict[str, list[Prediction]] = {}
    for (task, arm, mode), group in grouped(predictions, lambda p: (p.task, p.arm, p.example.mode)):
        names = {"task": task, "mode": mode, "arm": arm}
        if asked := [p for p in group if p.example.answer is not None]:
            scores.append(names | score_by_split([p.outcome for p in asked]))
            overall.setdefault(task, asked)  # the first arm and mode: the model's chain of thought
        for name, token in job.tokens.items() if arm == "model" else ():
            quality = thought_quality(group, name, token, job.representations[name])
            quality = quality or {"n": len(asked), "metrics": {}}
            if (mode, name) == ("cot", tasks[task].token):
                quality["metrics"] |= span_agreement(asked, tasks[task], token)
            if quality["metrics"]:
                thoughts.append(names | {"token": name} | quality)
    main = [p.outcome for asked in overall.values() for p in asked]
    total = score(main) if main else {"accuracy": None, "n": 0}
    return total | {"scores": scores, "thoughts": thoughts}
