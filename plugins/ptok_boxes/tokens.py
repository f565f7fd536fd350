"""Boxes as four coordinates each: one new token a coordinate, or plain digits."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np
import torch
from pydantic import AfterValidator, Field, PositiveFloat, PositiveInt, field_validator
from torch import Tensor

import ptok
from ptok_boxes.boxes import ordered

_FREQUENCIES = (0.5, 1, 2, 3, 4, 6, 8, 12)  # half-turns across the picture
_CORNER = re.compile(r"\{[xy][12]\}")


def _has_the_corners(text: str) -> str:
    if _CORNER.findall(text) != ["{x1}", "{y1}", "{x2}", "{y2}"]:
        raise ValueError("it must hold {x1}, {y1}, {x2} and {y2}, in that order.")
    return text


_Format = Annotated[str, AfterValidator(_has_the_corners)]


class BoxOptions(ptok.TokenOptions):
    bins: int = Field(default=336, ge=2)  # along each side
    max_boxes: PositiveInt = 100  # in a span
    sigma: PositiveFloat = 0.02  # of the soft targets, as a share of the picture's side
    greedy: Literal["smoothed", "likeliest"] = "smoothed"  # the code that greedy decoding takes
    # Each box ends in its number, so the count is there to be copied. That takes half the tokens
    # of the brackets and commas, which `spell` puts in for readers.
    format: _Format = "{x1}{y1}{x2}{y2}{n}"


class BoxDigitsOptions(BoxOptions):
    format: _Format = "({x1},{y1},{x2},{y2}){n}"

    @field_validator("format")
    @classmethod
    def _keeps_numbers_apart(cls, text: str) -> str:
        if re.search(r"(^|[}\d])\{[xyn]|\}\d", text):
            raise ValueError("digits need other text before and between them.")
        return text


class Bins(ptok.Tokenizer, ptok.Decoder):
    def __init__(self, options: BoxOptions) -> None:
        self.size, self._sigma = options.bins, options.sigma * options.bins
        self._smooth = options.greedy == "smoothed"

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
        return self._closeness(codes, self._sigma).softmax(-1)

    def merit(self, probabilities: Tensor) -> Tensor:
        """The place with the most probability near it, as a box need only be near the truth."""
        if not self._smooth:
            return probabilities
        places = torch.arange(self.size, device=probabilities.device)
        return probabilities @ self._closeness(places, 2 * self._sigma).clamp(min=-50).exp()

    def _closeness(self, codes: Tensor, sigma: float) -> Tensor:
        offsets = torch.arange(self.size, device=codes.device) - codes[:, None]
        return -0.5 * (offsets / sigma) ** 2


class BoxPixels(ptok.PerceptionToken):
    options: BoxOptions
    representation = "boxes"
    default_prefix = "PIXEL"

    def __init__(self, options: BoxOptions) -> None:
        super().__init__(options)
        self.tokenizer = self.decoder = Bins(options)

    @property
    def grammar(self) -> ptok.Grammar:
        lead, *rest = _CORNER.split(self.options.format)
        item = (lead, *(slot for text in rest for slot in (range(self.options.bins), text)))
        return ptok.Grammar(tuple(filter(None, item)), least=0, most=self.options.max_boxes)

    def features(self) -> Tensor:
        places = (torch.arange(self.options.bins) + 0.5) / self.options.bins
        angles = places[:, None] * math.pi * torch.tensor(_FREQUENCIES)
        return torch.cat([angles.sin(), angles.cos()], 1) / math.sqrt(len(_FREQUENCIES))

    def spell(self, codes: Sequence[int]) -> str:
        boxes = (codes[start : start + 4] for start in range(0, len(codes), 4))
        return " ".join(f"({','.join(map(self.spelling, box))})" for box in boxes)

    def find(self, text: str) -> list[tuple[int, int, list[int]]]:
        """Reads boxes in `format`, as `spell` writes them, and as AURORA's files list them."""
        code = re.escape(self.spelling(0)).rsplit("0", 1)
        number = r"(\d{1,9})".join(code)
        fixed = _CORNER.split(self.options.format)
        own = number.join(re.escape(each).replace(r"\{n\}", r"\d+") for each in fixed)
        listed = r"(?:Bounding box \d+:\s*)?\(\s*" + r"\s*,\s*".join([number] * 4) + r"\s*\)"
        # What the length limit leaves of a box, which must not be read as the answer.
        rest = r"\((\d{1,9})[\d, ]*\Z" if self.in_text else rf"{number}"
        spans: list[tuple[int, int, list[int]]] = []
        for box in re.finditer(f"{own}|{listed}|{rest}", text):
            start, codes = box.start(), [int(each) for each in box.groups() if each]
            if spans and not text[spans[-1][1] : start].strip(" ,\r\n\t"):
                start, _, earlier = spans.pop()
                codes = earlier + codes
            spans.append((start, box.end(), codes))
        return spans


class BoxDigits(BoxPixels):
    """AURORA's Table 5: the same boxes, with no new tokens."""

    options: BoxDigitsOptions
    in_text = True

    def spelling(self, code: int) -> str:
        return str(code)
