"""Text to ids and back, piece by piece, with the ids that the whole string would get."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from tokenizers import Tokenizer

from ptok.errors import InputError


class Text:
    """Wraps a transformers tokenizer, for a backbone."""

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        # Every added token is made special here, so that users' text can spell none of them.
        self._plain = plain = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
        added = plain.get_added_tokens_decoder().values()
        plain.add_special_tokens([token.content for token in added if not token.special])
        plain.no_truncation()
        plain.no_padding()
        plain.encode_special_tokens = True
        self.encode = lru_cache(2**16)(self._encode)
        # Sentencepiece puts a space before a text, and perhaps after each special token too.
        self._anchor = self._ids("a")[-1]
        self._spaces_first = self._ids("a") != self._unspaced("a")
        after = tokenizer.encode(f"{tokenizer.eos_token}a", add_special_tokens=False)[1:]
        self._spaces_later = self._spaces_first and tuple(after) == self._ids("a")

    def extended(self, tokens: Sequence[str], rows: int) -> Any:
        """A copy of the tokenizer with these tokens after the embedding's `rows`, for an export."""
        from transformers import AddedToken

        tokenizer = copy.deepcopy(self._tokenizer)
        # New ids start past the spare rows, so those need names too. The new tokens are ordinary
        # ones, which `skip_special_tokens` keeps.
        spare = [f"<|spare_{i}|>" for i in range(len(tokenizer), rows) if tokens]
        tokenizer.add_tokens([AddedToken(name, normalized=False) for name in (*spare, *tokens)])
        for number, name in enumerate(tokens, rows):
            if tokenizer.convert_tokens_to_ids(name) != number:
                raise InputError(
                    f"The base model has a token {name} already. Train with another `prefix`."
                )
        return tokenizer

    def _ids(self, text: str) -> tuple[int, ...]:
        return tuple(self._plain.encode(text, add_special_tokens=False).ids)

    def _encode(self, text: str) -> tuple[int, ...]:
        """Text that goes on from other tokens, with no space put before it."""
        return self._unspaced(text) if self._spaces_first else self._ids(text)

    def _unspaced(self, text: str) -> tuple[int, ...]:
        # A control character merges with nothing, and takes the space that the tokenizer adds.
        guard, ids = self._ids("\x01"), self._ids("\x01" + text)
        return ids[len(guard) :] if ids[: len(guard)] == guard else self._ids(text)

    def encode_after_token(self, text: str, first: bool) -> tuple[int, ...]:
        """Text at the start of the string, or right after a special token."""
        spaced = self._spaces_first if first else self._spaces_later
        return self._ids(text) if spaced else self.encode(text)

    def decode(self, ids: Sequence[int]) -> str:
        """Keeps a leading space, which sentencepiece would drop."""
        anchor = self._plain.decode([self._anchor])
        return self._plain.decode([self._anchor, *ids], skip_special_tokens=True)[len(anchor) :]
