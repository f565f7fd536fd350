"""Frozen weights in FP8 while training, with a scale for each row of both factors."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

_TYPE = torch.float8_e4m3fn
ALIGNMENT = 16  # of both sides of a weight

Rounded = tuple[Tensor, Tensor]  # values [rows, columns], and scales [rows, 1]


def rounded(matrix: Tensor) -> Rounded:
    most = torch.finfo(_TYPE).max
    scales = (matrix.abs().amax(1, keepdim=True).float() / most).clamp(min=1e-20)
    return (matrix / scales).clamp(-most, most).to(_TYPE).contiguous(), scales


def _times(x: Tensor, values: Tensor, scales: Tensor) -> Tensor:
    """x times the transposed matrix."""
    own, own_scales = rounded(x)
    if x.is_cuda:
        return torch._scaled_mm(own, values.T, own_scales, scales.T, out_dtype=torch.bfloat16)
    # The same roundings and no gain, to see on a CPU what they do to the loss.
    return (own.bfloat16() @ values.bfloat16().T * own_scales * scales.T).bfloat16()


class FrozenProduct(torch.autograd.Function):
    """Takes x, and the rounded weight and its rounded transpose."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, *weights: Tensor) -> Tensor:
        ctx.save_for_backward(*weights[2:])
        return _times(x, *weights[:2])

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        return _times(grads[0], *ctx.saved_tensors), None, None, None, None
