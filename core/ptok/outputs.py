"""`ptok score` and `ptok compare`, which work on saved outputs and load no model."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, field_validator

from ptok import scores
from ptok.answers import is_right, read_answer
from ptok.errors import InputError, try_each
from ptok.files import read_json_lines
from ptok.options import parse_row
from ptok.scores import Outcome, grouped


class _Output(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    output: str | None
    words: str | None = None  # the output without its spans, as `ptok eval` saves it
    answer: str | None  # None for a row that only asked for a span
    choices: list[str] | None = Field(default=None, max_length=26)
    lettered: bool = True
    id: str = ""
    task: str = ""
    mode: str = ""
    arm: str = ""
    split: str = ""
    cut: bool = False
    right: bool | None = None  # as `ptok eval` judged it

    @field_validator("answer", "output", mode="before")
    @classmethod
    def _as_written(cls, value: Any) -> Any:
        """pandas saves 3 as 3.0 in a column with gaps."""
        if isinstance(value, float) and value.is_integer():
            return int(value)
        return str(value) if isinstance(value, bool) else value


def _read(path: Path) -> list[_Output]:
    def parse(line: tuple[str, Any]) -> _Output:
        row = parse_row(_Output, line[1], line[0])
        if row.choices and row.answer is not None:
            if (letter := read_answer(row.answer, row.choices)) is None:
                raise InputError(f"{line[0]}: the answer '{row.answer}' is none of the choices.")
            row.answer = letter
        return row

    rows = [row for row in try_each(parse, read_json_lines(path)) if row.answer is not None]
    if not rows:
        raise InputError(f"{path} has no row with an answer.")
    return rows


def score(file: str | Path) -> dict[str, Any]:
    """Score JSON Lines of `output`, `answer` and optional `choices`: overall, and by any `task`,
    `arm`, `mode` and `split` that the rows have."""
    rows, outcomes = [], []
    for (task, arm, mode), group in grouped(_read(Path(file)), lambda r: (r.task, r.arm, r.mode)):
        found = []
        for row in group:
            answer, text = row.answer or "", (row.output or "") if row.words is None else row.words
            right = is_right(text, answer, row.choices or (), row.lettered)
            found.append(Outcome(answer, right, row.cut, row.split))
        rows.append({"task": task, "mode": mode, "arm": arm} | scores.score_by_split(found))
        outcomes += found
    return scores.score(outcomes) | {"scores": rows}


def compare(runs: Sequence[str | Path]) -> dict[str, Any]:
    """Every arm and mode of each folder against its task's baseline: the first folder's model,
    in its chain of thought if it has one. Only the questions that both have are counted."""
    rows = []
    baselines: dict[str, dict[tuple[str, str | None], bool]] = {}
    for run in runs:
        saved = _read(Path(run, "predictions.jsonl"))
        for (task, arm, mode), group in grouped(saved, lambda r: (r.task, r.arm, r.mode)):
            own = {(row.id, row.answer): bool(row.right) for row in group}
            baseline = baselines.setdefault(task, own)
            if not (pairs := [(baseline[key], own[key]) for key in own if key in baseline]):
                raise InputError(f"{run} has no {task} question in common with the earlier runs.")
            accuracy = sum(right for _, right in pairs) / len(pairs)
            names = {"task": task, "run": str(run), "arm": arm, "mode": mode}
            facts = {"baseline": own is baseline, "accuracy": accuracy}
            rows.append(names | facts | scores.paired(pairs))
    return {"rows": sorted(rows, key=lambda row: row["task"])}
