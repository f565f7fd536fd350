"""`path-tracing`: on a walk across a map, what do you see to one side at the midpoint?"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import astuple
from functools import partial
from itertools import product
from typing import Literal

import numpy as np
from pydantic import Field, PositiveFloat

import ptok
from ptok_scenes import drawing
from ptok_scenes.question import Question, lettered
from ptok_scenes.scene import Camera, Overhead, Scene, Viewpoint, coverage, floor_grid, whole_floor
from ptok_scenes.spatial import MASK, Plan, SpatialOptions, SpatialTask, camera
from ptok_scenes.views import Shot

_Variant = Literal[
    "Path", "PathArr", "EgoDir", "PathArrEgo", "Mid", "MidEgo", "Dollhouse", "DollhouseEgo"
]
_BINS = ((1, 2), (2, 4), (4, np.inf))  # metres
_CLEAR = 0.3  # metres from the path's line, for an object to be on one side of it
_TILT = 0.5
_PROMPTS = (
    "You walk from 1 to 2, through M1. Which object can you see on your {} side at M1?",
    "Going from 1 to 2, you pass M1. What is on your {} there?",
    "Follow the path from 1 to 2, and stop at M1. Which of these is to your {}?",
)


class PathTracingOptions(SpatialOptions):
    # the paper's inputs, taken in turn
    variants: list[_Variant] = Field(default=["Path", "PathArr", "EgoDir"], min_length=1)
    min_coverage: PositiveFloat = 0.0015  # of the side view, by the object asked about


def _paths(scene: Scene, rng: np.random.Generator) -> list[tuple[int, np.ndarray]]:
    """Straight walks between points of a grid, from each distance bin in turn."""
    points = floor_grid(scene, 0.5)
    if len(points) < 2:
        return []
    ends = points[rng.integers(len(points), size=(1500, 2))]  # [N, 2, xy]
    steps = np.linspace(0, 1, 24)[:, None]
    ends = ends[scene.walkable(ends[:, :1] * (1 - steps) + ends[:, 1:] * steps).all(1)]
    ends = ends[np.sort(np.unique(ends, axis=0, return_index=True)[1])]
    lengths = np.linalg.norm(ends[:, 1] - ends[:, 0], axis=1)
    by_bin = [
        [(n, e) for e in ends[(low <= lengths) & (lengths < high)]]
        for n, (low, high) in enumerate(_BINS)
    ]
    return ptok.in_turn(by_bin[::-1])


def _plan(
    options: PathTracingOptions, scene: Scene, ends: np.ndarray, rng: np.random.Generator
) -> Plan | None:
    sign, middle = int(rng.choice([1, -1])), ends.mean(0)  # 1 is left
    ahead = (ends[1] - ends[0]) / np.linalg.norm(ends[1] - ends[0])
    names = np.array([thing.category for thing in scene.things])
    offsets = np.array([thing.centre[:2] - middle for thing in scene.things]).reshape(-1, 2)
    aside = sign * offsets @ (-ahead[1], ahead[0])
    opposite = sorted({n for n in names if (aside[names == n] < -_CLEAR).all()})
    beside = aside > np.maximum(_CLEAR, np.abs(offsets @ ahead) / 2)  # not far ahead or behind
    if not opposite or not beside.any():
        return None

    height, fov = rng.choice(np.linspace(1.4, 1.8, 7)), np.radians(rng.uniform(75, 120))
    heading, pitch = np.arctan2(ahead[1], ahead[0]), np.radians(rng.uniform(-5, 5))
    spots = middle + np.linspace(-0.3, 0.3, 7)[:, None] * ahead
    turns, pitches = np.radians(np.linspace(45, 90, 7)), np.radians([0, -10, -20])
    sweep = [
        Camera((*s, height), heading + sign * t, p, fov)
        for s, t, p in product(spots, turns, pitches)
    ]
    # The sweep is ranked on small masks, and only its winners are measured.
    rough, answers = coverage(scene, scene.masks(sweep, MASK // 2)), {}
    for name in sorted(set(names[beside])):
        own = (names == name) & beside
        best = sweep[int(rough[:, own].sum(1).argmax())]
        (seen,) = coverage(scene, scene.masks([best], 2 * MASK))
        if seen[own].max() >= options.min_coverage and (
            unseen := [n for n in opposite if not seen[names == n].any()]
        ):
            answers[name] = {"view": astuple(best), "opposite": unseen}
    walk = [astuple(Camera((*end, height), heading, pitch, fov)) for end in ends]
    facts = {
        "side": "left" if sign > 0 else "right",
        "ends": ends,
        "walk": walk,
        "answers": answers,
    }
    return (
        facts | {"present": sorted(set(names)), "map": astuple(whole_floor(scene))}
        if answers
        else None
    )


def _compass(direction: np.ndarray) -> str:
    names = "right, upper right, top, upper left, left, lower left, bottom, lower right"
    return names.split(", ")[round(np.arctan2(direction[1], direction[0]) / (np.pi / 4)) % 8]


class PathTracing(SpatialTask):
    options: PathTracingOptions
    draw = staticmethod(drawing.route)

    @staticmethod
    def plan(options: PathTracingOptions, scene: Scene, rng: np.random.Generator) -> list[Plan]:
        plans: list[Plan] = []
        for distance, ends in _paths(scene, rng)[: 12 * options.questions_per_scene]:
            if len(plans) < options.questions_per_scene and (
                plan := _plan(options, scene, ends, rng)
            ):
                plans.append(plan | {"bin": distance})
        return plans

    def choose(self, plans: list[Plan], most: int, rng: np.random.Generator) -> list[Plan]:
        """Each category is a distractor about three times as often as it is the answer."""
        pool = sorted({name for plan in plans for name in plan["answers"]})
        made: list[Plan] = []
        excess: Counter[str] = Counter()
        for plan in ptok.in_turn(ptok.groups(plans, lambda plan: plan["bin"]).values()):
            right = min(rng.permutation(list(plan["answers"])).tolist(), key=excess.__getitem__)
            # From the opposite side first, and then what the scene does not hold at all.
            kinds = (
                plan["answers"][right]["opposite"],
                [n for n in pool if n not in plan["present"]],
            )
            ranked = [sorted(rng.permutation(k).tolist(), key=lambda n: -excess[n]) for k in kinds]
            rest = sorted([*ranked[0][1:], *ranked[1]], key=lambda name: -excess[name])
            if len(wrong := [ranked[0][0], *rest][:3]) == 3:
                excess[right] += 3
                excess.subtract(wrong)
                variant = self.options.variants[
                    len(made) // len(_BINS) % len(self.options.variants)
                ]
                prompt = int(rng.integers(len(_PROMPTS)))
                made.append(
                    plan | {"right": right, "wrong": wrong, "variant": variant, "prompt": prompt}
                )
        return made[:most]

    def question(self, plan: Plan, shoot: Callable[[Viewpoint], Shot]) -> Question:
        variant, side, right, ends = (
            plan["variant"],
            plan["side"],
            plan["right"],
            np.array(plan["ends"]),
        )
        above = Overhead(tuple(plan["map"][0]), plan["map"][1], _TILT * ("Dollhouse" in variant))
        places = above.project([(*point, 0) for point in (ends[0], ends.mean(0), ends[1])]).tolist()
        style = "arrow" if "Arr" in variant else "points" if "Mid" in variant else "line"
        prompt = [shoot(above).picture(partial(drawing.route, places, style))]
        text = "The first image shows the room from above. "
        if "Ego" in variant:
            prompt += [shoot(camera(fields)).picture() for fields in plan["walk"]]
            text += "The next two look ahead from 1 and from 2. "
        lines, choices, letter = lettered(plan["id"], right, plan["wrong"])
        ahead, view = ends[1] - ends[0], shoot(camera(plan["answers"][right]["view"]))
        outward = np.array([-ahead[1], ahead[0]]) * (1 if side == "left" else -1)
        other = [name for name in plan["wrong"] if name in plan["present"]]
        return Question(
            plan["id"],
            (*prompt, text + _PROMPTS[plan["prompt"]].format(side) + lines),
            letter,
            choices,
            variant,
            view.value,
            view.picture(),
            f"At M1, looking to my {side}, I see:",
            f"The path heads toward the {_compass(ahead)} of the map, so my {side} is toward its "
            f"{_compass(outward)}. A {right} stands on that side of M1. On the other side: "
            f"{', '.join(other)}.",
            (right,),
            tuple(plan["wrong"]),
            plan,
        )
