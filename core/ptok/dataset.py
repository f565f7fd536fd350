"""From sources to examples: records, the held-out split, specialists' labels, tasks."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ptok.cache import Cache, digest
from ptok.console import track
from ptok.errors import InputError, try_each
from ptok.examples import CurriculumTask, Example
from ptok.job import Job
from ptok.records import Lazy, Record, Specialist

_ALONE = ""  # the name of an output that is one array


def _held_out(records: Sequence[Record], holdout: float) -> set[str]:
    """Pictures' keys. The split is by content, so that copies of a photo stay on one side."""
    keys = sorted({record.picture.key for record in records})
    count = int(holdout) if holdout >= 1 else round(holdout * len(keys))
    return set(keys[: max(count, holdout > 0 and len(keys) > 1)])


def _output(cache: Cache, key: str) -> Any:
    arrays = cache.get(key)
    return arrays.get(_ALONE, arrays)


def _label(specialist: Specialist, records: Sequence[Record], cache: Cache, dry: bool) -> bool:
    """Add a specialist's value to each record. True if some are only stand-ins."""
    keys = [digest(specialist.entry.name, key) for key in try_each(specialist.key, records)]
    missing = {key: record for key, record in zip(keys, records, strict=True) if key not in cache}
    for key, record in zip(keys, records, strict=True):
        record.values[specialist.gives] = Lazy(key, partial(_output, cache, key))
    if dry and specialist.has_weights:
        stand_in = Lazy.of(specialist.stand_in())
        for key, record in zip(keys, records, strict=True):
            if key in missing:
                record.values[specialist.gives] = stand_in
        return bool(missing)

    todo, size = list(missing), specialist.batch_size
    with track(None, specialist.entry.name, len(todo)) as bar:

        def run(batch: list[str]) -> None:
            for key, value in zip(
                batch, specialist.label([missing[k] for k in batch]), strict=True
            ):
                cache.put(key, value if isinstance(value, dict) else {_ALONE: value})
            bar.update(len(batch))

        try_each(run, (todo[start : start + size] for start in range(0, len(todo), size)))
    specialist.release()
    return False


class Dataset:
    """With `dry`, no specialist loads weights; `estimated` says whether that mattered."""

    def __init__(self, job: Job, dry: bool = False, held_out_only: bool = False) -> None:
        self._job, self.estimated = job, False
        used = dict.fromkeys(job.data_of(task) for task in job.tasks)
        records = dict(
            zip(used, try_each(lambda name: job.sources[name].records(), used), strict=True)
        )
        held = set().union(*(_held_out(records[n], job.sources[n].options.holdout) for n in used))
        self.train: dict[str, list[Record]] = {}
        self.test: dict[str, list[Record]] = {}
        for name, found in records.items():
            # A picture that any source holds out is trained on by none.
            self.train[name] = [record for record in found if record.picture.key not in held]
            self.test[name] = [record for record in found if record.picture.key in held]
            if not self.train[name]:
                raise InputError(
                    f"data.{name}: of its {len(found)} images, none is left to train on. "
                    "Add images, or lower `holdout`."
                )
        for name, found in records.items():
            for specialist in job.specialists[name]:
                wanted = self.test[name] if held_out_only else found
                self.estimated |= _label(specialist, wanted, Cache(), dry)

    def examples(self, task: CurriculumTask, training: bool) -> list[Example]:
        records = (self.train if training else self.test)[self._job.data_of(task)]
        # Held-out questions do not depend on the seed, so that runs can be compared.
        rng = np.random.default_rng([self._job.config.train.seed + 1 if training else 0])
        modes, instructions = task.modes, task.instructions
        made = [
            example.asked(example.mode, instructions)
            for example in task.examples(records, rng, training)
            if example.mode in modes
        ]
        if training and not made:
            raise InputError(
                f"The task '{task.name}' finds nothing to ask in {len(records)} images."
            )
        return made

    def training(self) -> dict[str, list[Example]]:
        return {task.name: self.examples(task, training=True) for task in self._job.tasks}

    def questions(self, task: CurriculumTask, limit: int) -> list[Example]:
        """The first `limit` held-out questions, each in all its modes."""
        made = self.examples(task, training=False) if limit else []
        chosen = set(list(dict.fromkeys(example.id for example in made))[:limit])
        return [example for example in made if example.id in chosen]

    def summary(self) -> list[dict[str, Any]]:
        return [
            {"name": name, "train": len(self.train[name]), "held_out": len(self.test[name])}
            for name in self.train
        ]
