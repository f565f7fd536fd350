"""The pictures on one page, and the markers that were placed on them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from PIL import Image

import ptok

_SIDE = 768  # the longer side of a picture on the page


@dataclass(frozen=True)
class Board:
    pictures: tuple[ptok.Picture, ...] = ()
    # In the order of the clicks: a picture's key, and shares of its width and its height.
    markers: tuple[tuple[str, float, float], ...] = ()

    def holding(self, pictures: Sequence[ptok.Picture]) -> Board:
        """With these pictures. Those that stay keep their markers."""
        keys = {picture.key for picture in pictures}
        return Board(tuple(pictures), tuple(each for each in self.markers if each[0] in keys))

    def clicked(self, picture: ptok.Picture, x: int, y: int) -> Board:
        """With a marker at this pixel of the picture as it is shown."""
        width, height = shown_size(picture.size)
        marker = (picture.key, (x + 0.5) / width, (y + 0.5) / height)
        return replace(self, markers=(*self.markers, marker))

    def undone(self) -> Board:
        return replace(self, markers=self.markers[:-1])

    def cleared(self) -> Board:
        return replace(self, markers=())

    def marked(self, task: ptok.CurriculumTask | None) -> list[ptok.Picture]:
        """What the model is given. A picture without markers is left as it is."""

        def mark(picture: ptok.Picture) -> ptok.Picture:
            points = [(x, y) for key, x, y in self.markers if key == picture.key]
            if not points:
                return picture
            draw = getattr(task, "mark", None)
            return (draw or ptok.create("task", {"type": "relative-depth"}).mark)(picture, points)

        return [mark(picture) for picture in self.pictures]

    def shown(self, task: ptok.CurriculumTask | None) -> list[Image.Image]:
        """A task may squash a marked picture. It is stretched back, to keep still under clicks."""
        pairs = zip(self.pictures, self.marked(task), strict=True)
        return [_resized(marked, shown_size(picture.size)) for picture, marked in pairs]


@lru_cache(32)  # each click shows all the pictures again, and a large photo is slow to decode
def _resized(picture: ptok.Picture, size: tuple[int, int]) -> Image.Image:
    return picture.load().resize(size)


def shown_size(size: tuple[int, int]) -> tuple[int, int]:
    width, height = (max(1, side * _SIDE // max(size)) for side in size)
    return width, height
