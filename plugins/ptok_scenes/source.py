"""The `rooms` source: one rendered view of each seeded room, with exact labels."""

from __future__ import annotations

import io
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from pydantic import Field, NonNegativeInt, PositiveInt

import ptok
from ptok_scenes.views import cached, nearness

_DRAWN_BY = ("shapes.py", "furniture.py", "scene.py", "render.py", "room.py", "source.py")


class RoomsOptions(ptok.SourceOptions):
    limit: PositiveInt = 1000  # rooms
    seed: NonNegativeInt = 0  # other seeds give other rooms
    size: int = Field(default=336, ge=32, le=2048)  # the side of each picture


class Rooms(ptok.Source):
    options: RoomsOptions
    gives = ("depth", "instances", "objects", "scene")

    def records(self) -> list[ptok.Record]:
        cache, seed, size = ptok.Cache(), self.options.seed, self.options.size
        code = ptok.digest([Path(__file__).with_name(name).read_bytes() for name in _DRAWN_BY])
        keys = [ptok.digest("room", code, seed, i, size) for i in range(self.options.limit)]
        seeds = [(seed, number) for number in range(len(keys))]
        pairs = list(zip(keys, seeds, strict=True))
        cached("Rooms", [([key], partial(_render, key, each, size)) for key, each in pairs])
        records = [
            _record("room-{}-{}".format(*each), cache.path(key), size) for key, each in pairs
        ]
        for record, each in zip(records, seeds, strict=True):
            record.values["scene"] = ptok.Lazy(
                ptok.digest("scene", code, each), partial(_room, each)
            )
        return records


def _room(seed: tuple[int, int]) -> Any:
    from ptok_scenes.room import Room  # slow to import, and not needed once the views are cached

    return Room(seed)


def _render(key: str, seed: tuple[int, int], size: int) -> dict[str, bytes]:
    from ptok_scenes.furniture import BUILDERS

    room = _room(seed)
    view = room.render(room.camera, size)
    seen = [i for i in np.unique(view.instances) if i >= 0]
    boxes = []
    for i in seen:
        rows, columns = np.nonzero(view.instances == i)
        boxes.append([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])
    depth, file = nearness(view), io.BytesIO()
    np.savez_compressed(
        file,
        colour=view.colour,
        depth=depth,
        instances=view.instances.astype(np.int8),
        boxes=np.array(boxes).reshape(-1, 4) / size,
        categories=np.array([room.items[i].category for i in seen], str),
        kinds=np.array(list(BUILDERS)),
        key=ptok.digest(view.colour, depth),
    )
    return {key: file.getvalue()}


def _read(path: Path, name: str) -> np.ndarray:
    with np.load(path) as file:
        return file[name]


def _objects(path: Path) -> dict[str, np.ndarray]:
    with np.load(path) as file:
        boxes, categories = file["boxes"], file["categories"]
        return {name: boxes[categories == name] for name in file["kinds"].tolist()}


def _record(name: str, path: Path, size: int) -> ptok.Record:
    key = str(_read(path, "key"))
    picture = ptok.Picture(key, (size, size), lambda: Image.fromarray(_read(path, "colour")), name)
    values = {
        "depth": ptok.Lazy(ptok.digest(key, "depth"), partial(_read, path, "depth")),
        "instances": ptok.Lazy(ptok.digest(key, "instances"), partial(_read, path, "instances")),
        "objects": ptok.Lazy(ptok.digest(key, "objects"), partial(_objects, path)),
    }
    return ptok.Record(name, picture, values)
