"""One builder for each kind of object. Each stands on the origin and faces -y."""

from __future__ import annotations

import colorsys
from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from ptok_scenes.shapes import Shape, blob, block, join, rod

_CORNERS = ((-1, -1), (-1, 1), (1, -1), (1, 1))
_DARK = np.array([0.1, 0.1, 0.12])


def paint(
    rng: Generator,
    hue: tuple[float, float] = (0, 1),
    saturation: tuple[float, float] = (0.45, 0.9),
    value: tuple[float, float] = (0.5, 0.95),
) -> np.ndarray:
    return np.array(colorsys.hsv_to_rgb(*(rng.uniform(*r) for r in (hue, saturation, value))))


def wood(rng: Generator) -> np.ndarray:
    return paint(rng, (0.05, 0.1), (0.5, 0.75), (0.3, 0.65))


def _legs(x: float, y: float, height: float, thickness: float, colour: np.ndarray) -> list[Shape]:
    return [block((thickness, thickness, height), (i * x, j * y, 0), colour) for i, j in _CORNERS]


def chair(rng: Generator) -> Shape:
    seat = paint(rng)
    frame = wood(rng) if rng.random() < 0.5 else seat * 0.8
    width, top = rng.uniform(0.46, 0.56), rng.uniform(0.45, 0.58)
    edge = width / 2 - 0.03
    parts = [
        *_legs(edge, edge, 0.42, 0.055, frame),
        block((width, width, 0.07), (0, 0, 0.42), seat),
    ]
    parts += [block((0.055, 0.055, top), (i * edge, edge, 0.48), frame) for i in (-1, 1)]
    if rng.random() < 0.6:
        parts.append(block((width, 0.06, top * 0.7), (0, edge - 0.01, 0.49 + top * 0.3), seat))
    else:
        heights = np.linspace(0.62, 0.39 + top, 3)
        parts += [block((width, 0.04, 0.1), (0, edge, z), seat) for z in heights]
    return join(parts)


def table(rng: Generator) -> Shape:
    colour = wood(rng) if rng.random() < 0.6 else paint(rng, saturation=(0.05, 0.5))
    height = rng.uniform(0.55, 0.75)
    if rng.random() < 0.45:
        radius = rng.uniform(0.38, 0.5)
        return join(
            [
                rod(0.25, 0.06, 0.08, (0, 0, 0), colour * 0.7),
                rod(0.05, 0.05, height, (0, 0, 0), colour * 0.7),
                rod(radius, radius, 0.05, (0, 0, height), colour),
            ]
        )
    x, y = rng.uniform(0.4, 0.55), rng.uniform(0.28, 0.38)
    legs = _legs(x - 0.06, y - 0.06, height, 0.07, colour * 0.75)
    return join([*legs, block((2 * x, 2 * y, 0.06), (0, 0, height), colour)])


def sofa(rng: Generator) -> Shape:
    colour, seats = paint(rng, saturation=(0.25, 0.7)), int(rng.integers(2, 4))
    width = seats * rng.uniform(0.44, 0.52)
    parts = [
        *_legs(width / 2, 0.28, 0.08, 0.07, _DARK),
        block((width, 0.7, 0.2), (0, 0, 0.08), colour * 0.8),
        block((width, 0.16, 0.74), (0, 0.28, 0.08), colour * 0.8),
    ]
    parts += [block((0.16, 0.74, 0.5), (i * width / 2, 0, 0.08), colour * 0.9) for i in (-1, 1)]
    pitch = (width - 0.16) / seats
    for x in (np.arange(seats) - (seats - 1) / 2) * pitch:
        parts.append(block((pitch - 0.025, 0.56, 0.14), (x, -0.09, 0.28), colour))
        parts.append(block((pitch - 0.04, 0.14, 0.42), (x, 0.15, 0.44), colour))
    return join(parts)


def lamp(rng: Generator) -> Shape:
    height, radius = rng.uniform(0.75, 1.15), rng.uniform(0.24, 0.32)
    metal = paint(rng, (0.08, 0.14), (0, 0.6), (0.1, 0.5))
    shade = paint(rng, (0, 0.17), (0.15, 0.7), (1, 1)) * 1.25  # brighter than paint: it is lit
    return join(
        [
            rod(0.19, 0.16, 0.05, (0, 0, 0), metal),
            rod(0.028, 0.028, height, (0, 0, 0), metal),
            rod(radius, radius * rng.uniform(0.4, 0.75), 0.36, (0, 0, height), shade),
        ]
    )


def plant(rng: Generator) -> Shape:
    pot, radius = rng.uniform(0.26, 0.38), rng.uniform(0.16, 0.22)
    green = paint(rng, (0.24, 0.38), (0.6, 0.9), (0.4, 0.7))
    parts = [
        rod(radius * 0.7, radius, pot, (0, 0, 0), paint(rng, (0, 0.1), (0.1, 0.8))),
        rod(radius * 0.88, radius * 0.88, 0.01, (0, 0, pot), (0.2, 0.13, 0.08)),
    ]
    if rng.random() < 0.6:  # long leaves that fan out
        for leaf in range(14):
            length = rng.uniform(0.24, 0.38)
            blade = blob((0.07, 0.015, length), (0, 0, length), green * rng.uniform(0.7, 1.2))
            parts.append(
                blade.turned(leaf * 0.045, (1, 0, 0)).turned(leaf * 2.4).moved((0, 0, pot))
            )
    else:  # a small tree
        parts.append(rod(0.03, 0.02, 0.4, (0, 0, pot), wood(rng)))
        for _ in range(12):
            centre = rng.uniform(-0.18, 0.18, 3) + np.array([0, 0, pot + 0.45])
            parts.append(blob(rng.uniform(0.09, 0.15, 3), centre, green * rng.uniform(0.7, 1.2)))
    return join(parts)


def ball(rng: Generator) -> Shape:
    radius = rng.uniform(0.22, 0.33)
    skin = blob((radius,) * 3, (0, 0, 0), paint(rng, value=(0.8, 1)), fine=True)
    if rng.random() < 0.6:  # the white panels of a beach ball
        x, y, _ = skin.triangles.mean(1).T
        skin.colours[x * y > 0] = 0.95
    return skin.turned(rng.uniform(0, np.pi), (1, 0, 0)).moved((0, 0, radius))


def box(rng: Generator) -> Shape:
    x, y, z = rng.uniform(0.38, 0.6, 3)
    if rng.random() < 0.5:  # cardboard, taped shut
        card = paint(rng, (0.07, 0.1), (0.4, 0.55), (0.65, 0.85))
        tape = block((0.08, y + 0.01, 0.15), (0, 0, z - 0.145), card * 0.6)
        return join([block((x, y, z), (0, 0, 0), card), tape])
    ribbon = paint(rng, (0.1, 0.16), (0, 0.8), (0.9, 1))
    return join(
        [
            block((x, y, z), (0, 0, 0), paint(rng)),
            block((0.07, y + 0.01, z + 0.005), (0, 0, 0), ribbon),
            block((x + 0.01, 0.07, z + 0.006), (0, 0, 0), ribbon),
        ]
    )


def bookcase(rng: Generator) -> Shape:
    colour, width, shelves = wood(rng), rng.uniform(0.65, 0.9), int(rng.integers(3, 5))
    height = shelves * 0.36
    parts = [block((width, 0.02, height), (0, 0.15, 0), colour * 0.7)]
    parts += [block((0.04, 0.32, height), (i * width / 2, 0, 0), colour) for i in (-1, 1)]
    parts += [
        block((width + 0.04, 0.33, 0.04), (0, 0, 0.36 * i), colour) for i in range(shelves + 1)
    ]
    for shelf in range(shelves):
        for x in np.arange(0.07 - width / 2, width / 2 - 0.06, 0.075):
            if rng.random() < 0.8:
                size = (0.065, 0.22, rng.uniform(0.19, 0.29))
                parts.append(block(size, (x, -0.02, 0.36 * shelf + 0.04), paint(rng)))
    return join(parts)


BUILDERS: dict[str, Callable[[Generator], Shape]] = {
    builder.__name__: builder for builder in (chair, table, lamp, plant, ball, box, sofa, bookcase)
}
AGAINST_A_WALL = ("sofa", "bookcase")
