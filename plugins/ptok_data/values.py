"""The values of a row's placeholders, for any representation."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Any

import ptok
from ptok_data import cells
from ptok_data.questions import Row


def representation_for(row: Row, token: str, kind: str) -> ptok.Representation:
    spec = {**row.options.values.get(token, {}), "type": kind}
    return ptok.create("representation", spec, f"values.{token}")


def from_cell(
    row: Row, column: str, representation: ptok.Representation, picture: ptok.Picture
) -> ptok.Lazy:
    """A file's value stays on disk. It is read once now, so that no bad one stops a training."""
    given: Any = cells.literal(row.cells[column])
    if isinstance(given, str):
        given = cells.find(row.folder, given)
    load = partial(representation.for_picture, given, picture, row.options.frame)
    cache, entry = ptok.Cache(), representation.entry
    try:
        content = given.read_bytes() if isinstance(given, Path) else repr(given)
        reading = entry.version, representation.spec(), row.options.frame
        key = ptok.digest("cell", content, *reading, picture.size, picture.orientation)
        if not isinstance(given, Path):
            load()
        elif key not in cache:
            load()
            cache.write(key, b"")
    except (ptok.InputError, OSError, EOFError, ValueError) as error:  # a plugin's `read` may leak
        reason = f"{given}: {e}." if (e := getattr(error, "strerror", None)) else error
        raise ptok.InputError(f"{row.where}, `{column}`: {reason}") from None
    return ptok.Lazy(key, load)
