"""`counting`: how many objects of a kind are there?"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import Annotated

import inflection
import numpy as np
from pydantic import PositiveFloat, PositiveInt

import ptok

_Question = tuple[ptok.Record, str, np.ndarray]
_SUBJECT = re.compile(
    r"(?i)(?:how many|number of) (.+?)"
    r"(?: (?:are|is|were|can|do|does|appear|in|on|at|visible|present|shown)\b|[?.,\n]|$)"
)


@cache
def plural(category: str) -> str:
    """LVIS's `bow_(weapon)` becomes "bows (weapon)"."""
    noun, bracket, sense = category.replace("_", " ").strip().partition(" (")
    return inflection.pluralize(noun) + bracket + sense


class CountingOptions(ptok.TaskOptions):
    # questions are spread over the counts from 0 as evenly as the data allows
    max_count: PositiveInt = 15
    questions_per_image: PositiveFloat = 2  # on average; more questions are less even
    images: PositiveInt | None = None  # train on this many, with one question each, as AURORA does
    reasoning_images: PositiveInt | None = None  # in training; the rest give only atomic examples
    # asks for the boxes alone
    atomic_prompt: Annotated[str, ptok.holding("{objects}")] = "Locate the {objects}."
    # asks for the count
    prompt: Annotated[str, ptok.holding("{objects}")] = "How many {objects} are there?"
    # the end of the chain of thought
    conclusion: Annotated[str, ptok.holding("{answer}")] = " Answer: {answer}"


class Counting(ptok.CurriculumTask):
    """Reads `objects`: boxes by category, for each category whose count is known, zero included."""

    options: CountingOptions
    representations = ("boxes",)
    needs = ("objects",)
    tool_hint = "The last image shows those boxes."

    def examples(
        self, records: Sequence[ptok.Record], rng: np.random.Generator, training: bool
    ) -> Iterator[ptok.Example]:
        options = self.options
        most = options.reasoning_images if training else None
        reasoning: set[str] = set()
        for record, category, boxes in self._questions(
            records, rng, options.images if training else None
        ):
            name, count = f"{record.id}/{category}", str(len(boxes))
            span = ptok.Span(self.token, ptok.Lazy.of(boxes))
            locate, ask = (
                (record.picture, ptok.filled(prompt, objects=plural(category)))
                for prompt in (options.atomic_prompt, options.prompt)
            )
            yield ptok.Example(name, "atomic", locate, (span,) if len(boxes) else (span, " None."))
            if most is None or record.id in reasoning or len(reasoning) < most:
                reasoning.add(record.id)
                end = ptok.filled(options.conclusion, answer=count, objects=plural(category))
                yield ptok.Example(name, "cot", ask, (span, end), count)
                yield ptok.Example(name, "direct", ask, (count,), count)

    def answer_from(self, example: ptok.Example, value: np.ndarray) -> str | None:
        count = str(len(value))
        return (ptok.read_answer(count, example.choices) or "") if example.choices else count

    def record_for(self, question: ptok.Example) -> ptok.Record:
        """`subject` is what the question counts, for a detector with an open vocabulary."""
        found = _SUBJECT.search(question.question)
        subject = inflection.singularize(found[1].lower()) if found else "object"
        return ptok.Record(question.id, question.pictures, {"subject": ptok.Lazy.of(subject)})

    def value_for(self, question: ptok.Example, record: ptok.Record) -> ptok.Lazy | None:
        """The boxes of the category that the subject ends in: "red car" gets those of "car"."""
        subject, objects = (record.values[name].load() for name in ("subject", "objects"))
        names = [
            n for n in objects if f" {subject}".endswith(f" {inflection.singularize(n.lower())}")
        ]
        return ptok.Lazy.of(objects[max(names, key=len)]) if names else None

    def hand(self, question: ptok.Example, value: ptok.Lazy) -> ptok.Example:
        boxes = " ".join("({:.2f},{:.2f},{:.2f},{:.2f})".format(*box) for box in value.load())
        handed = super().hand(question, value)
        return replace(handed, prompt=(*handed.prompt, f"\nA detector found: {boxes or 'none'}."))

    def _questions(
        self, records: Sequence[ptok.Record], rng: np.random.Generator, images: int | None
    ) -> Iterator[_Question]:
        """Each count in turn, so that any first part is as even as the data allows."""
        by_count: dict[int, list[_Question]] = defaultdict(list)
        for record in records:
            for category, boxes in record.values["objects"].load().items():
                if 0 < len(boxes) <= self.options.max_count:
                    by_count[len(boxes)].append((record, category, boxes))
        if not by_count:
            return iter(())
        wanted = images or max(1, round(self.options.questions_per_image * len(records)))
        for questions in by_count.values():
            rng.shuffle(questions)

        def chosen() -> list[_Question]:
            used: set[str] = set()

            def fresh(questions: list[_Question]) -> Iterator[_Question]:
                for question in questions:
                    if not images or question[0].id not in used:
                        used.add(question[0].id)
                        yield question

            return ptok.in_turn((fresh(by_count[count]) for count in sorted(by_count)), wanted)

        asked = Counter(category for _, category, _ in chosen())
        by_count[0] = self._zeros(records, asked, rng)
        return iter(chosen())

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
