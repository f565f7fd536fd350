"""Records, the sources that give them, and the specialists that label them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, TypeVar

import numpy as np
from pydantic import Field, PositiveInt, field_validator

from ptok.cache import Lazy, digest
from ptok.errors import InputError
from ptok.options import Options, Part, create
from ptok.pictures import Picture

T = TypeVar("T")


class Record:
    """One picture, or any number of them, and what is known about it."""

    __slots__ = ("id", "pictures", "scene", "values")

    def __init__(
        self,
        id: str,
        pictures: Picture | Sequence[Picture],
        values: dict[str, Lazy] | None = None,
        scene: str | None = None,
    ) -> None:
        """Records that name one `scene` stay on one side of a split."""
        self.id, self.values, self.scene = id, values or {}, scene
        self.pictures = (pictures,) if isinstance(pictures, Picture) else tuple(pictures)

    @property
    def picture(self) -> Picture:
        """The first, which labels belong to."""
        if not self.pictures:
            raise InputError(f"{self.id} has no image.")
        return self.pictures[0]

    @property
    def key(self) -> str:
        """Records with equal keys stay on one side of a split."""
        if self.scene is not None:
            return digest("scene", self.scene)
        if self.pictures:
            return self.pictures[0].key
        return digest([value.key for value in self.values.values()])


class SourceOptions(Options):
    limit: PositiveInt | None = None  # records; a fixed random draw
    holdout: float = Field(default=0.1, ge=0)  # a share of the images, or from 1 up their number
    # teachers that label the images
    specialists: list[dict[str, Any]] = Field(default_factory=list)

    @field_validator("holdout")
    @classmethod
    def _share_or_count(cls, holdout: float) -> float:
        if holdout > 1 and not holdout.is_integer():
            raise ValueError("give a share below 1, or a whole number of images.")
        return holdout


class Source(Part, ABC):
    options: SourceOptions
    gives: ClassVar[tuple[str, ...]] = ()  # the keys of its records' `values`

    @abstractmethod
    def records(self) -> list[Record]:
        """At most `options.limit` records, the same ones in the same order every time."""

    @staticmethod
    def sample(items: Sequence[T], limit: int | None) -> list[T]:
        """A fixed draw, in the original order: the first few of a sorted set are seldom typical."""
        chosen = np.random.default_rng(0).permutation(len(items))[:limit]
        return [items[index] for index in sorted(chosen.tolist())]


class Specialist(Part, ABC):
    """A teacher that adds one value to each record. Its outputs are cached."""

    gives: ClassVar[str]  # the key in `Record.values`
    has_weights: ClassVar[bool] = True  # `ptok check` does not run those that have
    batch_size: int = 8

    @abstractmethod
    def key(self, record: Record) -> str:
        """A `digest` of everything that affects the output for this record."""

    @abstractmethod
    def label(self, records: Sequence[Record]) -> Sequence[np.ndarray | dict[str, np.ndarray]]:
        """One output for each record. Load weights here, on the first call."""

    def stand_in(self) -> Any:
        """A plausible output, for `ptok check`. By default, `gives` names a representation."""
        return create("representation", {"type": self.gives}).sample(np.random.default_rng(0))

    def release(self) -> None:
        """Free the weights, once all records are labelled."""
