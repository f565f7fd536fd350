"""Rendered rooms, the imagination tasks, and the demo."""

from pathlib import Path

import ptok

RECIPES = Path(__file__).with_name("recipes")


@ptok.hookimpl
def ptok_register(registry: ptok.Registry) -> None:
    add = registry.add
    add("source", "rooms", "ptok_scenes.source:Rooms", "seeded rooms with exact depth and boxes")
    add("task", "path-tracing", "ptok_scenes.path_tracing:PathTracing", "what is beside a path")
    add(
        "task",
        "perspective-taking",
        "ptok_scenes.perspective:PerspectiveTaking",
        "walk, turn and look",
    )
    add(
        "task",
        "multiview-counting",
        "ptok_scenes.multiview:MultiviewCounting",
        "count over four views",
    )
    add(
        "task",
        "imagination",
        "ptok_scenes.imagination:GivenQuestions",
        "questions with a target view",
    )
    add("command", "demo", "ptok_scenes.demo:demo", "train on rendered rooms, with no input")
    add("recipe", "imagination", RECIPES / "imagination.yaml", "imagined views on rooms")
    add("recipe", "ipt-discrete", RECIPES / "ipt-discrete.yaml", "IPT's Tables 11 and 12")
    add("recipe", "demo", RECIPES / "demo.yaml", "depth and boxes on rooms, in minutes")
    add("recipe", "demo-long", RECIPES / "demo-long.yaml", "the same, for long enough to learn")
