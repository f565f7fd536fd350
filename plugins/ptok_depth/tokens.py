"""`depth-vqvae`: a depth map as a grid of codes between two markers."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Literal

import torch
from pydantic import PositiveInt, model_validator
from torch import Tensor
from torch.nn import functional as F

import ptok
from ptok_depth.maps import resized
from ptok_depth.paper import PaperNetwork, checkpoint_in, read_checkpoint

SHIPPED = Path(__file__).with_name("shipped")


class DepthVQOptions(ptok.GridVQOptions):
    # `cells` works at 8 pixels a code; `paper` is AURORA's, at 32
    network: Literal["cells", "paper"] = "cells"
    code_width: PositiveInt = 512  # the paper's network only

    @model_validator(mode="before")
    @classmethod
    def _papers_width(cls, values: Any) -> Any:
        return {"width": 16, **values} if values.get("network") == "paper" else values


class DepthVQ(ptok.GridVQ):
    options: DepthVQOptions
    shape = (*ptok.GridVQ.shape, "network", "code_width")

    def build(self) -> ptok.GridNetwork:
        if self.options.network == "paper":
            return PaperNetwork(self.size, self.options.width, self.options.code_width)
        return super().build()

    def resize(self, grid: Tensor, side: int) -> Tensor:
        if self.options.network == "paper":
            return torch.tensor(resized(grid[0, 0].numpy(), (side, side)))[None, None]
        return super().resize(grid, side)

    def augment(self, grids: Tensor) -> Tensor:
        """Crop, flip, tilt and bend: a part of a depth map, stretched to 0 to 1, is one too."""
        if self.options.network == "paper":
            return grids
        count = len(grids)
        scale = 0.55 + 0.45 * torch.rand(count, 2)
        shear = 0.06 * torch.randn(count, 2, 2) * (1 - torch.eye(2))
        linear = torch.diag_embed(scale) + shear
        shift = (2 * torch.rand(count, 2) - 1) * (1 - scale)
        places = F.affine_grid(torch.cat([linear, shift[..., None]], 2), list(grids.shape), False)
        crops = F.grid_sample(super().augment(grids), places, "bilinear", "reflection", False)
        low, high = crops.amin((2, 3), True), crops.amax((2, 3), True)
        bend = (0.25 * torch.randn(count, 1, 1, 1)).exp()
        return ((crops - low) / (high - low + 1e-3)) ** bend * 2 - 1

    def load(self, folder: Path) -> None:
        if (file := checkpoint_in(folder)) is None:
            return super().load(folder)
        weights = read_checkpoint(file)
        try:
            codes, code_width = weights["_vq_vae._embedding"].shape
            sizes = {"codes": codes, "code_width": code_width}
            self.reshape(sizes | {"network": "paper", "width": len(weights["encoder.0.weight"])})
            assert isinstance(self.network, PaperNetwork)
            self.network.take(weights)
        except (KeyError, RuntimeError, ValueError):
            raise ptok.InputError(f"{file} is not a checkpoint of AURORA's VQVAE.") from None
        self.describe(self.alone(self.codebook))  # no data comes with it


class DepthVQVAE(ptok.GridToken):
    options: DepthVQOptions
    representation = "depth"
    default_prefix = "DEPTH"

    def quantiser(self) -> DepthVQ:
        return DepthVQ(self.options)

    @classmethod
    def accepts(cls, path: Path) -> bool:
        return checkpoint_in(path) is not None

    @property
    def ready(self) -> Path | None:
        options, default = self.options, DepthVQOptions()
        same = all(getattr(options, k) == getattr(default, k) for k in DepthVQ.shape)
        return options.saved or (SHIPPED if same and not options.fit_steps else None)
