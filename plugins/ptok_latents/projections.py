"""Latent patches into the language model, and velocities out of it. The names are BAGEL's."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_TIME_WAVES = 128


def _angles(values: Tensor, count: int) -> Tensor:
    return values[..., None] * 10000 ** -(torch.arange(count, device=values.device) / count)


class Projections(nn.Module):
    places: Tensor  # [side, side, width], fixed

    def __init__(self, width: int, channels: int, side: int) -> None:
        super().__init__()
        self.vae2llm, self.llm2vae = nn.Linear(channels, width), nn.Linear(width, channels)
        layers = nn.Linear(2 * _TIME_WAVES, width), nn.SiLU(), nn.Linear(width, width)
        self.time_embedder = nn.ModuleDict({"mlp": nn.Sequential(*layers)})
        self.register_buffer("places", self.table(width, side))

    @staticmethod
    def table(width: int, side: int) -> Tensor:
        """Waves over a cell's column, then over its row."""
        angles = _angles(torch.arange(side), -(-width // 4))
        waves = torch.cat([angles.sin(), angles.cos()], 1).expand(side, -1, -1)
        return torch.cat([waves, waves.transpose(0, 1)], 2)[..., :width].contiguous()

    def time(self, time: Tensor) -> Tensor:
        angles = _angles(time, _TIME_WAVES)
        return self.time_embedder["mlp"](torch.cat([angles.cos(), angles.sin()], -1))

    def embed(self, patches: Tensor, time: Tensor) -> Tensor:
        """[..., rows, columns, channels] and a time [1] to [..., rows * columns, width]."""
        rows, columns = patches.shape[-3:-1]
        embeds = self.vae2llm(patches) + self.time(time) + self.places[:rows, :columns]
        return embeds.flatten(-3, -2)

    def velocity(self, outputs: Tensor, patches: Tensor, time: Tensor) -> Tensor:
        """From the model's outputs where it was given these noised patches."""
        return self.llm2vae(outputs).float()


class Fresh(Projections):
    """For a model that has never seen latents. It starts as the best answer that ignores the
    context, so its layers need not learn to carry the noise through."""

    spread: Tensor

    def __init__(self, embedding: Tensor, channels: int, side: int) -> None:
        super().__init__(embedding.shape[1], channels, side)
        self.register_buffer("spread", embedding[:4096].float().std())
        nn.init.zeros_(self.llm2vae.weight)
        nn.init.zeros_(self.llm2vae.bias)
        self.carry = nn.Linear(embedding.shape[1], channels)
        nn.init.zeros_(self.carry.weight)
        nn.init.zeros_(self.carry.bias)

    def embed(self, patches: Tensor, time: Tensor) -> Tensor:
        return self.spread * super().embed(patches, time)

    def velocity(self, outputs: Tensor, patches: Tensor, time: Tensor) -> Tensor:
        # The head guesses the latent's mean. Given that and a variance, the best velocity is known.
        outputs = F.rms_norm(outputs.float(), outputs.shape[-1:]) / outputs.shape[-1] ** 0.25
        mean, variance = self.llm2vae(outputs).float(), self.carry(outputs).float().exp()
        gain = (time - (1 - time) * variance) / (time**2 + (1 - time) ** 2 * variance)
        return gain * (patches - (1 - time) * mean) - mean
