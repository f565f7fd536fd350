"""The representation, its token type, and a task on instance maps."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image
from pydantic import Field, PositiveInt
from scipy.ndimage import distance_transform_edt

import ptok


class Mask(ptok.Grid):
    """[H, W], with 1 on the object and 0 elsewhere."""

    def read(self, path: Path) -> np.ndarray:
        """Whatever is not black is the object: files use 1, 255 or a colour."""
        return (super().read(path) > 0).astype(np.float32)

    def clean(self, value: np.ndarray) -> np.ndarray:
        return (value > 0.5).astype(np.float32)

    def draw(self, value: np.ndarray, image: Image.Image) -> Image.Image:
        tinted = Image.blend(image, Image.new(image.mode, image.size, "magenta"), 0.6)
        return Image.composite(tinted, image, super().draw(value, image).convert("L"))

    def distance(self, value: np.ndarray, truth: np.ndarray) -> float:
        """One minus the intersection over the union."""
        a, b = (self.resized(each, 160) > 0.5 for each in (value, truth))
        return float((a ^ b).sum() / max(1, (a | b).sum()))

    def metrics(
        self, values: Sequence[np.ndarray | None], truths: Sequence[np.ndarray]
    ) -> dict[str, float]:
        pairs = zip(values, truths, strict=True)
        return {
            "iou": float(np.mean([0 if v is None else 1 - self.distance(v, t) for v, t in pairs]))
        }


class MaskTokens(ptok.GridToken):
    representation = "mask"
    default_prefix = "MASK"


class ObjectShapeOptions(ptok.TaskOptions):
    objects_per_image: PositiveInt = 2  # at most
    min_area: float = Field(default=0.02, gt=0, lt=1)  # of an object, as a share of the picture


def _mask(instances: ptok.Lazy, index: int) -> np.ndarray:
    return (instances.load() == index).astype(np.float32)


def _shape(mask: np.ndarray, size: tuple[int, int]) -> str:
    width, height = mask.any(0).mean() * size[0], mask.any(1).mean() * size[1]
    return "wider" if width > height else "taller"


class ObjectShape(ptok.CurriculumTask):
    options: ObjectShapeOptions
    representations = ("mask",)
    needs = ("instances",)

    def examples(
        self, records: Sequence[ptok.Record], rng: np.random.Generator, training: bool
    ) -> Iterator[ptok.Example]:
        for record in records:
            instances = record.values["instances"]
            indexes, areas = np.unique(instances.load(), return_counts=True)
            large = indexes[(indexes >= 0) & (areas >= self.options.min_area * areas.sum())]
            for index in rng.permutation(large)[: self.options.objects_per_image].tolist():
                yield from self._about(record, instances, index)

    def _about(self, record: ptok.Record, instances: ptok.Lazy, index: int) -> list[ptok.Example]:
        value = ptok.Lazy(
            ptok.digest("mask", instances.key, index), partial(_mask, instances, index)
        )
        mask, picture = value.load(), record.picture
        inside = distance_transform_edt(np.pad(mask, 1))[1:-1, 1:-1]
        y, x = 100 * np.array(np.unravel_index(inside.argmax(), mask.shape)) // mask.shape
        name, span = f"{record.id}/{index}", ptok.Span(self.token, value)
        question = (picture, f"Is the object at ({x}%,{y}%) wider or taller in the picture?")
        answer = _shape(mask, picture.size)
        return [
            ptok.Example(name, "atomic", (picture, f"Segment the object at ({x}%,{y}%)."), (span,)),
            ptok.Example(name, "cot", question, (span, f" Answer: {answer}"), answer),
            ptok.Example(name, "direct", question, (answer,), answer),
        ]

    def answer_from(self, example: ptok.Example, value: np.ndarray) -> str:
        return _shape(value, example.pictures[0].size)
