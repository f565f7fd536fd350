"""Lays a conversation out with a model's own chat template, without ever searching users' text."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import groupby
from typing import Any

import jinja2

from ptok import Block, InputError, Picture, Text, Turn

# These stand for users' text while the template is rendered: one for each part, by its number.
_FIRST_SLOT = 0xF0000
_SLOTS = f"[{chr(_FIRST_SLOT)}-{chr(_FIRST_SLOT + 0xFFFD)}]"

_Shape = tuple[tuple[str, tuple[bool, ...]], ...]  # each turn's role, and which parts are pictures


class Chat:
    def __init__(
        self, processor: Any, text: Text, picture_blocks: Callable[[Picture], list[Block]]
    ) -> None:
        self._processor, self._text, self._picture_blocks = processor, text, picture_blocks
        tokenizer = processor.tokenizer
        self._special = {token.content: i for i, token in tokenizer.added_tokens_decoder.items()}
        marks = map(re.escape, sorted(self._special, key=len, reverse=True))
        self._marks = re.compile(f"({'|'.join([_SLOTS, *marks])})")
        self._pieces = lru_cache(256)(self._split)

        user, assistant = ("user", (False,)), ("assistant", (False,))
        asked, answered = self._render((user,)), self._render((user, assistant))
        before, after = answered.split(chr(_FIRST_SLOT + 1))
        self._lead = before.removeprefix(asked)  # as a rule, one space
        if self._lead.strip():
            raise InputError(
                "The model's chat template puts more than a space before an answer, as those of "
                "thinking models do. Use the model's Instruct version."
            )
        stops = [self._special[piece] for piece in self._marks.findall(after)]
        # LLaVA's template writes neither the first token nor the stop token.
        self._closes = bool(stops)
        self.stop_id: int = stops[0] if stops else tokenizer.eos_token_id
        opens = tokenizer.encode("a")[:1] == [tokenizer.bos_token_id]
        self._opening = (
            tokenizer.bos_token if opens and not asked.startswith(tokenizer.bos_token) else ""
        )

    def _render(self, shape: _Shape) -> str:
        turns, number = [], _FIRST_SLOT
        for role, parts in shape:
            content = []
            for is_picture in parts:
                content.append(
                    {"type": "image"} if is_picture else {"type": "text", "text": chr(number)}
                )
                number += not is_picture
            turns.append({"role": role, "content": content})
        try:
            return self._processor.apply_chat_template(
                turns, add_generation_prompt=shape[-1][0] == "user"
            )
        except (ValueError, jinja2.TemplateError) as error:
            raise InputError(f"The model's chat template fails: {error}") from None

    def _split(self, shape: _Shape) -> list[str]:
        """The template's pieces: text, special tokens, and a mark for each part."""
        pieces = self._marks.split(self._opening + self._render(shape))
        marks = [p for p in pieces if p == self._processor.image_token or re.fullmatch(_SLOTS, p)]
        if len(marks) != sum(len(parts) for _, parts in shape):
            roles = ", ".join(role for role, _ in shape)
            raise InputError(
                f"The model's chat template leaves out a part of these turns: {roles}."
            )
        return pieces

    def layout(
        self,
        prompt: Sequence[str | Picture],
        response: Sequence[str | Block] | None,
        history: Sequence[Turn[Block]],
    ) -> list[Block]:
        shape, pictures = [], []
        texts: list[Any] = []  # a string, or an assistant's whole turn
        for turn in (*history, Turn[Block]("user", tuple(prompt))):
            # Adjacent texts are one part, as some templates put a space between parts.
            parts = [turn.parts] if turn.role == "assistant" else _merged(turn.parts)
            shape.append((turn.role, tuple(isinstance(part, Picture) for part in parts)))
            pictures += [part for part in parts if isinstance(part, Picture)]
            texts += [part for part in parts if not isinstance(part, Picture)]

        blocks: list[Block] = []
        waiting: list[str | Block] = []
        template, next_picture = iter(self._pieces(tuple(shape))), iter(pictures).__next__
        for piece in template:
            if piece == self._processor.image_token:
                waiting += self._picture_blocks(next_picture())
            elif piece in self._special:
                waiting.append(Block((self._special[piece],)))
            elif not re.fullmatch(_SLOTS, piece):
                waiting.append(piece)
            elif isinstance(text := texts[ord(piece) - _FIRST_SLOT], str):
                waiting.append(text)
            else:
                waiting[-1] = str(waiting[-1]).removesuffix(self._lead)
                blocks += [*self._blocks(waiting, blocks), *self._answer(text)]
                waiting = []
                for _ in range(2 if self._closes else 1):  # the template's own end of the turn
                    piece = next(template)
                waiting += [] if self._closes else [piece.lstrip(" ")]
        blocks += self._blocks(waiting, blocks)
        return blocks if response is None else blocks + self._answer(response)

    def _answer(self, parts: Sequence[str | Block]) -> list[Block]:
        parts = [each for part in parts for each in self._filled(part)]
        lead = self._lead if parts and isinstance(parts[0], str) else ""
        if lead and str(parts[0]).startswith(lead):
            lead = ""
        blocks = []
        for part in _merged([lead, *parts, Block((self.stop_id,), learn=True)]):
            blocks.append(Block(self._text.encode(part), True) if isinstance(part, str) else part)
        return [block for block in blocks if block.ids]

    def _filled(self, part: str | Block) -> Sequence[str | Block]:
        if isinstance(part, Block) and not part.ids:
            return self._picture_blocks(part.picture) if part.picture else ()
        return [part]

    def _blocks(self, pieces: Sequence[str | Block], earlier: Sequence[Block]) -> list[Block]:
        blocks: list[Block] = []
        for part in _merged(pieces):
            if isinstance(part, str):
                # The tokenizer adds the opening token itself, so the text after it starts a text.
                first = not earlier and len(blocks) == bool(self._opening)
                part = Block(self._text.encode_after_token(part, first))
            blocks += [part] if part.ids else []
        return blocks


def _merged(parts: Sequence[Any]) -> list[Any]:
    """Adjacent text is encoded together, as it would be in the joined string."""
    merged: list[Any] = []
    for is_text, run in groupby(parts, lambda part: isinstance(part, str)):
        together = list(run)
        merged += ["".join(together)] if is_text else together
    return merged
