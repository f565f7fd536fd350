"""Which examples are trained on when. The whole order follows from the config and the seed."""

from __future__ import annotations

import hashlib
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from ptok.examples import Example
from ptok.schedules import Schedule
from ptok.tasks import CurriculumTask

if TYPE_CHECKING:
    from ptok.config import TrainOptions

Lesson = tuple[str, Example]  # with its task's name


def _scene(example: Example) -> str:
    """Examples with the same scene share a prefix, so they are kept together."""
    return example.pictures[0].key if example.pictures else example.id


class Curriculum:
    """`lengths` has each example's tokens, for batches that are measured in those."""

    steps: int

    def __init__(
        self,
        tasks: Sequence[CurriculumTask],
        examples: Mapping[str, Sequence[Example]],
        schedule: Schedule,
        options: TrainOptions,
        lengths: Mapping[str, Sequence[int]] | None = None,
    ) -> None:
        self._options, self._schedule = options, schedule
        self._pools: dict[tuple[str, str], list[Example]] = defaultdict(list)
        for task in tasks:
            for example in examples[task.name]:
                self._pools[task.name, example.mode].append(example)
        self._levels = {
            task.name: {m: d for m, d in task.difficulties.items() if (task.name, m) in self._pools}
            for task in tasks
        }
        # As in AURORA, a task's epoch is as long as its largest pool; smaller ones repeat.
        sizes = {t: max(len(self._pools[t, m]) for m in modes) for t, modes in self._levels.items()}
        shares = {task.name: task.options.share for task in tasks if task.options.share}
        whole = sum(n for name, n in sizes.items() if name not in shares) / (
            1 - sum(shares.values())
        )
        self._shares = {name: size / whole for name, size in sizes.items()} | shares
        self.epoch = round(whole)
        self._tokens: dict[int, int] = {}
        if options.batch_tokens and lengths:
            for name, group in examples.items():
                self._tokens.update(zip(map(id, group), lengths[name], strict=True))
        self._plan((options.max_steps or 0) * options.batch_size or options.epochs * self.epoch)
        if self._tokens and options.max_steps:
            # How many examples fill those steps depends on the mix, and so is found by trial.
            self._plan(math.ceil(self.total * options.max_steps / self.steps))
            while self.steps < options.max_steps:
                self._plan(math.ceil(self.total * options.max_steps / self.steps))
            self.steps = options.max_steps

    def _plan(self, total: int) -> None:
        self.total, stages = total, self._schedule.stages
        self.stages: list[Counter[tuple[str, str]]] = []  # examples of each task and mode
        owed: dict[tuple[str, str], float] = defaultdict(float)
        for stage in range(stages):
            for name, levels in self._levels.items():
                mix = dict.fromkeys(levels, 1.0)
                if len(levels) > 1:
                    mix = self._schedule.shares(stage / max(1, stages - 1), levels)
                for mode, share in mix.items():
                    owed[name, mode] += share * self._shares[name] * total / stages
            # What rounding leaves over is carried on, so the stages add up to the total.
            counts: Counter[tuple[str, str]] = Counter()
            for _ in range(total * (stage + 1) // stages - total * stage // stages):
                key = max(owed, key=owed.__getitem__)
                counts[key] += 1
                owed[key] -= 1
            self.stages.append(counts)
        size = self._options.batch_size
        self.steps = sum(1 for _ in self._batches()) if self._tokens else -(-total // size)

    def _stream(self, task: str, mode: str) -> Iterator[tuple[int, Example]]:
        """Passes over a pool. Modes of one difficulty meet the scenes in the same order."""
        level = sorted(set(self._levels[task].values())).index(self._levels[task][mode])
        for lap in itertools.count():
            salt = f"{self._options.seed}/{level}/{lap}/"
            for example in sorted(self._pools[task, mode], key=lambda e: _rank(salt + _scene(e))):
                yield lap, example

    def _lessons(self) -> Iterator[Lesson]:
        streams = {key: self._stream(*key) for key in self._pools}
        for stage, counts in enumerate(self.stages):
            groups: dict[tuple[int, str], list[Lesson]] = defaultdict(list)
            for key, stream in streams.items():
                for lap, example in itertools.islice(stream, counts[key]):
                    groups[lap, _scene(example)].append((key[0], example))
            ordered = list(groups.values())
            for index in np.random.default_rng([self._options.seed, stage]).permutation(
                len(ordered)
            ):
                yield from ordered[index]

    def _batches(self) -> Iterator[list[Lesson]]:
        most = (self._tokens and self._options.batch_tokens) or self._options.batch_size
        batch: list[Lesson] = []
        used = 0
        for lesson in self._lessons():
            cost = self._tokens.get(id(lesson[1]), 1)
            if batch and used + cost > most:
                yield batch
                batch, used = [], 0
            batch.append(lesson)
            used += cost
        yield batch

    def batches(self) -> Iterator[list[Lesson]]:
        return itertools.islice(self._batches(), self.steps)


def _rank(text: str) -> bytes:
    return hashlib.blake2b(text.encode(), digest_size=8).digest()
