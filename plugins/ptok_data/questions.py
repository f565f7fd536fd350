"""`questions`: a table of the user's own images, questions, answers and reasoning."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, replace
from pathlib import Path
from string import ascii_uppercase
from typing import Any

from pydantic import Field

import ptok
from ptok_data import cells, tables
from ptok_data.choices import options_in

KEY = "own_questions"
_IMAGE = re.compile(r"images?|image_?(\d+)")


class QuestionsOptions(tables.TableOptions):
    values: dict[str, dict[str, Any]] = Field(default_factory=dict)  # by token: how to read them
    frame: ptok.Frame = "auto"  # whether values were made before or after a photo's EXIF rotation


@dataclass(frozen=True, slots=True)
class Row:
    id: str
    where: str
    question: str  # empty in a row that only teaches spans
    answer: str  # a letter where there are choices
    choices: tuple[str, ...]
    cells: dict[str, Any]  # all but the images and the empty ones; an embedded file is a `Path`
    folder: Path  # where the cells' paths start
    options: QuestionsOptions

    def text(self, column: str) -> str:
        return _text(self.cells.get(column, ""), f"{self.where}: `{column}`")


def _text(cell: Any, where: str) -> str:
    if not isinstance(cell, str | int | float):
        raise ptok.InputError(f"{where} must be one text or number.")
    return cells.text(cell)


def _is_empty(cell: Any) -> bool:
    if isinstance(cell, float):
        return math.isnan(cell)
    return cell is None or (isinstance(cell, str) and not cell.strip())


def _choices(row: Row, lettered: list[Any]) -> tuple[str, ...]:
    if (given := cells.literal(row.cells.get("choices"))) is None:
        given = lettered
    elif not isinstance(given, list):
        given = row.text("choices").split("|")
    if len(given) == 1 or len(given) > 26 or any(map(_is_empty, given)):
        raise ptok.InputError(
            f'{row.where}: give 2 to 26 filled choices, as `left | right` or ["left", "right"].'
        )
    return tuple(_text(each, f"{row.where}: a choice") for each in given)


def _letter(row: Row, answer: str, choices: tuple[str, ...]) -> str:
    lettered = list(zip(ascii_uppercase, choices, strict=False))
    found = {a for a, text in lettered if answer.casefold() == text.casefold()}
    found |= {a for a, _ in lettered if answer.strip("().").upper() == a}
    if len(found) != 1:
        problem = f"could be {' or '.join(sorted(found))}" if found else "is none of the choices"
        raise ptok.InputError(
            f"{row.where}: the answer '{answer}' {problem}. Give its text, or its letter as (A)."
        )
    return found.pop()


def _with_question(row: Row, lettered: list[Any]) -> Row:
    question, answer = row.text("question"), row.text("answer")
    if bool(question) != bool(answer) or (row.text("reasoning") and not question):
        raise ptok.InputError(
            f"{row.where} has no `{'answer' if question else 'question'}`. Fill it in, or if the "
            "column has another name, map that with `rename`."
        )
    choices, shown = _choices(row, lettered), options_in(question)
    if choices and shown != choices:
        question += "".join(f"\n({a}) {b}" for a, b in zip(ascii_uppercase, choices, strict=False))
    elif re.fullmatch(r"\(?[A-Z]\)?", answer):
        choices = shown
    answer = _letter(row, answer, choices) if choices else answer
    return replace(row, question=question, answer=answer, choices=choices)


class Questions(ptok.Source):
    options: QuestionsOptions
    gives = (KEY,)

    def _read(self, drawn: tables.Drawn) -> tuple[Row, list[Path | ptok.Picture]]:
        where, folder = drawn.where, drawn.table.folder
        if not isinstance(drawn.cells, dict):
            raise ptok.InputError(
                f"{where} is not an object with `image`, `question` and `answer`."
            )
        given = {name: cell for name, cell in drawn.cells.items() if not _is_empty(cell)}
        columns = sorted((int(m[1] or 0), m[0]) for m in map(_IMAGE.fullmatch, given) if m)
        images = [
            cells.image(cell, self.options.images or folder, where)
            for _, name in columns
            for cell in cells.listed(given.pop(name))
        ]
        if not images:
            raise ptok.InputError(
                f"{where} has no `image`. Fill it in, or if the column has another name, map that "
                "with `rename`."
            )
        for name, cell in given.items():
            given[name] = cells.file(cell, folder, where) if cells.is_embedded(cell) else cell
        name = f"{drawn.table.name}/{drawn.number}"
        row = Row(name, where, "", "", (), given, folder, self.options)
        return _with_question(row, cells.lettered({n: given.get(n) for n in drawn.cells})), images

    def _name(self, image: Path | ptok.Picture, row: Row) -> str:
        """The path below the images' folder, by which a specialist may match its files."""
        if not isinstance(image, Path):
            return row.id
        folder = self.options.images or row.folder
        return image.relative_to(folder).as_posix() if image.is_relative_to(folder) else image.name

    def records(self) -> list[ptok.Record]:
        """One for each set of images, with all its rows."""
        read: list[tuple[Row, list[Path | ptok.Picture]] | ptok.InputError] = []
        for drawn in self.options.drawn():
            try:
                read.append(self._read(drawn))
            except ptok.InputError as error:  # listed below, with the bad images
                read.append(error)
        named = (image for each in read if isinstance(each, tuple) for image in each[1])
        files = ptok.Picture.each(image for image in named if isinstance(image, Path))
        groups: dict[tuple, tuple[str, list[Row]]] = {}

        def add(each: tuple[Row, list[Path | ptok.Picture]] | ptok.InputError) -> None:
            if isinstance(each, ptok.InputError):
                raise each
            row, images = each
            pictures = tuple(files[i] if isinstance(i, Path) else i for i in images)
            if bad := [str(error) for error in pictures if isinstance(error, ptok.InputError)]:
                raise ptok.InputError(f"{row.where}: {' '.join(bad)}")
            key = pictures, row.text("scene") or None
            groups.setdefault(key, (self._name(images[0], row), []))[1].append(row)

        ptok.try_each(add, read)
        return [
            ptok.Record(name, pictures, {KEY: _value(rows)}, scene)
            for (pictures, scene), (name, rows) in groups.items()
        ]


def _value(rows: list[Row]) -> ptok.Lazy:
    return ptok.Lazy(ptok.digest([(row.id, repr(row.cells)) for row in rows]), lambda: rows)
