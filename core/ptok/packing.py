"""Packs sequences into one row, without padding, computing every shared beginning once.

Sequences that open with the same pictures form a tree, laid out depth first. A token's subtree is
then contiguous, so the whole mask is two numbers for each key: its first and last query.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise, takewhile
from typing import Any

import torch
from torch import Tensor

from ptok.backbone import FILLED, Block, length

_Atom = tuple[Any, ...]


@dataclass(frozen=True)
class Row:
    ids: Tensor  # [T]
    positions: Tensor  # [axes, T]
    first: Tensor  # [T] the first query that sees this key
    last: Tensor  # [T] and the last
    groups: list[int]  # the lengths of the runs that never see each other
    pictures: list[tuple[Tensor, Block]]  # the indexes that each picture or span of vectors fills
    labels: Tensor  # [N] ids
    predictors: Tensor  # [N] the index whose output predicts each label
    paths: list[list[int]]  # for each sequence, the index of each of its tokens


def _atoms(blocks: Sequence[Block], number: int) -> Iterator[tuple[_Atom, Block, tuple[int, ...]]]:
    """The smallest pieces that can be shared: a token of plain text, or any other block whole."""
    for block in blocks:
        if block.picture or block.full or block.hidden:
            key = block.picture.key if block.picture else ""
            if vectors := block.vectors:  # a draft has a loss, and so is its sequence's own
                key = f"{vectors.token}/{vectors.span.key if vectors.seed is None else number}"
            yield (block.ids, key, block.kind, block.full, block.hidden), block, block.ids
        else:
            for token in block.ids:
                yield ((token,), "", block.kind), block, (token,)


def _group(blocks: Sequence[Block]) -> str:
    return next((block.picture.key for block in blocks if block.picture), "")


def pack(
    sequences: Sequence[Sequence[Block]], positions_of: Callable[[Sequence[Block]], Tensor]
) -> Row:
    atoms = [list(_atoms(blocks, number)) for number, blocks in enumerate(sequences)]
    names = [[atom[0] for atom in sequence] for sequence in atoms]
    order = sorted(range(len(sequences)), key=lambda i: (_group(sequences[i]), names[i]))
    ids: list[int] = []
    first: list[int] = []
    last: list[int] = []
    labels: list[int] = []
    predictors: list[int] = []
    positions, pictures, starts = [], [], []
    paths: list[list[int]] = [[] for _ in sequences]
    before = None
    for number in order:
        shared = 0
        if before is not None and _group(sequences[before]) == _group(sequences[number]):
            pairs = zip(names[before], names[number], strict=False)
            shared = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
        if not shared:
            starts.append(len(ids))
        reused = sum(len(tokens) for *_, tokens in atoms[number][:shared])
        path = paths[number] = paths[before or 0][:reused]
        positions.append(positions_of(sequences[number])[:, reused:])
        for _, block, tokens in atoms[number][shared:]:
            indexes = range(len(ids), len(ids) + len(tokens))
            first += [indexes.start] * len(tokens) if block.full else indexes
            last += [indexes.stop - 1] * len(tokens)
            if block.picture or block.vectors:
                filled = [i for i, token in zip(indexes, tokens, strict=True) if token == FILLED]
                pictures.append((torch.tensor(filled), block))
            ids += tokens
            path += indexes
        at = latest = 0
        for block in sequences[number]:
            own = path[at : (at := at + len(block.ids))]
            if block.learn:
                labels += block.labels or block.ids
                predictors += [latest, *own][:-1]
            for latest in () if block.hidden else own:
                last[latest] = len(ids) - 1
        before = number
    return Row(
        torch.tensor(ids),
        torch.cat(positions, 1),
        torch.tensor(first),
        torch.tensor(last),
        [end - start for start, end in pairwise([*starts, len(ids)])],
        pictures,
        torch.tensor(labels, dtype=torch.long),
        torch.tensor(predictors, dtype=torch.long),
        paths,
    )


def deal(sequences: Sequence[Sequence[Block]], parts: int) -> list[list[Sequence[Block]]]:
    """Split a batch into parts of about equal work. Sequences on one picture stay together."""
    groups: dict[str | int, list[Sequence[Block]]] = {}
    for number, blocks in enumerate(sequences):
        groups.setdefault(_group(blocks) or number, []).append(blocks)

    def work(group: list[Sequence[Block]]) -> int:
        shared = length([block for block in group[0] if block.picture])
        return sum(map(length, group)) - shared * (len(group) - 1)

    hands: list[list[Sequence[Block]]] = [[] for _ in range(parts)]
    loads = [0] * parts
    for group in sorted(groups.values(), key=work, reverse=True):
        lightest = loads.index(min(loads))
        hands[lightest] += group
        loads[lightest] += work(group)
    return hands


def pack_rows(
    sequences: Sequence[Sequence[Block]],
    positions_of: Callable[[Sequence[Block]], Tensor],
    most_tokens: int,
) -> Iterator[Row]:
    """Rows of at most `most_tokens`. A longer sequence gets a row to itself, and is never cut."""
    if not sequences:
        return
    row = pack(sequences, positions_of)
    if len(row.ids) <= most_tokens or len(sequences) == 1:
        yield row
        return
    # Cut at the middle of the tree's order, which keeps nearly all of the sharing.
    order = sorted(range(len(sequences)), key=lambda i: row.paths[i][-1])
    middle = sum(row.paths[i][-1] < len(row.ids) / 2 for i in order) or 1
    for half in (order[:middle], order[middle:]):
        yield from pack_rows([sequences[i] for i in half], positions_of, most_tokens)
