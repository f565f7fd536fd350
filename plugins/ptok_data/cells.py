"""What a table's cells hold: names of files, embedded files, and lists written as text."""

from __future__ import annotations

import ast
import os
import re
from contextlib import suppress
from functools import lru_cache
from itertools import takewhile
from pathlib import Path
from string import ascii_lowercase
from typing import Any

import ptok


def column(name: object) -> str:
    """One spelling for `Image 1`, `image-1` and `image_1`."""
    return re.sub(r"[\s-]+", "_", ptok.folded(str(name)).strip())


def text(cell: object) -> str:
    """3.0 is 3, as pandas saves a column of whole numbers that way once it has a gap."""
    written = str(cell).lower() if isinstance(cell, bool) else str(cell)
    return re.sub(r"\A(-?\d+)\.0\Z", r"\1", written.replace("\xa0", " ").strip())


def literal(cell: Any) -> Any:
    """A list that JSON or pandas wrote into a text cell becomes a list again."""
    if isinstance(cell, str) and cell[:1] + cell[-1:] == "[]":
        with suppress(SyntaxError, ValueError, TypeError):
            return ast.literal_eval(cell)
    return cell


def listed(cell: Any) -> list[Any]:
    cell = literal(cell)
    return [each for each in (cell if isinstance(cell, list) else [cell]) if each is not None]


def lettered(row: dict[str, Any]) -> list[Any]:
    """The cells of the columns A, B, ..., up to the last one that is filled."""
    found = [row[letter] for letter in takewhile(row.__contains__, ascii_lowercase)]
    while found and found[-1] is None:
        found.pop()
    return found


@lru_cache(64)
def _names(folder: Path, changed: int) -> dict[str, list[str]]:
    return ptok.groups((path.name for path in folder.iterdir()), ptok.folded)


def find(folder: Path, name: str) -> Path:
    """The file that Windows or macOS would open under this name: they ignore the letters' case,
    or the way that accents are stored. If there is none, or several, the name as it is."""
    given = folder / name.replace("\0", "").strip().replace("\\", "/")
    if os.path.exists(given):  # noqa: PTH110, which raises for a name that is too long
        return given
    path = Path(given.anchor)
    try:
        for part in given.parts[len(path.parts) :]:
            if not (path / part).exists():
                (part,) = _names(path, path.stat().st_mtime_ns)[ptok.folded(part)]
            path /= part
    except (KeyError, OSError, ValueError):
        return given
    return path


def _content(cell: Any, folder: Path, where: str) -> Path | bytes:
    """A cell is a path, a file's bytes, or the `datasets` library's pair of the two."""
    data = (cell.get("bytes") or cell.get("path")) if isinstance(cell, dict) else cell
    if isinstance(data, str) and data:
        return find(folder, data)
    if not isinstance(data, bytes):
        raise ptok.InputError(f"{where} has a cell that is neither an image nor a path.")
    return data


def image(cell: Any, folder: Path, where: str) -> Path | ptok.Picture:
    """A path is left unread, so that many can be read together."""
    if isinstance(data := _content(cell, folder, where), Path):
        return data
    # A set's images may be larger than the memory.
    return ptok.Picture.of(data, f"{where}: its image", spill=True)


def picture(cell: Any, folder: Path, where: str) -> ptok.Picture:
    return ptok.Picture.of(image(cell, folder, where))


def is_embedded(cell: Any) -> bool:
    return isinstance(cell, bytes) or (isinstance(cell, dict) and set(cell) == {"bytes", "path"})


def file(cell: Any, folder: Path, where: str) -> Path:
    """An embedded file goes into the cache, with its suffix if it has one."""
    if isinstance(data := _content(cell, folder, where), Path):
        return data
    suffix = Path(cell.get("path") or "").suffix if isinstance(cell, dict) else ""
    cache, key = ptok.Cache(), ptok.digest("file", data) + suffix
    if key not in cache:
        cache.write(key, data)
    return cache.path(key)
