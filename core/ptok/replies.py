"""What the model wrote: its ids, split into text and spans."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

from ptok.machine import Machine, Written
from ptok.vocabulary import Vocabulary


@dataclass(frozen=True)
class Reply:
    ids: list[int]  # without the stop token
    parts: list[str | Written]
    cut: bool  # it reached the length limit

    @property
    def spans(self) -> list[Written]:
        return [part for part in self.parts if isinstance(part, Written)]

    @property
    def words(self) -> str:
        """The text without its spans, whose spellings would read as numbers."""
        return " ".join(part.strip() for part in self.parts if isinstance(part, str)).strip()


def _in_text(vocabulary: Vocabulary, ids: list[int], finished: bool) -> Iterator[Written]:
    pieces = [vocabulary.decode_text([i]) if i < vocabulary.base else "\0" for i in ids]
    text, edges = "".join(pieces), [0, *accumulate(map(len, pieces))]
    for name, token in vocabulary.in_text.items():
        for start, stop, codes in token.find(text):
            cut = bool(token.grammar.fault(codes)) or (not finished and stop == len(text))
            yield Written(
                name, codes, cut, bisect_right(edges, start) - 1, bisect_left(edges, stop)
            )


def read_reply(
    vocabulary: Vocabulary,
    machine: Machine,
    ids: list[int],
    finished: bool,
    given: Sequence[Written] = (),
) -> Reply:
    """`given` are its continuous spans, which have no ids."""
    spans = [*given, *machine.spans(ids, finished)]
    if vocabulary.in_text:
        spans += _in_text(vocabulary, ids, finished)
    parts: list[str | Written] = []
    at = 0
    for span in sorted(spans, key=lambda span: span.start):
        if span.start >= at:
            parts += [vocabulary.decode_text(ids[at : span.start]), span]
            at = span.stop
    parts.append(vocabulary.decode_text(ids[at:]))
    return Reply(ids, [part for part in parts if part != ""], cut=not finished)
