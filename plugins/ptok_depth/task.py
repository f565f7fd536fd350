"""`relative-depth`: which of the marked points is closest to the camera?"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from string import ascii_uppercase
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveInt, field_validator

import ptok
from ptok_depth.maps import resized
from ptok_depth.markers import choose_points, marked

_Step = Literal["coordinates", "depth"]
_Count = Annotated[int, Field(ge=2, le=26)]
_Share = Annotated[float, Field(ge=0, le=1)]


class RelativeDepthOptions(ptok.TaskOptions):
    markers: tuple[_Count, _Count] = (2, 5)  # the fewest and the most
    marked_images: PositiveInt | None = None  # training images that get markers; all by default
    size: int = Field(default=336, ge=64)  # marked images are squashed to this square
    min_distance: NonNegativeFloat = 20  # pixels between markers
    min_gap: float = Field(default=20, gt=0, lt=255)  # grey levels between their depths
    band: tuple[_Share, _Share] = (0, 1)  # of the height, where markers may stand
    # the chain of thought, before the answer
    steps: tuple[_Step, ...] = Field(default=("coordinates", "depth"), min_length=1)
    atomic_prompt: str = "Estimate the depth map."  # asks for the map alone
    # asks for the closest marker
    prompt: str = "Several points are circled and lettered. Which one is closest to the camera?"
    # a marker's coordinates, in the chain of thought
    point: Annotated[str, ptok.holding("{letter}", "{x}", "{y}")] = "{letter} ({x},{y})"
    # the end of the chain of thought
    conclusion: Annotated[str, ptok.holding("{answer}")] = " Answer: {answer}"

    @field_validator("markers", "band")
    @classmethod
    def _ordered(cls, bounds: tuple[float, float]) -> tuple[float, float]:
        if bounds[0] > bounds[1]:
            raise ValueError("give the lower bound first.")
        return bounds


class RelativeDepth(ptok.CurriculumTask):
    options: RelativeDepthOptions
    representations = needs = ("depth",)
    tool_hint = "The last image is the depth map, in which brighter is closer."

    def examples(
        self, records: Sequence[ptok.Record], rng: np.random.Generator, training: bool
    ) -> Iterator[ptok.Example]:
        left = (
            self.options.marked_images if training and self.options.marked_images else len(records)
        )
        for index in ptok.track(rng.permutation(len(records)), "Placing markers"):
            record = records[index]
            span = ptok.Span(self.token, record.values["depth"])
            yield ptok.Example(
                record.id, "atomic", (record.picture, self.options.atomic_prompt), (span,)
            )
            if left and (questions := self._questions(record, span, rng)):
                left -= 1
                yield from questions

    def _questions(
        self, record: ptok.Record, span: ptok.Span, rng: np.random.Generator
    ) -> list[ptok.Example]:
        options = self.options
        depth = resized(span.value.load(), (options.size, options.size))
        count = int(rng.integers(*options.markers, endpoint=True))
        points = choose_points(
            depth, count, options.min_distance, options.min_gap / 255, rng, options.band
        )
        if len(points) < options.markers[0]:
            return []  # too flat to ask about; it still teaches the map
        letters = tuple(ascii_uppercase[: len(points)])
        shares = [((x + 0.5) / options.size, (y + 0.5) / options.size) for x, y in points]
        answer, pairs = _nearest(depth, shares), zip(letters, points, strict=True)
        places = " ".join(ptok.filled(options.point, letter=n, x=x, y=y) for n, (x, y) in pairs)
        steps: dict[str, str | ptok.Span] = {"coordinates": places, "depth": span}
        thinking = (
            *(steps[step] for step in options.steps),
            ptok.filled(options.conclusion, answer=answer),
        )
        prompt = (self.mark(record.picture, shares), options.prompt)
        return [
            ptok.Example(record.id, mode, prompt, response, answer, letters, facts=shares)
            for mode, response in (("cot", thinking), ("direct", (answer,)))
        ]

    def mark(self, picture: ptok.Picture, points: Sequence[tuple[float, float]]) -> ptok.Picture:
        """The picture as questions show it. `points` are shares of the width and the height."""
        side = self.options.size
        return marked(picture, [(x, y) for x, y in _pixels(points, (side, side)).tolist()], side)

    def atomic_prompt(self, question: ptok.Example) -> tuple[str | ptok.Picture, ...]:
        return question.pictures[0], self.options.atomic_prompt

    def answer_from(self, example: ptok.Example, value: np.ndarray) -> str | None:
        return _nearest(value, example.facts) if example.facts else None


def _pixels(points: Sequence[tuple[float, float]], size: Sequence[int]) -> np.ndarray:
    """`points` are shares of the width and the height."""
    return (np.clip(points, 0, 1 - 1e-9).reshape(-1, 2) * size).astype(int)


def _nearest(depth: np.ndarray, points: Sequence[tuple[float, float]]) -> str:
    x, y = _pixels(points, depth.shape[::-1]).T
    return ascii_uppercase[np.argmax(depth[y, x])]
