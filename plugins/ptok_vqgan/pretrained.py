"""A pretrained VQGAN as a tokenizer: a diffusers folder, or a taming checkpoint."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

import ptok
from ptok_vqgan import taming
from ptok_vqgan.images import as_image, as_value

_GUMBEL = "gumbel.safetensors"
_FEATURES = 64  # a wider codebook is reduced to this many


def is_pretrained(path: Path) -> bool:
    if (config := path / "config.json").is_file():
        return b'"VQModel"' in config.read_bytes()
    return taming.checkpoint_in(path) is not None


class Pretrained(ptok.Tokenizer, ptok.Decoder):
    learned = True

    def __init__(self, mode: str, width: int | None, height: int | None) -> None:
        """`mode` is Pillow's. The size is the model's own by default."""
        self._mode, self._wanted = mode, (width, height or width)

    def load(self, folder: Path) -> None:
        from diffusers import VQModel

        if not (folder / "config.json").exists() and (file := taming.checkpoint_in(folder)):
            model, gumbel = taming.read(file)
        else:
            try:
                model = VQModel.from_pretrained(folder)
            except (OSError, ValueError) as error:
                raise ptok.InputError(f"{folder} does not load as a VQModel: {error}") from None
            gumbel = ptok.read_tensors(folder / _GUMBEL) if (folder / _GUMBEL).exists() else {}
        device = ptok.pick_device()
        self.model = model.float().to(device).eval().requires_grad_(False)
        self._gumbel = {name: tensor.to(device) for name, tensor in gumbel.items()}
        self.codebook: Tensor = model.quantize.embedding.weight
        self.size, cell = len(self.codebook), 2 ** (len(model.config.block_out_channels) - 1)
        width, height = (side or model.config.sample_size for side in self._wanted)
        if width % cell or height % cell:
            raise ptok.InputError(f"{folder} needs an image size that is a multiple of {cell}.")
        self._grid, self._canvas = (height // cell, width // cell), (width, height)

    def save(self, folder: Path) -> None:
        self.model.register_to_config(_name_or_path="")
        self.model.save_pretrained(folder)
        if self._gumbel:
            ptok.write_tensors(folder / _GUMBEL, self._gumbel)

    @property
    def length(self) -> int:
        return self._grid[0] * self._grid[1]

    @property
    def canvas(self) -> tuple[int, int]:
        return self._canvas

    def features(self) -> Tensor:
        """The codebook's main directions, scaled to a mean length of 1."""
        centred = (self.codebook - self.codebook.mean(0)).cpu()
        vectors = centred @ torch.linalg.svd(centred, full_matrices=False).Vh[:_FEATURES].T
        return vectors / vectors.square().sum(1).mean().sqrt()

    @torch.no_grad()
    def _codes(self, value: np.ndarray) -> list[int]:
        # One at a time, so that rounding never makes a code depend on its batch.
        image = (
            as_image(value, self._mode)
            .convert("RGB")
            .resize(self._canvas, Image.Resampling.BICUBIC)
        )
        pixels = torch.tensor(as_value(image)).permute(2, 0, 1)[None].to(self.codebook.device)
        cells = self.model.encode(pixels * 2 - 1).latents[0].flatten(1).T
        if self._gumbel:
            return (cells @ self._gumbel["weight"].T + self._gumbel["bias"]).argmax(1).tolist()
        return torch.cdist(cells, self.codebook).argmin(1).tolist()

    def encode(self, values: Sequence[np.ndarray]) -> list[list[int]]:
        return list(map(self._codes, values))

    def pixels(self, cells: Tensor) -> Tensor:
        """[B, length, width] codebook vectors to [B, 3, H, W] from -1 to 1, not clamped."""
        return self.model.decode(cells.mT.unflatten(2, self._grid), force_not_quantize=True).sample

    def decode_mix(self, probabilities: Tensor) -> Tensor:
        return self.pixels(probabilities @ self.codebook) / 2 + 0.5

    @torch.no_grad()
    def decode(self, spans: Sequence[Sequence[int]]) -> list[np.ndarray]:
        grids = (self.pixels(self.codebook[list(codes)][None])[0] for codes in spans)
        values = ((grid / 2 + 0.5).clamp(0, 1).permute(1, 2, 0).cpu().numpy() for grid in grids)
        return [value.mean(-1) if self._mode == "L" else value for value in values]
