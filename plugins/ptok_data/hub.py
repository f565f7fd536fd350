"""Hugging Face datasets, by name or from a folder."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import ptok


def open_dataset(
    name: str, subset: str | None, split: str
) -> tuple[int, Callable[[Sequence[int]], Iterator[tuple[str, Any]]]]:
    """The number of rows, and a function that gives those with certain numbers."""
    try:
        import datasets
    except ImportError:
        raise ptok.InputError(
            "`dataset` needs `pip install perception-tokens[datasets]`."
        ) from None

    is_saved = any(Path(name, file).exists() for file in ("state.json", "dataset_dict.json"))
    try:
        if is_saved:
            found = datasets.load_from_disk(name)
        else:
            found = datasets.load_dataset(name, subset, split=split)
    except Exception as error:  # the library's errors have no common base
        reason = " ".join(str(error).split())
        raise ptok.InputError(f"'{name}' does not load as a dataset: {reason}") from None
    if isinstance(found, datasets.DatasetDict):
        if split not in found:
            raise ptok.InputError(f"{name} has no split '{split}'. It has: {', '.join(found)}.")
        found = found[split]
    labels = {n: f.names for n, f in found.features.items() if isinstance(f, datasets.ClassLabel)}
    raw = found.with_format("arrow")  # images stay the bytes of their files

    def take(numbers: Sequence[int]) -> Iterator[tuple[str, Any]]:
        for number in numbers:
            (cells,) = raw[number].to_pylist()
            for column, names in labels.items():  # -1 is a hidden label
                cells[column] = None if cells[column] in (None, -1) else names[cells[column]]
            yield f"{name}, row {number + 1}", cells

    return len(found), take
