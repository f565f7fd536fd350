"""The id table of the new tokens, and spans as ids."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ptok.backbone import Backbone
from ptok.continuous import ContinuousToken
from ptok.errors import InputError
from ptok.tokens import PerceptionToken


def spellings(tokens: Mapping[str, PerceptionToken]) -> dict[str, str]:
    """Each new token and its owner, in id order: by the config's names, codes before markers."""
    owners: dict[str, str] = {}
    for name, token in sorted(tokens.items()):
        for spelling in token.new_tokens():
            if spelling in owners:
                raise InputError(
                    f"tokens.{owners[spelling]} and tokens.{name} both spell a token {spelling}. "
                    "Give one of them another `prefix`."
                )
            owners[spelling] = name
    cues = [token.cue for token in tokens.values() if isinstance(token, ContinuousToken)]
    if twice := [cue for cue in cues if cues.count(cue) > 1]:
        raise InputError(
            f"Two of `tokens` open with {twice[0]}. Give one of them another `prefix`."
        )
    return owners


class Vocabulary:
    """`tokens` are the types that have rows; `in_text` are those written in ordinary text, and
    `continuous` those written as vectors."""

    def __init__(self, tokens: Mapping[str, PerceptionToken], backbone: Backbone) -> None:
        named = sorted(tokens.items())
        self.tokens = {name: t for name, t in named if not (t.in_text or t.continuous)}
        self.in_text = {name: t for name, t in named if t.in_text}
        self.continuous = {name: t for name, t in named if isinstance(t, ContinuousToken)}
        self.grammars = {name: t.grammar for name, t in named if not t.continuous}
        self.encode_text, self.decode_text = backbone.encode_text, backbone.decode_text
        self.base = backbone.table_size
        owners = spellings(tokens)
        self._owners = list(owners.values())
        self.ids = {spelling: i for i, spelling in enumerate(owners, self.base)}
        self._spellings = list(owners)
        self.size = self.base + len(self.ids)
        # The id of each type's code 0.
        self.first = {name: self.ids[token.spelling(0)] for name, token in self.tokens.items()}

    def owner(self, token_id: int) -> str:
        return self._owners[token_id - self.base]

    def spell(self, token_id: int) -> str:
        is_new = token_id >= self.base
        return self._spellings[token_id - self.base] if is_new else self.decode_text([token_id])

    def fixed_ids(self, name: str, number: int) -> list[tuple[int, ...]]:
        """The ids that lead an item, and those that follow each of its codes."""
        return [self.encode_text(text) for text in self.grammars[name].fixed_text(number)]

    def write(self, name: str, codes: Sequence[int]) -> tuple[int, ...]:
        grammar = self.grammars[name]
        if fault := grammar.fault(codes):
            raise InputError(f"a span does not fit tokens.{name}: {fault}.")
        if name in self.in_text:
            spell = self.in_text[name].spelling
            pieces = (p if isinstance(p, str) else spell(p) for p in grammar.pieces(codes))
            return self.encode_text((grammar.start or "") + "".join(pieces) + (grammar.end or ""))
        ids, first = [self.ids[grammar.start]] if grammar.start else [], self.first[name]
        for piece in grammar.pieces(codes):
            ids += self.encode_text(piece) if isinstance(piece, str) else [first + piece]
        return (*ids, self.ids[grammar.end]) if grammar.end else tuple(ids)
