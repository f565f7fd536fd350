"""Checkpoints: whole tensors in safetensors, whatever the ranks. Nothing is pickled."""

from __future__ import annotations

import shutil
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from torch import Tensor

from ptok import ranks
from ptok.errors import InputError, suggest
from ptok.files import atomic, read_json, read_tensors, remove, write_json, write_tensors
from ptok.folder import RunFolder
from ptok.model import Model
from ptok.optimizers import Optimizers
from ptok.sharding import whole

WEIGHTS, AVERAGE = "weights.safetensors", "ema.safetensors"
_OPTIMIZER, _FACTS = "optimizer.safetensors", "state.json"
_CHOICES = ("live", "ema", "best")


def _step(checkpoint: Path) -> int:
    return int(checkpoint.name.removeprefix("step-"))


def saved(folder: Path) -> list[Path]:
    """The oldest first."""
    found = (path for path in folder.glob("step-*") if path.name[5:].isdecimal())
    return sorted(found, key=_step)


def best(folder: Path) -> Path | None:
    """The one with the lowest validation loss."""
    losses = {path: read_json(path / _FACTS)["validation_loss"] for path in saved(folder)}
    return min((p for p in losses if losses[p] is not None), key=losses.__getitem__, default=None)


def _gathered(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """On rank 0's CPU. A device holds one whole tensor at a time."""
    wholes = ((name, whole(tensor.detach())) for name, tensor in tensors.items())
    return {name: tensor.cpu() for name, tensor in wholes if ranks.rank() == 0}


def _prune(folder: Path, keep: int) -> None:
    for old in set(saved(folder)[:-keep]) - {best(folder)}:
        remove(old.rename(old.with_name(f".{old.name}.partial")))  # never half there


def save(
    folder: Path, step: int, model: Model, optimizers: Optimizers, loss: float | None, keep: int
) -> None:
    files = {WEIGHTS: model.weights(), _OPTIMIZER: optimizers.state()}
    if optimizers.average:
        files[AVERAGE] = model.weights() | optimizers.average
    with ExitStack() as writing:
        scratch = ranks.on_main(lambda: writing.enter_context(atomic(folder / f"step-{step:06d}")))
        ranks.on_main(lambda: write_json(scratch / _FACTS, {"validation_loss": loss}))
        for name, tensors in files.items():
            ranks.on_main(partial(write_tensors, scratch / name, _gathered(tensors)))
        ranks.on_main(writing.close)
    ranks.on_main(lambda: _prune(folder, keep))


def restore(folder: Path, model: Model, optimizers: Optimizers) -> int:
    """Load the newest checkpoint and give its step, or 0 if there is none."""
    if not (found := ranks.on_main(lambda: saved(folder))):
        return 0
    model.restore(found[-1] / WEIGHTS)
    average = read_tensors(found[-1] / AVERAGE) if optimizers.average else {}
    optimizers.restore(read_tensors(found[-1] / _OPTIMIZER), average)
    return _step(found[-1])


def publish(folder: RunFolder) -> None:
    """Make the last checkpoint the run's result. The weights come last: they mark it as trained."""
    for name in (AVERAGE, WEIGHTS):
        if (file := saved(folder.checkpoints)[-1] / name).exists():
            with atomic(folder.path / name) as scratch:
                shutil.copyfile(file, scratch)


def chosen(folder: RunFolder, weights: str) -> Path:
    """The file of a finished run's `live`, `ema` or `best` weights."""
    if weights not in _CHOICES:
        raise InputError(f"Unknown weights '{weights}'. {suggest(weights, _CHOICES)}")
    if not folder.weights.exists():
        raise InputError(f"{folder.path} has not finished training. `ptok train` resumes it.")
    if weights == "best":
        if (found := best(folder.checkpoints)) is None:
            raise InputError(f"{folder.path} has no validated checkpoint, and so no best one.")
        return found / WEIGHTS
    if weights == "ema" and not (folder.path / AVERAGE).exists():
        raise InputError(f"{folder.path} was trained without `train.ema`.")
    return folder.path / (AVERAGE if weights == "ema" else WEIGHTS)
