"""`ptok train`: prepare, fit tokenizers, train, evaluate and report."""

from __future__ import annotations

import time
from collections.abc import Sequence
from pathlib import Path

from ptok import checkpoints, overlap, ranks, validation
from ptok.cache import digest, model_digest
from ptok.config import ConfigLike
from ptok.console import note
from ptok.curriculum import Curriculum
from ptok.dataset import Dataset
from ptok.devices import device_count
from ptok.encoder import Encoder
from ptok.errors import explained
from ptok.evaluation import measure
from ptok.folder import RunFolder
from ptok.job import Job
from ptok.launch import launch
from ptok.layout import Layout
from ptok.memory import is_sharded
from ptok.model import Model
from ptok.questions import from_benchmark, held_out
from ptok.run import Run
from ptok.trainer import Trainer


def train(config: ConfigLike, overrides: Sequence[str] = (), out: str | Path | None = None) -> Run:
    """Run a config (a file or a dict) into the folder `out`, by default runs/NAME.

    The same call resumes an interrupted run, and leaves a finished one as it is. Under torchrun or
    accelerate launch, every rank makes this call; otherwise it starts a process for each GPU.
    """
    job = Job(config, overrides)
    job.check_trainable()
    name = Path(config).stem if isinstance(config, str | Path) else "run"
    folder = RunFolder(Path("runs", name) if out is None else out)
    with explained(), ranks.joined():
        if ranks.on_main(lambda: folder.is_started(job) and folder.results.exists()):
            note(f"{folder.path} is already finished; there is nothing to do.")
        elif not ranks.launched() and (count := device_count(job.config.train.devices)) > 1:
            launch(job.resolved(), folder.path, count)
        else:
            with folder.locked():
                run = _train(job, folder)
            if not run.model.sharded:
                return run
    return Run.open(folder)


def _train(job: Job, folder: RunFolder) -> Run:
    started, options = time.perf_counter(), job.config.train
    # Whatever can be wrong with the input shows here, before weights load or the run is written.
    encoder, dataset = Encoder(job), Dataset(job)
    layout = Layout(job, encoder)
    by_task = dataset.training()
    examples = [example for group in by_task.values() for example in group]
    lengths = {task: layout.lengths(task, group) for task, group in by_task.items()}
    totals = {task: [total for total, _ in pairs] for task, pairs in lengths.items()}
    questions = held_out(job, dataset, [job.config.eval.limit] * len(job.tasks))
    questions += [group for each in job.benchmarks for group in from_benchmark(job, each)]
    checks = [
        dataset.questions(t, validation.QUESTIONS * bool(options.validate_every)) for t in job.tasks
    ]
    for task, group in zip(job.tasks, checks, strict=True):
        layout.lengths(task.name, group)
    curriculum = Curriculum(job.tasks, by_task, job.schedule, options, totals)
    fitted = ranks.on_main(lambda: {n: p for n, p in folder.tokenizers(job).items() if p.exists()})
    encoder.fit(examples, fitted)
    facts = {
        "inputs": digest(model_digest(job.config.model), [example.key for example in examples]),
        "longest_response": max(response for pairs in lengths.values() for _, response in pairs),
        "data": dataset.summary(),
    }
    hashes = overlap.hashes(dataset.pictures())

    sharded = is_sharded(job, max(map(max, totals.values())), ranks.size())
    model = Model(job.backbone, job.tokens, job.config, sharded=sharded)
    ranks.on_main(lambda: folder.start(job, facts, hashes))
    ranks.on_each(folder.read_manifest)  # every node must see the folder
    run = Run(job, folder, model)
    run.encoder, run.layout = encoder, layout  # which have the cached codes
    if ranks.on_main(folder.weights.exists):
        model.restore(folder.weights)
    else:
        run.prepare(example for batch in curriculum.batches() for _, example in batch)
        note(f"Prepared in {time.perf_counter() - started:.0f} s.")
        validate = validation.Validation(run, checks) if any(checks) else None
        Trainer(model, options).run(curriculum, layout, folder, validate)
        ranks.on_main(lambda: checkpoints.publish(folder))
    measure(run, questions, folder.path)
    return run
