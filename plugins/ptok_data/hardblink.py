"""HardBLINK, laid out as AURORA released it: `images`, `questions` and `answers`.

Two more are optional: `depth` with each photo's map, and `markers.jsonl` with the points.
"""

from __future__ import annotations

import re
from pathlib import Path
from string import ascii_uppercase
from typing import Any, ClassVar

from pydantic import BaseModel

import ptok
from ptok_data import cells

_QUESTIONS = "questions/blink_*pointscenter_questions.jsonl"


def _rows(path: Path, *keys: str) -> dict[str, tuple[str, Any]]:
    """By question id, each with the words that name its line."""
    rows: dict[str, tuple[str, Any]] = {}

    def add(line: tuple[str, Any]) -> None:
        where, row = line
        if not isinstance(row, dict) or "question_id" not in row:
            raise ptok.InputError(f"{where} has no question_id.")
        if missing := [key for key in keys if not row.get(key) or not isinstance(row[key], str)]:
            raise ptok.InputError(f"{where} has no text under '{missing[0]}'.")
        if rows.setdefault(cells.text(row["question_id"]), line) is not line:
            raise ptok.InputError(f"{where} repeats the question_id {row['question_id']}.")

    ptok.try_each(add, ptok.read_json_lines(path))
    if not rows:
        raise ptok.InputError(f"{path} has no rows.")
    return rows


class _Markers(BaseModel):
    image: str
    points: dict[str, tuple[float, float]]


def _points(file: Path) -> dict[str, list[tuple[float, float]]]:
    lines = ptok.read_json_lines(file) if file.exists() else []
    rows = ptok.try_each(lambda line: ptok.parse_row(_Markers, line[1], line[0]), lines)
    return {row.image: [row.points[letter] for letter in sorted(row.points)] for row in rows}


def _truth(file: Path) -> tuple[ptok.Span, ...]:
    if not file.is_file():
        return ()
    read = ptok.create("representation", {"type": "depth"}).read
    return (ptok.Span("", ptok.Lazy(ptok.digest(file.read_bytes()), lambda: read(file))),)


class HardBlink(ptok.Benchmark):
    tasks: ClassVar = {"depth": "relative-depth"}

    @classmethod
    def accepts(cls, path: Path) -> bool:
        return any(path.glob(_QUESTIONS))

    def questions(self, limit: int | None) -> dict[str, list[ptok.Example]]:
        path = self.path
        markers = _points(path / "markers.jsonl")
        splits, answers = [], {}
        for file in sorted(path.glob(_QUESTIONS)):
            points = int(re.sub(r"\D", "", file.name) or 0)
            answers[points] = _rows(
                path / "answers" / file.name.replace("questions", "answers"), "text"
            )
            splits.append([(points, *row) for row in _rows(file, "image", "text").values()])

        def example(question: tuple[int, str, Any]) -> ptok.Example:
            points, where, row = question
            letters, number = tuple(ascii_uppercase[:points]), cells.text(row["question_id"])
            if number not in answers[points]:
                raise ptok.InputError(f"{where} has no row in the answers file.")
            place, truth = answers[points][number]
            if (answer := ptok.read_answer(truth["text"], letters)) is None:
                raise ptok.InputError(f"{place} names none of the points {', '.join(letters)}.")
            image, text = f"images/blink{points}pointscenter/{row['image']}", row["text"]
            picture = ptok.Picture.of(path / image)
            if self.options.choices:
                text += "".join(f"\n({letter}) Point {letter}" for letter in letters)
            width, height = picture.size
            places = [((x + 0.5) / width, (y + 0.5) / height) for x, y in markers.get(image, ())]
            name, truths = f"{points}/{number}", _truth(path / "depth" / row["image"])
            split = f"{points} points"
            return ptok.Example(name, "", (picture, text), truths, answer, letters, split, places)

        return {"depth": ptok.try_each(example, ptok.in_turn(splits, limit))}
