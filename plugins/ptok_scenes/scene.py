"""What the spatial tasks need from a simulator. Metres; z is up, and the floor is at 0.

A source that gives each record a `scene`, whose loader pickles, can stand in for `rooms`.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike


@dataclass(frozen=True)
class Camera:
    position: tuple[float, ...]  # xyz
    yaw: float  # radians, anticlockwise from +x
    pitch: float  # radians; negative looks down
    fov: float  # radians, across the square image

    @property
    def axes(self) -> np.ndarray:
        """[(right, down, forward), xyz]"""
        flat = np.array([np.cos(self.yaw), np.sin(self.yaw), 0])
        forward = flat * np.cos(self.pitch) + np.array([0, 0, np.sin(self.pitch)])
        right = np.array([flat[1], -flat[0], 0])
        return np.stack([right, np.cross(forward, right), forward])

    def rays(self, size: int) -> np.ndarray:
        """[size * size, xyz], row by row. Each advances 1 along the view axis, so t is z-depth."""
        right, down, forward = self.axes
        steps = ((np.arange(size) + 0.5) / size * 2 - 1) * np.tan(self.fov / 2)
        rays = forward + steps[None, :, None] * right + steps[:, None, None] * down
        return rays.reshape(-1, 3).astype(np.float32)

    def project(self, points: ArrayLike) -> np.ndarray:
        """[..., xyz] to [..., (x, y)] as shares of the picture. NaN behind the camera."""
        local = (np.asarray(points) - self.position) @ self.axes.T
        ahead = np.where(local[..., 2:] > 1e-6, local[..., 2:], np.nan)
        return 0.5 + local[..., :2] / ahead / (2 * np.tan(self.fov / 2))


@dataclass(frozen=True)
class Overhead:
    """A parallel view from above, with +y up, that looks through the ceiling."""

    centre: tuple[float, float]
    side: float  # of the square that it shows
    tilt: float = 0  # radians from straight down, toward +y: a dollhouse

    @property
    def axes(self) -> np.ndarray:
        sin, cos = np.sin(self.tilt), np.cos(self.tilt)
        return np.array([[1, 0, 0], [0, -cos, -sin], [0, sin, -cos]])

    def project(self, points: ArrayLike) -> np.ndarray:
        return 0.5 + (np.asarray(points) - (*self.centre, 0)) @ self.axes[:2].T / self.side


Viewpoint = Camera | Overhead


@dataclass(frozen=True)
class View:
    colour: np.ndarray  # [H, W, 3] uint8
    depth: np.ndarray  # [H, W] metres along the view axis; inf where a ray meets nothing
    instances: np.ndarray  # [H, W] index of the object; -1 is the background


@dataclass(frozen=True)
class Thing:
    category: str
    bounds: np.ndarray  # [(low, high), xyz]

    @property
    def centre(self) -> np.ndarray:
        return self.bounds.mean(0)


class Scene(Protocol):
    things: Sequence[Thing]  # what instance masks index; no walls, floors or doors
    extent: np.ndarray  # [(low, high), xy] of the floor

    def render(self, viewpoint: Viewpoint, size: int) -> View: ...

    def masks(self, viewpoints: Sequence[Viewpoint], size: int) -> np.ndarray:
        """[viewpoints, size, size] instances alone, which cost a fraction of full views."""

    def walkable(self, points: np.ndarray) -> np.ndarray:
        """[..., xy] to whether a person can stand there."""


def whole_floor(scene: Scene, tilt: float = 0) -> Overhead:
    x, y = scene.extent.mean(0).tolist()
    return Overhead((x, y), float(np.ptp(scene.extent, axis=0).max()), tilt)


def coverage(scene: Scene, masks: np.ndarray) -> np.ndarray:
    """[views, things]: the share of each mask that each thing covers."""
    count = len(scene.things) + 1
    counts = [np.bincount(mask.ravel() + 1, minlength=count)[1:] / mask.size for mask in masks]
    return np.array(counts).reshape(len(masks), count - 1)


def floor_grid(scene: Scene, spacing: float) -> np.ndarray:
    """[N, xy] walkable points."""
    axes = (np.arange(low + spacing / 2, high, spacing) for low, high in scene.extent.T)
    points = np.stack(np.meshgrid(*axes), -1).reshape(-1, 2)
    return points[scene.walkable(points)]
