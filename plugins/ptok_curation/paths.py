"""Path-tracing questions on real top-down pictures, proposed and checked by a model (IPT 8.1.2)."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from PIL import Image
from pydantic import BaseModel, ConfigDict, ValidationError

import ptok
from ptok_curation.model import LanguageModel

ReplyT = TypeVar("ReplyT", bound=BaseModel)
_Point = tuple[float, float]

_SHORTEST = 0.3  # of the picture's shorter side
_DARK, _MOST_DARK = 30, 0.2  # a grey level, and the share of a path that may be below it
_PROPOSE = (
    "This is a floor of a building, seen from above. Propose {count} straight walks over open "
    "floor, each with a start, a middle and an end. A point is [x, y], as shares of the width and "
    "the height from the top left. "
    'Reply with JSON: {"paths": [{"start": , "middle": , "end": }]}'
)
_DESCRIBE = (
    "The line is a walk from 1 to 2 through M1. If M1 is not on open floor, give a better place on "
    "the line, as [x, y] in shares of the picture; otherwise null. Name two to five objects on the "
    'walker\'s left at M1, and on the right. Reply with JSON: {"middle": , "left": [], "right": []}'
)
_POOL = "sofa,bed,desk,dining table,bookcase,fridge,bathtub,toilet,piano,stove,wardrobe,television"


class _Reply(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)


class _Path(_Reply):
    start: _Point
    middle: _Point
    end: _Point


class _Proposal(_Reply):
    paths: list[_Path]


class _Sides(_Reply):
    middle: _Point | None = None
    left: list[str]
    right: list[str]


def _asked(model: LanguageModel, prompt: list[Any], kind: type[ReplyT]) -> ReplyT | None:
    for attempt in range(3):
        found = re.search(r"(?s)\{.*\}", model.reply(prompt, attempt))
        try:
            return kind.model_validate_json(found[0] if found else "")
        except ValidationError:
            continue
    return None


def straightened(points: np.ndarray, image: Image.Image) -> np.ndarray | str:
    """[(start, middle, end), xy] in shares, with the middle on the line; or why the path fails."""
    size = np.array(image.size)
    start, middle, end = points.clip(0, 1) * size
    if (length := np.linalg.norm(end - start)) < _SHORTEST * size.min():
        return "too_short"
    x, y = np.linspace(start, end, 100).astype(int).clip(0, size - 1).T
    if (np.asarray(image.convert("L"))[y, x] < _DARK).mean() > _MOST_DARK:
        return "off_the_floor"
    along = np.clip((middle - start) @ (end - start) / length**2, 0.2, 0.8)
    return np.array([start, start + along * (end - start), end]) / size


def _drawn(picture: ptok.Picture, points: np.ndarray, style: str = "line") -> ptok.Picture:
    task = ptok.plugins().find("task", "path-tracing").load()  # so that the marks look the same
    key = ptok.digest("route", picture.key, points, style)
    return ptok.Picture(
        key, picture.size, lambda: task.draw(points.tolist(), style, picture.load())
    )


def _checked(model: LanguageModel, picture: ptok.Picture, path: _Path) -> dict[str, Any] | str:
    image = picture.load()
    if isinstance(
        points := straightened(np.array([path.start, path.middle, path.end]), image), str
    ):
        return points
    if (sides := _asked(model, [_drawn(picture, points), _DESCRIBE], _Sides)) is None:
        return "unreadable"
    if sides.middle:
        points = np.array(straightened(np.array([points[0], sides.middle, points[2]]), image))
    drawn = _drawn(picture, points)
    if not model.agrees([drawn, "Are 1, M1 and 2 all on walkable floor?"]):
        return "off_the_floor"
    named = {
        side: {name.strip().lower() for name in getattr(sides, side)} for side in ("left", "right")
    }
    both = named["left"] & named["right"]
    kept = {
        side: [
            name
            for name in sorted(names - both)
            if model.agrees([drawn, f"Is a {name} visible in this picture?"])
            and model.agrees([drawn, f"Walking from 1 to 2, is the {name} on your {side} at M1?"])
        ]
        for side, names in named.items()
    }
    if min(map(len, kept.values())) < 2:
        return "too_few_objects"
    return {"points": points, "named": named["left"] | named["right"], **kept}


def _annotate(
    model: LanguageModel, count: int, picture: ptok.Picture
) -> list[dict[str, Any] | str]:
    proposal = _asked(model, [picture, ptok.filled(_PROPOSE, count=count)], _Proposal)
    return (
        [_checked(model, picture, path) for path in proposal.paths[:count]]
        if proposal
        else ["unreadable"]
    )


def _questions(
    picture: ptok.Picture, path: dict[str, Any], name: str, out: Path
) -> Iterator[dict[str, Any]]:
    """Forward and back, left and right, with and without the arrow."""
    pool = [each for each in _POOL.split(",") if each not in path["named"]]
    for back, (split, style) in product((0, 1), (("Real", "line"), ("Real+Arr", "arrow"))):
        file = f"images/{name}-{back}-{style}.png"
        _drawn(picture, path["points"][:: -1 if back else 1], style).load().save(out / file)
        for side, other in (("left", "right"), ("right", "left")):
            rng = np.random.default_rng(int(ptok.digest(picture.key, file, side), 16))
            own, opposite = (path[other], path[side]) if back else (path[side], path[other])
            right = str(rng.choice(own))
            wrong = [*rng.permutation(opposite).tolist(), *rng.permutation(pool).tolist()][:3]
            choices = rng.permutation([right, *wrong]).tolist()
            question = f"You walk from 1 to 2, through M1. Which object is on your {side} at M1?"
            truth = {"choices": choices, "answer": "ABCD"[choices.index(right)], "split": split}
            yield {"images": [file], "question": question, **truth, "scene": picture.key}


def curate(
    pictures: Path, out: Path, model: str | Mapping[str, Any], count: int = 3
) -> dict[str, Any]:
    """`count` paths are proposed on each picture. Gives the outcomes' counts."""
    ptok.require_empty(out)
    judge: LanguageModel = ptok.create("language-model", ptok.read_section(model))
    records = ptok.create("source", {"type": "images", "images": pictures}).records()
    found = judge.map(
        partial(_annotate, judge, count), [r.picture for r in records], "Proposing paths"
    )
    with ptok.atomic(out) as folder:
        (folder / "images").mkdir(parents=True)
        rows = [
            row
            for n, (record, paths) in enumerate(zip(records, found, strict=True))
            for m, path in enumerate(paths)
            if not isinstance(path, str)
            for row in _questions(record.picture, path, f"{n}-{m}", folder)
        ]
        ptok.write_text(folder / "questions.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
    outcomes = Counter(
        path if isinstance(path, str) else "kept" for paths in found for path in paths
    )
    return {"folder": str(out), "questions": len(rows), **outcomes}
