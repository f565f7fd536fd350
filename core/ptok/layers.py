"""How a layer runs while it trains: computed again in the backward pass, compiled, or both."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from ptok.backbone import Backbone
from ptok.console import note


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
    from torch._dynamo import config, exc
    from torch._functorch import config as backward

    config.recompile_limit = max(config.recompile_limit, 32)
    config.optimize_ddp = False  # a graph is one layer, so gradients overlap already
    backward.force_non_lazy_backward_lowering = True  # so that a failure shows where it is caught
    passes = [_Pass.of(layer) for layer in backbone.layers if getattr(layer, "fixed_shapes", True)]

    def attempt(own: _Pass, compiled: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        try:
            return compiled(*args, **kwargs)
        except exc.TorchDynamoException as error:
            note(f"The layers stay eager, as they do not compile: {str(error)[:200]}")
            for each in passes:
                each.training = each.plain
            return own.plain(*args, **kwargs)

    for own in passes:
        own.training = partial(attempt, own, torch.compile(own.plain, dynamic=False))
