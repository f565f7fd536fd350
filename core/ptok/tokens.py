"""Token types: how a representation becomes codes, and comes back."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

from pydantic import Field, NonNegativeFloat
from torch import Tensor

from ptok.cache import Lazy
from ptok.files import atomic, write_json
from ptok.grammar import Grammar
from ptok.options import ConfigPath, Options, Part

SPEC_FILE = "token.json"


class Tokenizer(ABC):
    """Values to codes. A learned one sets `learned`, and implements `fit`, `save` and `load`."""

    size: int  # the codes are 0 to size - 1
    learned: ClassVar[bool] = False

    @abstractmethod
    def encode(self, values: Sequence[Any]) -> list[Any]:
        """A list of codes for each value."""

    def soft_targets(self, codes: Tensor) -> Tensor | None:
        """[N] codes to [N, size] distributions, if near misses deserve credit."""
        return None

    def merit(self, probabilities: Tensor) -> Tensor:
        """[N, size] probabilities to scores, of which greedy decoding takes the highest."""
        return probabilities

    def fit(self, values: Sequence[Lazy], seed: int) -> None:
        raise NotImplementedError

    def save(self, folder: Path) -> None:
        raise NotImplementedError

    def load(self, folder: Path) -> None:
        raise NotImplementedError

    def settings(self) -> Any:
        """What affects a learned one's codes, besides its saved files. By default, a change to any
        of the type's own options encodes anew."""
        return None

    def statistics(self) -> dict[str, float]:
        """How well the fit went, for the report."""
        return {}


class Decoder(ABC):
    """Codes to values, which the token type's representation can draw and compare."""

    @property
    def canvas(self) -> tuple[int, int]:
        """The size to draw a value at, where it belongs to no picture."""
        return 336, 336

    @abstractmethod
    def decode(self, spans: Sequence[Any]) -> list[Any]: ...

    def decode_mix(self, probabilities: Tensor) -> Tensor:
        """[spans, codes in a span, size] to [spans, ...], differentiably, for the reconstruction
        loss. Only a decoder of spans of one length can have it."""
        raise NotImplementedError


class TokenOptions(Options):
    prefix: str | None = Field(default=None, pattern=r"^\w+$")  # respells the tokens as <PREFIX_n>
    weight: NonNegativeFloat = 1.0  # of this type's codes in the loss
    reconstruction: NonNegativeFloat = 0  # the weight of AURORA's Eq. 2
    features: bool = True  # similar codes get similar rows
    soft_targets: bool = True  # near misses get some credit
    decoys: float = Field(default=0, ge=0, le=1)  # the share of lone spans fed another's codes
    saved: ConfigPath | None = None  # a fitted tokenizer, as `ptok fit` writes it


class PerceptionToken(Part, ABC):
    """One token type. The constructor sets `tokenizer` and `decoder`."""

    options: TokenOptions
    representation: ClassVar[str]  # the registered name of what it encodes
    default_prefix: ClassVar[str]
    in_text: ClassVar[bool] = False  # its spellings are ordinary text, and it has no new rows
    continuous: ClassVar[bool] = False  # see `ContinuousToken`

    tokenizer: Tokenizer
    decoder: Decoder

    @property
    def prefix(self) -> str:
        return self.options.prefix or self.default_prefix

    @classmethod
    def accepts(cls, path: Path) -> bool:
        """Is this a checkpoint from elsewhere that the tokenizer's `load` reads?"""
        return False

    @property
    def ready(self) -> Path | None:
        """Where a learned tokenizer loads from. None if it has to be fitted."""
        return self.options.saved

    @property
    @abstractmethod
    def grammar(self) -> Grammar: ...

    @property
    def can_vanish(self) -> bool:
        return self.grammar.can_vanish

    @property
    def shows_inputs(self) -> bool:
        """For a type that encodes pictures: does the model get its inputs as such spans too?"""
        return False

    @property
    def why_no_export(self) -> str:
        """Give a reason if the model's own library could not write these spans."""
        return "no processor would give the model its `inputs` as spans" * self.shows_inputs

    def features(self) -> Tensor | None:
        """[codes, F]. Codes with similar features get similar rows, and so learn together."""
        return None

    def spelling(self, code: int) -> str:
        return f"<{self.prefix}_{code}>"

    def new_tokens(self) -> list[str]:
        """The spellings that get rows: codes, then markers."""
        codes = map(self.spelling, range(self.tokenizer.size))
        return [] if self.in_text else [*codes, *self.grammar.markers]

    def spell(self, codes: Sequence[int]) -> str:
        """A span as text."""
        grammar = self.grammar
        return (grammar.start or "") + "".join(map(self.spelling, codes)) + (grammar.end or "")

    def find(self, text: str) -> list[tuple[int, int, list[int]]]:
        """The inverse of `spell`: (start, stop, codes) for each span in a text, in order, with or
        without spaces in it. The codes may break the grammar."""
        known = {self.spelling(code): code for code in range(self.tokenizer.size)}
        shapes = {re.sub(r"\d+", r"\\d+", re.escape(spelling)) for spelling in known}
        code = f"(?:{'|'.join(sorted(shapes))})"
        start, end = (re.escape(marker or "") for marker in (self.grammar.start, self.grammar.end))
        opening = rf"{start}(?:\s*{code})*" if start else rf"{code}(?:\s*{code})*"
        return [
            (*span.span(), [known.get(each, -1) for each in re.findall(code, span[0])])
            for span in re.finditer(opening + (rf"(?:\s*{end})?" if end else ""), text)
        ]

    def save(self, folder: Path) -> None:
        """The fitted tokenizer, with the config section that builds its token type."""
        with atomic(folder) as scratch:
            write_json(scratch / SPEC_FILE, self.spec() | {"saved": None})
            if self.tokenizer.learned:
                self.tokenizer.save(scratch)
