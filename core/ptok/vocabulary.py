"""The id table of the new tokens, and spans as ids."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ptok.backbone import Backbone
from ptok.errors import InputError
from ptok.tokens import PerceptionToken


def spellings(tokens: Mapping[str, PerceptionToken]) -> dict[str, str]:
    """Each new token and its owner, in id order: by the config's names, codes before markers."""
    owners: dict[str, str] = {}
    for name, token in sorted(tokens.items()):
        for spelling in (*map(token.spelling, range(token.tokenizer.size)), *token.grammar.markers):
            if spelling in owners:
                raise InputError(
                    f"tokens.{owners[spelling]} and tokens.{name} both spell a token {spelling}. "
                    "Give one of them another `prefix`."
                )
            owners[spelling] = name
    return owners


class Vocabulary:
    def __init__(self, tokens: Mapping[str, PerceptionToken], backbone: Backbone) -> None:
        self.tokens = dict(sorted(tokens.items()))
        self.grammars = {name: token.grammar for name, token in self.tokens.items()}
        self.encode_text = backbone.encode_text
        self.base = backbone.table_size
        self.ids = {spelling: i for i, spelling in enumerate(spellings(tokens), self.base)}
        self.size = self.base + len(self.ids)
        # The id of each type's code 0.
        self.first = {name: self.ids[token.spelling(0)] for name, token in self.tokens.items()}

    def fixed_ids(self, name: str, number: int) -> list[tuple[int, ...]]:
        """The ids that follow each code of an item."""
        return [
            self.encode_text(text) if text else ()
            for text in self.grammars[name].fixed_text(number)
        ]

    def write(self, name: str, codes: Sequence[int]) -> tuple[int, ...]:
        grammar, first = self.grammars[name], self.first[name]
        if fault := grammar.fault(codes):
            raise InputError(f"a span does not fit tokens.{name}: {fault}.")
        ids = [self.ids[grammar.start]] if grammar.start else []
        width = len(grammar.slots)
        for number, start in enumerate(range(0, len(codes), width), 1):
            for code, fixed in zip(
                codes[start : start + width], self.fixed_ids(name, number), strict=True
            ):
                ids += [first + code, *fixed]
        if grammar.end:
            ids.append(self.ids[grammar.end])
        return tuple(ids)
