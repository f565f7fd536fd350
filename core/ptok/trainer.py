"""The training loop."""

from __future__ import annotations

import math
import os
import random
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

import torch
from accelerate import Accelerator
from torch import Tensor

from ptok import checkpoints, ranks
from ptok.backbone import Block, Features
from ptok.config import TrainOptions
from ptok.console import note, track
from ptok.curriculum import Curriculum, Lesson
from ptok.errors import InputError, Stopped
from ptok.folder import RunFolder
from ptok.layers import compile_layers
from ptok.layout import Layout
from ptok.model import Model
from ptok.optimizers import Optimizers, rate
from ptok.packing import Row, deal, pack_rows
from ptok.pictures import Picture
from ptok.signals import stop_requests
from ptok.tracking import Log

_LENGTHS = 4  # of compiled rows
_TIMED_STEP = 3  # the first ones are slow
_WORTH_COMPILING = 300  # seconds of eager steps


@dataclass(frozen=True)
class _Step:
    rows: list[Row]
    weights: Tensor  # of each of the model's summed losses
    features: dict[Picture, Features]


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
        self._grain = 0  # compiled rows are padded to a multiple of it
        if options.fp8:
            model.round_frozen_weights()
        if options.compile is True:
            self.compile()

    def prepare(self, sequences: Sequence[Sequence[Block]]) -> _Step:
        """All of a step that the host can do ahead. Every rank is given the whole batch."""
        model = self.model
        own = deal(sequences, ranks.size())[ranks.rank()]
        rows = list(pack_rows(own, model.backbone.positions, self._options.row_tokens))
        pictures = {block.picture for row in rows for _, block in row.pictures if block.picture}
        weights = 1 / model.counts(sequences).clamp(min=1)
        return _Step(rows, weights, {picture: model.features.read(picture) for picture in pictures})

    def compile(self) -> None:
        """From here on, rows have a few fixed lengths, and layers are compiled for those."""
        from ptok import flex  # slow to import

        model = self.model
        if model.device.type == "cuda":  # it has no backward pass on a CPU
            if not all(ranks.on_each(lambda: flex.works(model.device, model.dtype))):
                return
            model.flex = True
        self._grain = -(-self._options.row_tokens // (_LENGTHS * flex.BLOCK)) * flex.BLOCK
        compile_layers(model.backbone)

    def _shaped(self, row: Row) -> Row:
        if self._grain:
            row = row.padded(-(-len(row.ids) // self._grain) * self._grain)
            row = replace(row, groups=[(len(row.ids), range(0))])
        return row.pinned() if self.model.device.type == "cuda" else row

    def accumulate(self, step: _Step | Sequence[Sequence[Block]]) -> tuple[dict[str, float], int]:
        """Add the gradients of a batch. Gives its mean losses, and the tokens computed."""
        model, step = self.model, step if isinstance(step, _Step) else self.prepare(step)
        rows, weights = step.rows, step.weights.to(model.device, non_blocking=True)
        model.features.at_hand = step.features
        # Sharded layers need every rank at every pass; DDP needs each at least once.
        passes = max(ranks.on_each(lambda: len(rows))) if model.sharded else max(1, len(rows))
        total = torch.zeros_like(weights)
        for number in range(passes):
            row, weight = (rows[number], weights) if number < len(rows) else (model.idle_row(), 0)
            waits = self._replicated and number + 1 < passes
            with self._prepared.no_sync() if waits else nullcontext():
                loss = self._prepared(self._shaped(row)) * weight
                (loss.sum() * ranks.size()).backward()  # the ranks' gradients are averaged
            total += loss.detach()
        sums = ranks.summed(torch.tensor([*total.tolist(), sum(len(row.ids) for row in rows)]))
        return model.named(sums[:-1]), int(sums[-1])

    def _ahead(
        self, batches: Iterator[list[Lesson]], layout: Layout, done: int
    ) -> Iterator[tuple[list[Lesson], int, _Step]]:
        """Each batch with its seed, prepared by a thread while the one before it runs."""

        def work(step: int) -> tuple[list[Lesson], int, _Step] | None:
            if (batch := next(batches, None)) is None:
                return None
            rng = random.Random(f"{self._options.seed}/{step}")  # the same after a resume
            seed = rng.getrandbits(62) + ranks.rank()
            return (
                batch,
                seed,
                self.prepare([s for _, e in batch for s in layout.sequences(e, rng)]),
            )

        # A new thread would pin its memory through the first card.
        setup = (
            partial(torch.cuda.set_device, self.model.device)
            if self.model.device.type == "cuda"
            else None
        )
        with ThreadPoolExecutor(1, initializer=setup) as thread:
            coming = thread.submit(work, done)
            while found := coming.result():
                coming = thread.submit(work, done := done + 1)
                yield found

    def _earns_compiling(self, seconds: float, steps_left: int) -> bool:
        if self._options.compile != "auto" or self.model.device.type != "cuda":
            return False
        return ranks.on_main(lambda: seconds * steps_left > _WORTH_COMPILING)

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
        batches = self._ahead(islice(curriculum.batches(), done, None), layout, done)
        with (
            Log(folder, done, options.trackers) as log,
            torch.random.fork_rng(devices=[]),
            stop_requests() as requests,
            track(batches, "Training", steps, initial=done) as bar,
        ):
            model.train()
            started = time.perf_counter()
            for step, (batch, seed, prepared) in enumerate(bar, done + 1):
                torch.manual_seed(seed)
                losses, tokens = self.accumulate(prepared)
                line = losses | {"grad_norm": self._update(step - 1, steps), "tokens": tokens}
                mix = Counter(f"{task}/{example.mode}" for task, example in batch)
                seconds = time.perf_counter() - started
                if model.device.type == "cuda":
                    line["memory_gb"] = torch.cuda.max_memory_allocated() / 1e9
                log.step(step, line | {"seconds": seconds, "mix": mix})
                if step == done + _TIMED_STEP and self._earns_compiling(seconds, steps - step):
                    self.compile()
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
                started = time.perf_counter()
        model.eval()
