"""Rendered rooms, and the demo that trains on them."""

from pathlib import Path

import ptok

RECIPES = Path(__file__).with_name("recipes")


@ptok.hookimpl
def ptok_register(registry: ptok.Registry) -> None:
    add = registry.add
    add("source", "rooms", "ptok_scenes.source:Rooms", "seeded rooms with exact depth and boxes")
    add("command", "demo", "ptok_scenes.demo:demo", "train on rendered rooms, with no input")
    add("recipe", "demo", RECIPES / "demo.yaml", "depth and boxes on rooms, in minutes")
    add("recipe", "demo-long", RECIPES / "demo-long.yaml", "the same, for long enough to learn")
