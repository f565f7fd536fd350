"""Rows of parquet and JSON files, and the images in their cells."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow
from pyarrow import parquet

import ptok


def files(path: Path, *suffixes: str) -> list[Path]:
    """The file itself, or those below a folder."""
    found = [path] if path.is_file() else sorted(path.rglob("*"))
    return [file for file in found if file.suffix.lower() in suffixes and file.name[0] != "."]


def rows(file: Path) -> Iterator[tuple[str, Any]]:
    """Each row, after the words that name it in a message."""
    if file.suffix.lower() in (".jsonl", ".ndjson"):
        yield from ptok.read_json_lines(file)
        return
    if file.suffix.lower() == ".parquet":
        cells = _parquet(file)
    elif not isinstance(cells := ptok.read_json(file), list):
        raise ptok.InputError(f"{file} is not a list. JSON Lines need the suffix .jsonl.")
    yield from ((f"{file}, row {number}", row) for number, row in enumerate(cells, 1))


def _parquet(file: Path) -> Iterator[Any]:
    try:
        for batch in parquet.ParquetFile(file).iter_batches(16):
            yield from batch.to_pylist()
    except (pyarrow.ArrowException, OSError) as error:
        raise ptok.InputError(f"{file} is not a whole parquet file: {error}") from None


def columns(file: Path) -> set[str]:
    first = next(rows(file), ("", None))[1]
    return set(first) if isinstance(first, dict) else set()


def picture(cell: Any, folder: Path, where: str) -> ptok.Picture:
    """A cell is a path, an image's bytes, or the `datasets` library's pair of the two."""
    data = (cell.get("bytes") or cell.get("path")) if isinstance(cell, dict) else cell
    if isinstance(data, str) and data:
        return ptok.Picture.of(folder / data.replace("\\", "/"))
    if not isinstance(data, bytes):
        raise ptok.InputError(f"{where} has a cell that is neither an image nor a path.")
    # Kept in the cache, as a set's images may be larger than the memory.
    found, cache = ptok.Picture.of(data, f"{where}: its image"), ptok.Cache()
    if (key := ptok.digest("file", found.key)) not in cache:
        cache.write(key, data)
    return ptok.Picture.of(cache.path(key))
