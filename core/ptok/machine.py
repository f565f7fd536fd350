"""All token types' grammars as one state machine, held in tensors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import torch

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
    codes: list[int] = field(default_factory=list)
    cut: bool = False  # the length limit fell inside it


class Machine:
    def __init__(self, vocabulary: Vocabulary, device: torch.device) -> None:
        self._vocabulary = vocabulary
        self.edges: list[list[Edge]] = [[]]
        self._open = {TEXT}  # the states where text may follow
        for name in vocabulary.tokens:
            self._add(name)
        for state in self._open - {TEXT}:  # another type's span may follow at once
            own = self.edges[state][0].token
            self.edges[state] += [edge for edge in self.edges[TEXT] if edge.token != own]

        width = max(1, *map(len, self.edges))
        bounds = torch.zeros(len(self.edges), width, 2, dtype=torch.long)
        for state, edges in enumerate(self.edges):
            for index, edge in enumerate(edges):
                bounds[state, index] = (
                    torch.tensor([edge.ids.start, edge.ids.stop]) - vocabulary.base
                )
        self.bounds = bounds.to(device)  # [states, edges, (low, high)] among the new rows
        self.allows_text = torch.tensor(
            [s in self._open for s in range(len(bounds))], device=device
        )

    def _add(self, name: str) -> None:
        vocabulary = self._vocabulary
        grammar, first = vocabulary.grammars[name], vocabulary.first[name]
        slots, entry = grammar.slots, len(self.edges)

        def marker(spelling: str) -> range:
            return range(vocabulary.ids[spelling], vocabulary.ids[spelling] + 1)

        for item in range(grammar.most):
            fixed = vocabulary.fixed_ids(name, item + 1)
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
        """None where the id is text."""
        edge = next((edge for edge in self.edges[state] if token_id in edge.ids), None)
        if edge is None and (state not in self._open or token_id >= self._vocabulary.base):
            raise ValueError(f"the id {token_id} breaks the grammar")
        return edge

    def parse(self, ids: Sequence[int], finished: bool = True) -> list[list[int] | Written]:
        """Split ids into runs of text and spans. `finished` is False at the length limit."""
        parts: list[list[int] | Written] = []
        state, at = TEXT, 0
        while at < len(ids):
            edge = self.edge_for(state, ids[at])
            if edge is not None and edge.opens:
                parts.append(Written(edge.token))
            elif edge is None and not (parts and isinstance(parts[-1], list)):
                parts.append([])
            part = parts[-1]
            if isinstance(part, list):
                part.append(ids[at])
            elif edge is not None and edge.is_code:
                part.codes.append(ids[at] - self._vocabulary.first[part.token])
            state, at = (edge.target, at + 1 + len(edge.forced)) if edge else (TEXT, at + 1)
        if state != TEXT and isinstance(last := parts[-1], Written):
            last.cut = not finished or state not in self._open
        return parts
