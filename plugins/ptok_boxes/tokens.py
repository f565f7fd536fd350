"""`box-pixels`: each coordinate is one token, from a vocabulary shared by both axes."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor

import ptok
from ptok_boxes.boxes import ordered

_FREQUENCIES = (0.5, 1, 2, 3, 4, 6, 8, 12)  # half-turns across the picture


class BoxPixelsOptions(ptok.TokenOptions):
    bins: int = Field(default=336, ge=2)
    max_boxes: PositiveInt = 100
    sigma: PositiveFloat = 0.02  # of the soft targets, as a share of the picture's side


class Bins(ptok.Tokenizer, ptok.Decoder):
    def __init__(self, bins: int, sigma: float) -> None:
        self.size, self._sigma = bins, sigma * bins

    def encode(self, values: Sequence[np.ndarray]) -> list[list[int]]:
        spans = []
        for boxes in values:
            bins = (ordered(boxes) * self.size).astype(int).clip(0, self.size - 1)
            # Left to right, so that there is one right next box.
            spans.append([code for box in sorted(bins.tolist()) for code in box])
        return spans

    def decode(self, spans: Sequence[Sequence[int]]) -> list[np.ndarray]:
        return [ordered((np.array(codes, float) + 0.5) / self.size) for codes in spans]

    def soft_targets(self, codes: Tensor) -> Tensor:
        offsets = torch.arange(self.size, device=codes.device) - codes[:, None]
        return (-0.5 * (offsets / self._sigma) ** 2).softmax(-1)


class BoxPixels(ptok.PerceptionToken):
    options: BoxPixelsOptions
    representation = "boxes"
    default_prefix = "PIXEL"

    def __init__(self, options: BoxPixelsOptions) -> None:
        super().__init__(options)
        self.tokenizer = self.decoder = Bins(options.bins, options.sigma)

    @property
    def grammar(self) -> ptok.Grammar:
        # Each box ends in its number, so the count is there to be copied. That takes half the
        # tokens of the brackets and commas, which `spell` puts in for readers.
        corners = (range(self.options.bins),) * 4
        return ptok.Grammar((*corners, "{n}"), least=0, most=self.options.max_boxes)

    def features(self) -> Tensor:
        places = (torch.arange(self.options.bins) + 0.5) / self.options.bins
        angles = places[:, None] * math.pi * torch.tensor(_FREQUENCIES)
        return torch.cat([angles.sin(), angles.cos()], 1) / math.sqrt(len(_FREQUENCIES))

    def spell(self, codes: Sequence[int]) -> str:
        boxes = (codes[start : start + 4] for start in range(0, len(codes), 4))
        return " ".join(f"({','.join(map(self.spelling, box))})" for box in boxes)
