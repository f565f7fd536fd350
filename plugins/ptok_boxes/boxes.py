"""The boxes representation: [N, (x1, y1, x2, y2)], as shares of the picture's width and height."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
from PIL import Image, ImageDraw

import ptok


def ordered(boxes: np.ndarray) -> np.ndarray:
    """With the top left corner first."""
    return np.sort(np.reshape(boxes, (-1, 2, 2)), axis=1).reshape(-1, 4)


def iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """[len(a), len(b)]"""
    low, high = np.maximum(a[:, None, :2], b[:, :2]), np.minimum(a[:, None, 2:], b[:, 2:])
    shared = (high - low).clip(0).prod(-1)
    area_a, area_b = ((x[:, 2:] - x[:, :2]).prod(-1) for x in (a, b))
    return shared / np.maximum(area_a[:, None] + area_b - shared, 1e-12)


def _matched(gains: np.ndarray) -> float:
    """The best total when each box is used once."""
    from scipy.optimize import linear_sum_assignment  # slow to import

    return float(gains[linear_sum_assignment(gains, maximize=True)].sum())


def _rows(given: Any) -> np.ndarray | None:
    """[N, 4], from a list of boxes or from one box. None for anything else."""
    try:
        boxes = np.array(given, float)
    except (TypeError, ValueError):
        return None
    valid = boxes.shape in ((0,), (4,)) or boxes.shape[1:] == (4,)
    return boxes.reshape(-1, 4) if valid and np.isfinite(boxes).all() else None


class BoxesOptions(ptok.Options):
    """How a user's table writes boxes."""

    unit: Literal["pixels", "shares", "thousandths"] | None = None  # numbers alone do not say
    order: Literal["xyxy", "xywh"] = "xyxy"  # two corners, or a corner and a size


class Boxes(ptok.Representation):
    options: BoxesOptions

    def read(self, path: Path) -> np.ndarray:
        boxes = _rows(ptok.read_json(path))
        if boxes is None or ((boxes < 0) | (boxes > 1)).any():
            raise ptok.InputError(f"{path} is not a list of [x1, y1, x2, y2], each from 0 to 1.")
        return ordered(boxes)

    def for_picture(self, given: Any, picture: ptok.Picture, frame: ptok.Frame) -> np.ndarray:
        unit, order = self.options.unit, self.options.order
        if (boxes := _rows(ptok.read_json(given) if isinstance(given, Path) else given)) is None:
            raise ptok.InputError("give a list of boxes of four numbers each, or [] for none.")
        if not len(boxes):
            return boxes
        if unit is None:
            raise ptok.InputError(
                "the boxes' `unit` is not set. Under the source's `values`, give this token "
                "`unit: pixels`, `shares` (0 to 1) or `thousandths`."
            )
        turn = picture.turn_for(None, frame)
        size = picture.size[:: -1 if turn is not None and picture.orientation > 4 else 1]
        if unit != "shares" and 0 < boxes.max() <= 1:
            raise ptok.InputError(f"no number is above 1, so the `unit` is hardly {unit}.")
        if order == "xywh":
            boxes[:, 2:] += boxes[:, :2]
        if (boxes[:, 2:] < boxes[:, :2]).any():
            raise ptok.InputError("a box ends before it starts. Is the `order` xywh or xyxy?")
        boxes /= {"pixels": np.tile(size, 2), "shares": 1, "thousandths": 1000}[unit]
        if np.abs(boxes - 0.5).max() > 0.55:  # labelling tools let a box overhang a little
            raise ptok.InputError(
                f"a box in {unit} lies outside the {size[0]}x{size[1]} image. Check the `unit`."
            )
        return boxes.clip(0, 1) if turn is None else self.turn(boxes.clip(0, 1), turn)

    def in_record(self, record: ptok.Record, label: str) -> ptok.Lazy | None:
        """The boxes of the category `label`, or else of all."""
        if "objects" not in record.values:
            return super().in_record(record, label)
        objects = record.values["objects"].load()
        found = [boxes for name, boxes in objects.items() if label.lower() in ("", name.lower())]
        return ptok.Lazy.of(np.concatenate(found)) if found else None

    def turn(self, value: np.ndarray, turn: Image.Transpose) -> np.ndarray:
        mirrored = ptok.turn_vectors(np.ones(2), turn) < 0
        return ordered(ptok.turn_vectors(value.reshape(-1, 2), turn) + mirrored)

    def draw(self, value: np.ndarray, image: Image.Image) -> Image.Image:
        image = image.copy()
        pen, width = ImageDraw.Draw(image), max(2, round(max(image.size) / 170))
        for box in (value * np.tile(image.size, 2)).tolist():
            pen.rectangle(box, outline="black", width=width + 1)
            pen.rectangle(box, outline="#ffea00", width=width)
        return image

    def distance(self, value: np.ndarray, truth: np.ndarray) -> float:
        most = max(len(value), len(truth))
        return 1 - _matched(iou(value, truth)) / most if most else 0.0

    def metrics(
        self, values: Sequence[np.ndarray | None], truths: Sequence[np.ndarray]
    ) -> dict[str, float]:
        """F1 over all boxes, where a match needs an IoU of 0.5."""
        pairs = [(v, t) for v, t in zip(values, truths, strict=True) if v is not None]
        hits = sum(_matched(iou(value, truth) >= 0.5) for value, truth in pairs)
        total = sum(len(value) for value, _ in pairs) + sum(map(len, truths))
        return {"f1": 2 * hits / total} if total else {}

    def sample(self, rng: np.random.Generator) -> np.ndarray:
        return ordered(rng.random((rng.integers(1, 5), 4)))
