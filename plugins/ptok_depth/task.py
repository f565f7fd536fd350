"""`relative-depth`: which of the marked points is closest to the camera?"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from string import ascii_uppercase
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveInt, field_validator

import ptok
from ptok_depth.maps import resized
from ptok_depth.markers import Point, choose_points, marked

_Step = Literal["coordinates", "depth"]
_Count = Annotated[int, Field(ge=2, le=26)]


class RelativeDepthOptions(ptok.TaskOptions):
    markers: tuple[_Count, _Count] = (2, 5)  # the fewest and the most
    marked_images: PositiveInt | None = None  # training images that get markers; all by default
    size: int = Field(default=336, ge=64)  # marked images are squashed to this square
    min_distance: NonNegativeFloat = 20  # pixels between markers
    min_gap: float = Field(default=20, gt=0, lt=255)  # grey levels between their depths
    steps: tuple[_Step, ...] = Field(default=("coordinates", "depth"), min_length=1)
    atomic_prompt: str = "Estimate the depth map."
    prompt: str = "Several points are circled and lettered. Which one is closest to the camera?"

    @field_validator("markers")
    @classmethod
    def _ordered(cls, markers: tuple[int, int]) -> tuple[int, int]:
        if markers[0] > markers[1]:
            raise ValueError("give the fewest first, as in [2, 5].")
        return markers


class RelativeDepth(ptok.CurriculumTask):
    options: RelativeDepthOptions
    representations = needs = ("depth",)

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
        points = choose_points(depth, count, options.min_distance, options.min_gap / 255, rng)
        if len(points) < options.markers[0]:
            return []  # too flat to ask about; it still teaches the map
        letters = tuple(ascii_uppercase[: len(points)])
        answer = _nearest(depth, points)
        places = " ".join(f"{n} ({x},{y})" for n, (x, y) in zip(letters, points, strict=True))
        steps: dict[str, str | ptok.Span] = {"coordinates": places, "depth": span}
        thinking = (*(steps[step] for step in options.steps), f" Answer: {answer}")
        prompt = (marked(record.picture, points, options.size), options.prompt)
        return [
            ptok.Example(record.id, mode, prompt, response, answer, letters, facts=points)
            for mode, response in (("cot", thinking), ("direct", (answer,)))
        ]

    def answer_from(self, example: ptok.Example, value: np.ndarray) -> str:
        return _nearest(resized(value, (self.options.size, self.options.size)), example.facts)


def _nearest(depth: np.ndarray, points: Sequence[Point]) -> str:
    return ascii_uppercase[np.argmax([depth[y, x] for x, y in points])]
