"""Pixel-coordinate tokens, detectors and the counting task."""

from pathlib import Path

import ptok


@ptok.hookimpl
def ptok_register(registry: ptok.Registry) -> None:
    add = registry.add
    add("representation", "boxes", "ptok_boxes.boxes:Boxes", "corners, as shares of the picture")
    add("token", "box-pixels", "ptok_boxes.tokens:BoxPixels", "a box as four coordinate tokens")
    add("specialist", "detector", "ptok_boxes.detector:Detector", "any transformers detector")
    add("task", "counting", "ptok_boxes.task:Counting", "how many of a kind, through their boxes")
    add("recipe", "counting", Path(__file__).with_name("recipe.yaml"), "counting from COCO boxes")
