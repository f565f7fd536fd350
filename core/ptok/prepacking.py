"""Frozen linear layers on an x86 CPU, with a copy of their weights in oneDNN's own layout.

Otherwise each product lays its weight out anew, which takes half the time of a small batch.
"""

from __future__ import annotations

import psutil
import torch
from torch import Tensor, nn


class _Prepacked(nn.Linear):
    """A class rather than a `forward` for each layer, so that compiled layers share their code."""

    _seen: tuple[int, int] | None = None  # the weight's memory and version
    _packed: Tensor | None = None

    def forward(self, x: Tensor) -> Tensor:
        weight = self.weight
        if torch.is_grad_enabled() or torch.compiler.is_compiling() or not x.numel():
            return super().forward(x)
        dtype = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else x.dtype
        if dtype != weight.dtype or weight.requires_grad or not weight.is_cpu:
            return super().forward(x)
        if self._seen != (now := (weight.data_ptr(), weight._version)):
            self._seen, self._packed = now, None  # a layer that runs once is not worth it
            return super().forward(x)
        if self._packed is None:
            self._packed = torch.ops.mkldnn._reorder_linear_weight(weight, 32)
        product = torch.ops.mkldnn._linear_pointwise
        return product(x.to(dtype), self._packed, self.bias, "none", [], "")


def prepack(module: nn.Module) -> None:
    """Speed up the module's frozen linear layers, if they are on a CPU that has room for a copy."""
    x86 = torch.backends.cpu.get_cpu_capability().startswith("AVX")
    if not (x86 and torch.backends.mkldnn.is_available()):
        return
    dtypes = (torch.float32, *[torch.bfloat16] * torch.ops.mkldnn._is_mkldnn_bf16_supported())
    linear = (layer for layer in module.modules() if type(layer) is nn.Linear)
    layers = [each for each in linear if each.weight.is_cpu and each.weight.dtype in dtypes]
    layers = [each for each in layers if not each.weight.requires_grad]
    if sum(each.weight.nbytes for each in layers) < psutil.virtual_memory().available / 4:
        for layer in layers:
            layer.__class__ = _Prepacked
