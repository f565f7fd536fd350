"""Where models run, and in what precision."""

from __future__ import annotations

from typing import Literal

import torch

Precision = Literal["auto", "bf16", "fp32"]


def pick_device() -> torch.device:
    if torch.cuda.is_available():
        return torch.device("cuda", torch.cuda.current_device())  # a rank's own, once it has joined
    return torch.device("cpu")


def device_count(wanted: int | str) -> int:
    """The processes that train on this machine. Without GPUs, they share its cores."""
    return max(1, torch.cuda.device_count()) if isinstance(wanted, str) else wanted


def autocast(device: torch.device, dtype: torch.dtype, cached: bool = True) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, dtype == torch.bfloat16, cached)


def full_precision() -> torch.autocast:
    """For tokenizers and decoders, which a model's pass may call: their results must not depend
    on who asks."""
    return torch.autocast(pick_device().type, enabled=False)


def pick_dtype(precision: Precision) -> torch.dtype:
    """`auto` is bf16 where the hardware has it; emulated bf16 is slower than fp32."""
    if precision != "auto":
        native = precision == "bf16"
    elif torch.cuda.is_available():
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32
