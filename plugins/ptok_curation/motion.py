"""Turns questions about camera motion into prompts for imagining the second view (IPT, 8.2.3)."""

from __future__ import annotations

import json
import os
import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel

import ptok
from ptok_curation.model import LanguageModel

_UNCERTAIN = re.compile(
    r"(?i)can(no|')t (be determined|tell)|(insufficient|not enough) information|unknown|unclear|"
    r"impossible to determine|indeterminate"
)
_IS_DEFINITE = (
    "Here is an answer:\n{answer}\n\nDoes it commit to one definite choice, such as a direction or "
    "an option, rather than saying that it cannot be known?"
)
_REWRITE = (
    "Below are a question about how the camera moved between two images, and its right answer.\n"
    "Question: {question}\nAnswer: {answer}\n\n"
    "I need the motion from the first image to the second. If the question places the first "
    "camera relative to the second, its answer describes the way back, so reverse it: left and "
    "right swap, and so do front and back. Reason briefly. Then, on the last line, write one "
    "instruction that starts with the word Generate, and asks for the view after that motion."
)


class _Row(BaseModel):
    images: tuple[str, str]
    question: str
    answer: str


def _instruction(model: LanguageModel, row: _Row) -> tuple[str, str]:
    """The outcome, and the instruction if there is one."""
    if _UNCERTAIN.search(row.answer) or not model.agrees(
        [ptok.filled(_IS_DEFINITE, answer=row.answer)]
    ):
        return "uncertain", ""
    for attempt in range(3):
        text = model.reply(
            [ptok.filled(_REWRITE, question=row.question, answer=row.answer)], attempt
        )
        if found := re.findall(r"(?im)^\W*(generate\b.*?)[\s*\"]*$", text):
            return "kept", found[-1]
    return "not_rewritten", ""


def curate(file: Path, out: Path, model: str | Mapping[str, Any]) -> dict[str, Any]:
    """`file` is JSON Lines of two `images`, a `question` and an `answer`."""
    if out.exists():
        raise ptok.InputError(f"{out} is in use. Choose another --out.")
    writer: LanguageModel = ptok.create("language-model", ptok.read_section(model))
    rows = ptok.try_each(
        lambda line: ptok.parse_row(_Row, line[1], line[0]), ptok.read_json_lines(file)
    )
    ptok.read_pictures([file.parent / name for row in rows for name in row.images])
    results, lines = writer.map(lambda row: _instruction(writer, row), rows, "Rewriting"), []
    for row, (_, instruction) in zip(rows, results, strict=True):
        first, second = (os.path.relpath(file.parent / name, out.parent) for name in row.images)
        lines += [
            json.dumps({"images": [first], "target": second, "question": instruction})
        ] * bool(instruction)
    ptok.write_text(out, "".join(f"{line}\n" for line in lines))
    return {"file": str(out), "kept": 0, **Counter(outcome for outcome, _ in results)}
