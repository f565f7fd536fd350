"""Muon for small matrices, batched by shape: an adapter has hundreds of them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from ptok.sharding import like, whole

_QUINTIC = (3.4445, -4.7750, 2.0315)  # pushes every singular value toward 1
_ITERATIONS = 5


def _orthogonalise(matrices: Tensor) -> Tensor:
    """[B, rows, columns], with rows <= columns. The iteration runs on the small Gram matrix."""
    a, b, c = _QUINTIC
    matrices = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    gram = matrices @ matrices.mT
    product = identity = torch.eye(gram.shape[-1], device=gram.device)
    for _ in range(_ITERATIONS):
        factor = a * identity + b * gram + c * gram @ gram
        product, gram = factor @ product, factor @ gram @ factor
    return product @ matrices


class Muon(torch.optim.Optimizer):
    """Updates have about the size of AdamW's, so the two take the same rate."""

    def __init__(self, parameters: Iterable[Tensor], momentum: float = 0.9) -> None:
        super().__init__(parameters, {"lr": 0.0, "momentum": momentum})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            by_shape = defaultdict(list)
            for parameter in group["params"]:
                state, grad = self.state[parameter], parameter.grad
                if not state:
                    state["momentum"] = torch.zeros_like(parameter)
                state["momentum"].lerp_(grad, 1 - group["momentum"])
                update = whole(grad.lerp(state["momentum"], group["momentum"])).flatten(1)
                by_shape[update.shape].append((parameter, update))
            for (rows, columns), pairs in by_shape.items():
                stack = torch.stack([update for _, update in pairs])
                updates = _orthogonalise(stack.mT).mT if rows > columns else _orthogonalise(stack)
                rate = group["lr"] * 0.2 * max(rows, columns) ** 0.5
                for (parameter, _), update in zip(pairs, updates, strict=True):
                    parameter.sub_(like(parameter, update.reshape(parameter.shape)), alpha=rate)
