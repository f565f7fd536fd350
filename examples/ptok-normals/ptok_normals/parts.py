"""The representation, its token type, labels for rendered rooms, and a task."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image
from pydantic import PositiveInt

import ptok

_WAYS = {"right": (1, 0, 0), "left": (-1, 0, 0), "up": (0, 1, 0), "down": (0, -1, 0)}
_WAYS["forward"] = (0, 0, 1)


class Normals(ptok.Grid):
    """[H, W, (right, up, toward the camera)] unit vectors. Pictures hold (n + 1) / 2 as RGB."""

    channels = 3
    limits = (-1, 1)

    def read(self, path: Path) -> np.ndarray:
        """Data sets mark holes in black or grey, and neither is a unit vector."""
        vectors = super().read(path)
        valid = np.abs(np.linalg.norm(vectors, axis=-1, keepdims=True) - 1) < 0.2
        if not valid.any():
            raise ptok.InputError(f"{path} holds no unit vectors, so it is not a normal map.")
        return self.clean(np.where(valid, vectors, np.nan))

    def clean(self, value: np.ndarray) -> np.ndarray:
        return value / np.linalg.norm(value, axis=-1, keepdims=True).clip(1e-6)

    def turn(self, value: np.ndarray, turn: Image.Transpose) -> np.ndarray:
        moved, down = super().turn(value, turn), (1, -1)  # a picture's y points down
        moved[..., :2] = ptok.turn_vectors(moved[..., :2] * down, turn) * down
        return moved

    def metrics(
        self, values: Sequence[np.ndarray | None], truths: Sequence[np.ndarray]
    ) -> dict[str, float]:
        pairs = [(v, t) for v, t in zip(values, truths, strict=True) if v is not None]
        cosines = np.array([(self.resized(v) * self.resized(t)).sum(-1) for v, t in pairs])
        angles = np.degrees(np.arccos(cosines[np.isfinite(cosines)].clip(-1, 1)))
        return {"degrees": float(angles.mean())} if len(angles) else {}


class NormalTokens(ptok.GridToken):
    representation = "normals"
    default_prefix = "NORMAL"


class RoomNormalsOptions(ptok.Options):
    size: PositiveInt = 128  # the side of each map


class RoomNormals(ptok.Specialist):
    options: RoomNormalsOptions
    gives = "normals"
    has_weights = False

    def key(self, record: ptok.Record) -> str:
        if "scene" not in record.values:
            raise ptok.InputError("room-normals labels only the source `rooms`. Take it out.")
        return ptok.digest(record.values["scene"].key, self.options.size)

    def label(self, records: Sequence[ptok.Record]) -> list[np.ndarray]:
        maps, size = [], self.options.size
        for room in (record.values["scene"].load() for record in records):
            rays = (room.camera.rays(size) @ room.camera.axes.T).reshape(size, size, 3)
            points = rays * room.render(room.camera, size).depth[..., None]  # right, down, forward
            down, across = np.gradient(points, axis=(0, 1))
            normals = np.cross(across, down) * (-1, 1, 1)
            maps.append((normals / np.linalg.norm(normals, axis=-1)[..., None]).astype(np.float16))
        return maps


def _way(normals: np.ndarray, x: int, y: int) -> str | None:
    """`x` and `y` are percentages of the width and the height."""
    normal = normals[y * normals.shape[0] // 100, x * normals.shape[1] // 100]
    return None if np.isnan(normal).any() else max(_WAYS, key=lambda way: normal @ _WAYS[way])


class Facing(ptok.CurriculumTask):
    representations = needs = ("normals",)

    def examples(
        self, records: Sequence[ptok.Record], rng: np.random.Generator, training: bool
    ) -> Iterator[ptok.Example]:
        for record in records:
            span, name = ptok.Span(self.token, record.values["normals"]), record.id
            yield ptok.Example(name, "atomic", (record.picture, "Estimate the normals."), (span,))
            normals = span.value.load()
            # One place for each way that some surface faces, so that walls do not take over.
            places = {_way(normals, x, y): (x, y) for x, y in rng.integers(5, 95, (30, 2)).tolist()}
            for way, (x, y) in places.items():
                text = f"Which way does the surface at ({x}%,{y}%) face: {', '.join(_WAYS)}?"
                responses = {"cot": (span, f" Answer: {way}"), "direct": (way,)} if way else {}
                for mode, response in responses.items():
                    prompt = (record.picture, text)
                    yield ptok.Example(f"{name}/{way}", mode, prompt, response, way, facts=(x, y))

    def answer_from(self, example: ptok.Example, value: np.ndarray) -> str | None:
        return _way(value, *example.facts)
