"""A ready representation and a ready token type for maps with any number of channels."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from ptok.errors import InputError
from ptok.grammar import Grammar
from ptok.grid_vq import GridVQ, GridVQOptions
from ptok.options import create
from ptok.representation import Representation
from ptok.tokens import PerceptionToken

_COMPARED = 80
_T = Image.Transpose
_TURNS = {
    _T.FLIP_LEFT_RIGHT: [[-1, 0], [0, 1]],
    _T.FLIP_TOP_BOTTOM: [[1, 0], [0, -1]],
    _T.ROTATE_90: [[0, 1], [-1, 0]],
    _T.ROTATE_180: [[-1, 0], [0, -1]],
    _T.ROTATE_270: [[0, -1], [1, 0]],
    _T.TRANSPOSE: [[0, 1], [1, 0]],
    _T.TRANSVERSE: [[0, -1], [-1, 0]],
}


def turn_vectors(vectors: np.ndarray, turn: Image.Transpose) -> np.ndarray:
    """[..., (right, down)] as they point once the picture is turned. Places turn likewise, as
    vectors from the picture's centre."""
    return vectors @ np.array(_TURNS[turn], np.float32).T


class Grid(Representation):
    """Values are [H, W] floats, or [H, W, channels], within `limits`. NaN is missing."""

    channels: ClassVar[int] = 1
    limits: ClassVar[tuple[float, float]] = (0, 1)  # what black and white stand for in a picture

    def to_shares(self, value: np.ndarray) -> np.ndarray:
        """From `limits` to 0 to 1."""
        low, high = self.limits
        return (np.asarray(value, np.float32) - low) / (high - low)

    def from_shares(self, shares: np.ndarray) -> np.ndarray:
        low, high = self.limits
        return low + shares.astype(np.float32) * (high - low)

    def clean(self, value: np.ndarray) -> np.ndarray:
        """The nearest proper value to a decoder's output, if not every grid is one."""
        return value

    def _pixels(self, path: Path) -> np.ndarray:
        with Image.open(path) as file:
            image = ImageOps.exif_transpose(file)
        if image.mode.startswith("I"):
            return self.from_shares(np.asarray(image) / 65535)
        if image.mode == "F":
            return np.asarray(image)
        shares = np.asarray(image.convert("L" if self.channels == 1 else "RGB")) / 255
        shares[np.asarray(image.convert("RGBA"))[..., 3] == 0] = np.nan
        return self.from_shares(shares)

    def read(self, path: Path) -> np.ndarray:
        """A `.npy` file holds the values themselves. A picture's levels span `limits`, and its
        transparent pixels are missing."""
        try:
            is_array = path.suffix.lower() == ".npy"
            value = np.atleast_3d(np.load(path) if is_array else self._pixels(path))
            value = value.astype(np.float32)
            if value.shape[2:] != (self.channels,):
                raise ValueError(f"its shape is {value.shape}, not (H, W, {self.channels})")
            if np.isnan(value).any(-1).all():
                raise ValueError("it has no valid pixel")
            if np.nanmax(np.abs(self.to_shares(value) - 0.5)) > 0.51:
                found = f"{np.nanmin(value):g} to {np.nanmax(value):g}"
                raise ValueError("it runs from {}, not within {} to {}".format(found, *self.limits))
        except (OSError, EOFError, SyntaxError, ValueError) as error:
            raise InputError(f"{path} cannot be read as {self.entry.name}: {error}.") from None
        return value[..., 0] if self.channels == 1 else value

    def turn(self, value: np.ndarray, turn: Image.Transpose) -> np.ndarray:
        """Moves the pixels. Where values are directions, also give them to `turn_vectors`."""
        planes = np.atleast_3d(np.asarray(value, np.float32)).transpose(2, 0, 1)
        turned = np.stack([np.asarray(Image.fromarray(p).transpose(turn)) for p in planes], -1)
        return turned if value.ndim == 3 else turned[..., 0]

    def draw(self, value: np.ndarray, image: Image.Image) -> Image.Image:
        """The first three channels as colours. What is missing is black."""
        shares = np.atleast_3d(np.nan_to_num(self.to_shares(value)).clip(0, 1))
        colours = shares[..., np.arange(3).clip(max=self.channels - 1)]
        return Image.fromarray((colours * 255).round().astype(np.uint8)).resize(image.size)

    def resized(self, value: np.ndarray, side: int = _COMPARED) -> np.ndarray:
        """To a square, by nearest neighbour: blending would spread holes."""
        rows, columns = (((np.arange(side) + 0.5) * n / side).astype(int) for n in value.shape[:2])
        return np.asarray(value, np.float32)[np.ix_(rows, columns)]

    def distance(self, value: np.ndarray, truth: np.ndarray) -> float:
        errors = np.square(self.resized(value) - self.resized(truth))
        return float(np.nansum(errors) / max(1, np.isfinite(errors).sum()))

    def metrics(
        self, values: Sequence[np.ndarray | None], truths: Sequence[np.ndarray]
    ) -> dict[str, float]:
        errors = [self.distance(v, t) for v, t in zip(values, truths, strict=True) if v is not None]
        return {"mse": float(np.mean(errors))} if errors else {}

    def sample(self, rng: np.random.Generator) -> np.ndarray:
        from scipy.ndimage import zoom  # slow to import

        shares = zoom(rng.random((4, 4, self.channels)), (16, 16, 1), order=1)
        return self.clean(self.from_shares(shares[..., 0] if self.channels == 1 else shares))


class _RepresentedVQ(GridVQ):
    """Takes its channels, its range and the meaning of a flip from a representation."""

    def __init__(self, options: GridVQOptions, grid: Grid) -> None:
        super().__init__(options, grid.channels)
        self._represented = grid

    def _grid(self, value: np.ndarray) -> Tensor:
        if np.atleast_3d(value).shape[2:] != (self.channels,):
            name, shape = self._represented.entry.name, np.shape(value)
            raise InputError(
                f"A value of {name} has the shape {shape}, not (H, W, {self.channels})."
            )
        return super()._grid(self._represented.to_shares(value))

    def decode(self, spans: Sequence[Sequence[int]]) -> list[np.ndarray]:
        grid = self._represented
        return [grid.clean(grid.from_shares(shares)) for shares in super().decode(spans)]

    def _flipped(self, cells: Tensor) -> Tensor:
        grid = self._represented
        value = grid.from_shares(cells.permute(1, 2, 0).squeeze(-1).numpy() / 2 + 0.5)
        shares = grid.to_shares(grid.turn(value, _T.FLIP_LEFT_RIGHT))
        return torch.tensor(np.atleast_3d(shares)).permute(2, 0, 1) * 2 - 1

    def augment(self, grids: Tensor) -> Tensor:
        return torch.stack([self._flipped(g) if torch.rand(()) < 0.5 else g for g in grids])


class GridToken(PerceptionToken):
    """A `Grid` as learned codes between two markers. Set `representation` and `default_prefix`."""

    options: GridVQOptions

    def __init__(self, options: GridVQOptions) -> None:
        super().__init__(options)
        self.tokenizer = self.decoder = self._vq = self.quantiser()

    def quantiser(self) -> Any:
        """The tokenizer and decoder: a `GridVQ`, or one with its `length` and `features`."""
        grid = create("representation", {"type": self.representation})
        if not isinstance(grid, Grid):
            raise InputError(f"{type(self).__name__} needs '{self.representation}' to be a Grid.")
        return _RepresentedVQ(self.options, grid)

    @property
    def grammar(self) -> Grammar:
        codes = (range(self._vq.size),) * self._vq.length
        return Grammar(codes, start=f"<{self.prefix}_START>", end=f"<{self.prefix}_END>")

    def features(self) -> Tensor:
        return self._vq.features()
