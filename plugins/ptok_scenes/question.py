"""One spatial question, before a mode is chosen for it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from string import ascii_uppercase
from typing import Any

import numpy as np

import ptok


@dataclass(frozen=True)
class Question:
    id: str
    prompt: tuple[str | ptok.Picture, ...]
    answer: str | None  # a letter where there are choices; None if there is only a view to imagine
    choices: tuple[str, ...] = ()
    split: str = ""
    target: Callable[[str], ptok.Lazy] | None = None  # the imagined view, in a representation
    view: ptok.Picture | None = None  # and as a picture, for a language model to look at
    lead: str = "Let me picture that view."  # what the model says before it imagines
    reasoning: str = ""  # a chain of thought in words
    shown: tuple[str, ...] = ()  # the objects that the view must show
    not_shown: tuple[str, ...] = ()  # and those that it must not
    facts: Any = None

    @classmethod
    def given(cls, row: Mapping[str, Any]) -> Question:
        return cls(target=(lambda _: row["view"].value()) if row.get("view") else None, **row)


def lettered(name: str, right: str, wrong: Sequence[str]) -> tuple[str, tuple[str, ...], str]:
    """The options' lines, their texts and the right letter. The question's name seeds the order."""
    rng = np.random.default_rng(int(ptok.digest(name), 16))
    choices = tuple(map(str, rng.permutation(sorted([right, *wrong]))))
    lines = "".join(f"\n{a}: {text}" for a, text in zip(ascii_uppercase, choices, strict=False))
    return lines, choices, ascii_uppercase[choices.index(right)]
