"""All token types' grammars as one state machine, held in tensors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from ptok.devices import full_precision
from ptok.tokens import PerceptionToken
from ptok.vocabulary import Vocabulary

TEXT = 0
"""The state outside every span."""


@dataclass(frozen=True)
class Edge:
    token: str
    ids: range  # one of these is chosen
    forced: tuple[int, ...]  # and these follow, with no choice
    target: int
    opens: bool = False
    is_code: bool = True


@dataclass
class Written:
    """A span that the model wrote."""

    token: str
    codes: Any = field(default_factory=list)  # or a continuous type's array
    cut: bool = False  # the length limit fell inside it, or it broke its grammar
    start: int = field(default=0, compare=False)  # it is ids[start:stop] of its reply
    stop: int = field(default=0, compare=False)
    _value: Any = field(default=None, compare=False, repr=False)

    def decoded(self, token: PerceptionToken) -> Any:
        """Its value, or None if it was cut."""
        if self._value is None and not self.cut:
            with full_precision():
                (self._value,) = token.decoder.decode([self.codes])
        return self._value


class Machine:
    def __init__(self, vocabulary: Vocabulary, device: torch.device) -> None:
        self._vocabulary = vocabulary
        self.edges: list[list[Edge]] = [[]]
        self._open = {TEXT}  # the states where text may follow
        self._leads: dict[tuple[int, int], int] = {}  # text that may lead on to another item
        for name in vocabulary.tokens:
            self._add(name)
        for state in self._open - {TEXT}:  # another type's span may follow at once
            own = {edge.token for edge in self.edges[state]}
            self.edges[state] += [edge for edge in self.edges[TEXT] if edge.token not in own]

        # For each state, how many codes in a row follow with nothing else to choose or to feed.
        self.runs = [0] * len(self.edges)
        for state, edges in reversed(list(enumerate(self.edges))):
            if state not in self._open and len(edges) == 1 and not edges[0].forced:
                goes_on = edges[0].target == state + 1
                self.runs[state] = 1 + (self.runs[state + 1] if goes_on else 0)

        width = max(1, *map(len, self.edges))
        padded = [
            [e.ids for e in edges] + [range(0)] * (width - len(edges)) for edges in self.edges
        ]
        bounds = torch.tensor([[(ids.start, ids.stop) for ids in row] for row in padded])
        # [states, edges, (low, high)] among the new rows
        self.bounds = (bounds - vocabulary.base).clamp(min=0).to(device)
        self.allows_text = [state in self._open for state in range(len(bounds))]

    def _add(self, name: str) -> None:
        vocabulary = self._vocabulary
        grammar, first = vocabulary.grammars[name], vocabulary.first[name]
        slots, entry = grammar.slots, len(self.edges)

        def marker(spelling: str) -> range:
            return range(vocabulary.ids[spelling], vocabulary.ids[spelling] + 1)

        for item in range(grammar.most):
            lead, *fixed = vocabulary.fixed_ids(name, item + 1)
            # Leading text commits to nothing: "(" may as well open "(B)".
            for token_id in lead if item else ():
                self._open.add(state := len(self.edges))
                self._leads[state, token_id] = state + 1
                self.edges.append([])
            for index, slot in enumerate(slots):
                state, ids = len(self.edges), range(first + slot.start, first + slot.stop)
                if (item, index) == (grammar.most - 1, len(slots) - 1):
                    closing = tuple(marker(grammar.end)) if grammar.end else ()
                    edges = [Edge(name, ids, fixed[index] + closing, TEXT)]
                else:
                    edges = [Edge(name, ids, fixed[index], state + 1)]
                if index == 0 and item >= grammar.least:
                    if grammar.end:
                        edges.append(Edge(name, marker(grammar.end), (), TEXT, is_code=False))
                    else:
                        self._open.add(state)
                self.edges.append(edges)
        if grammar.start:
            opening = Edge(name, marker(grammar.start), (), entry, opens=True, is_code=False)
        else:
            opening = replace(self.edges[entry][0], opens=True)
        self.edges[TEXT].append(opening)

    def edge_for(self, state: int, token_id: int) -> Edge | None:
        """None where the id is text, or breaks the grammar."""
        return next((edge for edge in self.edges[state] if token_id in edge.ids), None)

    def advance(self, state: int, token_id: int) -> tuple[int, tuple[int, ...]]:
        """The next state, and the ids that must follow before anything is chosen there."""
        if edge := self.edge_for(state, token_id):
            return edge.target, edge.forced
        return self._leads.get((state, token_id), TEXT), ()

    def spans(self, ids: Sequence[int], finished: bool = True) -> list[Written]:
        """`finished` is False at the length limit. The ids need not follow the grammar."""
        vocabulary = self._vocabulary
        spans: list[Written] = []
        state, at = TEXT, 0
        while at < len(ids):
            edge = self.edge_for(state, ids[at])
            if edge is None and ids[at] >= vocabulary.base:  # a new token, out of its place
                owner, before = vocabulary.owner(ids[at]), spans[-1] if spans else None
                if before and state not in self._open:
                    before.cut = True
                if not (before and before.cut and (before.stop, before.token) == (at, owner)):
                    spans.append(Written(owner, cut=True, start=at))
                state, spans[-1].stop = TEXT, (at := at + 1)
            elif edge is None:
                if state not in self._open:
                    spans[-1].cut = True
                state, at = self.advance(state, ids[at])[0], at + 1
            else:
                if edge.opens:
                    lead, free = (
                        vocabulary.fixed_ids(edge.token, 1)[0],
                        spans[-1].stop if spans else 0,
                    )
                    led = bool(lead) and tuple(ids[free:at][-len(lead) :]) == lead
                    spans.append(Written(edge.token, start=at - len(lead) * led))
                span, state = spans[-1], edge.target
                if edge.is_code:
                    span.codes.append(ids[at] - vocabulary.first[span.token])
                at += 1
                for wanted in edge.forced:
                    # Other text than the fixed text leaves the codes readable.
                    if at < len(ids) and (
                        ids[at] == wanted or max(ids[at], wanted) < vocabulary.base
                    ):
                        at += 1
                    else:
                        span.cut, state = True, TEXT
                        break
                span.stop = at
        if state != TEXT and (not finished or state not in self._open):
            spans[-1].cut = True
        return spans
