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
    """q [H, T, D], k and v [G, S, D], and an additive bias [T, S], to [H, T, D]."""
    (heads, length, _), (groups, width, _) = q.shape, k.shape
    if q.device.type != "cpu" or width > _LONGEST_PLAIN:
        k, v = (x.repeat_interleave(heads // groups, 0)[None] for x in (k, v))
        return scaled_dot_product_attention(q[None], k, v, bias, scale=scale)[0]
    # At these lengths, plain products that fit the CPU's cache beat its fused kernel.
    q = (q * scale).reshape(groups, -1, q.shape[-1])  # [G, H / G * T, D]
    step = max(1, _SCORES_IN_CACHE // (q.shape[1] * width))
    outputs = []
    for queries, keys, values in zip(q.split(step), k.split(step), v.split(step), strict=True):
        scores = queries @ keys.mT
        if bias is not None:
            scores = (scores.view(-1, length, width) + bias).view_as(scores)
        outputs.append(scores.softmax(-1) @ values)
    return torch.cat(outputs).view(heads, length, -1)


class RowAttention:
    """Key k is visible to the queries in [first[k], last[k]]. `groups` are as a `Row` has them."""

    def __init__(
        self, first: Tensor, last: Tensor, groups: Sequence[tuple[int, range]], dtype: torch.dtype
    ) -> None:
        self._sizes, self._trunks = [size for size, _ in groups], [trunk for _, trunk in groups]
        self._distinct = [(t.start, len(t)) for t in dict.fromkeys(self._trunks) if t]
        index, self._biases = torch.arange(len(first), device=first.device), []
        for query, key in zip(index.split(self._sizes), self._seen(index, 0), strict=True):
            hidden = (query[:, None] < first[key]) | (query[:, None] > last[key])
            self._biases.append(
                torch.zeros_like(hidden, dtype=dtype).masked_fill_(hidden, -torch.inf)
            )

    def _seen(self, x: Tensor, axis: int) -> list[Tensor]:
        """For each group, its trunk and then its own part."""
        trunks = {start: x.narrow(axis, start, size) for start, size in self._distinct}
        parts = zip(self._trunks, x.split(self._sizes, axis), strict=True)
        return [torch.cat([trunks[t.start], own], axis) if len(t) else own for t, own in parts]

    def __call__(self, layer: int, q: Tensor, k: Tensor, v: Tensor, scale: float) -> Tensor:
        parts = q.split(self._sizes, 1), self._seen(k, 1), self._seen(v, 1), self._biases
        groups = zip(*parts, strict=True)
        return torch.cat([dense_attention(*group, scale).transpose(0, 1) for group in groups])
