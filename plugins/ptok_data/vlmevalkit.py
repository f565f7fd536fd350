"""Any benchmark in VLMEvalKit's TSV format."""

from __future__ import annotations

import base64
from pathlib import Path
from string import ascii_uppercase
from typing import Any, ClassVar

import ptok
from ptok_data import cells, delimited, tables
from ptok_data.choices import Choice

_COLUMNS = {"index", "image", "question"}
_POINTER = 64  # an image cell this short is another row's index


class VlmEvalKit(ptok.Benchmark):
    """Its questions are of any kind, so their options are always shown."""

    tasks: ClassVar = {"all": "custom"}

    @classmethod
    def accepts(cls, path: Path) -> bool:
        is_table = path.is_file() and path.suffix.lower() in delimited.SUFFIXES
        return is_table and len(_COLUMNS.intersection(delimited.header(path, _COLUMNS)[2])) > 1

    def questions(self, limit: int | None) -> dict[str, list[ptok.Example]]:
        lines, images = list(tables.rows(self.path)), dict[str, str]()
        splits: dict[str, list[tables.Line]] = {}

        def add(line: tables.Line) -> None:
            where, row = line
            if missing := [name for name in (*sorted(_COLUMNS), "answer") if not row.get(name)]:
                raise ptok.InputError(f"{where} has no {missing[0]}.")
            if (index := cells.text(row["index"])) in images:
                raise ptok.InputError(f"{where} repeats the index {index}.")
            images[index] = row["image"]
            splits.setdefault(row.get("category") or "", []).append(line)

        if not lines:
            raise ptok.InputError(f"{self.path} has no rows.")
        if absent := sorted(_COLUMNS - set(lines[0][1])):
            raise ptok.InputError(f"{self.path} has no column `{absent[0]}`, as VLMEvalKit's have.")
        if not any(row.get("answer") for _, row in lines):
            raise ptok.InputError(f"The answers in {self.path} are hidden. Use the dev split.")
        ptok.try_each(add, lines)
        chosen = ptok.in_turn(splits.values(), limit)
        return {"all": ptok.try_each(lambda line: _example(*line, images), chosen)}


def _pictures(cell: str, images: dict[str, str], where: str) -> list[ptok.Picture]:
    if len(cell) <= _POINTER and len(cell := images.get(cells.text(cell), "")) <= _POINTER:
        raise ptok.InputError(f"{where}: its image is neither base64 nor the index of one.")
    try:
        files = [base64.b64decode(each) for each in cells.listed(cell)]
    except (TypeError, ValueError):
        raise ptok.InputError(
            f"{where}: its image is not whole base64. A spreadsheet cuts such long cells."
        ) from None
    return [cells.picture(data, Path(), where) for data in files]


def _example(where: str, row: dict[str, Any], images: dict[str, str]) -> ptok.Example:
    pictures = _pictures(row["image"], images, where)
    text = (f"Hint: {row['hint']}\n" if row.get("hint") else "") + row["question"]
    name, split, answer = (cells.text(row.get(c) or "") for c in ("index", "category", "answer"))
    if choices := cells.lettered(row):
        if None in choices:
            letter = ascii_uppercase[choices.index(None)]
            raise ptok.InputError(f"{where}: option {letter} is empty, but a later one is not.")
        return Choice(where, name, "all", split, text, choices, answer, pictures.copy).example(True)
    if isinstance(cells.literal(answer), list):
        raise ptok.InputError(f"{where} has a list of answers. Only one a question can be scored.")
    return ptok.Example(name, "", (*pictures, text), (), answer, split=split)
