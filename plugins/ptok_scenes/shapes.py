"""Coloured triangle soups, and the primitives that furniture is made of. Metres; z is up."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import trimesh

Vector = Sequence[float] | np.ndarray

_BOX = trimesh.creation.box().triangles
_ROD = trimesh.creation.cylinder(radius=1, height=1, sections=20).triangles + np.array([0, 0, 0.5])
_BLOB = trimesh.creation.icosphere(subdivisions=2).triangles
_SPHERE = trimesh.creation.icosphere(subdivisions=3).triangles


@dataclass(frozen=True)
class Shape:
    triangles: np.ndarray  # [N, 3 corners, xyz]
    colours: np.ndarray  # [N, rgb], 0 to 1

    def turned(self, angle: float, axis: Vector = (0, 0, 1)) -> Shape:
        matrix = trimesh.transformations.rotation_matrix(angle, axis)[:3, :3]
        return Shape((self.triangles.reshape(-1, 3) @ matrix.T).reshape(-1, 3, 3), self.colours)

    def moved(self, offset: Vector) -> Shape:
        return Shape(self.triangles + np.asarray(offset), self.colours)

    def scaled(self, factor: float) -> Shape:
        return Shape(self.triangles * factor, self.colours)

    @cached_property
    def bounds(self) -> np.ndarray:
        """[2 (low, high), xyz]"""
        axes = self.triangles.reshape(-1, 3).T.copy()  # contiguous rows reduce much faster
        return np.stack([axes.min(1), axes.max(1)])


def join(shapes: Iterable[Shape]) -> Shape:
    parts = list(shapes)
    return Shape(
        np.concatenate([part.triangles for part in parts]),
        np.concatenate([part.colours for part in parts]),
    )


def _painted(triangles: np.ndarray, colour: Vector) -> Shape:
    return Shape(triangles, np.tile(np.asarray(colour, float), (len(triangles), 1)))


def block(size: Vector, base: Vector, colour: Vector) -> Shape:
    """A cuboid whose bottom face is centred on `base`."""
    return _painted((_BOX + np.array([0, 0, 0.5])) * size + np.asarray(base), colour)


def rod(bottom: float, top: float, height: float, base: Vector, colour: Vector) -> Shape:
    """An upright cylinder or cone, from radius `bottom` to radius `top`."""
    radius = bottom + (top - bottom) * _ROD[..., 2:]
    triangles = np.concatenate([_ROD[..., :2] * radius, _ROD[..., 2:] * height], -1)
    return _painted(triangles + np.asarray(base), colour)


def blob(radii: Vector, centre: Vector, colour: Vector, *, fine: bool = False) -> Shape:
    """An ellipsoid."""
    return _painted((_SPHERE if fine else _BLOB) * radii + np.asarray(centre), colour)
