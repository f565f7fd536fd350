"""CSV and TSV files, as spreadsheets and people save them."""

from __future__ import annotations

import csv
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path

import ptok
from ptok_data.cells import column

SUFFIXES = (".csv", ".tsv", ".txt")
_HEAD = 30  # lines in which the header is looked for
csv.field_size_limit(2**31 - 1)  # a cell may be a whole image


def lines(file: Path) -> Iterator[str]:
    try:
        with file.open(encoding="utf-8-sig") as opened:
            yield from opened
    except OSError as error:
        raise ptok.InputError(f"{file}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise ptok.InputError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None


def header(file: Path, known: Collection[str]) -> tuple[int, str, list[str]]:
    """The line that names most of the `known` columns, which titles may stand above: its number,
    its separator and its names."""
    found = [
        (number, separator, list(map(column, next(csv.reader([line], **_style(separator)), []))))
        for number, line in enumerate(islice(lines(file), _HEAD), 1)
        for separator in ",;\t|"
    ]
    return max(found, key=lambda each: len(set(each[2]) & set(known)), default=(1, ",", []))


def _style(separator: str) -> dict:
    return {"delimiter": separator, "skipinitialspace": True}


def rows(file: Path, known: Collection[str]) -> list[tuple[str, dict[str, str | None]]]:
    top, separator, names = header(file, known)
    if set(names).isdisjoint(known):
        raise ptok.InputError(
            f"{file} has no header row that names a column such as `image` or `question`. "
            "Add one, or map its own names with `rename`."
        )
    if twice := [name for name in names if name and names.count(name) > 1]:
        raise ptok.InputError(f"{file}, line {top}: two columns are called '{twice[0]}'.")
    reader = csv.reader(islice(lines(file), top, None), strict=True, **_style(separator))
    found, number = [], top + 1
    try:
        for cells in reader:
            if any(cells := [cell.strip() for cell in cells]):
                found.append((f"{file}, line {number}", cells))
            number = top + reader.line_num + 1
    except csv.Error:
        raise ptok.InputError(
            f"{file}, line {number}: a cell opens with a quote, and does not end with one. "
            'Put the whole cell in quotes, and write each quote inside it as "".'
        ) from None
    # Some programs end every row with a separator. On one row alone, it is a cell split in two.
    spare = all(len(cells) > len(names) for _, cells in found)

    def row(line: tuple[str, list[str]]) -> tuple[str, dict[str, str | None]]:
        where, cells = line
        if (extra := cells[len(names) :]) and (any(extra) or not spare):
            raise ptok.InputError(
                f"{where} has {len(cells)} cells, and the header {len(names)}. "
                f"Put quotes around a cell that holds {separator!r}."
            )
        cells = cells + [""] * len(names)
        return where, {name: cell or None for name, cell in zip(names, cells, strict=False) if name}

    return ptok.try_each(row, found)
