"""BLINK and CV-Bench, from their parquet files."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict, Field

import ptok
from ptok_data import tables
from ptok_data.cells import picture
from ptok_data.choices import Choice, ChoiceBenchmark


class _Row(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    idx: str
    question: str
    prompt: str | None = None
    choices: list[str] = Field(min_length=1, max_length=26)
    answer: str
    source: str | None = None


def _pictures(cells: list[Any], folder: Path, where: str) -> list[ptok.Picture]:
    if not any(cells):
        raise ptok.InputError(f"{where} has no image.")
    return [picture(cell, folder, where) for cell in cells if cell]


class _Parquet(ChoiceBenchmark):
    subset_column: ClassVar[str]
    image_columns: ClassVar[tuple[str, ...]]

    @classmethod
    def _files(cls, path: Path) -> list[Path]:
        """Those with this benchmark's columns."""
        wanted = {cls.subset_column, cls.image_columns[0]}
        return [file for file in tables.files(path, ".parquet") if wanted <= tables.columns(file)]

    @classmethod
    def accepts(cls, path: Path) -> bool:
        return bool(cls._files(path))

    def _subset(self, name: str) -> str:
        return name.lower()

    def rows(self) -> Iterator[Choice]:
        known = set()
        for file in self._files(self.path):
            for where, cells in tables.rows(file):
                subset = self._subset(str(cells[self.subset_column]))
                if subset not in self.subsets:
                    continue
                row = ptok.parse_row(_Row, cells, where)
                images = [cells.get(name) for name in self.image_columns]
                name = f"{subset}/{row.idx}"
                # CV-Bench's hub folder has each question twice: in all, and among the 2D or 3D.
                if (key := (name, row.question, row.answer)) not in known:
                    known.add(key)
                    pictures = partial(_pictures, images, file.parent, where)
                    text, split = row.prompt or row.question, row.source or ""
                    yield Choice(
                        where, name, subset, split, text, row.choices, row.answer, pictures
                    )


class Blink(_Parquet):
    tasks: ClassVar = {"depth": "relative-depth", "counting": "counting"}
    hub, hub_files = "BLINK-Benchmark/BLINK", ("Relative_Depth/val*", "Counting/val*")
    subset_column, image_columns = "sub_task", ("image_1", "image_2", "image_3", "image_4")

    def _subset(self, name: str) -> str:
        return name.lower().replace("_", " ").removeprefix("relative ")


class CVBench(_Parquet):
    tasks: ClassVar = {"depth": "relative-depth", "counting": "counting"}
    hub, hub_files = "nyu-visionx/CV-Bench", ("*.parquet",)
    subset_column, image_columns = "task", ("image",)

    def _subset(self, name: str) -> str:
        return "counting" if name.lower() == "count" else name.lower()
