"""LoRA through peft, with a forward pass that adds the update inside the matrix product."""

from __future__ import annotations

from typing import Any

import torch
from peft import LoraConfig, inject_adapter_in_model
from peft.tuners import lora
from peft.utils.integrations import dequantize_module_weight
from torch import Tensor, nn

from ptok import fp8
from ptok.config import LoraOptions


class _Linear(lora.Linear):
    """peft's layer scales and adds at the output's full width; this one scales at the rank's."""

    off = False  # peft's own switch would change `requires_grad`
    held = False  # use `factors`, and not the live weights
    factors: tuple[Tensor, Tensor] | None = None
    rounded: tuple[Tensor, ...] = ()  # the frozen weight in FP8, for training

    @torch.no_grad()
    def hold(self, dtype: torch.dtype) -> None:
        """Cast and scale the adapter once for many steps. A graph may point at these tensors."""
        live = (
            self.lora_A["default"].weight * self.scaling["default"],
            self.lora_B["default"].weight,
        )
        self.factors = self.factors or (live[0].to(dtype, copy=True), live[1].to(dtype, copy=True))
        torch._foreach_copy_(self.factors, live)
        self.held = True

    def round(self) -> None:
        weight = self.base_layer.weight.detach()
        if not any(side % fp8.ALIGNMENT for side in weight.shape):
            self.rounded = (*fp8.rounded(weight), *fp8.rounded(weight.T))

    def _frozen(self, x: Tensor) -> Tensor:
        if not (self.rounded and self.training and len(x)):
            return self.base_layer(x)
        out, bias = fp8.FrozenProduct.apply(x, *self.rounded), self.base_layer.bias
        return out if bias is None else out + bias

    def forward(self, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        flat = x.reshape(-1, x.shape[-1])
        out = self._frozen(flat)
        if self.off:
            pass
        elif self.held and self.factors:
            out.addmm_(flat @ self.factors[0].T, self.factors[1].T)
        else:
            low = self.lora_A["default"](self.lora_dropout["default"](flat))
            out = torch.addmm(out, low * self.scaling["default"], self.lora_B["default"].weight.T)
        return out.view(*x.shape[:-1], out.shape[-1])


def add_adapter(module: nn.Module, options: LoraOptions) -> list[Any]:
    """Adapt every linear layer, and give the adapted layers. Their weights are fp32."""
    config = LoraConfig(
        r=options.rank,
        lora_alpha=options.alpha or 2 * options.rank,
        lora_dropout=options.dropout,
        target_modules="all-linear",
    )
    config._register_custom_module({nn.Linear: _Linear})  # peft documents this name
    inject_adapter_in_model(config, module)
    layers = [layer for layer in module.modules() if isinstance(layer, _Linear)]
    for layer in layers:
        layer.lora_A.float()
        layer.lora_B.float()
    return layers


@torch.no_grad()
def merge_adapter(module: nn.Module, dtype: torch.dtype) -> None:
    """Leave plain linear layers. The sum is taken in fp32, and rounded once."""
    for name in [name for name, layer in module.named_modules() if isinstance(layer, _Linear)]:
        layer: Any = module.get_submodule(name)
        weight = dequantize_module_weight(layer.base_layer) + layer.get_delta_weight("default")
        plain = nn.Linear(weight.shape[1], len(weight), bias=False, device="meta")
        plain.weight, plain.bias = nn.Parameter(weight.to(dtype)), layer.base_layer.bias
        module.set_submodule(name, plain)
    vars(module).pop("peft_config", None)
