"""`replay`: conversations as they are, against forgetting. Spelled spans become spans again."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, ClassVar

import numpy as np

import ptok


def _decoded(token: ptok.PerceptionToken, codes: list[int]) -> Any:
    return token.decoder.decode([codes])[0]


class Replay(ptok.CurriculumTask):
    representations = ()
    needs = ("conversation",)
    difficulties: ClassVar = {"replay": 1}

    def bind(self, tokens: Mapping[str, ptok.PerceptionToken]) -> None:
        self._tokens = tokens

    @property
    def tokens(self) -> tuple[str, ...]:
        return tuple(self._tokens)

    def _parts(self, text: str, where: str) -> list[str | ptok.Span]:
        found = [(*span, name) for name, token in self._tokens.items() for span in token.find(text)]
        parts: list[str | ptok.Span] = []
        at = 0
        for start, stop, codes, name in sorted(found):
            token = self._tokens[name]
            if (fault := token.grammar.fault(codes)) and not token.in_text:
                raise ptok.InputError(f"{where}: a span does not fit tokens.{name}: {fault}.")
            if token.tokenizer.learned and not token.ready:
                raise ptok.InputError(
                    f"{where} spells codes of tokens.{name}, which a new fit would give other "
                    "meanings. Name the tokenizer that made them under `saved`."
                )
            if start >= at and not fault:
                value = ptok.Lazy(ptok.digest(name, codes), partial(_decoded, token, codes))
                parts += [text[at:start], ptok.Span(name, value, tuple(codes))]
                at = stop
        return [part for part in (*parts, text[at:]) if part != ""]

    def examples(
        self, records: Sequence[ptok.Record], rng: np.random.Generator, training: bool
    ) -> list[ptok.Example]:
        def example(record: ptok.Record) -> ptok.Example:
            turns: list[Any] = []
            for turn in record.values["conversation"].load():
                if turn.role == "assistant":  # in the others' turns, a spelling stays text
                    turn = ptok.Turn(turn.role, tuple(self._parts("".join(turn.parts), record.id)))
                turns.append(turn)
            *history, asked, answered = turns
            return ptok.Example(
                record.id, "replay", asked.parts, answered.parts, history=tuple(history)
            )

        return ptok.try_each(example, records)
