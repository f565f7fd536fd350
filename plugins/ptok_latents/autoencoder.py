"""A frozen `AutoencoderKL`: a diffusers folder, or BAGEL's `ae.safetensors`."""

from __future__ import annotations

import shutil
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

import ptok

BAGELS = "ae.safetensors"
DIFFUSERS = ("config.json", "diffusion_pytorch_model.safetensors")


def _bagels_config(file: Path) -> dict[str, Any]:
    weights = ptok.read_tensors(file)
    firsts = sorted(name for name in weights if name.startswith("encoder.down."))
    widths = [len(weights[name]) for name in firsts if name.endswith(".block.0.conv1.weight")]
    if not widths or "quant_conv.weight" in weights:
        raise ptok.InputError(f"{file} is not an autoencoder in BAGEL's format.")
    return {
        "down_block_types": ["DownEncoderBlock2D"] * len(widths),
        "up_block_types": ["UpDecoderBlock2D"] * len(widths),
        "block_out_channels": widths,
        "layers_per_block": 2,
        "latent_channels": len(weights["encoder.conv_out.weight"]) // 2,
        "scaling_factor": 0.3611,
        "shift_factor": 0.1159,
        "use_quant_conv": False,
        "use_post_quant_conv": False,
    }


class Autoencoder:
    """Its weights load on first use."""

    def __init__(self, path: Path) -> None:
        if path.is_file() or (path / BAGELS).is_file():
            self._files = [path if path.is_file() else path / BAGELS]
            self._config = _bagels_config(self._files[0])
        else:
            self._files = [path / name for name in DIFFUSERS]
            self._config = ptok.read_json(self._files[0]) if self._files[1].is_file() else {}
            if self._config.get("_class_name") != "AutoencoderKL":
                raise ptok.InputError(
                    f"{path} holds no AutoencoderKL in safetensors. A pipeline's has a `subfolder`."
                )
        self.channels: int = self._config["latent_channels"]
        self.cell: int = 2 ** (len(self._config["block_out_channels"]) - 1)
        self.scale: float = self._config.get("scaling_factor", 0.18215)
        self.shift: float = self._config.get("shift_factor") or 0

    @cached_property
    def model(self) -> Any:
        from diffusers import AutoencoderKL
        from diffusers.loaders.single_file_utils import convert_ldm_vae_checkpoint

        try:
            if len(self._files) > 1:
                model = AutoencoderKL.from_pretrained(self._files[0].parent)
            else:
                with torch.device("meta"):
                    model = AutoencoderKL(**self._config)
                weights = convert_ldm_vae_checkpoint(
                    ptok.read_tensors(self._files[0]), self._config
                )
                model.load_state_dict(weights, assign=True)
        except (OSError, RuntimeError, ValueError) as error:
            raise ptok.InputError(f"{self._files[-1]} does not load: {str(error)[:300]}") from None
        model = model.float().to(ptok.pick_device(), memory_format=torch.channels_last)
        return model.eval().requires_grad_(False)

    def save(self, folder: Path) -> None:
        for file in self._files:
            shutil.copyfile(file, folder / (file.name if len(self._files) > 1 else BAGELS))

    @staticmethod
    def pixels(image: Image.Image) -> Tensor:
        """[3, H, W] from -1 to 1."""
        return torch.tensor(np.asarray(image)).permute(2, 0, 1) / 127.5 - 1

    @torch.no_grad()
    def encode(self, pixels: Tensor, noise: Tensor | None = None) -> Tensor:
        """To [channels, H / cell, W / cell]: the posterior's mean, or with `noise` a draw."""
        posterior = self.model.encode(pixels[None].to(self.model.device)).latent_dist
        latent = posterior.mean[0].float()
        if noise is not None:
            latent = latent + posterior.std[0] * noise.to(latent.device)
        return self.scale * (latent - self.shift)

    @torch.no_grad()
    def decode(self, latent: Tensor) -> Tensor:
        """To [3, H, W], not clamped."""
        latent = latent.to(self.model.device) / self.scale + self.shift
        return self.model.decode(latent[None]).sample[0].float()

    @staticmethod
    def patches(grid: Tensor, side: int) -> Tensor:
        """[C, H, W] to [rows, columns, side * side * C], with the channel fastest."""
        cut = grid.unflatten(2, (-1, side)).unflatten(1, (-1, side))  # [C, rows, y, columns, x]
        return cut.permute(1, 3, 2, 4, 0).flatten(2)

    @staticmethod
    def joined(patches: Tensor, side: int) -> Tensor:
        """The inverse of `patches`."""
        cut = patches.unflatten(2, (side, side, -1)).permute(4, 0, 2, 1, 3)
        return cut.flatten(3).flatten(1, 2)
