"""Attention over packed rows and over a key/value cache.

A backbone hands each layer's queries, keys and values to an `Attend`. Masks and caches therefore
live here, once, for every model family.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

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


@dataclass(frozen=True)
class Places:
    """Where each of a step's tokens goes in the cache. All are [T]."""

    slot: Tensor  # its sequence
    index: Tensor  # its place in that sequence
    turn: Tensor  # its place among that sequence's tokens in this step


class KeyValueCache:
    """One slot for each sequence being decoded. A step may feed several tokens to a slot."""

    def __init__(self, slots: int, length: int) -> None:
        self._slots, self._length = slots, length
        self._layers: dict[int, Tensor] = {}  # [2, slots, G, length, D]

    def _store(self, layer: int, k: Tensor, v: Tensor, places: Places) -> Tensor:
        if layer not in self._layers:
            self._layers[layer] = k.new_zeros(2, self._slots, len(k), self._length, k.shape[-1])
        stored = self._layers[layer]
        stored[0, places.slot, :, places.index] = k.transpose(0, 1)
        stored[1, places.slot, :, places.index] = v.transpose(0, 1)
        return stored

    def prefill(self, attend: Attend, sources: Tensor, places: Places) -> Attend:
        """Attend over a packed row, and copy its tokens `sources` into the slots."""

        def recording(layer: int, q: Tensor, k: Tensor, v: Tensor, scale: float) -> Tensor:
            self._store(layer, k[:, sources], v[:, sources], places)
            return attend(layer, q, k, v, scale)

        return recording

    def step(self, places: Places) -> Attend:
        turns, used = int(places.turn.max()) + 1, int(places.index.max()) + 1
        newest = places.index.new_zeros(self._slots, turns)
        newest[places.slot, places.turn] = places.index
        visible = torch.arange(used, device=newest.device) <= newest[:, None, :, None]

        def attend(layer: int, q: Tensor, k: Tensor, v: Tensor, scale: float) -> Tensor:
            keys, values = self._store(layer, k, v, places)[..., :used, :]
            (heads, _, width), groups = q.shape, len(k)
            padded = q.new_zeros(self._slots, heads, turns, width)
            padded[places.slot, :, places.turn] = q.transpose(0, 1)
            # Heads that share keys are folded into the queries, so the cache is never repeated.
            folded = padded.view(self._slots, groups, -1, width)
            mask = visible.repeat(1, 1, heads // groups, 1)
            out = scaled_dot_product_attention(folded, keys, values, mask, scale=scale)
            return out.reshape(padded.shape)[places.slot, :, places.turn]

        return attend

    def keep(self, slots: list[int]) -> None:
        """Drop all other slots, and renumber these from 0."""
        self._slots = len(slots)
        for layer, stored in self._layers.items():
            self._layers[layer] = stored[:, slots]
