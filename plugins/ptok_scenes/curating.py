"""A language model's part in making questions: TIFA filtering, and written chains of thought."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import ptok
from ptok_scenes.question import Question

_ATTEMPTS = 3
_LEAK = re.compile(
    r"(?i)\b(hidden|privileged|metadata|ground[- ]truth|(answer|notes?) (that )?(was|were|I was) "
    r"(given|provided)|(extra|target|reference) (image|view|picture)|coordinates|yaw|pitch|"
    r"instance ids?)\b|\d\.\d\d"
)
_WRITE = (
    "\n\nWrite how a student would work this out from the pictures and the question above alone, "
    "in at most eight sentences. To keep you correct, here are hidden notes{view}. The student has "
    "none of this, so never mention or hint at it, and give no measurements.\n"
    "Notes: {notes}\nEnd with: The answer is {answer}."
)


def _report(what: str, total: int, counts: Counter[str]) -> None:
    if counts:
        causes = "; ".join(f"{count} {cause}" for cause, count in counts.items())
        ptok.note(f"{what} {counts.total()} of {total} questions: {causes}.")


def _fault(model: Any, question: Question) -> str | None:
    """The paper's section 8.1.1. Each check is a majority of three."""
    if question.view is None or question.answer is None:
        return None

    def sees(name: str) -> bool:
        return model.agrees([question.view, f"Is a {name} visible in this picture?"])

    def is_right(*more: str | ptok.Picture) -> bool:
        prompt = [*question.prompt, *more, "\nGive only the answer."]
        return model.vote(
            prompt, lambda text: ptok.is_right(text, question.answer or "", question.choices)
        )

    if not all(map(sees, question.shown)):
        return "whose object is not seen in the view"
    if any(map(sees, question.not_shown)):
        return "with a distractor in the view"
    if not is_right("\nThis is the view in question:", question.view):
        return "answered wrongly with the view"
    return "answered rightly without it" if is_right() else None


def filtered(model: Any, questions: Sequence[Question]) -> list[Question]:
    faults = model.map(lambda question: _fault(model, question), questions, "Filtering")
    _report("The judge drops", len(questions), Counter(filter(None, faults)))
    return [question for question, fault in zip(questions, faults, strict=True) if not fault]


def _write(model: Any, question: Question) -> str | None:
    view = [question.view] if question.view else []
    notes = {"notes": question.reasoning or "none", "answer": question.answer}
    request = ptok.filled(
        _WRITE, view=", and a last picture of the view asked about" * len(view), **notes
    )
    for attempt in range(_ATTEMPTS):
        text = model.reply([*question.prompt, request, *view], attempt).strip()
        concludes = ptok.is_right(text, question.answer or "", question.choices)
        if concludes and not _LEAK.search(text) and not re.search(r"</?(think|answer)>", text):
            return text
    return None


def written(model: Any, questions: Sequence[Question]) -> list[Question]:
    """A text that leaks the notes, or ends on another answer, is asked for again. If all attempts
    fail, the chain from the scene's facts stays, and a question that has none is dropped."""
    texts = model.map(lambda question: _write(model, question), questions, "Writing")
    made = [replace(q, reasoning=t or q.reasoning) for q, t in zip(questions, texts, strict=True)]
    failed = (q for q, text in zip(made, texts, strict=True) if not text)
    outcomes = Counter("keep their own" if q.reasoning else "are dropped" for q in failed)
    _report("The writer leaks or errs on", len(questions), outcomes)
    return [question for question in made if question.reasoning]
