"""Finds the same photo on both sides of a split, also after resizing, recompression or markers."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from ptok import ranks
from ptok.cache import Cache
from ptok.console import track
from ptok.pictures import HASH_BYTES, Picture, hash_key, remember_hash

# Of 256 bits. Five markers change at most 60 in 99% of COCO's photos; other photos differ by 90.
_MOST_DIFFERENT = 66
_PAIRS = 2**21  # compared at a time


def hashes(pictures: Iterable[Picture]) -> np.ndarray:
    """[pictures, words] perceptual hashes."""
    cache, pictures = Cache(), list(pictures)

    def compute(todo: Sequence[Picture]) -> None:
        for picture in track(todo, "Hashing images"):
            remember_hash(picture.key, picture.load())

    ranks.fill(compute, list(dict.fromkeys(pictures)), lambda p: hash_key(p.key) in cache)
    data = b"".join(cache.path(hash_key(picture.key)).read_bytes() for picture in pictures)
    return np.frombuffer(data, np.uint64).reshape(-1, HASH_BYTES // 8)


def matching(pictures: Sequence[Picture], others: np.ndarray) -> set[Picture]:
    """The pictures that look like one of the hashes `others`."""
    if not len(others):
        return set()
    own, step, found = hashes(pictures), max(1, _PAIRS // len(others)), set()
    for start in range(0, len(own), step):
        bits = np.bitwise_count(own[start : start + step, None] ^ others).sum(-1, np.uint16)
        close = np.flatnonzero(bits.min(1) <= _MOST_DIFFERENT).tolist()
        found |= {pictures[start + i] for i in close}
    return found
