"""Flow matching: a straight path from the latent at time 0 to noise at time 1."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Annotated, Literal

import torch
from pydantic import Field, PositiveFloat
from torch import Tensor

import ptok
from ptok_latents.projections import Projections

Share = Annotated[float, Field(ge=0, le=1)]


class Guidance(ptok.Options):
    text: float = Field(default=4, ge=1)  # 1 turns all guidance off
    image: float = Field(default=2, ge=1)  # 1 leaves out the branch without pictures
    interval: tuple[Share, Share] = (0, 1)  # of shifted times; the lower end is left out
    # what is scaled back to the unguided velocity's norm
    renorm: Literal["global", "channel", "text_channel"] = "text_channel"
    renorm_min: Share = 0  # the least that it is multiplied by


class FlowOptions(ptok.ContinuousOptions):
    train_shift: PositiveFloat = 1  # of the training times; above 1, they are noisier
    shift: PositiveFloat = 3  # of the sampler's times
    timesteps: int = Field(default=50, ge=2)  # with both ends, so there is one step fewer
    guidance: Guidance = Guidance()


def draw(seed: int, shape: Sequence[int]) -> tuple[Tensor, Tensor]:
    """A time's logit, and noise. On the CPU, so that they do not depend on the device."""
    generator = torch.Generator().manual_seed(seed)
    return torch.randn(1, generator=generator), torch.randn(*shape, generator=generator)


def shifted(times: Tensor, shift: float) -> Tensor:
    return shift * times / (1 + (shift - 1) * times)


def guided(velocities: Tensor, guidance: Guidance) -> Tensor:
    """[conditions, B, length, C] to [B, length, C]. The conditions: all, no text, no pictures."""
    full, *others = velocities
    over = (1, 2) if guidance.renorm == "global" else (2,)

    def tamed(velocity: Tensor) -> Tensor:
        own, wanted = (
            torch.linalg.vector_norm(v, dim=over, keepdim=True) for v in (velocity, full)
        )
        return velocity * (wanted / (own + 1e-8)).clamp(guidance.renorm_min, 1)

    if not others:
        return full
    by_text = others[0] + guidance.text * (full - others[0])
    if len(others) == 1:
        return tamed(by_text)
    if guidance.renorm == "text_channel":
        return others[1] + guidance.image * (tamed(by_text) - others[1])
    return tamed(others[1] + guidance.image * (by_text - others[1]))


class Flow(ptok.VectorNetwork):
    def __init__(
        self, projections: Projections, owned: bool, grid: tuple[int, int], options: FlowOptions
    ) -> None:
        """Projections that are not `owned` are the backbone's, which trains and saves them."""
        super().__init__()
        self._grid, self._options, self._held = grid, options, [projections]
        if owned:
            self.projections = projections

    def _inputs(self, patches: Tensor, time: Tensor) -> Tensor:
        return self._held[0].embed(patches.unflatten(-2, self._grid), time)

    def show(self, span: Tensor) -> Tensor:
        return self._inputs(span, span.new_zeros(1))

    def draft(self, span: Tensor, seed: int) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        logit, noise = (each.to(span.device) for each in draw(seed, span.shape))
        time = shifted(logit.sigmoid(), self._options.train_shift)
        noised = torch.lerp(span, noise, time)

        def loss(outputs: Tensor) -> Tensor:
            velocity = self._held[0].velocity(outputs, noised, time)
            return (velocity - (noise - span)).square().mean(-1).sum()

        return self._inputs(noised, time), loss

    def sample(
        self, under: Callable[[Sequence[ptok.Condition]], ptok.Read], seeds: Sequence[int]
    ) -> Tensor:
        options, guidance, projections = self._options, self._options.guidance, self._held[0]
        conditions: list[ptok.Condition] = ["all", "no text", "no pictures"]
        count = 1 if guidance.text == 1 else 2 if guidance.image == 1 else 3
        read, device = under(conditions[:count]), projections.places.device
        shape = self._grid[0] * self._grid[1], projections.vae2llm.in_features
        patches = torch.stack([draw(seed, shape)[1] for seed in seeds]).to(device)
        times = shifted(torch.linspace(1, 0, options.timesteps), options.shift)
        for now, then in pairwise(times):
            time, guides = now[None].to(device), guidance.interval[0] < now <= guidance.interval[1]
            outputs = read(self._inputs(patches, time), count if guides else 1)
            velocity = guided(projections.velocity(outputs, patches, time), guidance)
            patches = patches - float(now - then) * velocity
        return patches
