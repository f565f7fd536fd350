"""The networks behind `GridVQ`."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ptok.muon import Muon

LOOKS = 8  # numbers that describe a code's appearance
_CODE_WIDTH = 8  # narrow codes keep the whole codebook in use
_LOCALITY = 0.05
_PEAK_RATE = 6e-3


class GridNetwork(nn.Module):
    """An encoder and a decoder around a codebook. Grids run from -1 to 1."""

    cell: int  # pixels along each side of a code's cell
    encoder: nn.Module  # [B, channels, H, W] to [B, code width, H / cell, W / cell]
    decoder: nn.Module  # and back
    looks: Tensor  # [codes, LOOKS] each code's mean cell, reduced; distances are RMS differences

    def __init__(self, codes: int, code_width: int, **settings: Any) -> None:
        """`settings` are those of vector-quantize-pytorch's `VectorQuantize`."""
        from vector_quantize_pytorch import VectorQuantize  # slow to import

        super().__init__()
        self.register_buffer("looks", torch.zeros(codes, LOOKS))
        self.quantiser = VectorQuantize(
            code_width,
            codes,
            accept_image_fmap=True,
            rotation_trick=False,
            sync_codebook=False,  # no collectives, so that each rank can encode alone
            **settings,
        )

    def optimizers(self) -> list[torch.optim.Optimizer]:
        raise NotImplementedError

    def rate(self, step: int, steps: int) -> float:
        raise NotImplementedError

    def loss(self, quantised: Tensor, grids: Tensor) -> Tensor:
        return F.mse_loss(self.decoder(quantised).float(), grids)


class _Block(nn.Module):
    """Mixes each cell with its neighbours, then gates it."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.around = nn.Conv2d(width, width, 3, padding=1)
        self.gate, self.out = nn.Linear(width, 2 * width), nn.Linear(width, width)
        nn.init.zeros_(self.out.weight)

    def forward(self, x: Tensor) -> Tensor:
        gate, value = self.gate((x + self.around(x)).movedim(1, -1)).chunk(2, -1)
        return x + self.out(F.silu(gate) * value).movedim(-1, 1)


class CellNetwork(GridNetwork):
    """Works on the grid of cells alone, never on pixels, so it fits in minutes on a CPU."""

    cell = 8

    def __init__(self, channels: int, codes: int, width: int) -> None:
        super().__init__(
            codes,
            _CODE_WIDTH,
            decay=0.97,
            kmeans_init=True,
            dead_code_threshold_ratio=0.1,
            commitment_weight=0.15,
        )
        pixels = channels * self.cell**2
        self.encoder = nn.Sequential(
            nn.PixelUnshuffle(self.cell),
            nn.Conv2d(pixels, width, 1),
            *(_Block(width) for _ in range(2)),
            nn.Conv2d(width, _CODE_WIDTH, 1),
        )
        self.decoder = nn.Sequential(
            nn.Conv2d(_CODE_WIDTH, width, 1),
            nn.GELU(),
            nn.Conv2d(width, width, 1),
            *(_Block(width) for _ in range(4)),
            nn.Conv2d(width, pixels, 1),
            nn.PixelShuffle(self.cell),
        )
        self.sketch = nn.Sequential(nn.Conv2d(_CODE_WIDTH, pixels, 1), nn.PixelShuffle(self.cell))

    def optimizers(self) -> list[torch.optim.Optimizer]:
        blocks = (module for module in self.modules() if isinstance(module, _Block))
        matrices = dict.fromkeys(p for block in blocks for p in block.parameters() if p.ndim > 1)
        rest = [p for p in self.parameters() if p not in matrices]
        adam = torch.optim.AdamW(rest, betas=(0.9, 0.99), weight_decay=0, fused=True)
        return [Muon(list(matrices)), adam]

    def rate(self, step: int, steps: int) -> float:
        return _PEAK_RATE * min((step + 1) / 30, 1 - step / steps)

    def loss(self, quantised: Tensor, grids: Tensor) -> Tensor:
        # Each code must also sketch its own cell. Otherwise neighbours split a region's meaning
        # between them, which rebuilds a little better but is harder for a language model to learn.
        alone = F.mse_loss(self.sketch(quantised).float(), grids)
        return super().loss(quantised, grids) + _LOCALITY * alone
