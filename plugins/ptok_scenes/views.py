"""Rendered views and other work on scenes: on all cores and ranks, and kept in the cache."""

from __future__ import annotations

import io
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import astuple, dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from joblib import Parallel, delayed
from PIL import Image

import ptok
from ptok_scenes.scene import Overhead, Scene, View, Viewpoint

_WORTH_PROCESSES = 24

Work = Callable[[], Mapping[str, bytes]]
"""It pickles, and gives the cache's entries that it made."""


def cached(title: str, jobs: Sequence[tuple[Sequence[str], Work]]) -> None:
    """Run each job that has a key which is not yet cached. So an interrupted run resumes."""
    cache = ptok.Cache()

    def run(todo: list[tuple[Sequence[str], Work]]) -> None:
        cores = int(os.environ.get("OMP_NUM_THREADS", -1))  # a launcher sets each rank's share
        pool = Parallel(cores if len(todo) > _WORTH_PROCESSES else 1, return_as="generator")
        for made in ptok.track(pool(delayed(work)() for _, work in todo), title, len(todo)):
            for key, data in made.items():
                cache.write(key, data)

    ptok.fill(run, jobs, lambda job: all(key in cache for key in job[0]))


def nearness(view: View, parallel: bool = False) -> np.ndarray:
    """As the `depth` representation has it."""
    values = -view.depth if parallel else 1 / view.depth
    values = np.where(np.isfinite(values), values, values[np.isfinite(values)].min())
    return ((values - values.min()) / (np.ptp(values) or 1)).astype(np.float16)


@dataclass(frozen=True)
class Shot:
    """One view of a scene. `render` must have been given it before it is loaded."""

    scene: ptok.Lazy
    viewpoint: Viewpoint
    size: int

    @cached_property
    def key(self) -> str:
        return ptok.digest("shot", self.scene.key, astuple(self.viewpoint), self.size)

    def _read(self, name: str) -> np.ndarray:
        with np.load(ptok.Cache().path(self.key)) as file:
            return file[name]

    def picture(self, marks: partial | None = None) -> ptok.Picture:
        """`marks` draws on the image. Its arguments are plain values."""

        def load() -> Image.Image:
            image = Image.fromarray(self._read("colour"))
            return marks(image) if marks else image

        key = ptok.digest(self.key, marks.func.__name__, marks.args) if marks else self.key
        return ptok.Picture(key, (self.size, self.size), load, "a rendered view")

    def value(self, representation: str) -> ptok.Lazy:
        if representation == "depth":
            return ptok.Lazy(ptok.digest(self.key, "depth"), lambda: self._read("depth"))
        return ptok.Lazy(self.key, lambda: self._read("colour").astype(np.float32) / 255)


def _render(
    load: Callable[[], Scene], wanted: Mapping[str, tuple[Viewpoint, int]]
) -> dict[str, bytes]:
    scene, made = load(), {}
    for key, (viewpoint, size) in wanted.items():
        view, file = scene.render(viewpoint, size), io.BytesIO()
        depth = nearness(view, isinstance(viewpoint, Overhead))
        np.savez_compressed(file, colour=view.colour, depth=depth)
        made[key] = file.getvalue()
    return made


def render(shots: Iterable[Shot]) -> None:
    """A scene is built once for all its views."""
    by_scene: dict[ptok.Lazy, dict[str, Any]] = {}
    for shot in shots:
        by_scene.setdefault(shot.scene, {})[shot.key] = shot.viewpoint, shot.size
    cached("Rendering", [(list(w), partial(_render, s.load, w)) for s, w in by_scene.items()])
