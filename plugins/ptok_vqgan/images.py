"""Pictures as values: [H, W, 3] or [H, W] floats from 0 to 1."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

import numpy as np
from PIL import Image

import ptok

_COMPARED = (128, 128)


def as_image(value: np.ndarray, mode: str) -> Image.Image:
    levels = (np.nan_to_num(np.asarray(value, np.float32)).clip(0, 1) * 255).round()
    return Image.fromarray(levels.astype(np.uint8)).convert(mode)


def as_value(image: Image.Image) -> np.ndarray:
    return np.asarray(image, np.float32) / 255


class Colour(ptok.Representation):
    mode: ClassVar[str] = "RGB"
    may_be_another_view = True

    def read(self, path: Path) -> np.ndarray:
        return as_value(ptok.Picture.of(path).load().convert(self.mode))

    def turn(self, value: np.ndarray, turn: Image.Transpose) -> np.ndarray:
        return as_value(as_image(value, self.mode).transpose(turn))

    def draw(self, value: np.ndarray, image: Image.Image) -> Image.Image:
        return as_image(value, self.mode)  # it is a view of its own, whatever the input's shape

    def distance(self, value: np.ndarray, truth: np.ndarray) -> float:
        a, b = (as_value(as_image(each, self.mode).resize(_COMPARED)) for each in (value, truth))
        return float(np.square(a - b).mean())

    def metrics(
        self, values: Sequence[np.ndarray | None], truths: Sequence[np.ndarray]
    ) -> dict[str, float]:
        errors = [self.distance(v, t) for v, t in zip(values, truths, strict=True) if v is not None]
        if not errors:
            return {}
        return {"mse": (mse := float(np.mean(errors))), "psnr": -10 * math.log10(max(mse, 1e-10))}

    def sample(self, rng: np.random.Generator) -> np.ndarray:
        coarse = Image.fromarray(rng.integers(256, size=(4, 4, 3), dtype=np.uint8))
        return as_value(coarse.resize((64, 64), Image.Resampling.BICUBIC).convert(self.mode))


class Grayscale(Colour):
    """It also takes RGB values, so a task need not know which of the two it is bound to."""

    mode = "L"
