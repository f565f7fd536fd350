"""The `rooms` source: one rendered view of each seeded room, with exact labels."""

from __future__ import annotations

import io
import os
from functools import partial
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed
from PIL import Image
from pydantic import Field, NonNegativeInt, PositiveInt

import ptok
from ptok_scenes.furniture import BUILDERS
from ptok_scenes.room import Room

_DRAWN_BY = ("shapes.py", "furniture.py", "render.py", "room.py", "source.py")
_WORTH_PROCESSES = 50


class RoomsOptions(ptok.SourceOptions):
    limit: PositiveInt = 1000
    seed: NonNegativeInt = 0
    size: int = Field(default=336, ge=32, le=2048)


class Rooms(ptok.Source):
    options: RoomsOptions
    gives = ("depth", "instances", "objects")

    def records(self) -> list[ptok.Record]:
        cache, seed, size = ptok.Cache(), self.options.seed, self.options.size
        code = ptok.digest([Path(__file__).with_name(name).read_bytes() for name in _DRAWN_BY])
        keys = [ptok.digest("room", code, seed, i, size) for i in range(self.options.limit)]

        def render(missing: list[int]) -> None:
            jobs = int(os.environ.get("OMP_NUM_THREADS", -1))  # a launcher sets each rank's share
            pool = Parallel(jobs if len(missing) > _WORTH_PROCESSES else 1, return_as="generator")
            files = pool(delayed(_render)((seed, i), size) for i in missing)
            for i, data in zip(missing, ptok.track(files, "Rooms", len(missing)), strict=True):
                cache.write(keys[i], data)

        ptok.fill(render, range(len(keys)), lambda i: keys[i] in cache)
        return [_record(f"room-{seed}-{i}", cache.path(key), size) for i, key in enumerate(keys)]


def _render(seed: tuple[int, int], size: int) -> bytes:
    room = Room(seed)
    view = room.render(room.camera, size)
    seen = [i for i in np.unique(view.instances) if i >= 0]
    boxes = []
    for i in seen:
        rows, columns = np.nonzero(view.instances == i)
        boxes.append([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])
    nearness = 1 / view.depth
    depth = ((nearness - nearness.min()) / np.ptp(nearness)).astype(np.float16)
    file = io.BytesIO()
    np.savez_compressed(
        file,
        colour=view.colour,
        depth=depth,
        instances=view.instances.astype(np.int8),
        boxes=np.array(boxes).reshape(-1, 4) / size,
        categories=np.array([room.items[i].category for i in seen], str),
        key=ptok.digest(view.colour, depth),
    )
    return file.getvalue()


def _read(path: Path, name: str) -> np.ndarray:
    with np.load(path) as file:
        return file[name]


def _objects(path: Path) -> dict[str, np.ndarray]:
    boxes, categories = _read(path, "boxes"), _read(path, "categories")
    return {name: boxes[categories == name] for name in BUILDERS}


def _record(name: str, path: Path, size: int) -> ptok.Record:
    key = str(_read(path, "key"))
    picture = ptok.Picture(key, (size, size), lambda: Image.fromarray(_read(path, "colour")), name)
    values = {
        "depth": ptok.Lazy(ptok.digest(key, "depth"), partial(_read, path, "depth")),
        "instances": ptok.Lazy(ptok.digest(key, "instances"), partial(_read, path, "instances")),
        "objects": ptok.Lazy(ptok.digest(key, "objects"), partial(_objects, path)),
    }
    return ptok.Record(name, picture, values)
