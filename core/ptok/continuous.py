"""Token types whose span is a run of vectors, written all at once rather than code by code.

The model asks for one by ending its text with the type's `cue`. In training, the span is then
learned in a *draft* block, which later tokens do not see, and is *shown* to them in a second block.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from PIL import Image
from pydantic import Field, NonNegativeInt
from torch import Tensor, nn

from ptok.backbone import Backbone
from ptok.grammar import Grammar
from ptok.tokens import PerceptionToken, TokenOptions

Condition = Literal["all", "no text", "no pictures"]
"""What a draft sees. The last two are the prompt without that part, and none of the response."""


class Read(Protocol):
    def __call__(self, inputs: Tensor, conditions: int | None = None) -> Tensor:
        """Drafts' inputs [B, length, width] to the outputs [conditions, B, length, width], in one
        pass over cached contexts. `conditions` runs only that many of the first ones."""


class VectorNetwork(nn.Module, ABC):
    """A type's way into and out of the language model. Its parameters are trained and saved."""

    @abstractmethod
    def show(self, span: Tensor) -> Tensor:
        """The inputs of a finished span, [length, width]."""

    @abstractmethod
    def draft(self, span: Tensor, seed: int) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        """The inputs of a draft of the true span, and a function from the model's outputs there to
        the loss, summed over the positions. All chance must come from `seed`."""

    @abstractmethod
    def sample(self, under: Callable[[Sequence[Condition]], Read], seeds: Sequence[int]) -> Tensor:
        """One span for each seed. `under` computes the contexts, so call it once."""


@dataclass(frozen=True)
class Dropout:
    """The shares of training spans that go without something."""

    text: float = 0  # the draft sees no text
    pictures: float = 0  # the draft sees no input picture
    span: float = 0  # the vectors are not shown afterwards
    picture: float = 0  # nor is their picture


class ContinuousOptions(TokenOptions):
    rounds: NonNegativeInt = 1  # the most spans of this type in a reply
    decoys: float = Field(default=0, ge=0, le=0)  # these need codes


class ContinuousToken(PerceptionToken):
    """Its tokenizer gives a float array for each value, and its decoder takes those."""

    options: ContinuousOptions
    continuous = True

    @property
    @abstractmethod
    def length(self) -> int:
        """The positions that a span takes."""

    @abstractmethod
    def network(self, backbone: Backbone) -> VectorNetwork:
        """The backbone's weights are loaded by now."""

    def attach(self, backbone: Backbone) -> None:
        """Called first, with the opened backbone, which may have parts of its own for this type."""

    @property
    def cue(self) -> str:
        return f"<{self.prefix.lower()}_start>"

    @property
    def dropout(self) -> Dropout:
        return Dropout()

    @property
    def picture(self) -> Callable[[Any], Image.Image] | None:
        """Draws a value at the decoder's `canvas`, if it is to be shown to the vision tower too."""
        return None

    @property
    def why_no_export(self) -> str:
        return "the model's own library has no way to write its vectors"

    @property
    def grammar(self) -> Grammar:
        raise TypeError("a continuous type has no codes")

    @property
    def can_vanish(self) -> bool:
        return False

    def new_tokens(self) -> list[str]:
        return []

    def spell(self, codes: Any) -> str:
        return f"[{self.length} vectors]"

    def find(self, text: str) -> list[tuple[int, int, list[int]]]:
        return []
