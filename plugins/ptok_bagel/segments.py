"""Lays a conversation out as BAGEL's segments. It has no chat template, and no names of roles."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

import torch
from torch import Tensor

from ptok import FILLED, Block, InputError, Picture, Text, Turn

_MARKERS = ("<|im_start|>", "<|im_end|>", "<|vision_start|>", "<|vision_end|>")

Views = Callable[[Picture, bool], list[tuple[Picture, int]]]
"""A picture, and whether it is an input, to its forms, each with its number of patches."""


def positions(blocks: Sequence[Block]) -> Tensor:
    """An image has one position, even if it was dropped; a noised one shares the next."""
    places: list[int] = []
    at = 0
    for block in blocks:
        places += [at] * len(block.ids) if block.full else range(at, at + len(block.ids))
        at += 0 if block.hidden else 1 if block.full else len(block.ids)
    return torch.tensor([places])


class Segments:
    def __init__(self, tokenizer: Any, text: Text, system_first: bool) -> None:
        ids, self._text, self._system_first = tokenizer.get_vocab(), text, system_first
        if missing := [marker for marker in _MARKERS if marker not in ids]:
            raise InputError(f"The model's tokenizer lacks {missing[0]}, which BAGEL needs.")
        self._open, self.stop_id, *self._around = (ids[marker] for marker in _MARKERS)

    def _image(self, count: int, **fields: Any) -> Block:
        start, end = self._around
        return Block((start, *[FILLED] * count, end), full=True, **fields)

    def _said(self, parts: Sequence[Any], views: Views) -> list[Block]:
        blocks = []
        for is_text, run in groupby(parts, lambda part: isinstance(part, str)):
            if not is_text:
                forms = (form for picture in run for form in views(picture, True))
                blocks += [self._image(count, picture=picture) for picture, count in forms]
            elif ids := self._text.encode("".join(run)):
                blocks.append(Block((self._open, *ids, self.stop_id)))
        return blocks

    def _answer(self, parts: Sequence[Any], views: Views) -> list[Block]:
        blocks: list[Block] = []
        closed = (*parts, Block((self.stop_id,), learn=True))
        for is_image, run in groupby(closed, lambda part: isinstance(part, Block) and part.full):
            blocks += [] if is_image else [Block((self._open,))]
            for is_text, group in groupby(run, lambda part: isinstance(part, str)):
                if is_text:
                    blocks.append(Block(self._text.encode("".join(map(str, group))), learn=True))
                else:
                    blocks += [self._marked(block, views) for block in group]
        return [block for block in blocks if block.ids or block.full]

    def _marked(self, block: Block, views: Views) -> Block:
        if block.picture:
            ((picture, count),) = views(block.picture, False)
            return self._image(count, picture=picture)
        return replace(block, ids=self._image(len(block.ids)).ids) if block.vectors else block

    def layout(
        self,
        prompt: Sequence[str | Picture],
        response: Sequence[str | Block] | None,
        history: Sequence[Turn[Block]],
        views: Views,
    ) -> list[Block]:
        turns = [(turn.role, list(turn.parts)) for turn in history] + [("user", list(prompt))]
        if turns[0][0] == "system" and not self._system_first:
            system, parts = turns.pop(0)[1], turns[0][1]
            first = next(
                (i for i, part in enumerate(parts) if isinstance(part, str) and part), None
            )
            if first is not None:  # it is a part of the question, and is dropped with it
                parts[first:first] = [*system, "\n\n"]
        blocks = []
        for role, parts in turns:
            blocks += (self._answer if role == "assistant" else self._said)(parts, views)
        return blocks + (
            [Block((self._open,))] if response is None else self._answer(response, views)
        )
