"""A seeded, furnished room that can be rendered from any camera."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from ptok_scenes.furniture import AGAINST_A_WALL, BUILDERS, paint, wood
from ptok_scenes.render import Tracer
from ptok_scenes.scene import Camera, Thing, View, Viewpoint
from ptok_scenes.shapes import Shape, block, join

_HEIGHT = 2.8
_MASK_SIZE = 64  # side of the small masks that visibility is measured on
_BODY = 0.22  # a person's radius
_CLEAR = 0.7  # furnishing leaves at least this share of every object unhidden from `Room.camera`


@dataclass(frozen=True)
class Item:
    category: str
    shape: Shape


class Room:
    """A `Scene`. The floor spans [-size / 2, size / 2] in x and y; `camera` is its own view."""

    def __init__(self, seed: int | tuple[int, ...]) -> None:
        rng = np.random.default_rng(seed)
        self.size = rng.uniform(4.6, 6.4, 2)
        self.camera = self._viewpoint(rng)
        self._light = (*(rng.uniform(-0.3, 0.3, 2) * self.size), _HEIGHT - 0.15)
        self._shell = self._build_shell(rng)
        self.items: list[Item] = []
        self._furnish(rng)
        self.things = [Thing(item.category, item.shape.bounds) for item in self.items]
        self.extent = np.array([-self.size / 2, self.size / 2])
        inside = np.column_stack([self.extent * 0.995, (0, _HEIGHT - 0.3)])
        shapes = [item.shape for item in self.items]
        self._tracer = Tracer(self._shell, shapes, self._light, inside)

    def render(self, viewpoint: Viewpoint, size: int) -> View:
        return self._tracer.render(viewpoint, size)

    def masks(self, viewpoints: Sequence[Viewpoint], size: int) -> np.ndarray:
        return np.stack([self._tracer.instances(viewpoint, size) for viewpoint in viewpoints])

    def walkable(self, points: np.ndarray) -> np.ndarray:
        free = (np.abs(points) < self.size / 2 - _BODY).all(-1)
        for low, high in (thing.bounds[:, :2] for thing in self.things):
            free &= ((points < low - _BODY) | (points > high + _BODY)).any(-1)
        return free

    def _viewpoint(self, rng: Generator) -> Camera:
        bearing = rng.uniform(0, 2 * np.pi)
        outward = np.array([np.cos(bearing), np.sin(bearing)])
        x, y = outward / np.abs(outward).max() * (self.size / 2 - rng.uniform(0.25, 0.6))
        # From a level view with the ceiling in it to a steep one of the floor, and often along a
        # wall: rooms seen in one way all have nearly the same depth map.
        steepness = rng.random()
        height, pitch = rng.uniform(1.5, 1.9) + 0.6 * steepness, -0.02 - 0.66 * steepness
        yaw = np.arctan2(-y, -x) + rng.uniform(-0.55, 0.55)
        return Camera((x, y, height), yaw, pitch, np.radians(rng.uniform(62, 72)))

    def _on_wall(self, shape: Shape, wall: int, along: float, gap: float = 0) -> Shape:
        """Put a shape that faces -y with its back to one of the four walls."""
        length, distance = self.size[wall % 2], self.size[1 - wall % 2] / 2
        return shape.moved((along * length, distance - gap, 0)).turned(wall * np.pi / 2)

    def _build_shell(self, rng: Generator) -> Shape:
        parts = [_floor(rng, self.size), block((*self.size, 0.1), (0, 0, _HEIGHT), (1, 1, 1))]
        colour = paint(rng, saturation=(0.03, 0.3), value=(0.8, 1))
        for wall, fitting in enumerate(rng.permutation(4)):
            length = self.size[wall % 2] + 0.2
            face = [
                block((length, 0.1, _HEIGHT + 0.2), (0, 0.05, -0.1), colour * rng.uniform(0.9, 1)),
                block((length, 0.04, 0.12), (0, 0, 0), (0.95, 0.95, 0.92)),
            ]
            parts.append(self._on_wall(join(face), wall, 0))
            feature = (_door, _window, _window, _painting)[fitting](rng)
            parts.append(self._on_wall(feature, wall, rng.uniform(-0.3, 0.3)))
        return join(parts)

    def _furnish(self, rng: Generator) -> None:
        loose = [name for name in BUILDERS if name not in AGAINST_A_WALL]
        wanted = [name for name in AGAINST_A_WALL for _ in range(rng.choice([0, 0, 1, 1, 2]))]
        # One kind is plentiful, so that high counts are not rare.
        counts = [rng.choice([4, 4, 5, 5, 5, 6]), *rng.integers(1, 4, rng.integers(1, 4))]
        for name, count in zip(rng.permutation(loose), counts, strict=False):
            wanted += [str(name)] * count
        masks: list[np.ndarray] = []  # what each item would cover if it stood alone
        for name in wanted:
            shape = BUILDERS[name](rng).scaled(rng.uniform(0.95, 1.2))
            for _ in range(20):
                placed = self._place(rng, name, shape)
                if not self._has_space(placed):
                    continue
                alone = Tracer(_NOTHING, [placed], self._light).instances(self.camera, _MASK_SIZE)
                if _is_clear(alone == 0, masks):
                    self.items.append(Item(name, placed))
                    masks.append(alone == 0)
                    break

    def _place(self, rng: Generator, name: str, shape: Shape) -> Shape:
        if name in AGAINST_A_WALL:
            gap = shape.bounds[1, 1] + 0.08
            return self._on_wall(shape, int(rng.integers(4)), rng.uniform(-0.35, 0.35), gap)
        camera = self.camera
        for _ in range(20):
            bearing = camera.yaw + rng.uniform(-0.47, 0.47) * camera.fov
            spot = np.array([np.cos(bearing), np.sin(bearing)]) * rng.uniform(1.8, 6)
            spot += camera.position[:2]
            if (np.abs(spot) < self.size / 2 - 0.3).all():
                break
        return shape.turned(rng.uniform(0, 2 * np.pi)).moved((*spot, 0))

    def _has_space(self, shape: Shape) -> bool:
        low, high = shape.bounds[:, :2]
        if (np.maximum(-low, high) > self.size / 2 - 0.03).any():
            return False
        if np.linalg.norm((low + high) / 2 - self.camera.position[:2]) < 1.5:
            return False
        others = (item.shape.bounds[:, :2] for item in self.items)
        return not any((low < top).all() and (bottom < high).all() for bottom, top in others)


_NOTHING = Shape(np.zeros((0, 3, 3)), np.zeros((0, 3)))


def _is_clear(mask: np.ndarray, others: list[np.ndarray]) -> bool:
    """Could a person count this object and the others? Out of sight is fine; a sliver is not."""
    if not mask.any():
        return True
    rows, columns = np.nonzero(mask)
    on_edge = min(rows.min(), columns.min()) == 0 or max(rows.max(), columns.max()) == len(mask) - 1
    if on_edge and min(np.ptp(rows), np.ptp(columns)) < len(mask) / 8:
        return False
    stack = np.stack([mask, *others])
    alone = stack & (stack.sum(0) == 1)
    return bool((alone.sum((1, 2)) >= _CLEAR * stack.sum((1, 2))).all())


def _floor(rng: Generator, size: np.ndarray) -> Shape:
    if rng.random() < 0.5:
        colour, (dx, dy) = paint(rng, (0.06, 0.11), (0.25, 0.5), (0.6, 0.85)), (0.25, 1.6)
    else:
        colour, (dx, dy) = paint(rng, saturation=(0, 0.2), value=(0.55, 0.85)), (0.7, 0.7)
    return join(
        block(
            (dx, dy, 0.1), (x, y + column % 2 * (dy - dx) / 2, -0.1), colour * rng.uniform(0.9, 1)
        )
        for column, x in enumerate(np.arange(-size[0] / 2, size[0] / 2 + dx, dx))
        for y in np.arange(-size[1] / 2, size[1] / 2 + dy, dy)
    )


def _door(rng: Generator) -> Shape:
    return join(
        [
            block((1.02, 0.05, 2.1), (0, 0, 0), (0.95, 0.95, 0.92)),
            block((0.86, 0.07, 2.02), (0, 0, 0), wood(rng)),
            block((0.13, 0.13, 0.035), (0.3, 0, 1), (0.8, 0.8, 0.75)),
        ]
    )


def _window(rng: Generator) -> Shape:
    width, height = rng.uniform(0.5, 0.75), rng.uniform(0.45, 0.6)
    frame = block((2 * width + 0.18, 0.05, 2 * height + 0.18), (0, 0, 0.95), (1, 1, 1))
    panes = [
        block((width, 0.06, height), (i * (width / 2 + 0.03), 0, z), (0.85, 1.15, 1.45))
        for i in (-1, 1)
        for z in (1.01, 1.07 + height)
    ]
    return join([frame, *panes])


def _painting(rng: Generator) -> Shape:
    width = rng.uniform(0.7, 1.2)
    bands = [block((width, 0.06, 0.2), (0, 0, 1.35 + 0.2 * i), paint(rng)) for i in range(3)]
    return join([block((width + 0.1, 0.05, 0.7), (0, 0, 1.3), wood(rng)), *bands])
