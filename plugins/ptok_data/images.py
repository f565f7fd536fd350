"""`images`: every photo below a folder."""

from __future__ import annotations

from typing import TypeVar

import numpy as np

import ptok

T = TypeVar("T")


def sample(items: list[T], limit: int | None) -> list[T]:
    """A fixed draw, in the original order: the first few of a sorted set are seldom typical."""
    chosen = np.random.default_rng(0).permutation(len(items))[:limit]
    return [items[index] for index in sorted(chosen)]


class ImagesOptions(ptok.SourceOptions):
    images: ptok.ConfigPath


class Images(ptok.Source):
    options: ImagesOptions

    def records(self) -> list[ptok.Record]:
        folder = self.options.images
        if not (paths := ptok.image_files(folder)):
            raise ptok.InputError(f"{folder} holds no images.")
        paths = sample(paths, self.options.limit)
        return [
            ptok.Record(path.relative_to(folder).as_posix(), picture)
            for path, picture in zip(paths, ptok.read_pictures(paths), strict=True)
        ]
