"""Runs a batch of drafts, again and again, after contexts that are computed once."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from ptok.backbone import FILLED, Block, length
from ptok.model import Model
from ptok.packing import pack


class Drafts:
    """A `Read`. Each of `sequences`, [conditions][B], is a context and then a draft's block."""

    def __init__(self, model: Model, sequences: Sequence[Sequence[Sequence[Block]]]) -> None:
        self._model, flat = model, [blocks for group in sequences for blocks in group]
        self._block = block = flat[0][-1]
        self._size, device, positions = len(block.ids), model.device, model.backbone.positions
        self._positions = torch.cat([positions(each)[:, -self._size :] for each in flat], 1)
        self._positions, ids = self._positions.to(device), torch.tensor(block.ids, device=device)
        self._filled = (ids == FILLED).nonzero()[:, 0]
        self._blank = model.embed(ids, model.new_rows(model.inputs))  # a backbone may add markers
        # One row, so that the conditions of an example share what they begin with.
        row = pack([each[:-1] for each in flat if length(each[:-1])], positions)
        found = iter(row.paths)
        paths = [next(found) if length(each[:-1]) else [] for each in flat]
        # Each context is followed by room for its draft's own keys and values.
        self._widths = [len(path) + self._size for path in paths]
        sources = [index for path in paths for index in (*path, *[0] * self._size)]
        sources_at, attend = torch.tensor(sources, device=device), model.attention(row)
        self._cache: dict[int, Tensor] = {}  # [2, G, all widths, D]

        def recording(layer: int, q: Tensor, k: Tensor, v: Tensor, scale: float) -> Tensor:
            self._cache[layer] = torch.stack([k, v])[:, :, sources_at]
            return attend(layer, q, k, v, scale)

        model.hidden(row, recording)

    def _attend(self, layer: int, q: Tensor, k: Tensor, v: Tensor, scale: float) -> Tensor:
        size, outputs = self._size, []
        fresh, stores = (
            torch.stack([k, v]).split(size, 2),
            self._cache[layer].split(self._widths, 2),
        )
        for queries, own, stored in zip(q.split(size, 1), fresh, stores, strict=False):
            stored[:, :, -size:] = own
            out = scaled_dot_product_attention(
                queries[None], stored[:1], stored[1:], scale=scale, enable_gqa=True
            )
            outputs.append(out[0].transpose(0, 1))
        return torch.cat(outputs)

    def __call__(self, inputs: Tensor, conditions: int | None = None) -> Tensor:
        conditions = conditions or len(self._widths) // len(inputs)
        embeds = self._blank.repeat(conditions, len(inputs), 1, 1)
        embeds[:, :, self._filled] = inputs.to(embeds.dtype)
        flat = embeds.flatten(0, 2)
        filled: list[Any] = [
            (self._filled + at, self._block, {}) for at in range(0, len(flat), self._size)
        ]
        hidden = self._model.run_layers(flat, self._positions[:, : len(flat)], self._attend, filled)
        return hidden.view_as(embeds)[:, :, self._filled]
