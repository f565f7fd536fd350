"""`ptok check`: validate a config and its data, and show the plan, without loading weights."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ptok.config import ConfigLike
from ptok.curriculum import Curriculum
from ptok.dataset import Dataset
from ptok.encoder import Encoder
from ptok.job import Job


def check(config: ConfigLike, overrides: Sequence[str] = ()) -> dict[str, Any]:
    """Raise `InputError` for what `train` would refuse, or describe what it would do."""
    job = Job(config, overrides)
    job.check_trainable()
    encoder, dataset = Encoder(job), Dataset(job, dry=True)
    examples = dataset.training()
    curriculum = Curriculum(job.tasks, examples, job.schedule, job.config.train)
    pools = []
    for task in job.tasks:
        lengths = encoder.lengths(task.name, examples[task.name])
        for mode in task.modes:
            pairs = zip(lengths, examples[task.name], strict=True)
            if own := [total for (total, _), example in pairs if example.mode == mode]:
                pools.append(
                    {
                        "task": task.name,
                        "mode": mode,
                        "examples": len(own),
                        "mean_length": round(sum(own) / len(own)),
                        "max_length": max(own),
                        "mix": [stage[task.name, mode] for stage in curriculum.stages],
                    }
                )
    return {
        "model": job.config.model,
        "backbone": job.backbone.entry.name,
        "tokens": [
            {
                "name": name,
                "type": token.entry.name,
                "rows": token.tokenizer.size + len(token.grammar.markers),
                "to_fit": token.tokenizer.learned and not token.options.saved,
            }
            for name, token in job.tokens.items()
        ],
        "data": dataset.summary(),
        "examples": pools,
        "estimated": dataset.estimated,
        "steps": curriculum.steps,
        "epochs": curriculum.total / curriculum.epoch,
        "stages": job.schedule.stages,
    }
