"""Checkpoints: the weights and the optimiser's state, as safetensors. Nothing is pickled."""

from __future__ import annotations

import shutil
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import safetensors.torch
from torch.optim import Optimizer

from ptok.files import atomic, read_tensors
from ptok.model import Model

_KEPT = 2


def _all(folder: Path) -> list[Path]:
    return sorted(folder.glob("step-*"), key=_step)


def _step(checkpoint: Path) -> int:
    return int(checkpoint.name.removeprefix("step-"))


def save(folder: Path, step: int, model: Model, optimizers: Sequence[Optimizer]) -> None:
    state = {
        f"{number}.{index}.{name}": tensor.contiguous()
        for number, optimizer in enumerate(optimizers)
        for index, tensors in optimizer.state_dict()["state"].items()
        for name, tensor in tensors.items()
    }
    with atomic(folder / f"step-{step:06d}") as scratch:
        scratch.mkdir()
        model.save(scratch / "weights.safetensors")
        safetensors.torch.save_file(state, scratch / "optimizer.safetensors")
    for old in _all(folder)[:-_KEPT]:
        shutil.rmtree(old)


def restore(folder: Path, model: Model, optimizers: Sequence[Optimizer]) -> int:
    """Load the newest checkpoint and give its step, or 0 if there is none."""
    if not (found := _all(folder)):
        return 0
    model.restore(found[-1] / "weights.safetensors")
    states: list[dict[int, dict]] = [defaultdict(dict) for _ in optimizers]
    for key, tensor in read_tensors(found[-1] / "optimizer.safetensors").items():
        number, index, name = key.split(".")
        states[int(number)][int(index)][name] = tensor
    for optimizer, state in zip(optimizers, states, strict=True):
        optimizer.load_state_dict(optimizer.state_dict() | {"state": dict(state)})
    return _step(found[-1])
