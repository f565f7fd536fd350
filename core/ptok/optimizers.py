"""The optimisers of a run's groups of parameters, the rate's schedule, and the weights' average."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from ptok.config import TrainOptions
from ptok.muon import Muon
from ptok.sharding import like, whole

_RATES = {
    "inputs": "rows_lr",
    "outputs": "rows_lr",
    "projector": "projector_lr",
    "vision": "vision_lr",
    "vectors": "vectors_lr",
}


def rate(step: int, steps: int, options: TrainOptions) -> float:
    """The share of the peak rates: a linear warm-up, then a cosine or a constant."""
    rise = math.ceil(options.warmup * (steps if options.warmup < 1 else 1))
    if step < rise:
        return (step + 1) / rise
    if options.schedule == "constant":
        return 1
    return 0.5 + 0.5 * math.cos(math.pi * (step - rise) / (steps - rise))


def _steady(group: dict[str, Any]) -> None:
    """Set AdamW's epsilon from the gradients' size. At the rows' high rate, it would otherwise blow
    the rounding of a near-zero gradient up into a step, which differs with the number of ranks."""
    grads = [parameter.grad for parameter in group["params"]]
    norm = float(whole(torch.nn.utils.get_total_norm(grads)))
    group["eps"] = 1e-8 + 1e-2 * norm / math.sqrt(sum(grad.numel() for grad in grads))


class Optimizers:
    """State is kept by parameter name, and so loads on any number of ranks."""

    def __init__(self, weights: Mapping[str, Tensor], options: TrainOptions) -> None:
        self._options = options
        self._parameters = {name: p for name, p in weights.items() if p.requires_grad}
        groups: dict[str, list[Tensor]] = {}
        for name, parameter in self._parameters.items():
            groups.setdefault(name.partition(".")[0], []).append(parameter)
        self._groups = {
            group: Muon(parameters)
            if (group, options.optimizer) == ("adapter", "muon")
            else torch.optim.AdamW(
                parameters, betas=options.betas, eps=options.epsilon, weight_decay=0, fused=True
            )
            for group, parameters in groups.items()
        }
        self.average = {n: p.detach().clone() for n, p in self._parameters.items() if options.ema}

    def clip(self) -> float:
        """Gives the gradients' norm."""
        norm = torch.nn.utils.clip_grad_norm_(self._parameters.values(), self._options.clip)
        return float(whole(norm))

    @torch.no_grad()
    def step(self, share: float) -> None:
        for group, optimizer in self._groups.items():
            optimizer.param_groups[0]["lr"] = share * getattr(
                self._options, _RATES.get(group, "lr")
            )
            if _RATES.get(group) == "rows_lr":
                _steady(optimizer.param_groups[0])
            optimizer.step()
            optimizer.zero_grad()
        if self._options.ema:
            pairs = list(self.average.values()), list(self._parameters.values())
            torch._foreach_lerp_(*pairs, 1 - self._options.ema)

    def _state(self, name: str) -> dict[str, Tensor]:
        return self._groups[name.partition(".")[0]].state[self._parameters[name]]

    def state(self) -> dict[str, Tensor]:
        return {f"{n}/{key}": t for n in self._parameters for key, t in self._state(n).items()}

    def restore(self, state: Mapping[str, Tensor], average: Mapping[str, Tensor]) -> None:
        for key, tensor in state.items():
            name, _, field = key.rpartition("/")
            own = self._parameters[name]
            self._state(name)[field] = (like(own, tensor) if tensor.ndim else tensor).to(
                own.device, copy=True
            )
        for name, tensor in self.average.items():
            tensor.copy_(like(tensor, average[name]))
