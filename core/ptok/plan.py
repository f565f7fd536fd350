"""`ptok check`: validate a config and its data, and show the plan, without loading weights."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ptok.cache import Cache, digest, model_digest
from ptok.config import ConfigLike
from ptok.continuous import ContinuousToken
from ptok.curriculum import Curriculum
from ptok.dataset import Dataset
from ptok.devices import device_count
from ptok.encoder import Encoder
from ptok.examples import Example
from ptok.job import Job
from ptok.layout import Layout
from ptok.memory import estimate, is_sharded
from ptok.registry import plugins


def _measured(job: Job, examples: Mapping[str, list[Example]]) -> tuple[str, dict[str, list[int]]]:
    """The model's family, and each example's tokens. They are kept, as opening a model takes
    seconds. Training always measures anew."""

    def measure() -> Any:
        layout = Layout(job, Encoder(job))
        found = {t: [total for total, _ in layout.lengths(t, each)] for t, each in examples.items()}
        return job.backbone.entry.name, found

    config, tokens = job.config, job.tokens.values()
    key = digest(
        "lengths",
        [(entry.name, entry.version) for entry in plugins().of_kind("backbone")],
        model_digest(config.model),
        config.model_dump(mode="json", include={"backbone": True, "train": {"max_length"}}),
        [
            (t.spec(), repr(t.length if isinstance(t, ContinuousToken) else t.grammar))
            for t in tokens
        ],
        {task: [(e.mode, e.key) for e in group] for task, group in examples.items()},
    )
    return Cache().remembered(key, measure)


def check(config: ConfigLike, overrides: Sequence[str] = ()) -> dict[str, Any]:
    """Raise `InputError` for what `train` would refuse, or describe what it would do."""
    job = Job(config, overrides)
    job.check_trainable()
    dataset = Dataset(job, dry=True)
    examples = dataset.training()
    family, lengths = _measured(job, examples)
    curriculum = Curriculum(job.tasks, examples, job.schedule, job.config.train, lengths)
    longest, devices = max(map(max, lengths.values())), device_count(job.config.train.devices)
    sharded = is_sharded(job, longest, devices)
    pools = []
    for task in job.tasks:
        for mode in task.modes:
            pairs = zip(lengths[task.name], examples[task.name], strict=True)
            if own := [total for total, example in pairs if example.mode == mode]:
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
        "backbone": family,
        "tokens": [
            {
                "name": name,
                "type": token.entry.name,
                "rows": len(token.new_tokens()),
                "to_fit": token.tokenizer.learned and not token.ready,
            }
            for name, token in job.tokens.items()
        ],
        "data": dataset.summary(),
        "examples": pools,
        "estimated": dataset.estimated,
        "steps": curriculum.steps,
        "epochs": curriculum.total / curriculum.epoch,
        "devices": devices,
        "parallel": None if devices == 1 else "fsdp" if sharded else "ddp",
        "memory_gb": estimate(job, longest, devices, sharded),
        "stages": job.schedule.stages,
    }
