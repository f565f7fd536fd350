"""The keys and values of the sequences that are being decoded."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from ptok.attention import Attend


@dataclass(frozen=True)
class Places:
    """Where each of a step's tokens goes in the cache. The tensors are [T]."""

    slot: Tensor  # its sequence, in order
    index: Tensor  # its place in that sequence
    turn: Tensor  # its place among that sequence's tokens in this step
    turns: int  # more than any turn
    used: int  # more than any index


class KeyValueCache:
    """One slot for each sequence being decoded. A step may feed several tokens to a slot."""

    def __init__(self, slots: int, length: int) -> None:
        self.slots, self.length = slots, length
        self._layers: dict[int, tuple[Tensor, Tensor]] = {}  # each [slots, G, length, D]

    def _store(self, layer: int, k: Tensor, v: Tensor, places: Places) -> tuple[Tensor, Tensor]:
        if layer not in self._layers:
            shape = self.slots, len(k), self.length, k.shape[-1]
            self._layers[layer] = k.new_zeros(shape), v.new_zeros(shape)
        for stored, new in zip(self._layers[layer], (k, v), strict=True):
            stored[places.slot, :, places.index] = new.transpose(0, 1)
        return self._layers[layer]

    def prefill(self, attend: Attend, sources: Tensor, places: Places) -> Attend:
        """Attend over a packed row, and copy its tokens `sources` into the slots."""

        def recording(layer: int, q: Tensor, k: Tensor, v: Tensor, scale: float) -> Tensor:
            self._store(layer, k[:, sources], v[:, sources], places)
            return attend(layer, q, k, v, scale)

        return recording

    def step(self, places: Places, dtype: torch.dtype) -> Attend:
        """Reads no value back from the device, so it can be captured in a graph."""
        slots, turns, used = self.slots, places.turns, places.used
        newest = places.index.new_zeros(slots, turns)
        newest[places.slot, places.turn] = places.index
        hidden = torch.arange(used, device=newest.device) > newest[:, None, :, None]
        bias = torch.zeros_like(hidden, dtype=dtype).masked_fill(hidden, -torch.inf)
        one_each = turns == 1 and len(places.slot) == slots

        def attend(layer: int, q: Tensor, k: Tensor, v: Tensor, scale: float) -> Tensor:
            keys, values = (each[:, :, :used] for each in self._store(layer, k, v, places))
            (heads, _, width), groups = q.shape, len(k)
            padded = q.transpose(0, 1)
            if not one_each:
                padded = q.new_zeros(slots, heads, turns, width)
                padded[places.slot, :, places.turn] = q.transpose(0, 1)
            # Heads that share keys are folded into the queries, so the cache is never repeated.
            folded = padded.reshape(slots, groups, -1, width)
            mask = bias if turns == 1 else bias.repeat(1, 1, heads // groups, 1)
            out = scaled_dot_product_attention(folded, keys, values, mask, scale=scale)
            out = out.reshape(padded.shape)
            return out if one_each else out[places.slot, :, places.turn]

        return attend

    def keep(self, slots: list[int]) -> None:
        """Drop all other slots, and renumber these from 0."""
        self.slots = len(slots)
        for layer, (keys, values) in self._layers.items():
            self._layers[layer] = keys[slots], values[slots]
