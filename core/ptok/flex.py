"""A packed row's mask as a FlexAttention block mask: one kernel, which skips what is hidden."""

from __future__ import annotations

from functools import cache

import torch
from torch import Tensor
from torch.nn.attention.flex_attention import BlockMask, flex_attention

from ptok.attention import RowAttention
from ptok.console import note

BLOCK = 128
_NARROWEST = 16  # head that its kernels take

_compiled = torch.compile(flex_attention, dynamic=False)


def block_mask(first: Tensor, last: Tensor) -> BlockMask:
    """From each key's first and last query, without ever making the whole [T, T] mask."""
    starts = torch.arange(0, len(first), BLOCK, device=first.device)[:, None]
    low, high = first.view(-1, BLOCK), last.view(-1, BLOCK)
    some = (low.amin(1) < starts + BLOCK) & (high.amax(1) >= starts)  # [query blocks, key blocks]
    whole = (low.amax(1) <= starts) & (high.amin(1) >= starts + BLOCK - 1)

    def listed(blocks: Tensor) -> tuple[Tensor, Tensor]:
        flags = blocks.int()[None, None]
        return flags.sum(-1).int(), flags.argsort(dim=-1, descending=True, stable=True).int()

    def visible(batch: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
        return (first[key] <= query) & (query <= last[key])

    return BlockMask.from_kv_blocks(*listed(some & ~whole), *listed(whole), BLOCK, visible)


class FlexAttention:
    """For a row whose length is a multiple of `BLOCK`."""

    def __init__(self, first: Tensor, last: Tensor) -> None:
        self._mask = block_mask(first, last)

    def __call__(self, layer: int, q: Tensor, k: Tensor, v: Tensor, scale: float) -> Tensor:
        width, q, k, v = q.shape[-1], q[None], k[None], v[None]
        if width < _NARROWEST:
            q, k, v = (torch.nn.functional.pad(x, (0, _NARROWEST - width)) for x in (q, k, v))
        out = _compiled(q, k, v, block_mask=self._mask, scale=scale, enable_gqa=True)
        return out[0, ..., :width].transpose(0, 1)


@cache
def works(device: torch.device, dtype: torch.dtype) -> bool:
    """Does it compile here, and give the plain attention's outputs and gradients?"""
    index = torch.arange(2 * BLOCK, device=device)
    first, last = index, torch.where(index < 200, 199, 2 * BLOCK - 1)
    generator = torch.Generator().manual_seed(0)
    inputs = [
        torch.randn(n, len(index), 64, generator=generator).to(device, dtype) for n in (4, 2, 2)
    ]
    q, k, v = (each.requires_grad_() for each in inputs)
    try:
        found = []
        for attend in (
            FlexAttention(first, last),
            RowAttention(first, last, [(len(index), range(0))], dtype),
        ):
            out = attend(0, q, k, v, 0.125)
            found.append([out, *torch.autograd.grad(out.square().sum(), inputs)])
        torch.testing.assert_close(*found, atol=0.2, rtol=0.05)
    except Exception as error:  # no Triton, no C compiler, or a card that is too old
        note(f"Compiled attention fails here, so training stays eager: {str(error)[:200]}")
        return False
    return True
