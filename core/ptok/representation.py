"""What a span stands for, such as a map or a list of boxes. Tasks and token types meet here."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from PIL import Image

from ptok.cache import Lazy
from ptok.errors import InputError
from ptok.options import Part
from ptok.pictures import Frame, Picture, upright_size
from ptok.records import Record


class Representation(Part, ABC):
    """Values are arrays that cover the whole picture, whatever its size, so resizing a picture
    leaves them as they are. NaN marks an invalid part. Options, if it has any, say how a user's
    data is to be read, and all have defaults."""

    may_be_another_view: ClassVar[bool] = False  # which does not turn with the picture

    @abstractmethod
    def read(self, path: Path) -> Any:
        """Load a value from a file."""

    @abstractmethod
    def turn(self, value: Any, turn: Image.Transpose) -> Any:
        """Follow the picture through a rotation or a flip."""

    @abstractmethod
    def draw(self, value: Any, image: Image.Image) -> Image.Image:
        """Show a value that belongs to `image`, without changing that image."""

    @abstractmethod
    def distance(self, value: Any, truth: Any) -> float:
        """0 when they are equal. Invalid parts do not count."""

    @abstractmethod
    def metrics(self, values: Sequence[Any | None], truths: Sequence[Any]) -> dict[str, float]:
        """The quality of generated values. None is a span that was missing or cut."""

    @abstractmethod
    def sample(self, rng: np.random.Generator) -> Any:
        """A plausible value. `ptok check` uses it in place of a specialist's output."""

    def for_picture(self, given: Any, picture: Picture, frame: Frame) -> Any:
        """The upright value of a cell in a user's table: a `Path`, or a list written in place."""
        if not isinstance(given, Path):
            raise InputError(f"{self.entry.name} is read from files. Give a file's path.")
        value, size = self.read(given), upright_size(given)
        # The file may be a view of its own, so a shape that is not the picture's is no fault.
        tells = frame == "auto" and size and size[0] != size[1] and picture.fits(size, frame)
        turn = picture.turn_for(size if tells else None, frame)
        if turn is not None and self.may_be_another_view:
            picture.turn_for(None, frame)  # its shape proves nothing, so `frame` has to say
        return value if turn is None else self.turn(value, turn)

    def in_record(self, record: Record, label: str) -> Lazy | None:
        """The value that a source or a specialist gave. `label`, if any, picks a part of it."""
        return None if label else record.values.get(self.entry.name)
