"""`multiview-counting`: how many objects do four views show in all, each counted once?"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import astuple
from typing import Literal

import inflection
import numpy as np
from pydantic import Field, PositiveFloat

import ptok
from ptok_scenes.question import Question, lettered
from ptok_scenes.scene import Camera, Overhead, Scene, Viewpoint, coverage, floor_grid
from ptok_scenes.spatial import MASK, Plan, SpatialOptions, SpatialTask, camera
from ptok_scenes.views import Shot

_Path = Literal["rotation", "multi-camera"]
_PADDING = {"rotation": 5, "multi-camera": 4}  # metres of map around the path
_HEIGHT, _PITCH, _FOV = 1.5, -0.35, np.pi / 2
_CORNERS = np.array([(1, 1), (-1, 1), (-1, -1), (1, -1)])
_PROMPTS = (
    "How many {} are in this area?",
    "These views show one place. How many {} does it hold?",
    "Count the {} in the area that the views cover.",
)
_INTRODUCTIONS = {
    "rotation": "The four views turn on one spot. ",
    "multi-camera": "The four views are from the corners of a square. ",
}


class MultiviewOptions(SpatialOptions):
    # how the four cameras are placed
    paths: list[_Path] = Field(default=["rotation", "multi-camera"], min_length=1)
    min_coverage: PositiveFloat = 0.001  # of a frame, and of the map
    # `blind` ones say nothing of the answer; the paper's are 1 or 2 away
    distractors: Literal["blind", "paper"] = "blind"


def _rig(scene: Scene, path: str, rng: np.random.Generator) -> list[Camera]:
    floor, yaw = floor_grid(scene, 0.25), rng.integers(4) * np.pi / 2
    if not len(floor):
        return []
    if path == "rotation":
        drawn = floor[
            rng.integers(len(floor), size=4)
        ]  # the most central: by a wall, views are blank
        spot = drawn[np.abs(drawn - scene.extent.mean(0)).max(1).argmin()]
        return [Camera((*spot, _HEIGHT), yaw - n * np.pi / 2, _PITCH, _FOV) for n in range(4)]
    centres = rng.uniform(scene.extent[0], scene.extent[1], (200, 1, 2))
    squares = centres + rng.uniform(0.8, 2, (200, 1, 1)) * _CORNERS
    for corners in squares[scene.walkable(squares).all(1)][:1]:  # each looks across the square
        return [
            Camera((*c, _HEIGHT), np.arctan2(-y, -x), _PITCH, _FOV)
            for c, (x, y) in zip(corners, _CORNERS, strict=True)
        ]
    return []


def _map(scene: Scene, cameras: list[Camera], padding: float) -> Overhead:
    spots = np.array([each.position[:2] for each in cameras])
    low, high = np.array([spots.min(0) - padding, spots.max(0) + padding]).clip(*scene.extent)
    return Overhead(tuple((low + high) / 2), (high - low).max())


def _sets(plans: list[Plan]) -> Iterator[list[Plan]]:
    """Four plans whose counts run on, to share the same four options. The highest come first,
    as they are the rarest."""
    by_count = ptok.groups(plans, lambda plan: plan["count"])
    for low in range(max(by_count, default=0) - 3, 0, -1):
        counts = list(range(low, low + 4))
        while all(by_count.get(count) for count in counts):
            yield [by_count[count].pop() | {"options": counts} for count in counts]


def _near(count: int, rng: np.random.Generator) -> list[int]:
    """The paper's options: the count, and three that are 1 or 2 away."""
    others = [n for n in range(count - 2, count + 3) if n >= 0 and n != count]
    return [count, *rng.permutation(others)[:3].tolist()]


class MultiviewCounting(SpatialTask):
    options: MultiviewOptions

    @staticmethod
    def plan(options: MultiviewOptions, scene: Scene, rng: np.random.Generator) -> list[Plan]:
        plans, names = [], np.array([thing.category for thing in scene.things])
        for path in options.paths * -(-options.questions_per_scene // len(options.paths)):
            if not (cameras := _rig(scene, path, rng)):
                continue
            above = _map(scene, cameras, _PADDING[path])
            shares = coverage(scene, scene.masks([*cameras, above], 2 * MASK))
            seen, glimpsed = shares >= options.min_coverage, shares.any(0)
            # Each one that shows at all must be clear, both in a frame and on the map.
            doubtful = glimpsed & ~(seen[:4].any(0) & seen[4])
            for name in sorted(set(names[glimpsed]) - set(names[doubtful])):
                first = seen[:4, glimpsed & (names == name)].argmax(0)
                facts = {"name": name, "count": len(first), "new": np.bincount(first, minlength=4)}
                views = {"cameras": list(map(astuple, cameras)), "map": astuple(above)}
                plans.append(facts | views | {"path": path})
        return plans

    def choose(self, plans: list[Plan], most: int, rng: np.random.Generator) -> list[Plan]:
        """Categories in turn, and within each the counts."""
        alike = ptok.groups(plans, lambda plan: plan["name"]).values()
        if self.options.distractors == "paper":
            evenly = ptok.in_turn(
                ptok.in_turn(ptok.groups(each, lambda p: p["count"]).values()) for each in alike
            )
            made = [plan | {"options": _near(plan["count"], rng)} for plan in evenly]
        else:
            sets = ptok.in_turn(
                ptok.in_turn(ptok.groups(_sets(each), lambda s: s[0]["count"]).values())
                for each in alike
            )
            made = [plan for each in sets or _sets(plans) for plan in each]
            # With too little data for one set, a count's options are its block of four.
            blocks = ([(plan["count"] - 1) // 4 * 4 + n for n in range(1, 5)] for plan in plans)
            made = made or [
                plan | {"options": block} for plan, block in zip(plans, blocks, strict=True)
            ]
        return [plan | {"prompt": int(rng.integers(len(_PROMPTS)))} for plan in made[:most]]

    def question(self, plan: Plan, shoot: Callable[[Viewpoint], Shot]) -> Question:
        name, count, many = plan["name"], plan["count"], inflection.pluralize(plan["name"])
        wrong = [str(n) for n in plan["options"] if n != count]
        lines, choices, letter = lettered(plan["id"], str(count), wrong)
        text = _INTRODUCTIONS[plan["path"]] + _PROMPTS[plan["prompt"]].format(many) + lines
        steps = (
            f"View {number} adds {new or 'no'} {name if new == 1 else many}."
            for number, new in enumerate(plan["new"], 1)
        )
        view = shoot(Overhead(tuple(plan["map"][0]), *plan["map"][1:]))
        return Question(
            plan["id"],
            (*(shoot(camera(fields)).picture() for fields in plan["cameras"]), text),
            letter,
            choices,
            plan["path"],
            view.value,
            view.picture(),
            "From above, this area looks like:",
            f"{' '.join(steps)} The total is {count}.",
            (name,),
            facts=plan,
        )
