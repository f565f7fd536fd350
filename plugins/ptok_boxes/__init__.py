"""Pixel-coordinate tokens, detectors and the counting task."""

from pathlib import Path

import ptok

_RECIPES = {
    "counting": "counting from COCO boxes",
    "aurora-counting": "the paper's counting recipe, on LLaVA-1.5-13B",
}


@ptok.hookimpl
def ptok_register(registry: ptok.Registry) -> None:
    add = registry.add
    add("representation", "boxes", "ptok_boxes.boxes:Boxes", "corners, as shares of the picture")
    add("token", "box-pixels", "ptok_boxes.tokens:BoxPixels", "a box as four coordinate tokens")
    add("token", "box-digits", "ptok_boxes.tokens:BoxDigits", "a box as four numbers in plain text")
    add("specialist", "detector", "ptok_boxes.detector:Detector", "any transformers detector")
    add("task", "counting", "ptok_boxes.task:Counting", "how many of a kind, through their boxes")
    for name, summary in _RECIPES.items():
        add("recipe", name, Path(__file__).with_name("recipes") / f"{name}.yaml", summary)
