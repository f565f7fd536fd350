"""Choosing the next token under the grammar, from logits that are split into text and new rows.

Nothing here reads a value back from the device, so a GPU is never waited for.
"""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from ptok.vocabulary import Vocabulary


class Chance(NamedTuple):
    """For a batch in which any row samples."""

    temperatures: Tensor  # [B]; 0 is greedy
    draws: Tensor  # [B, 2], uniform: for the text or edge, and for the code


def within(bounds: Tensor, new: Tensor) -> Tensor:
    """Logits [B, new] and edges [B, edges, 2] to [B, edges, new], -inf outside each edge."""
    columns = torch.arange(new.shape[1], device=new.device)
    inside = (bounds[..., :1] <= columns) & (columns < bounds[..., 1:])
    return new[:, None].masked_fill(~inside, -torch.inf)


def pick(
    scores: Tensor, chance: Chance | None, draw: int = 0, merits: Tensor | None = None
) -> Tensor:
    """[B, N] scores, divided by the temperature, to [B] indexes. Greedy goes by `merits`."""
    best = (scores if merits is None else merits).argmax(-1)
    if chance is None:
        return best
    mass = scores.softmax(-1).double().cumsum(-1)
    drawn = torch.searchsorted(mass, chance.draws[:, draw, None] * mass[:, -1:], right=True)[:, 0]
    return torch.where(chance.temperatures > 0, drawn, best)


def pick_code(vocabulary: Vocabulary, scores: Tensor, chance: Chance | None) -> Tensor:
    """`scores` [B, new] is -inf outside the chosen edge. Each tokenizer ranks its own codes."""
    merits = scores.clone()
    for name, token in vocabulary.tokens.items():
        own = merits.narrow(1, vocabulary.first[name] - vocabulary.base, token.tokenizer.size)
        own.copy_(token.tokenizer.merit(own.softmax(-1)).masked_fill(own == -torch.inf, -torch.inf))
    return vocabulary.base + pick(scores, chance, 1, merits)


def choose(vocabulary: Vocabulary, text: Tensor, edges: Tensor, chance: Chance | None) -> Tensor:
    """Text [B, T] competes with each edge's summed probability; then a code is picked in the edge.

    `edges` is from `within`. Gives [B] ids.
    """
    if not edges.shape[2]:
        return pick(text, chance)
    ids = pick(torch.cat([text, edges.logsumexp(-1)], 1), chance)
    edge = ids - text.shape[1]
    scores = edges.take_along_dim(edge.clamp(min=0)[:, None, None], 1)[:, 0]
    return torch.where(edge >= 0, pick_code(vocabulary, scores, chance), ids)
