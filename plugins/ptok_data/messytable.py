"""`messytable`: multiview counting on real tables, made as in IPT's section 8.3.2."""

from __future__ import annotations

from collections import Counter
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

import ptok
from ptok_data.imagined import record

_PROMPTS = (
    "How many of this item are in the scene: {}?",
    "These views show one table. Count this item on it: {}.",
    "Across all the views, what is the number of this item: {}?",
)
_PLURAL_SHARE = 0.9


class _Instance(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    subcls: str
    pos: tuple[float, float, float, float]


class _Camera(BaseModel):
    pathname: str
    instances: dict[str, _Instance]


class _Scene(BaseModel):
    cameras: dict[str, _Camera]


class _Labels(BaseModel):
    scenes: dict[str, _Scene]


class MessyTableOptions(ptok.SourceOptions):
    annotations: ptok.ConfigPath  # MessyTable's labels
    images: ptok.ConfigPath  # its pictures' folder
    names: ptok.ConfigPath  # JSON from each subclass's number to its name, which the labels lack
    top_camera: str = "1"  # the one whose view is imagined
    views: int = Field(default=4, ge=1, le=8)  # the fewest input views


def _cropped(picture: ptok.Picture, camera: _Camera) -> ptok.Picture:
    """To the union of its boxes."""
    if not camera.instances:
        return picture
    boxes = np.array([each.pos for each in camera.instances.values()])
    low = boxes[:, :2].min(0).clip(0, np.subtract(picture.size, 1)).astype(int)
    high = np.ceil(boxes[:, 2:].max(0)).clip(low + 1, picture.size).astype(int)
    (left, top), (right, bottom) = low.tolist(), high.tolist()
    key, size = ptok.digest(picture.key, low, high), (right - left, bottom - top)
    return ptok.Picture(
        key, size, lambda: picture.load().crop((left, top, right, bottom)), picture.name
    )


def _views(
    around: dict[str, _Camera], kind: str, count: int, rng: np.random.Generator
) -> list[str]:
    """Views without the item come first, so that no one view settles it. But every instance is in
    some view, or the question could not be answered."""
    shows = {
        n: {i for i, each in c.instances.items() if each.subcls == kind} for n, c in around.items()
    }
    order, chosen = rng.permutation(sorted(around)).tolist(), []
    missing = set().union(*shows.values())
    while missing:
        chosen.append(max(order, key=lambda name: len(shows[name] & missing)))
        missing -= shows[chosen[-1]]

    def appeal(name: str) -> tuple[bool, int]:
        places = [sorted(around).index(each) for each in (name, *chosen)]
        gaps = [min(abs(places[0] - p), len(around) - abs(places[0] - p)) for p in places[1:]]
        return not shows[name], min(gaps, default=0)

    while len(chosen) < min(count, len(around)):
        chosen.append(max((name for name in order if name not in chosen), key=appeal))
    return sorted(chosen)


class MessyTable(ptok.Source):
    options: MessyTableOptions
    gives = ("questions",)

    def records(self) -> list[ptok.Record]:
        options = self.options
        labels = ptok.parse_row(
            _Labels, ptok.read_json(options.annotations), str(options.annotations)
        )
        if not isinstance(names := ptok.read_json(options.names), dict):
            raise ptok.InputError(f"{options.names} must map each subclass's number to its name.")
        scenes = ptok.track(
            self.sample(list(labels.scenes.items()), options.limit), "Reading scenes"
        )
        made = ptok.try_each(lambda each: self._question(each[0], each[1], names), scenes)
        if skipped := made.count(None):
            ptok.note(f"{skipped} scenes have no kind of item that the side views show in full.")
        return [record(fields) for fields in made if fields]

    def _question(self, name: str, scene: _Scene, names: dict[str, Any]) -> dict[str, Any] | None:
        options, around = self.options, dict(scene.cameras)
        if (top := around.pop(options.top_camera, None)) is None:
            raise ptok.InputError(
                f"{options.annotations}: {name} has no camera {options.top_camera}."
            )
        kinds = {i: each.subcls for c in scene.cameras.values() for i, each in c.instances.items()}
        from_above_only = {
            kinds[i] for i in kinds if not any(i in c.instances for c in around.values())
        }
        counts = Counter(kind for kind in kinds.values() if kind not in from_above_only)
        rng = np.random.default_rng(int(ptok.digest(name), 16))
        several, single = (
            [k for k in sorted(counts) if (counts[k] > 1) == many] for many in (True, False)
        )
        if not (
            bucket := several
            if several and (not single or rng.random() < _PLURAL_SHARE)
            else single
        ):
            return None
        if (kind := str(rng.choice(bucket))) not in names:
            raise ptok.InputError(f"{options.names} has no name for the subclass {kind}.")
        cameras = [around[each] for each in _views(around, kind, options.views, rng)]
        inputs = [_cropped(ptok.Picture.of(options.images / c.pathname), c) for c in cameras]
        text = _PROMPTS[rng.integers(len(_PROMPTS))].format(names[kind])
        view, lead = (
            ptok.Picture.of(options.images / top.pathname),
            "From above, the table looks like:",
        )
        return {
            "id": name,
            "prompt": (*inputs, text),
            "answer": str(counts[kind]),
            "view": view,
            "lead": lead,
        }
