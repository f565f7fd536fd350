"""Marks on views. Places are shares of the picture, and each function takes the image last."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

Place = Sequence[float]


def _arrow(pen: ImageDraw.ImageDraw, start: np.ndarray, end: np.ndarray, width: float) -> None:
    along = (end - start) / (np.linalg.norm(end - start) or 1) * 3.5 * width
    base, across = end - along, along[::-1] * (0.6, -0.6)
    pen.line([*start, *base], "blue", max(1, round(width)))
    pen.polygon([*end, *(base + across), *(base - across)], "blue")


def target(place: Place, facing: Place | None, image: Image.Image) -> Image.Image:
    """A red X, and with `facing` a blue arrow from it."""
    pen, centre, arm = ImageDraw.Draw(image), np.multiply(place, image.size), image.width / 36
    if facing:
        _arrow(pen, centre, np.multiply(facing, image.size), arm / 2.2)
    for slope in (1, -1):
        reach = np.array([arm, slope * arm])
        pen.line([*(centre - reach), *(centre + reach)], "red", max(1, round(arm / 2.2)))
    return image


def route(places: Sequence[Place], style: str, image: Image.Image) -> Image.Image:
    """The waypoints 1, M1 and 2. `style` is `line`, `arrow` or `points`."""
    pen, unit = ImageDraw.Draw(image), min(image.size) / 30
    start, middle, end = np.multiply(places, image.size)
    if style != "points":
        pen.line([*start, *end], "red", max(1, round(unit / 3)))
    if style == "arrow":
        ahead = (end - middle) / np.linalg.norm(end - middle)
        _arrow(pen, middle, end - ahead * 0.9 * unit, unit / 2.4)
    font = ImageFont.load_default(max(1, 1.25 * unit))
    for name, centre, colour in (
        ("1", start, "darkgreen"),
        ("2", end, "red"),
        ("M1", middle, "black"),
    ):
        pen.ellipse([*(centre - unit), *(centre + unit)], colour, "white")
        pen.text(tuple(centre), name, "white", font, anchor="mm")
    return image
