"""`vqgan-rgb` and `vqgan-gray`: a picture as a grid of codes between two markers."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from pydantic import Field, PositiveInt, model_validator
from torch import Tensor

import ptok
from ptok_vqgan.pretrained import Pretrained, is_pretrained

_SIZE, _CELL = 128, 8  # of a tokenizer that is fitted here


class VqganOptions(ptok.GridVQOptions):
    model: ptok.ModelName | None = None  # a diffusers VQModel; `saved` takes a checkpoint too
    subfolder: str = ""  # of `model`, such as a pipeline's `vqvae`
    image_size: PositiveInt | tuple[PositiveInt, PositiveInt] | None = None  # or width and height
    codes: int = Field(default=1024, ge=2)
    inputs: bool = False  # give the model its input pictures as codes too
    fit_batch: PositiveInt = 8
    greedy: Literal["mean", "likeliest"] = "likeliest"  # the mean of unlike colours is a grey

    @model_validator(mode="before")
    @classmethod
    def _the_image_sets_the_grid(cls, values: Any) -> Any:
        side = values.get("image_size") or _SIZE
        if not isinstance(side, int):
            return values
        return {"size": side, "grid": max(1, side // _CELL), **values}


class _Small(ptok.GridVQ):
    def resize(self, grid: Tensor, side: int) -> Tensor:
        if grid.shape[1] > self.channels:  # brightness, as Pillow weighs it
            grid = (grid * torch.tensor([0.299, 0.587, 0.114])[:, None, None]).sum(1, keepdim=True)
        return super().resize(grid.expand(-1, self.channels, -1, -1), side)


class _Either(ptok.Tokenizer, ptok.Decoder):
    """A small tokenizer that is fitted here, until a pretrained one is loaded in its place."""

    learned = True

    def __init__(self, options: VqganOptions, mode: str) -> None:
        self._options, self._mode = options, mode
        self.inner: _Small | Pretrained = _Small(options, len(mode))
        self.size = self.inner.size

    def load(self, folder: Path) -> None:
        size = self._options.image_size
        if is_pretrained(folder):
            self.inner = Pretrained(
                self._mode, *(size if isinstance(size, tuple) else (size, size))
            )
        self.inner.load(folder)
        self.size = self.inner.size

    def fit(self, values: Sequence[ptok.Lazy], seed: int) -> None:
        if isinstance(self._options.image_size, tuple):
            raise ptok.InputError("image_size: a tokenizer that is fitted here is square.")
        self.inner.fit(values, seed)

    def save(self, folder: Path) -> None:
        self.inner.save(folder)

    def statistics(self) -> dict[str, float]:
        return self.inner.statistics()

    def encode(self, values: Sequence[np.ndarray]) -> list[list[int]]:
        return self.inner.encode(values)

    def soft_targets(self, codes: Tensor) -> Tensor | None:
        return self.inner.soft_targets(codes)

    def merit(self, probabilities: Tensor) -> Tensor:
        return self.inner.merit(probabilities)

    def features(self) -> Tensor:
        return self.inner.features()

    @property
    def length(self) -> int:
        return self.inner.length

    @property
    def canvas(self) -> tuple[int, int]:
        return self.inner.canvas

    def decode(self, spans: Sequence[Sequence[int]]) -> list[np.ndarray]:
        return self.inner.decode(spans)

    def decode_mix(self, probabilities: Tensor) -> Tensor:
        return self.inner.decode_mix(probabilities)


class VqganRgb(ptok.GridToken):
    options: VqganOptions
    representation = "image"
    default_prefix = "IMAGE"
    mode: ClassVar[str] = "RGB"

    def quantiser(self) -> _Either:
        return _Either(self.options, self.mode)

    @classmethod
    def accepts(cls, path: Path) -> bool:
        return cls.mode == "RGB" and is_pretrained(path)

    @property
    def ready(self) -> Path | None:
        model, subfolder = self.options.model, self.options.subfolder
        if self.options.saved or not model:
            return self.options.saved
        files = [Path(subfolder, name).as_posix() for name in ("config.json", "*.safetensors")]
        if not is_pretrained(folder := ptok.download(model, files) / subfolder):
            raise ptok.InputError(f"{folder} holds no VQModel. A pipeline's has a `subfolder`.")
        return folder

    @property
    def shows_inputs(self) -> bool:
        return self.options.inputs


class VqganGray(VqganRgb):
    representation = "grayscale"
    default_prefix = "GRAY"
    mode = "L"
