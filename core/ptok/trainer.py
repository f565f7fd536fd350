"""The training loop."""

from __future__ import annotations

import math
import os
import random
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from itertools import islice
from typing import Any

import torch
from accelerate import Accelerator

from ptok import checkpoints, ranks
from ptok.backbone import Block
from ptok.config import TrainOptions
from ptok.console import note, track
from ptok.curriculum import Curriculum
from ptok.errors import InputError, Stopped
from ptok.folder import RunFolder
from ptok.layout import Layout
from ptok.model import Model
from ptok.optimizers import Optimizers, rate
from ptok.packing import deal, pack_rows
from ptok.signals import stop_requests
from ptok.tracking import Log


class Trainer:
    def __init__(self, model: Model, options: TrainOptions) -> None:
        self.model, self._options = model, options
        self._optimizers = Optimizers(model.weights(), options)
        os.environ.pop("ACCELERATE_USE_FSDP", None)  # the model has already acted on it
        # The model sets its own autocast, so that training and decoding share their arithmetic.
        self._accelerator = Accelerator(
            mixed_precision="no",
            device_placement=False,
            cpu=model.device.type == "cpu",
        )
        self._replicated = ranks.size() > 1 and not model.sharded
        self._prepared: Any = self._accelerator.prepare(model) if self._replicated else model

    def accumulate(self, sequences: Sequence[Sequence[Block]]) -> tuple[dict[str, float], int]:
        """Add the gradients of a batch, which every rank is given whole. Gives its mean losses,
        and the tokens computed."""
        model = self.model
        weights = 1 / model.counts(sequences).clamp(min=1).to(model.device)
        own = deal(sequences, ranks.size())[ranks.rank()]
        rows = list(pack_rows(own, model.backbone.positions, self._options.row_tokens))
        # Sharded layers need every rank at every pass; DDP needs each at least once.
        passes = max(ranks.on_each(lambda: len(rows))) if model.sharded else max(1, len(rows))
        total = torch.zeros_like(weights)
        for number in range(passes):
            row, weight = (rows[number], weights) if number < len(rows) else (model.idle_row(), 0)
            waits = self._replicated and number + 1 < passes
            with self._prepared.no_sync() if waits else nullcontext():
                loss = self._prepared(row) * weight
                (loss.sum() * ranks.size()).backward()  # the ranks' gradients are averaged
            total += loss.detach()
        sums = ranks.summed(torch.tensor([*total.tolist(), sum(len(row.ids) for row in rows)]))
        return model.named(sums[:-1]), int(sums[-1])

    def _update(self, step: int, steps: int) -> float:
        norm = self._optimizers.clip()
        if not math.isfinite(norm):
            raise InputError(
                f"The loss stopped being finite at step {step + 1}. Checkpoints are intact. Start "
                "again with a lower train.lr and train.rows_lr, or with precision set to fp32."
            )
        self._optimizers.step(rate(step, steps, self._options))
        return norm

    def run(
        self,
        curriculum: Curriculum,
        layout: Layout,
        folder: RunFolder,
        validate: Callable[[int], dict[str, Any]] | None,
    ) -> None:
        """The last step's checkpoint holds the result."""
        options, steps, model = self._options, curriculum.steps, self.model
        if done := checkpoints.restore(folder.checkpoints, model, self._optimizers):
            note(f"Resuming from step {done} of {steps}.")
        save = partial(
            checkpoints.save, folder.checkpoints, model=model, optimizers=self._optimizers
        )
        batches = islice(curriculum.batches(), done, None)
        with (
            Log(folder, done, options.trackers) as log,
            torch.random.fork_rng(devices=[]),
            stop_requests() as requests,
            track(batches, "Training", steps, initial=done) as bar,
        ):
            model.train()
            for step, batch in enumerate(bar, done + 1):
                started = time.perf_counter()
                rng = random.Random(f"{options.seed}/{step - 1}")  # the same after a resume
                torch.manual_seed(rng.getrandbits(62) + ranks.rank())
                losses, tokens = self.accumulate(
                    [s for _, e in batch for s in layout.sequences(e, rng)]
                )
                line = losses | {"grad_norm": self._update(step - 1, steps), "tokens": tokens}
                mix = Counter(f"{task}/{example.mode}" for task, example in batch)
                log.step(step, line | {"seconds": time.perf_counter() - started, "mix": mix})
                bar.set_postfix(loss=f"{losses['loss']:.3f}", refresh=False)

                score = None
                if validate and (step % options.validate_every == 0 or step == steps):
                    model.eval()
                    log.validation(step, found := validate(step))
                    model.train()
                    score = found["loss"]
                stop = max(ranks.on_each(lambda: max(requests, default=0)))
                if stop or score is not None or step % options.save_every == 0 or step == steps:
                    save(step, loss=score, keep=options.keep)
                if stop:
                    message = f"Stopped after step {step} of {steps}. The same command resumes."
                    raise Stopped(message, stop)
        model.eval()
