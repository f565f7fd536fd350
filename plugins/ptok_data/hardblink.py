"""HardBLINK, laid out as AURORA released it: `images`, `questions` and `answers`."""

from __future__ import annotations

import re
from itertools import chain, zip_longest
from pathlib import Path
from string import ascii_uppercase
from typing import Any

import ptok

_QUESTIONS = "questions/blink_*pointscenter_questions.jsonl"


def _rows(path: Path, *keys: str) -> dict[str, tuple[str, Any]]:
    """By question id, each with the words that name its line."""
    rows: dict[str, tuple[str, Any]] = {}

    def add(line: tuple[str, Any]) -> None:
        where, row = line
        if not isinstance(row, dict) or "question_id" not in row:
            raise ptok.InputError(f"{where} has no question_id.")
        if missing := [key for key in keys if not isinstance(row.get(key), str)]:
            raise ptok.InputError(f"{where} has no text under '{missing[0]}'.")
        if rows.setdefault(str(row["question_id"]), line) is not line:
            raise ptok.InputError(f"{where} repeats the question_id {row['question_id']}.")

    ptok.try_each(add, ptok.read_json_lines(path))
    return rows


class HardBlink(ptok.Benchmark):
    task = "relative-depth"

    @classmethod
    def accepts(cls, path: Path) -> bool:
        return any(path.glob(_QUESTIONS))

    def questions(self, path: Path | None, limit: int | None) -> list[ptok.Example]:
        if path is None:
            raise ptok.InputError(
                "HardBLINK is not on a hub. Give the path of its folder, which holds images, "
                "questions and answers; github.com/mahtabbigverdi/Aurora-perception has it."
            )
        splits, answers = [], {}
        for file in sorted(path.glob(_QUESTIONS)):
            points = int(re.sub(r"\D", "", file.name) or 0)
            answers[points] = _rows(
                path / "answers" / file.name.replace("questions", "answers"), "text"
            )
            splits.append([(points, *row) for row in _rows(file, "image", "text").values()])

        def example(question: tuple[int, str, Any]) -> ptok.Example:
            points, where, row = question
            letters, number = tuple(ascii_uppercase[:points]), str(row["question_id"])
            if number not in answers[points]:
                raise ptok.InputError(f"{where} has no row in the answers file.")
            place, truth = answers[points][number]
            if (answer := ptok.read_answer(truth["text"], letters)) is None:
                raise ptok.InputError(f"{place} names none of the points {', '.join(letters)}.")
            picture = ptok.Picture.of(path / "images" / f"blink{points}pointscenter" / row["image"])
            prompt, split = (picture, row["text"]), f"{points} points"
            return ptok.Example(f"{points}/{number}", "", prompt, (), answer, letters, split)

        in_turn = [row for row in chain.from_iterable(zip_longest(*splits)) if row]
        return ptok.try_each(example, in_turn[:limit])
