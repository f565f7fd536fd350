"""How a layer runs while it trains: computed again in the backward pass, compiled, or both."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from ptok.backbone import Backbone


class _Pass:
    """Stands in for a layer's `forward`. Without gradients, it is the plain one."""

    def __init__(self, layer: nn.Module) -> None:
        self.plain: Callable[..., Any] = layer.forward
        self.training, self.recomputed = self.plain, False
        layer.forward = self

    @staticmethod
    def of(layer: nn.Module) -> _Pass:
        return layer.forward if isinstance(layer.forward, _Pass) else _Pass(layer)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not torch.is_grad_enabled():
            return self.plain(*args, **kwargs)
        if self.recomputed:
            return checkpoint(partial(self.training, **kwargs), *args, use_reentrant=False)
        return self.training(*args, **kwargs)


def checkpoint_layers(backbone: Backbone) -> None:
    """Keep only each layer's input for the backward pass, in the tower too."""
    modules = (module for part in backbone.tower for module in part.modules())
    stacks = [module for module in modules if isinstance(module, nn.ModuleList)]
    for layer in (*backbone.layers, *(layer for stack in stacks for layer in stack)):
        _Pass.of(layer).recomputed = True


def compile_layers(backbone: Backbone) -> None:
    """The layers share their code, so each shape is compiled once for all of them. A layer whose
    shapes depend on more than the row's length opts out, with `fixed_shapes = False`."""
    settings = torch._dynamo.config
    settings.recompile_limit = max(settings.recompile_limit, 32)
    for layer in backbone.layers:
        if getattr(layer, "fixed_shapes", True):
            own = _Pass.of(layer)
            own.training = torch.compile(own.plain, dynamic=False)
