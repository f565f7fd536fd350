"""Tables of any format, as rows of named cells."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

import pyarrow
from pyarrow import parquet
from pydantic import Field, model_validator

import ptok
from ptok_data import delimited
from ptok_data.cells import column
from ptok_data.hub import open_dataset

Line = tuple[str, Any]  # the words that name a row in a message, and its cells

SHARDS = (".parquet", ".jsonl", ".ndjson")  # in a folder, other files are taken for its description
_KNOWN = ("image", "images", "image_1", "question", "answer", "prompt", "completion")


@dataclass(frozen=True)
class Table:
    name: str
    folder: Path  # where its paths start
    size: int
    take: Callable[[Sequence[int]], Iterator[Line]]  # the rows with these numbers, from 0, in order

    def lines(self, numbers: Sequence[int], rename: Mapping[str, str]) -> Iterator[Line]:
        """With one spelling for each column's name."""
        new = {column(old): column(name) for old, name in rename.items()}
        for where, cells in self.take(numbers):
            if isinstance(cells, dict):
                named = {column(name): cell for name, cell in cells.items()}
                kept = {name: cell for name, cell in named.items() if name not in new}
                cells = kept | {name: named[old] for old, name in new.items() if old in named}
            yield where, cells


def files(path: Path, *suffixes: str) -> list[Path]:
    """The file itself, or those below a folder."""
    found = [path] if path.is_file() else sorted(path.rglob("*"))
    return [file for file in found if file.suffix.lower() in suffixes and file.name[0] != "."]


def _parquet(file: Path) -> parquet.ParquetFile:
    try:
        return parquet.ParquetFile(file)
    except (pyarrow.ArrowException, OSError) as error:
        raise ptok.InputError(f"{file} is not a whole parquet file: {error}") from None


def _take_parquet(file: Path, numbers: Sequence[int]) -> Iterator[Line]:
    """A few rows at a time, as they may hold images."""
    wanted, start = set(numbers), 0
    try:
        for batch in _parquet(file).iter_batches(16):
            for number in sorted(wanted.intersection(range(start, start + len(batch)))):
                yield f"{file}, row {number + 1}", batch.slice(number - start, 1).to_pylist()[0]
            start += len(batch)
    except (pyarrow.ArrowException, OSError) as error:
        raise ptok.InputError(f"{file} is not a whole parquet file: {error}") from None


def _text_lines(file: Path, known: Collection[str]) -> Sequence[Line]:
    suffix = file.suffix.lower()
    if suffix in delimited.SUFFIXES:
        return delimited.rows(file, known)
    if suffix in SHARDS:
        return ptok.read_json_lines(file)
    if suffix != ".json":
        raise ptok.InputError(
            f"{file} is not .csv, .tsv, .jsonl, .json or .parquet. Save it as one."
        )
    if not isinstance(cells := ptok.read_json(file), list):
        raise ptok.InputError(f"{file} is not a list of rows. JSON Lines need the suffix .jsonl.")
    return [(f"{file}, row {number}", row) for number, row in enumerate(cells, 1)]


def _open(file: Path, name: str, known: Collection[str] = _KNOWN) -> Table:
    if file.suffix.lower() == ".parquet":
        size = _parquet(file).metadata.num_rows
        return Table(name, file.parent, size, partial(_take_parquet, file))
    lines = _text_lines(file, known)
    return Table(name, file.parent, len(lines), lambda numbers: (lines[n] for n in numbers))


def at(path: Path, known: Collection[str] = _KNOWN) -> list[Table]:
    """A file, or the shards below a folder."""
    if not path.exists():
        raise ptok.InputError(f"{path}: No such file or directory.")
    if path.is_file():
        return [_open(path, path.name, known)]
    if not (found := files(path, *SHARDS)):
        raise ptok.InputError(
            f"{path} holds no parquet or JSON Lines file. Name the file itself, or give a Hugging "
            "Face dataset's folder as `dataset`."
        )
    return [_open(file, file.relative_to(path).as_posix()) for file in found]


def rows(file: Path) -> Iterator[Line]:
    table = _open(file, file.name)
    return table.lines(range(table.size), {})


def columns(file: Path) -> set[str]:
    if file.suffix.lower() == ".parquet":
        return set(map(column, _parquet(file).schema_arrow.names))
    first = next(rows(file), ("", None))[1]
    return set(first) if isinstance(first, dict) else set()


@dataclass(frozen=True, slots=True)
class Drawn:
    table: Table
    number: int  # from 0
    where: str
    cells: Any


def draw(tables: Sequence[Table], limit: int | None, rename: Mapping[str, str]) -> Iterator[Drawn]:
    """A fixed draw of rows, spread over the tables. The others' images are never held."""
    if not any(table.size for table in tables):
        raise ptok.InputError(f"{tables[0].folder / tables[0].name} has no rows.")
    places = (
        [(index, number) for number in ptok.Source.sample(range(table.size), limit)]
        for index, table in enumerate(tables)
    )
    chosen: list[list[int]] = [[] for _ in tables]
    for index, number in ptok.in_turn(places, limit):
        chosen[index].append(number)
    with ptok.track(None, "Reading rows", sum(map(len, chosen))) as bar:
        for table, numbers in zip(tables, chosen, strict=True):
            for number, line in zip(numbers, table.lines(numbers, rename), strict=True):
                yield Drawn(table, number, *line)
                bar.update()


class TableOptions(ptok.SourceOptions):
    file: ptok.ConfigPath | None = None  # or a folder of parquet or JSON Lines files
    dataset: ptok.ModelName | None = None  # a Hugging Face dataset's name or folder
    subset: str | None = None  # of the dataset
    split: str = "train"  # of the dataset
    images: ptok.ConfigPath | None = None  # where images' paths start; the file's folder by default
    rename: dict[str, str] = Field(default_factory=dict)  # the table's own column names, to ours

    @model_validator(mode="after")
    def _one_place(self) -> Self:
        if (self.file is None) == (self.dataset is None):
            raise ValueError("give either `file` or `dataset`.")
        return self

    def drawn(self) -> Iterator[Drawn]:
        if self.file:
            return draw(
                at(self.file, [*_KNOWN, *map(column, self.rename)]), self.limit, self.rename
            )
        name = str(self.dataset)
        size, take = open_dataset(name, self.subset, self.split)
        return draw([Table(self.split, Path(name), size, take)], self.limit, self.rename)
