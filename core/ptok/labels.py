"""Runs a specialist over records, through the cache."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from ptok import ranks
from ptok.cache import Cache, Lazy, digest
from ptok.console import track
from ptok.errors import try_each
from ptok.records import Record, Specialist

_ALONE = ""  # the name of an output that is one array


def _output(cache: Cache, key: str) -> Any:
    arrays = cache.get(key)
    return arrays.get(_ALONE, arrays)


def label(specialist: Specialist, records: Sequence[Record], dry: bool = False) -> bool:
    """Add the specialist's value to each record. With `dry`, no weights are loaded: True if some
    values are therefore only stand-ins."""
    cache, size = Cache(), specialist.batch_size
    keys = ranks.in_shares(lambda own: try_each(specialist.key, own), records)
    keys = [digest(specialist.entry.name, key) for key in keys]
    by_key, guessed = dict(zip(keys, records, strict=True)), set()

    def compute(todo: list[str]) -> None:
        with track(None, specialist.entry.name, len(todo)) as bar:

            def run(batch: list[str]) -> None:
                values = specialist.label([by_key[key] for key in batch])
                for key, value in zip(batch, values, strict=True):
                    cache.put(key, value if isinstance(value, dict) else {_ALONE: value})
                bar.update(len(batch))

            try_each(run, (todo[start : start + size] for start in range(0, len(todo), size)))
        specialist.release()

    if dry and specialist.has_weights:
        guessed = {key for key in by_key if key not in cache}
    else:
        ranks.fill(compute, list(by_key), cache.__contains__)
    stand_in = Lazy.of(specialist.stand_in() if guessed else None)
    for key, record in zip(keys, records, strict=True):
        value = stand_in if key in guessed else Lazy(key, partial(_output, cache, key))
        record.values[specialist.gives] = value
    return bool(guessed)
