"""Tasks, which make examples from records."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain, islice, zip_longest
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import numpy as np
from pydantic import Field

from ptok.cache import Lazy, digest
from ptok.errors import InputError, suggest
from ptok.examples import Example
from ptok.options import Options, Part, create
from ptok.pictures import Picture
from ptok.records import Record

if TYPE_CHECKING:
    from ptok.tokens import PerceptionToken

T = TypeVar("T")

INSTRUCTIONS = {"direct": "Give only the answer."}
"""What is added to a question in each mode. A bare question asks for the chain of thought."""


def in_turn(groups: Iterable[Iterable[T]], limit: int | None = None) -> list[T]:
    """One from each group at a time, so that any first part is spread over them."""
    items = chain.from_iterable(zip_longest(*groups))
    return list(islice((item for item in items if item is not None), limit))


class TaskOptions(Options):
    data: str | None = None  # a name in `data`; needed where there are several
    token: str | None = None  # a name in `tokens`; needed where several fit
    name: str | None = None  # in scores and reports; the type by default
    modes: list[str] | None = Field(default=None, min_length=1)  # all but `tool` by default
    # text added to the prompt, by mode; for `direct`, "Give only the answer."
    instructions: dict[str, str] = Field(default_factory=dict)
    share: float | None = Field(default=None, gt=0, lt=1)  # of all examples; by size by default


class CurriculumTask(Part, ABC):
    options: TaskOptions
    representations: ClassVar[tuple[str, ...]]  # what its spans can stand for
    needs: ClassVar[tuple[str, ...]]  # the keys of `Record.values` that it reads
    difficulties: ClassVar[Mapping[str, float]] = {"atomic": 0, "cot": 1, "direct": 1, "tool": 1}
    tool_hint: ClassVar[str] = "The last image shows a tool's output for the first."

    token: str = ""  # set by `bind`
    dry = False  # set for `ptok check`: load no weights and ask no server
    estimated = False  # set it if a dry run may therefore give other examples

    @property
    def name(self) -> str:
        return self.options.name or self.entry.name

    @property
    def tokens(self) -> tuple[str, ...]:
        """The names of all the types that it writes. `token` is empty where there are several."""
        return (self.token,) if self.token else ()

    @property
    def modes(self) -> list[str]:
        wanted = self.options.modes or set(self.difficulties) - {"tool"}
        return [mode for mode in self.difficulties if mode in wanted]

    @property
    def instructions(self) -> dict[str, str]:
        tool = {"tool": f"{self.tool_hint} {INSTRUCTIONS['direct']}"}
        return INSTRUCTIONS | tool | self.options.instructions

    @property
    def scored_modes(self) -> list[str]:
        """The modes that evaluation asks in."""
        return self.modes

    def ask(self, question: Example, mode: str) -> Example:
        """A question as this mode puts it: in training, in evaluation and in `ptok ask` alike."""
        return question.asked(mode, self.instructions)

    def asks_like(self, other: CurriculumTask) -> bool:
        """Should a run that learned this task be asked the other's benchmarks in its way?"""
        return False

    def bind(self, tokens: Mapping[str, PerceptionToken]) -> None:
        """Choose among the config's token types. A message starts with the option at fault."""
        wanted, name = " or ".join(self.representations), self.options.token
        fitting = [n for n, token in tokens.items() if token.representation in self.representations]
        if name is None and set(self.modes) <= {"direct", "tool"}:  # baselines, which write no span
            return
        if name is None and len(fitting) != 1:
            raise InputError(f"token: name one entry of `tokens` that encodes {wanted}.")
        if name is not None and name not in tokens:
            raise InputError(f"token: '{name}' is not in `tokens`. {suggest(name, tokens)}")
        if name is not None and name not in fitting:
            given = tokens[name].representation
            raise InputError(f"token: '{name}' encodes {given}, but this task needs {wanted}.")
        self.token = name or fitting[0]

    def check(self, records: Sequence[Record]) -> None:
        """See the records of both sides of the split, to list all the bad ones together."""

    @abstractmethod
    def examples(
        self, records: Sequence[Record], rng: np.random.Generator, training: bool
    ) -> Iterable[Example]:
        """Examples in every mode but `tool`, without the mode's instruction.

        Evaluation takes the first questions, so any first part should be a fair sample.
        """

    def score(self, example: Example, text: str) -> bool | None:
        """Is this text the right answer? None if no answer can be read from it."""
        return example.is_right(text)

    def answer_from(self, example: Example, value: Any) -> str | None:
        """The answer that follows from a decoded span alone, if the task can work it out."""
        return None

    def record_for(self, question: Example) -> Record:
        """What a specialist is to label for a benchmark's question."""
        return Record(question.id, question.pictures)

    def value_for(self, question: Example, record: Record) -> Lazy | None:
        """The value of that question's span, from the labelled record, if it has one."""
        return record.values[self.needs[0]]

    def atomic_prompt(self, question: Example) -> tuple[str | Picture, ...] | None:
        """The prompt that asks for the span of a benchmark's question alone."""
        return None

    def hand(self, question: Example, value: Lazy) -> Example:
        """The question in the `tool` mode: with the span's true value drawn as a picture."""
        return self.showing(question, value, self.representations[0])

    def showing(self, question: Example, value: Lazy, kind: str) -> Example:
        """The question with one more picture: a value of the representation `kind`, drawn."""
        representation = create("representation", {"type": kind})
        source = question.pictures[0]
        drawn = Picture(
            digest("drawn", representation.entry.name, source.key, value.key),
            source.size,
            lambda: representation.draw(value.load(), source.load()).convert("RGB"),
        )
        at = max(i for i, part in enumerate(question.prompt) if isinstance(part, Picture)) + 1
        return replace(question, prompt=(*question.prompt[:at], drawn, *question.prompt[at:]))
