"""Which examples are trained on when. The whole order follows from the config and the seed."""

from __future__ import annotations

import hashlib
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from ptok.examples import CurriculumTask, Example
from ptok.schedules import Schedule

if TYPE_CHECKING:
    from ptok.config import TrainOptions

Lesson = tuple[str, Example]  # with its task's name


def _scene(example: Example) -> str:
    """Examples with the same scene share a prefix, so they are kept together."""
    return example.pictures[0].key if example.pictures else example.id


class Curriculum:
    def __init__(
        self,
        tasks: Sequence[CurriculumTask],
        examples: Mapping[str, Sequence[Example]],
        schedule: Schedule,
        options: TrainOptions,
    ) -> None:
        self._options = options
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
        self.epoch = sum(sizes.values())
        self.total = (options.max_steps or 0) * options.batch_size or options.epochs * self.epoch
        self.steps = -(-self.total // options.batch_size)
        self.stages: list[Counter[tuple[str, str]]] = []  # examples of each task and mode
        owed: dict[tuple[str, str], float] = defaultdict(float)
        stages = schedule.stages
        for stage in range(stages):
            for name, levels in self._levels.items():
                for mode, share in schedule.shares(stage / max(1, stages - 1), levels).items():
                    owed[name, mode] += share * sizes[name] / self.epoch * self.total / stages
            # What rounding leaves over is carried on, so the stages add up to the total.
            counts: Counter[tuple[str, str]] = Counter()
            for _ in range(self.total * (stage + 1) // stages - self.total * stage // stages):
                key = max(owed, key=owed.__getitem__)
                counts[key] += 1
                owed[key] -= 1
            self.stages.append(counts)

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

    def batches(self) -> Iterator[list[Lesson]]:
        lessons = self._lessons()
        while batch := list(itertools.islice(lessons, self._options.batch_size)):
            yield batch


def _rank(text: str) -> bytes:
    return hashlib.blake2b(text.encode(), digest_size=8).digest()
