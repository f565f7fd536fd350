"""SEED-Bench's counting questions: its JSON file, and its images in a folder or a zip beside it."""

from __future__ import annotations

import zipfile
from collections.abc import Iterator
from functools import cached_property, partial
from pathlib import Path, PurePosixPath
from typing import ClassVar

from pydantic import BaseModel, ConfigDict

import ptok
from ptok_data.choices import Choice, ChoiceBenchmark

_COUNTING = "5"


class _Row(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    question: str
    choice_a: str
    choice_b: str
    choice_c: str
    choice_d: str
    answer: str
    data_id: str
    question_id: str | None = None


def _file(path: Path) -> Path | None:
    def is_seed(file: Path) -> bool:
        if file.suffix.lower() != ".json" or not file.is_file():
            return False
        found = ptok.read_json(file)
        rows = found.get("questions") if isinstance(found, dict) else None
        return isinstance(rows, list) and any("question_type_id" in str(row) for row in rows[:1])

    return next(filter(is_seed, [path] if path.is_file() else sorted(path.glob("*"))), None)


class SeedBench(ChoiceBenchmark):
    tasks: ClassVar = {"counting": "counting"}
    hub, hub_files = "AILab-CVC/SEED-Bench", ("SEED-Bench.json", "SEED-Bench-image.zip")

    @classmethod
    def accepts(cls, path: Path) -> bool:
        return _file(path) is not None

    @cached_property
    def _images(self) -> dict[str, Path | zipfile.Path]:
        """By name, with and without a suffix: as published, they have none."""
        found: dict[str, Path | zipfile.Path] = {}
        for file in sorted((self.path if self.path.is_dir() else self.path.parent).rglob("*")):
            members: list[Path | zipfile.Path] = [file] if file.is_file() else []
            if file.suffix.lower() == ".zip" and zipfile.is_zipfile(file):
                archive = zipfile.ZipFile(file)
                members = [zipfile.Path(archive, n) for n in archive.namelist() if n[-1] != "/"]
            for member in members:
                found[member.name] = member
                found.setdefault(PurePosixPath(member.name).stem, member)
        return found

    def _pictures(self, name: str, where: str) -> list[ptok.Picture]:
        if (file := self._images.get(name)) is None:
            raise ptok.InputError(f"{where}: no folder or zip file beside it has the image {name}.")
        return [ptok.Picture.of(file if isinstance(file, Path) else file.read_bytes(), str(file))]

    def rows(self) -> Iterator[Choice]:
        file = _file(self.path)
        assert file
        for number, cells in enumerate(ptok.read_json(file)["questions"]):
            if (
                isinstance(cells, dict)
                and str(cells.get("question_type_id", _COUNTING)) != _COUNTING
            ):
                continue
            where = f"{file}, questions[{number}]"
            row = ptok.parse_row(_Row, cells, where)
            choices = (row.choice_a, row.choice_b, row.choice_c, row.choice_d)
            name, pictures = (
                row.question_id or str(number),
                partial(self._pictures, row.data_id, where),
            )
            yield Choice(where, name, "counting", "", row.question, choices, row.answer, pictures)
