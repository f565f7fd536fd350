"""`ptok train`: prepare, fit tokenizers, train, evaluate and report."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from pathlib import Path

from ptok.cache import digest
from ptok.config import ConfigLike
from ptok.console import note
from ptok.curriculum import Curriculum
from ptok.dataset import Dataset
from ptok.encoder import Encoder
from ptok.errors import InputError
from ptok.evaluation import held_out, measure
from ptok.examples import Example, Span
from ptok.folder import RunFolder
from ptok.job import Job
from ptok.model import Model
from ptok.run import Run
from ptok.trainer import Trainer


def _identity(example: Example) -> list[str]:
    parts = (*example.prompt, *example.response)
    return [
        p if isinstance(p, str) else p.value.key if isinstance(p, Span) else p.key for p in parts
    ]


def train(config: ConfigLike, overrides: Sequence[str] = (), out: str | Path | None = None) -> Run:
    """Run a config (a file or a dict) into the folder `out`, by default runs/NAME.

    The same call resumes an interrupted run, and leaves a finished one as it is.
    """
    started = time.perf_counter()
    if int(os.environ.get("WORLD_SIZE", "1")) > 1:
        raise InputError(
            "ptok trains in one process. Start it without torchrun or accelerate launch."
        )
    job = Job(config, overrides)
    job.check_trainable()
    name = Path(config).stem if isinstance(config, str | Path) else "run"
    folder = RunFolder(Path("runs", name) if out is None else out)
    if folder.is_started(job) and folder.results.exists():
        note(f"{folder.path} is already finished; there is nothing to do.")
        return Run.open(folder)

    # Whatever can be wrong with the input shows here, before the folder is made or weights load.
    encoder, dataset = Encoder(job), Dataset(job)
    by_task = dataset.training()
    examples = [example for group in by_task.values() for example in group]
    lengths = [pair for task, group in by_task.items() for pair in encoder.lengths(task, group)]
    questions = held_out(job, dataset, [job.config.eval.limit] * len(job.tasks))
    curriculum = Curriculum(job.tasks, by_task, job.schedule, job.config.train)
    encoder.fit(examples, {n: path for n, path in folder.tokenizers(job).items() if path.exists()})
    facts = {
        "examples": digest(job.backbone.fingerprint, [_identity(e) for e in examples]),
        "longest_response": max(response for _, response in lengths),
    }

    model = Model(job.backbone, job.tokens, job.config)
    with folder.locked():
        folder.start(job, facts)
        if folder.weights.exists():
            model.restore(folder.weights)
        else:
            seen = (example for batch in curriculum.batches() for _, example in batch)
            model.features.prepare(picture for example in seen for picture in example.pictures)
            note(f"Prepared in {time.perf_counter() - started:.0f} s.")
            Trainer(model, job.config.train).run(curriculum, encoder, folder)
        run = Run(job, folder, model)
        measure(run, questions, folder.path)
    return run
