"""Lays a turn out with a model's own chat template, without ever searching users' text."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import groupby
from typing import Any

from ptok import Block, Picture

_SLOT = "\ue000"  # stands for users' text while the template is rendered


class Chat:
    def __init__(self, processor: Any, picture_blocks: Callable[[Picture], list[Block]]) -> None:
        self._processor, self._picture_blocks = processor, picture_blocks
        added = processor.tokenizer.added_tokens_decoder
        self._special = {token.content: i for i, token in added.items() if token.special}
        marks = sorted([*self._special, _SLOT], key=len, reverse=True)
        self._marks = re.compile(f"({'|'.join(map(re.escape, marks))})")
        self.encode = lru_cache(2**16)(self._encode)
        self._template = lru_cache(256)(self._render)

        asked = self._render((False,))
        rest = self._render((False,), answered=True)[len(asked) - 1 :]
        slot = rest.index(_SLOT)
        self._lead = "".join(rest[:slot]).removeprefix(asked[-1])  # as a rule, one space
        self.stop_id: int = next(self._special[p] for p in rest[slot:] if p in self._special)

    def _encode(self, text: str) -> tuple[int, ...]:
        tokenizer = self._processor.tokenizer
        return tuple(tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True))

    def _render(self, is_picture: tuple[bool, ...], answered: bool = False) -> list[str]:
        """The template's pieces: text, special tokens, and a mark for each part."""
        text = {"type": "text", "text": _SLOT}
        turns = [
            {"role": "user", "content": [{"type": "image"} if p else text for p in is_picture]}
        ]
        turns += [{"role": "assistant", "content": [text]}] * answered
        rendered = self._processor.apply_chat_template(turns, add_generation_prompt=not answered)
        return self._marks.split(rendered)

    def layout(
        self, prompt: Sequence[str | Picture], response: Sequence[str | Block] | None
    ) -> list[Block]:
        texts = (part for part in prompt if isinstance(part, str))
        pictures = (part for part in prompt if isinstance(part, Picture))
        pieces: list[str | Block] = []
        for piece in self._template(tuple(isinstance(part, Picture) for part in prompt)):
            if piece == _SLOT:
                pieces.append(next(texts))
            elif piece == self._processor.image_token:
                pieces += self._picture_blocks(next(pictures))
            else:
                pieces.append(Block((self._special[piece],)) if piece in self._special else piece)
        blocks = self._blocks(pieces, learn=False)
        if response is not None:
            lead = self._lead if response and isinstance(response[0], str) else ""
            blocks += self._blocks(
                [lead, *response, Block((self.stop_id,), learn=True)], learn=True
            )
        return blocks

    def _blocks(self, pieces: Sequence[Any], learn: bool) -> list[Block]:
        blocks: list[Block] = []
        # Adjacent text is encoded together, as it would be in the joined string.
        for is_text, run in groupby(pieces, lambda piece: isinstance(piece, str)):
            parts = list(run)
            blocks += [Block(self.encode("".join(parts)), learn)] if is_text else parts
        return [block for block in blocks if block.ids]
