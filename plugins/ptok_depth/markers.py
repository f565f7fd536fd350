"""Choosing and drawing marked points, as HardBLINK has them."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, partial
from string import ascii_uppercase

import numpy as np
from PIL import Image, ImageDraw, ImageFont

import ptok

Point = tuple[int, int]

_RING = 4
_LABEL = (-4, -26, 10, -9)  # the black box, around the point
_TRIES = 300


def choose_points(
    depth: np.ndarray,
    count: int,
    distance: float,
    gap: float,
    rng: np.random.Generator,
    band: tuple[float, float] = (0, 1),
) -> list[Point]:
    """Up to `count` points, `distance` pixels and `gap` in depth apart, in random order.
    They lie between the shares `band` of the height."""
    side = len(depth)
    points: list[Point] = []
    top, bottom = np.clip(np.multiply(band, side).astype(int), -_LABEL[1], side - _RING - 1)
    low, high = (_RING + 1, top), (side - _LABEL[2], max(bottom, top + 1))
    for x, y in rng.integers(low, high, (_TRIES, 2)).tolist():
        ring = depth[y - 2 : y + 3, x - 2 : x + 3]
        # On an edge, a person could not tell which side is meant. Missing depth fails this too.
        if np.isnan(depth[y, x]) or np.nanmax(ring) - np.nanmin(ring) > max(gap, 0.02):
            continue
        if all(
            np.hypot(x - a, y - b) >= distance
            and abs(depth[y, x] - depth[b, a]) >= gap
            and (abs(x - a) > 14 or abs(y - b) > 30)  # no label covers another marker
            for a, b in points
        ):
            points.append((x, y))
            if len(points) == count:
                break
    return [points[index] for index in rng.permutation(len(points))]


@cache
def _font() -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(13)


def _draw(picture: ptok.Picture, points: Sequence[Point], side: int) -> Image.Image:
    image = picture.load().resize((side, side), Image.Resampling.BICUBIC)
    pen = ImageDraw.Draw(image)
    left, top, right, bottom = _LABEL
    for letter, (x, y) in zip(ascii_uppercase, points, strict=False):
        pen.ellipse((x - _RING, y - _RING, x + _RING, y + _RING), outline="red", width=2)
        # A chosen point leaves room for its label; a clicked one may be at the picture's edge.
        x, y = min(max(x, -left), side - 1 - right), (y if y + top >= 0 else y - top - bottom)
        pen.rectangle((x + left, y + top, x + right, y + bottom), fill="black")
        centre = (x + (left + right + 1) / 2, y + (top + bottom + 1) / 2)
        pen.text(centre, letter, "white", _font(), anchor="mm")
    return image


def marked(picture: ptok.Picture, points: Sequence[Point], side: int) -> ptok.Picture:
    """The picture, squashed to a square, with the points lettered from A."""
    if len(points) > len(ascii_uppercase):
        raise ptok.InputError("A picture takes at most 26 markers, A to Z.")
    key = ptok.digest("markers", picture.key, points, side, _RING, _LABEL)
    return ptok.Picture(key, (side, side), partial(_draw, picture, points, side), picture.name)
