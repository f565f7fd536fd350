"""The training loop."""

from __future__ import annotations

import json
import math
import random
import time
from collections import Counter
from functools import partial
from itertools import islice

import torch
from accelerate import Accelerator

from ptok import checkpoints
from ptok.backbone import Block
from ptok.config import TrainOptions
from ptok.console import note, track
from ptok.curriculum import Curriculum
from ptok.encoder import Encoder, length
from ptok.errors import InputError
from ptok.files import atomic, write_text
from ptok.folder import RunFolder
from ptok.model import Model
from ptok.muon import Muon
from ptok.packing import pack_rows


def _rate(step: int, steps: int, warmup: float) -> float:
    """The share of the peak rate: a linear warm-up, then a cosine."""
    rise = math.ceil(warmup * steps)
    if step < rise:
        return (step + 1) / rise
    return 0.5 + 0.5 * math.cos(math.pi * (step - rise) / (steps - rise))


class Trainer:
    def __init__(self, model: Model, options: TrainOptions) -> None:
        self.model, self._options = model, options
        rows = [p for p in (*model.inputs.parameters(), *model.outputs.parameters()) if p.numel()]
        adapter = [p for p in model.base.parameters() if p.requires_grad]
        self._parameters, self._peaks = [*adapter, *rows], (options.lr, options.rows_lr)
        adamw = partial(torch.optim.AdamW, betas=(0.9, 0.98), weight_decay=0, fused=True)
        optimizers = [Muon(adapter) if options.optimizer == "muon" else adamw(adapter)]
        optimizers += [adamw(rows)] if rows else []
        # The model sets its own autocast, so that training and decoding share their arithmetic.
        self._accelerator = Accelerator(mixed_precision="no", device_placement=False)
        self._prepared, *self._optimizers = self._accelerator.prepare(model, *optimizers)

    def accumulate(self, sequences: list[list[Block]]) -> tuple[float, int]:
        """Add a batch's gradients. Gives its mean loss a label, and the tokens computed."""
        labels = length([block for blocks in sequences for block in blocks if block.learn])
        total, tokens = torch.zeros((), device=self.model.device), 0
        for row in pack_rows(sequences, self.model.backbone.positions, self._options.row_tokens):
            loss = self._prepared(row) / labels
            self._accelerator.backward(loss)
            total += loss.detach()
            tokens += len(row.ids)
        return total.item(), tokens

    def _update(self, step: int, steps: int) -> float:
        norm = float(self._accelerator.clip_grad_norm_(self._parameters, self._options.clip))
        if not math.isfinite(norm):
            raise InputError(
                f"The loss stopped being finite at step {step + 1}. Checkpoints are intact; "
                "lower train.lr and train.rows_lr, or set precision to fp32."
            )
        for optimizer, peak in zip(self._optimizers, self._peaks, strict=False):
            optimizer.param_groups[0]["lr"] = peak * _rate(step, steps, self._options.warmup)
            optimizer.step()
            optimizer.zero_grad()
        return norm

    def run(self, curriculum: Curriculum, encoder: Encoder, folder: RunFolder) -> None:
        options, steps = self._options, curriculum.steps
        if done := checkpoints.restore(folder.checkpoints, self.model, self._optimizers):
            note(f"Resuming from step {done} of {steps}.")
        lines = folder.metrics.read_text().splitlines(True) if folder.metrics.exists() else []
        write_text(folder.metrics, "".join(lines[:done]))
        self.model.train()
        bar = track(islice(curriculum.batches(), done, None), "Training", steps, initial=done)
        with folder.metrics.open("a") as log, torch.random.fork_rng(devices=[]), bar:
            clock = time.perf_counter()
            for step, batch in enumerate(bar, done):
                rng = random.Random(f"{options.seed}/{step}")  # the same after a resume
                torch.manual_seed(rng.getrandbits(63))
                loss, tokens = self.accumulate([encoder.sequence(e, rng) for _, e in batch])
                norm = self._update(step, steps)
                started, clock = clock, time.perf_counter()
                line = {"step": step + 1, "loss": loss, "grad_norm": norm, "tokens": tokens}
                mix = Counter(f"{task}/{example.mode}" for task, example in batch)
                print(
                    json.dumps(line | {"seconds": clock - started, "mix": mix}),
                    file=log,
                    flush=True,
                )
                bar.set_postfix(loss=f"{loss:.3f}", refresh=False)
                if (step + 1) % options.save_every == 0 and step + 1 < steps:
                    checkpoints.save(folder.checkpoints, step + 1, self.model, self._optimizers)
        self.model.eval()
        with atomic(folder.weights) as scratch:
            self.model.save(scratch)
