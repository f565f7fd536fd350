"""Schedules: how the mix of a task's modes changes over a run."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Set

from pydantic import Field, NonNegativeFloat, PositiveFloat

from ptok.errors import InputError, suggest
from ptok.options import Options, Part

Mix = Mapping[str, float]


class Schedule(Part, ABC):
    @property
    def stages(self) -> int:
        """The run has this many equal parts, however long it is: one an epoch in AURORA's ten."""
        return 10

    @abstractmethod
    def shares(self, progress: float, difficulties: Mix) -> dict[str, float]:
        """The share of each of a task's modes, from the first stage (0) to the last (1)."""

    def check(self, modes: Set[str]) -> None:
        """Refuse options that name none of the config's modes."""


def _normalised(weights: Mix) -> dict[str, float]:
    if not sum(weights.values()):
        raise InputError(f"curriculum: a mix gives no weight to any of {', '.join(weights)}.")
    return {mode: weight / sum(weights.values()) for mode, weight in weights.items()}


class LinearOptions(Options):
    # the easiest mode's share in the first of ten stages
    start: float = Field(default=1.0, ge=0, le=1)
    end: float = Field(default=0.1, ge=0, le=1)  # and in the last


class Linear(Schedule):
    options: LinearOptions

    def shares(self, progress: float, difficulties: Mix) -> dict[str, float]:
        easy = [mode for mode, d in difficulties.items() if d == min(difficulties.values())]
        hard, start, end = len(difficulties) - len(easy), self.options.start, self.options.end
        share = start + (end - start) * progress if hard else 1
        return {m: share / len(easy) if m in easy else (1 - share) / hard for m in difficulties}


class SoftmaxOptions(Options):
    # tau in AURORA's Eq. 3, with difficulty 0 for `atomic` and 1 for the other modes
    temperature: PositiveFloat = 0.25
    # As printed, a positive lambda moves toward the easy modes. The paper's prose moves toward
    # the hard ones, which is what a negative lambda does.
    annealing: float = Field(default=-0.9, ge=-1)


class Softmax(Schedule):
    options: SoftmaxOptions

    def shares(self, progress: float, difficulties: Mix) -> dict[str, float]:
        coldness = (1 + self.options.annealing * progress) / self.options.temperature
        easiest = min(difficulties.values())
        return _normalised({m: math.exp((easiest - d) * coldness) for m, d in difficulties.items()})


class _Mixes(Schedule):
    """Equal stages, each with weights that the config gives by mode."""

    @property
    @abstractmethod
    def mixes(self) -> list[Mix]: ...

    @property
    def stages(self) -> int:
        return len(self.mixes)

    def shares(self, progress: float, difficulties: Mix) -> dict[str, float]:
        mix = self.mixes[round(progress * (self.stages - 1))]
        return _normalised({mode: mix.get(mode, 0) for mode in difficulties})

    def check(self, modes: Set[str]) -> None:
        for mode in (mode for mix in self.mixes for mode in mix if mode not in modes):
            raise InputError(f"curriculum: no task has the mode '{mode}'. {suggest(mode, modes)}")


class FixedOptions(Options):
    mix: dict[str, NonNegativeFloat]  # weights by mode, such as {atomic: 2, cot: 1, direct: 1}


class Fixed(_Mixes):
    options: FixedOptions

    @property
    def mixes(self) -> list[Mix]:
        return [self.options.mix]


class Stage(FixedOptions):
    length: int = Field(default=1, ge=1, le=1000)  # relative to the other stages'


class StagesOptions(Options):
    # each has a `mix`, and a whole `length` relative to the others'
    stages: list[Stage] = Field(min_length=1)


class Stages(_Mixes):
    options: StagesOptions

    @property
    def mixes(self) -> list[Mix]:
        return [stage.mix for stage in self.options.stages for _ in range(stage.length)]
