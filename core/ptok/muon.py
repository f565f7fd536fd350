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
            parameters, keep = group["params"], group["momentum"]
            for parameter in parameters:
                if not self.state[parameter]:
                    self.state[parameter]["momentum"] = torch.zeros_like(parameter)
            grads = [parameter.grad for parameter in parameters]
            momenta = [self.state[parameter]["momentum"] for parameter in parameters]
            torch._foreach_lerp_(momenta, grads, 1 - keep)
            by_shape = defaultdict(list)
            for pair in zip(parameters, torch._foreach_lerp(grads, momenta, keep), strict=True):
                by_shape[pair[0].shape].append(pair)
            for shape, pairs in by_shape.items():
                stack = torch.stack([whole(update) for _, update in pairs]).flatten(2)
                _, rows, columns = stack.shape
                stack = _orthogonalise(stack.mT).mT if rows > columns else _orthogonalise(stack)
                own, found = [p for p, _ in pairs], stack.reshape(-1, *shape).contiguous()
                rate = group["lr"] * 0.2 * max(rows, columns) ** 0.5
                torch._foreach_sub_(own, list(map(like, own, found)), alpha=rate)
