"""An exported model's grammar, for transformers' `generate`."""

from __future__ import annotations

from pathlib import Path

import torch
import transformers
from torch import Tensor

from ptok.choice import choose, within
from ptok.errors import InputError
from ptok.exported import read_export
from ptok.machine import TEXT, Machine
from ptok.run import load
from ptok.vocabulary import Vocabulary


class GrammarProcessor(transformers.LogitsProcessor):
    """Keeps every span whole. `export` is a folder that `ptok export` wrote.

    With `greedy`, only the token that `ptok` would take stays. Turn it off to sample or to search
    with beams: all that the grammar allows then keeps its score.
    """

    def __init__(self, export: str | Path, greedy: bool = True) -> None:
        folder, self._greedy = Path(export), greedy
        if not read_export(folder):
            raise InputError(f"{folder} is not a folder that `ptok export` wrote.")
        job = load(folder).job
        self._vocabulary = Vocabulary(job.tokens, job.backbone)
        self._machine = Machine(self._vocabulary, torch.device("cpu"))
        self._text_size: int = job.backbone.text_size
        self._known: dict[tuple[int, ...], tuple[int, tuple[int, ...]]] = {}  # the last step's

    def _state(self, ids: tuple[int, ...]) -> tuple[int, tuple[int, ...]]:
        """The machine's state after these ids, and the ids that are still forced."""
        known = self._known.get(ids[:-1])
        state, forced = known or (TEXT, ())
        for token in ids[-1:] if known else ids:
            on_track = forced and token == forced[0]
            state, forced = (state, forced[1:]) if on_track else self._machine.advance(state, token)
        return state, forced

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        machine, base, device = self._machine, self._vocabulary.base, scores.device
        rows = list(map(tuple, input_ids.tolist()))
        self._known = {ids: self._state(ids) for ids in rows}
        states = [self._known[ids][0] for ids in rows]
        edges = within(machine.bounds[states].to(device), scores[:, base:])
        free = torch.tensor([machine.allows_text[state] for state in states], device=device)[
            :, None
        ]
        text = scores[:, : self._text_size].where(free, -torch.inf)
        kept = torch.full_like(scores, -torch.inf)
        if self._greedy:
            kept.scatter_(1, choose(self._vocabulary, text, edges, None)[:, None], 0)
        else:
            kept[:, : self._text_size], kept[:, base:] = text, edges.amax(1)
        for number, ids in enumerate(rows):
            if forced := self._known[ids][1]:
                kept[number] = -torch.inf
                kept[number, forced[0]] = 0
        return kept
