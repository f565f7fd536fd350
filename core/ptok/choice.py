"""Choosing the next token under the grammar, from logits that are split into text and new rows."""

from __future__ import annotations

import torch
from torch import Tensor

from ptok.vocabulary import Vocabulary


def within(bounds: Tensor, new: Tensor) -> Tensor:
    """Logits [B, new] and edges [B, edges, 2] to [B, edges, new], -inf outside each edge."""
    columns = torch.arange(new.shape[1], device=new.device)
    return new[:, None].where(
        (bounds[..., :1] <= columns) & (columns < bounds[..., 1:]), -torch.inf
    )


def pick(scores: Tensor, temperatures: Tensor, draws: Tensor) -> Tensor:
    """[B, N] scores, already divided by the temperature, to [B] indexes."""
    best = scores.argmax(-1)
    if not temperatures.any():
        return best
    mass = scores.softmax(-1).double().cumsum(-1)
    drawn = torch.searchsorted(mass, draws[:, None] * mass[:, -1:], right=True)[:, 0]
    return torch.where(temperatures > 0, drawn, best)


def _merits(vocabulary: Vocabulary, scores: Tensor) -> Tensor:
    """Let each tokenizer rank its own codes. `scores` is -inf outside the chosen edge."""
    for name, token in vocabulary.tokens.items():
        own = scores.narrow(1, vocabulary.first[name] - vocabulary.base, token.tokenizer.size)
        own.copy_(token.tokenizer.merit(own.softmax(-1)).where(own.isfinite(), -torch.inf))
    return scores


def choose(
    vocabulary: Vocabulary, text: Tensor, edges: Tensor, temperatures: Tensor, draws: Tensor
) -> Tensor:
    """Text [B, T] competes with each edge's summed probability; then a code is picked in the edge.

    `edges` is from `within`, and `draws` is [B, 2], uniform. Gives [B] ids.
    """
    ids = pick(torch.cat([text, edges.logsumexp(-1)], 1), temperatures, draws[:, 0])
    if (in_span := ids >= text.shape[1]).any():
        scores, greedy = edges[in_span, ids[in_span] - text.shape[1]], temperatures[in_span] == 0
        scores[greedy] = _merits(vocabulary, scores[greedy])
        ids[in_span] = vocabulary.base + pick(scores, temperatures[in_span], draws[in_span, 1])
    return ids
