"""A ray tracer on embree: colour with shading and shadows, exact depth and instance masks."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from embreex import mesh_construction, rtcore_scene

from ptok_scenes.scene import Camera, Overhead, View, Viewpoint
from ptok_scenes.shapes import Shape, Vector, join


class Tracer:
    """Renders a background and a list of objects, lit by one lamp."""

    def __init__(
        self,
        background: Shape,
        objects: Sequence[Shape],
        light: Vector,
        inside: np.ndarray | None = None,
    ) -> None:
        """Views from above start where they enter the box `inside`, [(low, high), xyz]."""
        self._inside = inside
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

    def _rays(self, viewpoint: Viewpoint, size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Origins, directions, and the depth that each ray has at its origin."""
        if isinstance(viewpoint, Camera):
            rays = viewpoint.rays(size)
            origins = np.tile(np.array(viewpoint.position, np.float32), (len(rays), 1))
            return origins, rays, np.zeros(len(rays), np.float32)
        return self._from_above(viewpoint, size)

    def _from_above(self, above: Overhead, size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        assert self._inside is not None
        (right, down, forward), (low, high) = above.axes, self._inside
        steps = ((np.arange(size) + 0.5) / size - 0.5) * above.side
        plane = (*above.centre, 0) + steps[None, :, None] * right + steps[:, None, None] * down
        plane = plane.reshape(-1, 3)
        # Past the ceiling, and in a dollhouse past the near wall.
        entry = (high[2] - plane[:, 2]) / forward[2]
        if above.tilt:
            entry = np.maximum(entry, (low[1] - plane[:, 1]) / forward[1])
        origins = plane + entry[:, None] * forward
        outside = ((origins < low - 1e-3) | (origins > high + 1e-3)).any(1)
        origins[outside] = (0, 0, low[2] - 1)  # from there they meet nothing
        rays = np.tile(forward, (len(plane), 1))
        return origins.astype(np.float32), rays.astype(np.float32), entry.astype(np.float32)

    def instances(self, viewpoint: Viewpoint, size: int) -> np.ndarray:
        """The masks alone, which cost a fraction of a full view."""
        faces = self._scene.run(*self._rays(viewpoint, size)[:2])
        return np.where(faces < 0, -1, self._owners[faces]).reshape(size, size)

    def render(self, viewpoint: Viewpoint, size: int) -> View:
        origins, rays, start = self._rays(viewpoint, size)
        hits = self._scene.run(origins, rays, output=1)
        faces, missed = hits["primID"], hits["primID"] < 0
        depth = np.where(missed, 0, hits["tfar"])
        colour = self._shade(faces, origins + rays * depth[:, None], rays)
        colour[missed], depth[missed] = 0, np.inf
        return View(
            (colour.clip(0, 1) * 255).astype(np.uint8).reshape(size, size, 3),
            (start + depth).reshape(size, size),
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
