"""What a span stands for, such as a map or a list of boxes. Tasks and token types meet here."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ptok.options import Part


class Representation(Part, ABC):
    """Values are arrays that cover the whole picture, whatever its size, so resizing a picture
    leaves them as they are. NaN marks an invalid part."""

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
