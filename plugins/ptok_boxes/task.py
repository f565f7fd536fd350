"""`counting`: how many objects of a kind are there?"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import chain, islice, zip_longest

import inflection
import numpy as np
from pydantic import PositiveFloat, PositiveInt, field_validator

import ptok

_Question = tuple[ptok.Record, str, np.ndarray]


@cache
def plural(category: str) -> str:
    """LVIS's `bow_(weapon)` becomes "bows (weapon)"."""
    noun, bracket, sense = category.replace("_", " ").strip().partition(" (")
    return inflection.pluralize(noun) + bracket + sense


class CountingOptions(ptok.TaskOptions):
    max_count: PositiveInt = 15
    questions_per_image: PositiveFloat = 2  # on average
    atomic_prompt: str = "Locate the {objects}."
    prompt: str = "How many {objects} are there?"

    @field_validator("atomic_prompt", "prompt")
    @classmethod
    def _names_the_objects(cls, prompt: str) -> str:
        if "{objects}" not in prompt:
            raise ValueError("it must hold {objects}, where the plural goes.")
        return prompt


class Counting(ptok.CurriculumTask):
    """Reads `objects`: boxes by category, for each category whose count is known, zero included."""

    options: CountingOptions
    representations = ("boxes",)
    needs = ("objects",)

    def examples(
        self, records: Sequence[ptok.Record], rng: np.random.Generator, training: bool
    ) -> Iterator[ptok.Example]:
        options = self.options
        for record, category, boxes in self._questions(records, rng):
            name, count = f"{record.id}/{category}", str(len(boxes))
            span = ptok.Span(self.token, ptok.Lazy.of(boxes))
            locate, ask = (
                (record.picture, prompt.replace("{objects}", plural(category)))
                for prompt in (options.atomic_prompt, options.prompt)
            )
            yield ptok.Example(name, "atomic", locate, (span,) if len(boxes) else (span, " None."))
            yield ptok.Example(name, "cot", ask, (span, f" Answer: {count}"), count)
            yield ptok.Example(name, "direct", ask, (count,), count)

    def answer_from(self, example: ptok.Example, value: np.ndarray) -> str:
        return str(len(value))

    def _questions(
        self, records: Sequence[ptok.Record], rng: np.random.Generator
    ) -> Iterator[_Question]:
        """Each count in turn, so that any first part is as even as the data allows."""
        by_count: dict[int, list[_Question]] = defaultdict(list)
        for record in records:
            for category, boxes in record.values["objects"].load().items():
                if 0 < len(boxes) <= self.options.max_count:
                    by_count[len(boxes)].append((record, category, boxes))
        if not by_count:
            return iter(())
        wanted = max(1, round(self.options.questions_per_image * len(records)))
        for questions in by_count.values():
            rng.shuffle(questions)

        def in_turn() -> list[_Question]:
            turns = zip_longest(*(by_count[count] for count in sorted(by_count)))
            return list(islice(filter(None, chain.from_iterable(turns)), wanted))

        asked = Counter(category for _, category, _ in in_turn())
        by_count[0] = self._zeros(records, asked, rng)
        return iter(in_turn())

    def _zeros(
        self, records: Sequence[ptok.Record], asked: Counter[str], rng: np.random.Generator
    ) -> list[_Question]:
        """Absent categories, about as often as they are asked about when present, so that the
        category alone does not give a zero away."""
        zeros = []
        for index in rng.permutation(len(records)):
            objects = records[index].values["objects"].load()
            if absent := [name for name in asked if name in objects and not len(objects[name])]:
                weights = np.array([asked[name] for name in absent])
                name = absent[rng.choice(len(absent), p=weights / weights.sum())]
                zeros.append((records[index], name, objects[name]))
        return zeros
