"""What all language models share: cached replies, votes, and asking many things at once."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import ptok

T = TypeVar("T")
R = TypeVar("R")
Prompt = Sequence[str | ptok.Picture]


class LanguageModel(ptok.Part, ABC):
    @property
    @abstractmethod
    def identity(self) -> Any:
        """JSON values for all that affects a reply, besides the prompt."""

    @property
    def concurrency(self) -> int:
        return 1

    @abstractmethod
    def generate(self, prompt: Prompt, attempt: int) -> str:
        """Attempts at one prompt are separate samples."""

    def reply(self, prompt: Prompt, attempt: int = 0) -> str:
        parts = [part if isinstance(part, str) else [part.key] for part in prompt]
        cache, key = ptok.Cache(), ptok.digest("reply", self.identity, parts, attempt)
        if key not in cache:
            cache.write(key, self.generate(prompt, attempt).encode())
        return cache.path(key).read_bytes().decode()

    def vote(self, prompt: Prompt, holds: Callable[[str], bool | None]) -> bool:
        """The majority of three replies. The third is asked for only if the first two differ."""
        first, second = (bool(holds(self.reply(prompt, attempt))) for attempt in (0, 1))
        return first if first == second else bool(holds(self.reply(prompt, 2)))

    def agrees(self, question: Prompt) -> bool:
        return self.vote([*question, " Answer yes or no."], is_yes)

    def map(self, work: Callable[[T], R], items: Sequence[T], title: str) -> list[R]:
        """In order, several at a time, and shared between the ranks."""

        def run(own: Sequence[T]) -> list[R]:
            with ThreadPoolExecutor(self.concurrency) as pool:
                return list(ptok.track(pool.map(work, own), title, len(own)))

        return ptok.in_shares(run, items)


def is_yes(text: str) -> bool:
    return (found := re.search(r"(?i)\b(yes|no)\b", text)) is not None and found[1].lower() == "yes"
