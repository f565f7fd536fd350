"""Examples: a prompt and a response, each a list of parts."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from ptok.answers import is_right
from ptok.backbone import Turn
from ptok.cache import Lazy, digest
from ptok.pictures import Picture


@dataclass(frozen=True, slots=True)
class Span:
    token: str  # a name in the config's `tokens`
    value: Lazy
    codes: tuple[int, ...] | None = None  # where they are given, and `value` is only their decoding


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
    lettered: bool = True  # False where the prompt shows no letters, so only a choice's text counts
    history: tuple[Turn[Span], ...] = ()  # a system prompt, and earlier turns

    @property
    def parts(self) -> tuple[str | Picture | Span, ...]:
        earlier = (part for turn in self.history for part in turn.parts)
        return (*earlier, *self.prompt, *self.response)

    @property
    def key(self) -> str:
        """Changes with any of its parts."""
        parts = (p.value if isinstance(p, Span) else p for p in self.parts)
        return digest([part if isinstance(part, str) else part.key for part in parts])

    @property
    def pictures(self) -> tuple[Picture, ...]:
        return tuple(part for part in self.parts if isinstance(part, Picture))

    @property
    def spans(self) -> list[Span]:
        """Those of the response."""
        return [part for part in self.response if isinstance(part, Span)]

    @property
    def question(self) -> str:
        return "".join(part for part in self.prompt if isinstance(part, str))

    def is_right(self, text: str) -> bool | None:
        return is_right(text, self.answer or "", self.choices, self.lettered)

    def asked(self, mode: str, instructions: Mapping[str, str]) -> Example:
        """This question, with the instruction for a mode."""
        gap = "\n" if "\n" in self.question else " "  # after a list of options, a line of its own
        instruction = (gap + instructions[mode],) if instructions.get(mode) else ()
        return replace(self, mode=mode, prompt=(*self.prompt, *instruction))
