"""FSDP2: each rank keeps a slice of the weights, and gathers one layer at a time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ptok import ranks


def _is_sharded(tensor: Any) -> bool:
    return hasattr(tensor, "placements")  # a DTensor, whose module takes a second to import


def whole(tensor: Any) -> Tensor:
    """All of a tensor that may be sharded. Every rank must ask."""
    return tensor.full_tensor() if _is_sharded(tensor) else tensor


def like(own: Any, tensor: Tensor) -> Tensor:
    """A whole tensor that every rank has, placed and sliced as `own` is."""
    if _is_sharded(own):
        from torch.distributed.tensor import distribute_tensor

        return distribute_tensor(tensor, own.device_mesh, own.placements, src_data_rank=None)
    return tensor.to(own.device)


def _receive(module: nn.Module, device: torch.device) -> None:
    """Put rank 0's values on every rank's device. Tensors keep their identity, and so ties."""
    for tensor in (*module.parameters(), *module.buffers()):
        if not _is_sharded(tensor):
            value = (
                torch.empty_like(tensor, device=device) if ranks.rank() else tensor.data.to(device)
            )
            if value.numel():
                torch.distributed.broadcast(value.detach(), 0)  # it keeps hold of what it is given
            if isinstance(tensor, nn.Parameter):
                value = nn.Parameter(value, tensor.requires_grad)
            torch.utils.swap_tensors(tensor, value)


def shard(
    root: nn.Module, layers: Sequence[nn.Module], device: torch.device, dtype: torch.dtype
) -> None:
    """`root` is on the CPU on rank 0, and on the meta device on the others. No device ever holds
    more than its slices and one layer, besides what is frozen outside the layers."""
    from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

    # Called directly, because on a CPU accelerate would turn FSDP2 into DDP without a word.
    mesh = torch.distributed.init_device_mesh(device.type, (ranks.size(),))
    policy = MixedPrecisionPolicy(dtype, torch.float32, cast_forward_inputs=False)
    for layer in layers:
        _receive(layer, device)
        fully_shard(layer, mesh=mesh, mp_policy=policy)
    _receive(root, device)
    frozen = {p for p in root.parameters() if not p.requires_grad and not _is_sharded(p)}
    fully_shard(root, mesh=mesh, ignored_params=frozen)
