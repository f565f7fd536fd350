"""From sources to examples: records, the held-out split, specialists' labels, tasks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ptok import overlap
from ptok.console import note
from ptok.errors import InputError, try_each
from ptok.examples import Example
from ptok.job import Job
from ptok.labels import label
from ptok.pictures import Picture
from ptok.records import Record
from ptok.tasks import CurriculumTask

MAX_CHARACTERS = 1_000_000  # in an example; refused before the slow work of counting its tokens


def _held_out(records: Sequence[Record], holdout: float) -> set[str]:
    """Records' keys. The split is by content, so that copies of a photo stay on one side."""
    keys = sorted({record.key for record in records})
    count = int(holdout) if holdout >= 1 else round(holdout * len(keys))
    return set(keys[: max(count, holdout > 0 and len(keys) > 1)])


def _keys(record: Record) -> set[str]:
    return {record.key, *(picture.key for picture in record.pictures)}


def _check_text(example: Example) -> None:
    if sum(len(part) for part in example.parts if isinstance(part, str)) > MAX_CHARACTERS:
        raise InputError(
            f"The example '{example.id}' is over the limit of {MAX_CHARACTERS:,} characters. "
            "Shorten it, or take it out."
        )


class Dataset:
    """With `dry`, no specialist loads weights; `estimated` says whether that mattered."""

    def __init__(self, job: Job, dry: bool = False, held_out_only: bool = False) -> None:
        self._job, self.estimated = job, False
        self._held_out: dict[tuple[str, bool], list[Example]] = {}
        for task in job.tasks:
            task.dry = dry
        used = dict.fromkeys(job.data_of(task) for task in job.tasks)
        records = dict(
            zip(used, try_each(lambda name: job.sources[name].records(), used), strict=True)
        )
        held = set().union(*(_held_out(records[n], job.sources[n].options.holdout) for n in used))
        # A picture that any source holds out is trained on by none.
        self.test = {name: [r for r in found if _keys(r) & held] for name, found in records.items()}
        self.train = {n: [r for r in found if not _keys(r) & held] for n, found in records.items()}
        self.left_out = dict.fromkeys(records, 0)
        if job.config.eval.benchmarks and not held_out_only:
            self._leave_out_benchmarks()
        for name, found in records.items():
            if not self.train[name]:
                raise InputError(
                    f"data.{name}: of its {len(found)} images, none is left to train on: "
                    f"{len(self.test[name])} are held out, and {self.left_out[name]} are in a "
                    "benchmark. Add images, or lower `holdout`."
                )
            wanted = self.test[name] + ([] if held_out_only else self.train[name])
            for specialist in job.specialists[name]:
                self.estimated |= label(specialist, wanted, dry)
            for task in job.tasks:
                if job.data_of(task) == name:
                    task.check(found if len(wanted) == len(found) else wanted)

    def _leave_out_benchmarks(self) -> None:
        subsets = (each for b in self._job.benchmarks for each in b.questions(None).values())
        tested = overlap.hashes(p for each in subsets for q in each for p in q.pictures)
        seen = overlap.matching(self.pictures(), tested)
        for name, records in self.train.items():
            self.train[name] = [record for record in records if seen.isdisjoint(record.pictures)]
            if count := len(records) - len(self.train[name]):
                self.left_out[name] = count
                note(f"data.{name}: {count} images look like a benchmark's, and are left out.")

    def pictures(self) -> list[Picture]:
        """Those that are trained on."""
        records = (record for found in self.train.values() for record in found)
        return list(dict.fromkeys(picture for record in records for picture in record.pictures))

    def examples(self, task: CurriculumTask, training: bool, tool: bool = False) -> list[Example]:
        """`tool` adds that mode to the task's own."""
        records = (self.train if training else self.test)[self._job.data_of(task)]
        # Held-out questions do not depend on the seed, so that runs can be compared.
        rng = np.random.default_rng([self._job.config.train.seed + 1 if training else 0])
        modes = [*(task.modes if training else task.scored_modes), *["tool"] * tool]
        made = list(task.examples(records, rng, training))
        self.estimated |= task.estimated
        if "tool" in modes:
            values = {e.id: e.spans[0].value for e in made if e.mode == "cot" and e.spans}
            direct = [e for e in made if e.mode == "direct" and e.id in values]
            made += [replace(task.hand(e, values[e.id]), mode="tool") for e in direct]
        made = [task.ask(each, each.mode) for each in made if each.mode in modes]
        try_each(_check_text, made)
        if training and not made:
            raise InputError(
                f"The task '{task.name}' finds nothing to ask in {len(records)} images."
            )
        return made

    def training(self) -> dict[str, list[Example]]:
        return {task.name: self.examples(task, training=True) for task in self._job.tasks}

    def questions(self, task: CurriculumTask, limit: int, tool: bool = False) -> list[Example]:
        """The first `limit` held-out questions, each in all its modes."""
        if limit and (task.name, tool) not in self._held_out:
            self._held_out[task.name, tool] = self.examples(task, False, tool)
        made = self._held_out.get((task.name, tool), [])
        chosen = set(list(dict.fromkeys(example.id for example in made))[:limit])
        return [example for example in made if example.id in chosen]

    def summary(self) -> list[dict[str, Any]]:
        return [
            {"name": n, "train": len(self.train[n]), "held_out": len(self.test[n]), "left_out": out}
            for n, out in self.left_out.items()
        ]
