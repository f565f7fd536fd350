"""A ray tracer on embree: colour with shading and shadows, exact depth and instance masks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from embreex import mesh_construction, rtcore_scene

from ptok_scenes.shapes import Shape, Vector, join


@dataclass(frozen=True)
class Camera:
    position: tuple[float, float, float]
    yaw: float  # radians, anticlockwise from +x
    pitch: float  # radians; negative looks down
    fov: float  # radians, across the square image

    def rays(self, size: int) -> np.ndarray:
        """[size * size, xyz], row by row. Each advances 1 along the view axis, so t is z-depth."""
        flat = np.array([np.cos(self.yaw), np.sin(self.yaw), 0])
        forward = flat * np.cos(self.pitch) + np.array([0, 0, np.sin(self.pitch)])
        right = np.array([flat[1], -flat[0], 0])
        down = np.cross(forward, right)
        steps = ((np.arange(size) + 0.5) / size * 2 - 1) * np.tan(self.fov / 2)
        rays = forward + steps[None, :, None] * right + steps[:, None, None] * down
        return rays.reshape(-1, 3).astype(np.float32)


@dataclass(frozen=True)
class View:
    colour: np.ndarray  # [H, W, 3] uint8
    depth: np.ndarray  # [H, W] metres along the view axis; inf where a ray meets nothing
    instances: np.ndarray  # [H, W] index of the object; -1 is the background


class Tracer:
    """Renders a background and a list of objects, lit by one lamp."""

    def __init__(self, background: Shape, objects: Sequence[Shape], light: Vector) -> None:
        shapes = [background, *objects]
        soup = join(shapes)
        a, b, c = soup.triangles.transpose(1, 0, 2)
        normals = np.cross(b - a, c - a)
        normals /= np.linalg.norm(normals, axis=1, keepdims=True) + 1e-12
        self._normals = normals.astype(np.float32)
        self._colours = soup.colours.astype(np.float32)
        self._owners = np.repeat(np.arange(-1, len(objects)), [len(s.triangles) for s in shapes])
        self._light = np.asarray(light, np.float32)
        self._scene = rtcore_scene.EmbreeScene()
        mesh_construction.TriangleMesh(self._scene, soup.triangles.astype(np.float32))

    def instances(self, camera: Camera, size: int) -> np.ndarray:
        """The masks alone, which cost a fraction of a full view."""
        rays = camera.rays(size)
        faces = self._scene.run(
            np.tile(np.array(camera.position, np.float32), (len(rays), 1)), rays
        )
        return np.where(faces < 0, -1, self._owners[faces]).reshape(size, size)

    def render(self, camera: Camera, size: int) -> View:
        rays = camera.rays(size)
        origins = np.tile(np.array(camera.position, np.float32), (len(rays), 1))
        hits = self._scene.run(origins, rays, output=1)
        faces, missed = hits["primID"], hits["primID"] < 0
        depth = np.where(missed, 0, hits["tfar"])
        colour = self._shade(faces, origins + rays * depth[:, None], rays)
        colour[missed], depth[missed] = 0, np.inf
        return View(
            (colour.clip(0, 1) * 255).astype(np.uint8).reshape(size, size, 3),
            depth.reshape(size, size),
            np.where(missed, -1, self._owners[faces]).reshape(size, size),
        )

    def _shade(self, faces: np.ndarray, points: np.ndarray, rays: np.ndarray) -> np.ndarray:
        normals = self._normals.take(faces, axis=0)
        facing = _dot(normals, rays) / np.sqrt(_dot(rays, rays))
        normals *= -np.sign(facing)[:, None]
        to_light = self._light - points
        reach = np.sqrt(_dot(to_light, to_light))
        # Shadow rays start just off the surface, and reach the lamp at t = 1.
        lit = self._scene.run(points + normals * 2e-3, to_light, query="DISTANCE") > 0.99
        direct = (_dot(normals, to_light) / reach).clip(0) * lit / (1 + 0.02 * reach**2)
        fill = 0.42 + 0.24 * np.abs(facing) + 0.05 * normals[:, 2]
        return self._colours.take(faces, axis=0) * (fill + 0.55 * direct)[:, None]


def _dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", a, b)
