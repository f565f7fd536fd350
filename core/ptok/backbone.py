"""The interface between the core and a model family."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Generic, Literal, TypeVar

import torch
from torch import Tensor, nn

from ptok.attention import Attend
from ptok.cache import Lazy
from ptok.options import Part
from ptok.pictures import Picture

FILLED = -1
"""The id of a position whose input comes from a picture's features, or from a span's vectors."""

Features = dict[str, Tensor]
"""What a stage of the vision path gives for one picture. The backbone chooses the keys."""

SpanT = TypeVar("SpanT")


@dataclass(frozen=True, slots=True)
class Vectors:
    """A continuous span, which its type's network turns into inputs."""

    token: str
    span: Lazy
    seed: int | None = None  # set in a draft, where the span is learned


@dataclass(frozen=True, slots=True)
class Block:
    """A run of tokens under one rule. A sequence is a list of blocks."""

    ids: tuple[int, ...]
    learn: bool = False  # each token is a label, predicted by the one before it
    picture: Picture | None = None  # its features fill the `FILLED` positions
    full: bool = False  # its tokens all see each other
    hidden: bool = False  # later blocks do not see it
    kind: str = ""  # for the backbone's own use, such as which path encodes the picture
    labels: tuple[int, ...] | None = None  # what is learned, where that is not `ids`
    span: str = ""  # the name of the token type, if this is a span of codes
    vectors: Vectors | None = None  # they fill the `FILLED` positions


@dataclass(frozen=True)
class Turn(Generic[SpanT]):
    """A turn that comes before the prompt. Only the user's hold pictures."""

    role: Literal["system", "user", "assistant"]
    parts: tuple[str | Picture | SpanT, ...]


def length(blocks: Sequence[Block]) -> int:
    return sum(len(block.ids) for block in blocks)


class Backbone(Part, ABC):
    """A vision-language model, taken apart so that the core can pack, cache and decode.

    `open` reads what is needed to lay out and count tokens; only `load` reads weights.
    """

    library: ClassVar[str] = ""  # that loads its exports, as a model card names it
    presets: ClassVar[Mapping[str, Any]] = {}  # config sections for a model that is no run of ours

    # Set by `open`.
    own: Mapping[str, Any] = {}  # by a token type's registered name, the model's parts for it
    text_size: int  # ids below this are real tokens
    table_size: int  # rows of the embedding; new ids start here, past any spare rows
    context: int  # the longest sequence
    stop_ids: frozenset[int]
    fingerprint: str  # a digest of everything that affects pictures' features, except precision

    # Set by `load`.
    module: nn.Module  # everything, frozen
    language_model: nn.Module  # the part whose linear layers get LoRA
    layers: Sequence[nn.Module]  # its layers: the units of sharding and of checkpointing
    projector: Sequence[nn.Module] = ()  # what `project` runs
    tower: Sequence[nn.Module] = ()  # what `encode_pictures` runs
    embedding: nn.Embedding
    head: nn.Linear

    @classmethod
    @abstractmethod
    def accepts(cls, model: str) -> bool:
        """Is the model of this name, or in this folder, of this family?"""

    @classmethod
    def save_tiny(cls, folder: Path) -> str | None:
        """Write a tiny model with random weights, for `ptok.testing`, and give its name. None if
        the family has none."""
        return None

    @abstractmethod
    def open(self, model: str) -> None: ...

    @abstractmethod
    def load(self, dtype: torch.dtype, device: torch.device, quantised: bool = False) -> None:
        """On the meta device, read no weights, but build real buffers. With `quantised`, the
        linear layers in `layers` are bitsandbytes' 4-bit ones."""

    @abstractmethod
    def encode_text(self, text: str) -> tuple[int, ...]:
        """Plain text that goes on from other tokens. The spelling of a special token stays text."""

    @abstractmethod
    def decode_text(self, ids: Sequence[int]) -> str: ...

    @abstractmethod
    def layout(
        self,
        prompt: Sequence[str | Picture],
        response: Sequence[str | Block] | None,
        history: Sequence[Turn[Block]] = (),
    ) -> list[Block]:
        """Put a conversation in the chat format. Spans arrive as blocks.

        The assistant's turns and their stop tokens are learned. With no response, end where it
        would begin: those blocks must be the first ones of the layout with a response. With one,
        the last block is the stop token alone.

        A continuous span is a run of `full` blocks: with vectors, with a picture and no ids yet,
        or with nothing, where a part of it was dropped. A stop token comes before it.
        """

    def in_mode(self, mode: str) -> Backbone:
        """What lays out the examples of this mode, such as `cot`, where that differs by mode."""
        return self

    def positions(self, blocks: Sequence[Block]) -> Tensor:
        """[axes, T] for one sequence. Generated tokens count on from the largest, and a hidden
        block does not advance the count."""
        places: list[int] = []
        at = 0
        for block in blocks:
            places += range(at, at + len(block.ids))
            at += 0 if block.hidden else len(block.ids)
        return torch.tensor([places])

    @abstractmethod
    def encode_pictures(self, pictures: Sequence[Picture]) -> list[Features]:
        """The vision tower. The whole picture is seen: no crop, no padding."""

    def project(self, features: Features) -> Features:
        """The projector: from the tower's features to those that the language model takes."""
        return features

    def embed_picture(self, block: Block, features: Features) -> Tensor:
        """[FILLED positions, width], from projected features."""
        return features["embeds"]

    @abstractmethod
    def forward(
        self,
        embeds: Tensor,
        positions: Tensor,
        attend: Attend,
        pictures: Sequence[tuple[Tensor, Block, Features]],
    ) -> Tensor:
        """embeds [T, width] and positions [axes, T] to what the head reads, [T, width].

        Every layer must attend through `attend`. `pictures` has the indexes that each picture
        or continuous span fills, for families that route those or add features in later layers.
        """

    def export(self, folder: Path, tokens: Sequence[str], inputs: Tensor, outputs: Tensor) -> None:
        """Write `module` as its own library loads it, with these tokens after the last row, and
        their rows of the embedding and the head, [tokens, width]."""
        raise NotImplementedError
