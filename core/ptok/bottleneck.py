"""The information bottleneck: what follows a span sees the prompt and the spans, but none of the
reasoning before them, and optionally not the pictures."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import TYPE_CHECKING

from ptok.backbone import Block
from ptok.vocabulary import Vocabulary

if TYPE_CHECKING:
    from ptok.decoding import Request
    from ptok.replies import Reply


def branches(
    blocks: Sequence[Block], asked: int, context: Sequence[Block], vocabulary: Vocabulary
) -> list[list[Block]]:
    """Cut a sequence after each span of its response, which starts at the block `asked`.

    Each later piece is learned after `context` and the spans so far.
    """
    ends = [i + 1 for i, block in enumerate(blocks) if i >= asked and block.span]
    made, before = [], list(blocks[:asked])
    for start, stop in pairwise([asked, *ends, len(blocks)]):
        piece = [*before, *blocks[start:stop]]
        if stop < len(blocks) and not vocabulary.grammars[blocks[stop - 1].span].end:
            # Without an end marker, only the next token says that the span is over.
            piece.append(Block(blocks[stop].ids[:1], learn=True))
        made.append(piece)
        spans = (blocks[end - 1] for end in ends if end <= stop)
        before = [replace(block, learn=False) for block in (*context, *spans)]
    return made


def generate(
    requests: Sequence[Request],
    contexts: Sequence[Sequence[Block]],
    decode: Callable[[Sequence[Request]], Iterator[Reply]],
) -> list[tuple[list[int], bool]]:
    """Each reply's ids, and whether it finished. What was written past a span is dropped, and
    written again from the context and the spans alone."""
    ids: list[list[int]] = [[] for _ in requests]
    seen = [list(context) for context in contexts]
    finished, todo = [False] * len(requests), dict(enumerate(requests))
    while todo:
        rounds, todo = todo, {}
        for (index, request), reply in zip(rounds.items(), decode([*rounds.values()]), strict=True):
            span = next(iter(reply.spans), None)
            if span is None or span.cut or span.stop >= request.limit:
                ids[index] += reply.ids
                finished[index] = not reply.cut
                continue
            ids[index] += reply.ids[: span.stop]
            seen[index].append(Block(tuple(reply.ids[span.start : span.stop])))
            limit = request.limit - span.stop
            todo[index] = replace(request, prompt=seen[index], limit=limit, start=(), opening=None)
    return list(zip(ids, finished, strict=True))
