"""The depth representation: [H, W] floats from 0 to 1, where 1 is nearest and NaN is missing."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Literal

import numpy as np
from PIL import Image, ImageOps

import ptok

Larger = Literal["nearer", "farther"]

_KEPT = 512  # the longest side of a stored map


def relative(values: np.ndarray, larger: Larger) -> np.ndarray:
    """Distances are inverted first, so that measured depth looks like a depth model's output."""
    values = np.where(np.isfinite(values), values, np.nan).astype(np.float32)
    if larger == "farther":
        values = 1 / np.where(values > 0, values, np.nan)
    if np.isnan(values).all():
        raise ValueError("it has no valid pixel")
    low, high = np.nanmin(values), np.nanmax(values)
    return (values - low) / (high - low or 1)


def resized(depth: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Nearest neighbour: blending would spread holes, and invent depths at edges."""
    image = Image.fromarray(np.asarray(depth, np.float32))
    return np.asarray(image.resize(size, Image.Resampling.NEAREST))


def compact(depth: np.ndarray) -> np.ndarray:
    """As the cache keeps it."""
    scale = min(1, _KEPT / max(depth.shape))
    height, width = (max(1, round(side * scale)) for side in depth.shape)
    return resized(depth, (width, height)).astype(np.float16)


def _pixels(path: Path) -> np.ndarray:
    if path.suffix.lower() == ".npy":
        return np.load(path, allow_pickle=False).squeeze()
    with Image.open(path) as file:
        image = ImageOps.exif_transpose(file)
    if image.mode in ("F", "L"):
        return np.asarray(image)
    if image.mode.startswith("I"):
        values = np.asarray(image)
        return values.astype(np.uint16) if 0 <= values.min() <= values.max() < 2**16 else values
    rgb = np.asarray(image.convert("RGB"))
    if np.ptp(np.moveaxis(rgb, 2, 0).copy(), axis=0).max() > 8:  # far faster plane by plane
        raise ValueError("it is in colour, and a colour scale cannot be undone")
    return rgb[..., 2]  # the channel that AURORA reads


def read_depth(path: Path, larger: Larger | None, stretch: bool = True) -> np.ndarray:
    """Without `stretch`, an 8-bit picture keeps its own levels. Only such a picture may go without
    `larger`: brighter is then nearer."""
    try:
        values = _pixels(path)
        if values.ndim != 2:
            raise ValueError(f"its shape is {values.shape}")
        if values.dtype == np.uint8:  # a picture of depth, with no unit and no holes
            values = 255 - values if larger == "farther" else values
            return relative(values, "nearer") if stretch else values.astype(np.float32) / 255
        if larger is None:
            raise ptok.InputError(
                "a depth file does not say which way its numbers run. Under the source's "
                "`values`, give this token `larger: farther` or `larger: nearer`."
            )
        if values.dtype == np.uint16:
            return relative(np.where((values == 0) | (values == 65535), np.nan, values), larger)
        return relative(values, larger)
    except (OSError, EOFError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise ptok.InputError(f"{path} is not a depth map: {error}.") from None


class DepthOptions(ptok.Options):
    larger: Larger | None = None  # in the files that a user's table names


class Depth(ptok.Grid):
    options: DepthOptions

    def read(self, path: Path) -> np.ndarray:
        return read_depth(path, "nearer", stretch=False)

    def for_picture(self, given: Any, picture: ptok.Picture, frame: ptok.Frame) -> np.ndarray:
        if not isinstance(given, Path):
            return super().for_picture(given, picture, frame)
        depth = read_depth(given, self.options.larger)
        height, width = depth.shape
        # A square map of a photo that is not square was squashed, as depth models' often are.
        turn = picture.turn_for(None if width == height else (width, height), frame)
        return compact(depth if turn is None else self.turn(depth, turn))

    def draw(self, value: np.ndarray, image: Image.Image) -> Image.Image:
        grey = Image.fromarray(
            (np.nan_to_num(value.astype(np.float32)) * 255).round().astype(np.uint8)
        )
        return grey.resize(image.size, Image.Resampling.BILINEAR)

    def sample(self, rng: np.random.Generator) -> np.ndarray:
        coarse = Image.fromarray(rng.random((4, 4), np.float32))
        return relative(np.asarray(coarse.resize((64, 64), Image.Resampling.BICUBIC)), "nearer")
