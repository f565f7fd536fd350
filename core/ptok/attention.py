"""Attention over packed rows.

A backbone hands each layer's queries, keys and values to an `Attend`. Masks and caches are
therefore written once, for every model family.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

Attend = Callable[[int, Tensor, Tensor, Tensor, float], Tensor]
"""(layer, query [H, T, D], key [G, T, D], value [G, T, D], scale) -> [T, H, D]"""

_SCORES_IN_CACHE = 2**21  # scores computed at a time on a CPU
_LONGEST_PLAIN = 1024  # past this, keeping the scores for the backward pass costs too much memory


def dense_attention(q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None, scale: float) -> Tensor:
    """q [H, T, D], k and v [G, T, D], and an additive bias [T, T], to [H, T, D]."""
    (heads, length, _), groups = q.shape, len(k)
    if q.device.type != "cpu" or length > _LONGEST_PLAIN:
        k, v = (x.repeat_interleave(heads // groups, 0)[None] for x in (k, v))
        return scaled_dot_product_attention(q[None], k, v, bias, scale=scale)[0]
    # At these lengths, plain products that fit the CPU's cache beat its fused kernel.
    q = (q * scale).reshape(groups, -1, q.shape[-1])  # [G, H / G * T, D]
    step = max(1, _SCORES_IN_CACHE // (q.shape[1] * length))
    outputs = []
    for queries, keys, values in zip(q.split(step), k.split(step), v.split(step), strict=True):
        scores = queries @ keys.mT
        if bias is not None:
            scores = (scores.view(-1, length, length) + bias).view_as(scores)
        outputs.append(scores.softmax(-1) @ values)
    return torch.cat(outputs).view(heads, length, -1)


class RowAttention:
    """Key k is visible to the queries in [first[k], last[k]]. No one sees across `groups`."""

    def __init__(
        self, first: Tensor, last: Tensor, groups: Sequence[int], dtype: torch.dtype
    ) -> None:
        self._groups = list(groups)
        self._biases = []
        index = torch.arange(len(first), device=first.device)
        for query, low, high in zip(
            *(x.split(self._groups) for x in (index, first, last)), strict=True
        ):
            hidden = (query[:, None] < low) | (query[:, None] > high)
            self._biases.append(
                torch.zeros_like(hidden, dtype=dtype).masked_fill_(hidden, -torch.inf)
            )

    def __call__(self, layer: int, q: Tensor, k: Tensor, v: Tensor, scale: float) -> Tensor:
        qs, ks, vs = (x.split(self._groups, dim=1) for x in (q, k, v))
        groups = zip(qs, ks, vs, self._biases, strict=True)
        return torch.cat([dense_attention(*group, scale).transpose(0, 1) for group in groups])
