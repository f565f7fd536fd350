"""Examples, and the tasks and benchmarks that make them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from pydantic import Field

from ptok.answers import is_right
from ptok.errors import InputError, suggest
from ptok.options import Options, Part
from ptok.pictures import Picture
from ptok.records import Lazy, Record

if TYPE_CHECKING:
    from ptok.tokens import PerceptionToken

INSTRUCTIONS = {"direct": "Give only the answer."}
"""What is added to a question in each mode. A bare question asks for the chain of thought."""


@dataclass(frozen=True, slots=True)
class Span:
    token: str  # a name in the config's `tokens`
    value: Lazy


@dataclass(frozen=True, slots=True)
class Example:
    id: str  # the modes of one question share it
    mode: str
    prompt: tuple[str | Picture, ...]
    response: tuple[str | Span, ...] = ()
    answer: str | None = None  # None where there is only a span to write
    choices: tuple[str, ...] = ()  # the texts of the options A, B, ...; `answer` is then a letter
    split: str = ""  # scores are also given for each split
    facts: Any = None  # for the task's own use in `answer_from`

    @property
    def pictures(self) -> tuple[Picture, ...]:
        return tuple(part for part in self.prompt if isinstance(part, Picture))

    @property
    def spans(self) -> list[Span]:
        return [part for part in self.response if isinstance(part, Span)]

    @property
    def question(self) -> str:
        return "".join(part for part in self.prompt if isinstance(part, str))

    def is_right(self, text: str) -> bool | None:
        return is_right(text, self.answer or "", self.choices)

    def asked(self, mode: str, instructions: Mapping[str, str]) -> Example:
        """This question, with the instruction for a mode."""
        instruction = (f" {instructions[mode]}",) if instructions.get(mode) else ()
        return replace(self, mode=mode, prompt=(*self.prompt, *instruction))


class TaskOptions(Options):
    data: str | None = None  # a name in `data`; needed where there are several
    token: str | None = None  # a name in `tokens`; needed where several fit
    name: str | None = None  # in scores and reports; the type by default
    modes: list[str] | None = Field(default=None, min_length=1)  # all by default
    instructions: dict[str, str] = Field(default_factory=dict)


class CurriculumTask(Part, ABC):
    options: TaskOptions
    representations: ClassVar[tuple[str, ...]]  # what its spans can stand for
    needs: ClassVar[tuple[str, ...]]  # the keys of `Record.values` that it reads
    difficulties: ClassVar[Mapping[str, float]] = {"atomic": 0, "cot": 1, "direct": 1}

    token: str  # set by `bind`

    @property
    def name(self) -> str:
        return self.options.name or self.entry.name

    @property
    def modes(self) -> list[str]:
        return [mode for mode in self.difficulties if mode in (self.options.modes or [mode])]

    @property
    def instructions(self) -> dict[str, str]:
        return INSTRUCTIONS | self.options.instructions

    def bind(self, tokens: Mapping[str, PerceptionToken]) -> None:
        """Choose among the config's token types. A message starts with the option at fault."""
        wanted, name = " or ".join(self.representations), self.options.token
        fitting = [n for n, token in tokens.items() if token.representation in self.representations]
        if name is None and self.modes == ["direct"]:  # the baseline, which writes no span
            self.token = ""
            return
        if name is None and len(fitting) != 1:
            raise InputError(f"token: name one entry of `tokens` that encodes {wanted}.")
        if name is not None and name not in tokens:
            raise InputError(f"token: '{name}' is not in `tokens`. {suggest(name, tokens)}")
        if name is not None and name not in fitting:
            given = tokens[name].representation
            raise InputError(f"token: '{name}' encodes {given}, but this task needs {wanted}.")
        self.token = name or fitting[0]

    @abstractmethod
    def examples(
        self, records: Sequence[Record], rng: np.random.Generator, training: bool
    ) -> Iterable[Example]:
        """Examples in every mode, without the mode's instruction.

        Evaluation takes the first questions, so any first part should be a fair sample.
        """

    def score(self, example: Example, text: str) -> bool | None:
        """Is this text the right answer? None if no answer can be read from it."""
        return example.is_right(text)

    def answer_from(self, example: Example, value: Any) -> str | None:
        """The answer that follows from a decoded span alone, if the task can work it out."""
        return None


class Benchmark(Part, ABC):
    task: ClassVar[str]  # the type of task whose instructions a run uses for these questions

    @classmethod
    @abstractmethod
    def accepts(cls, path: Path) -> bool:
        """Does this file or folder look like the benchmark?"""

    @abstractmethod
    def questions(self, path: Path | None, limit: int | None) -> list[Example]:
        """At most `limit` questions in all, spread over the splits. `path` is None when the user
        gave only the name."""
