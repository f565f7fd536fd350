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

    def identity() -> str:
        """Of the value itself, so that a run resumes after an edit that reads the same."""
        return ptok.digest(load())

    try:
        if isinstance(given, Path):
            how = representation.revision, representation.spec(), row.options.frame
            read = ptok.digest("cell", given.read_bytes(), how, picture.size, picture.orientation)
            key = ptok.Cache().remembered(read, identity)
        else:
            key = identity()
    except (ptok.InputError, OSError, EOFError, ValueError) as error:  # a plugin's `read` may leak
        reason = f"{given}: {e}." if (e := getattr(error, "strerror", None)) else error
        raise ptok.InputError(f"{row.where}, `{column}`: {reason}") from None
    return ptok.Lazy(key, load)
