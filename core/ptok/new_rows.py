"""Embedding and head rows for new tokens. The base matrices stay frozen and keep their size."""

from __future__ import annotations

import torch
from torch import Tensor, nn

_BESIDE_FEATURES = 0.1  # a small residual, so that similar codes move together


class NewRows(nn.Module):
    """One type's rows of one matrix: mean + spread x (features @ mix + residual).

    Parameters are in units of the base rows' spread, so one rate suits every model.
    """

    mean: Tensor
    spread: Tensor
    features: Tensor
    gain: Tensor

    def __init__(self, base: Tensor, rows: int, features: Tensor | None, noise: float) -> None:
        super().__init__()
        features = torch.zeros(0, 0) if features is None else features.float().cpu()
        covered, count = features.shape  # markers come last, and have no features
        gain = torch.ones(rows, 1)
        gain[:covered] = _BESIDE_FEATURES
        self.register_buffer("mean", base.mean(0, dtype=torch.float32))
        self.register_buffer("spread", base[:: max(1, len(base) // 4096)].float().std(0).mean())
        self.register_buffer("features", torch.cat([features, torch.zeros(rows - covered, count)]))
        self.register_buffer("gain", gain)
        self.mix = nn.Parameter(torch.randn(count, base.shape[1]) * noise, requires_grad=count > 0)
        self.residual = nn.Parameter(torch.randn(rows, base.shape[1]) * noise)

    def forward(self) -> Tensor:
        return self.mean + self.spread * (self.features @ self.mix + self.gain * self.residual)
