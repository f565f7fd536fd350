"""Tasks on scenes. Each scene is searched for plans, which are cheap; the plans are balanced over
all scenes; and only the chosen ones are rendered."""

from __future__ import annotations

import json
from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from pydantic import Field, PositiveInt

import ptok
from ptok_scenes.imagination import ImaginationOptions, ImaginationTask
from ptok_scenes.question import Question
from ptok_scenes.scene import Camera, Scene, Viewpoint
from ptok_scenes.views import Shot, cached, render

Plan = dict[str, Any]  # JSON values

MASK = 64  # the side of the masks that visibility is measured on


class SpatialOptions(ImaginationOptions):
    size: int = Field(default=256, ge=32, le=2048)  # the side of each view
    questions_per_scene: PositiveInt = 4  # at most, on average


def camera(fields: Sequence[Any]) -> Camera:
    """From a plan."""
    return Camera(tuple(fields[0]), *fields[1:])


def _search(
    plan: Callable[..., list[Plan]], load: Callable[[], Scene], key: str, seed: str
) -> dict[str, bytes]:
    plans = plan(load(), np.random.default_rng(int(seed, 16)))
    return {key: json.dumps(plans, default=lambda array: array.tolist()).encode()}


class SpatialTask(ImaginationTask):
    options: SpatialOptions
    needs = ("scene",)

    @staticmethod
    @abstractmethod
    def plan(options: Any, scene: Scene, rng: np.random.Generator) -> list[Plan]:
        """Runs in another process."""

    @abstractmethod
    def choose(self, plans: list[Plan], most: int, rng: np.random.Generator) -> list[Plan]:
        """From shuffled plans, at most `most`, so that a question's words do not give it away."""

    @abstractmethod
    def question(self, plan: Plan, shoot: Callable[[Viewpoint], Shot]) -> Question: ...

    def questions(self, records: Sequence[ptok.Record], rng: np.random.Generator) -> list[Question]:
        options, scenes = self.options, [record.values["scene"] for record in records]
        own = {
            k: v
            for k, v in self.spec().items()
            if k not in {*ImaginationOptions.model_fields, "size"}
        }
        # The seeds leave the code out, so that an edit to a comment changes no question.
        seeds = [ptok.digest(own, record.id) for record in records]
        keys = [
            ptok.digest("plans", self.revision, seed, scene.key)
            for seed, scene in zip(seeds, scenes, strict=True)
        ]
        search = partial(_search, partial(self.plan, options))
        jobs = zip(keys, seeds, scenes, strict=True)
        cached(
            "Searching scenes",
            [([key], partial(search, s.load, key, seed)) for key, seed, s in jobs],
        )
        plans = [
            plan | {"id": f"{record.id}/{number}", "scene": scene}
            for record, scene, key in zip(records, scenes, keys, strict=True)
            for number, plan in enumerate(ptok.read_json(ptok.Cache().path(key)))
        ]
        shuffled, shots = [plans[index] for index in rng.permutation(len(plans))], []

        def shoot(scene: ptok.Lazy, viewpoint: Viewpoint) -> Shot:
            shots.append(Shot(scene, viewpoint, options.size))
            return shots[-1]

        chosen = self.choose(shuffled, options.questions_per_scene * len(records), rng)
        made = [self.question(plan, partial(shoot, plan.pop("scene"))) for plan in chosen]
        render(shots)
        return made
