"""`perspective-taking`: walk to the X and turn; where is the object then?"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import astuple
from functools import partial

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat

import ptok
from ptok_scenes import drawing
from ptok_scenes.question import Question, lettered
from ptok_scenes.scene import Camera, Scene, Viewpoint, coverage, floor_grid
from ptok_scenes.spatial import MASK, Plan, SpatialOptions, SpatialTask, camera
from ptok_scenes.views import Shot

_FOV, _HEIGHT, _PITCH = np.pi / 2, 1.25, -0.2
_KINDS = {
    "distance": ("closer", "further"),
    "position": ("left-left", "left-right", "right-left", "right-right"),
}
_DRAWS = 40_000  # poses that are tried in a scene, by geometry alone
_FEWEST = 12  # with fewer balanced questions than this, there is too little data to balance
_MOVES = (
    "I walk to the X, and then turn 90 degrees to the {turn}.",
    "Suppose that I go to the X on the floor and make a quarter turn {turn}.",
    "This is my view. I move to the X without turning, then rotate {turn} by 90 degrees.",
    "You step onto the X and turn 90 degrees {turn}.",
    "Go to the spot marked X, keeping your heading, then take a 90 degree turn to the {turn}.",
    "Imagine you head over to the X and swing a quarter turn to the {turn}.",
    "Someone with this view moves to the X, and turns {turn} by 90 degrees.",
    "An observer proceeds to the marked position X and rotates 90 degrees to the {turn}.",
    "The camera is carried to the X and then turned 90 degrees {turn}.",
    "After a walk to the X comes a {turn} turn of 90 degrees.",
)
_ASKS = {
    "distance": "Is the {name} then closer or further than it is now?",
    "position": "Is the {name} then on the left or on the right?",
}


class PerspectiveOptions(SpatialOptions):
    arrow: bool = False  # show the heading after the turn
    min_coverage: PositiveFloat = 0.004  # of both views
    max_distance: PositiveFloat = 5  # metres
    min_change: NonNegativeFloat = 0.5  # metres, for closer or further
    # The paper's 150 of 1024 pixels, from the edges and from the centre line.
    margin: float = Field(default=150 / 1024, ge=0, lt=0.25)


def _across(spots: np.ndarray, yaws: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Roughly where points are in level cameras' pictures, from -0.5 to 0.5; far out if behind."""
    offsets = points - spots
    bearing = (np.arctan2(offsets[:, 1], offsets[:, 0]) - yaws + np.pi) % (2 * np.pi) - np.pi
    return -np.tan(bearing.clip(-1.5, 1.5)) / (2 * np.tan(_FOV / 2))


def _poses(
    options: PerspectiveOptions, scene: Scene, rng: np.random.Generator
) -> dict[tuple, list]:
    """Likely (start, heading, X), by thing, turn and sub-category."""
    floor, reach = floor_grid(scene, 0.1), 0.5 - options.margin
    if not len(floor) or not scene.things:
        return {}
    starts, targets = floor[rng.integers(len(floor), size=(2, _DRAWS))]
    things, turns = rng.integers(len(scene.things), size=_DRAWS), rng.choice([1, -1], _DRAWS)
    centres = np.array([thing.centre[:2] for thing in scene.things])[things]
    yaws = np.arctan2(*(targets - starts).T[::-1]) + rng.uniform(-0.7, 0.7, _DRAWS)
    before, after = (
        _across(starts, yaws, centres),
        _across(targets, yaws + turns * np.pi / 2, centres),
    )
    old, new, walk = (
        np.linalg.norm(a - b, axis=1)
        for a, b in ((starts, centres), (targets, centres), (starts, targets))
    )
    seen = (np.abs([before, after]) < reach).all(0) & (np.maximum(old, new) <= options.max_distance)
    found: dict[tuple, list] = {}
    for i in np.flatnonzero(seen & (walk > 1.1) & (np.minimum(old, new) > 0.9)):
        kinds = (
            ["closer" if new[i] < old[i] else "further"]
            if abs(new[i] - old[i]) >= options.min_change
            else []
        )
        if min(abs(before[i]), abs(after[i])) >= options.margin:
            kinds.append("-".join("left" if x < 0 else "right" for x in (before[i], after[i])))
        for kind in kinds:
            key = scene.things[things[i]].category, int(turns[i]), kind
            found.setdefault(key, []).append((things[i], starts[i], yaws[i], targets[i]))
    return found


def _holds(
    options: PerspectiveOptions, scene: Scene, thing: int, kind: str, cameras: list[Camera]
) -> bool:
    """The filters of the paper's section 8.2, on the masks."""
    masks, (x, y) = (
        scene.masks(cameras, MASK),
        cameras[0].project(np.array([*cameras[1].position[:2], 0])),
    )
    column, row = np.nan_to_num([x * MASK, y * MASK]).astype(int)
    if (
        not (0.05 < x < 0.95 and 0.05 < y < 0.95)
        or (masks[0, row - 1 : row + 2, column - 1 : column + 2] >= 0).any()
    ):
        return False  # the X must be seen, with floor around it
    shares = coverage(scene, masks)
    alike = [
        i for i, each in enumerate(scene.things) if each.category == scene.things[thing].category
    ]
    if shares[:, thing].min() < options.min_coverage or shares[:, alike].astype(bool).sum() > 2:
        return False
    for mask, side in zip(masks, kind.split("-") * 2, strict=False):
        rows, columns = (np.array(np.nonzero(mask == thing)) + 0.5) / MASK - 0.5
        if max(abs(rows.mean()), abs(columns.mean())) > 0.5 - options.margin:
            return False
        outward = columns * (-1 if side == "left" else 1)
        if "-" in kind and (outward.mean() < options.margin or outward.min() < 0):
            return False
    return True


def _sets(plans: list[Plan], answers: tuple[str, ...]) -> Iterator[tuple[Plan, ...]]:
    """One plan of each sub-category, all with the same object and turn."""
    by_kind = ptok.groups(plans, lambda plan: plan["kind"])
    return zip(*(by_kind.get(kind, ()) for kind in answers), strict=False)


class PerspectiveTaking(SpatialTask):
    options: PerspectiveOptions

    @staticmethod
    def plan(options: PerspectiveOptions, scene: Scene, rng: np.random.Generator) -> list[Plan]:
        plans = []
        for (name, turn, kind), poses in sorted(_poses(options, scene, rng).items()):
            for thing, start, yaw, target in poses[:4]:
                cameras = [
                    Camera((*spot, _HEIGHT), heading, _PITCH, _FOV)
                    for spot, heading in ((start, yaw), (target, yaw + turn * np.pi / 2))
                ]
                if _holds(options, scene, thing, kind, cameras):
                    facts = {
                        "name": name,
                        "thing": thing,
                        "kind": kind,
                        "cameras": list(map(astuple, cameras)),
                    }
                    plans.append(facts | {"turn": "left" if turn > 0 else "right"})
                    break
        return plans

    def choose(self, plans: list[Plan], most: int, rng: np.random.Generator) -> list[Plan]:
        """The six sub-categories in turn, each as often for every object and turn."""
        alike = ptok.groups(plans, lambda plan: (plan["name"], plan["turn"])).values()
        sets = [
            ptok.in_turn(list(_sets(each, answers)) for each in alike)
            for answers in _KINDS.values()
        ]
        made = [plan for pair in zip(*sets, strict=False) for each in pair for plan in each]
        if len(made) < min(_FEWEST, most):
            made = ptok.in_turn(ptok.groups(plans, lambda plan: plan["kind"]).values())
        return [plan | {"move": int(rng.integers(len(_MOVES)))} for plan in made[:most]]

    def question(self, plan: Plan, shoot: Callable[[Viewpoint], Shot]) -> Question:
        kind, name, turn = plan["kind"], plan["name"], plan["turn"]
        here, there = map(camera, plan["cameras"])
        spot = np.array([*there.position[:2], 0])
        tip = spot + 0.6 * np.array([np.cos(there.yaw), np.sin(there.yaw), 0])
        place, facing = here.project(np.stack([spot, tip])).tolist()
        marks = partial(drawing.target, place, facing if self.options.arrow else None)
        now, _, right = kind.rpartition("-")
        wrong = {"closer": "further", "further": "closer", "left": "right", "right": "left"}[right]
        lines, choices, letter = lettered(plan["id"], right, [wrong])
        text = f"{_MOVES[plan['move']]} {_ASKS['position' if now else 'distance']}"
        reasoning = f"From the X, the {name} lies to the {turn}, so it is ahead after the turn. "
        if now:
            past = "beyond the X" if (right == "right") == (turn == "left") else "nearer than the X"
            reasoning += f"It is now on the {now}, and stands {past}, so it ends up on the {right}."
        else:
            reasoning += (
                f"The X is {right} {'to' if right == 'closer' else 'from'} it than this spot is."
            )
        view = shoot(there)
        return Question(
            plan["id"],
            (shoot(here).picture(marks), text.format(turn=turn, name=name) + lines),
            letter,
            choices,
            kind,
            view.value,
            view.picture(),
            f"From the X, after turning {turn}, I see:",
            reasoning,
            (name,),
            facts=plan,
        )
