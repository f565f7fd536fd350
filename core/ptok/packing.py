"""Packs sequences into one row, without padding, computing every shared beginning once.

Sequences that open with the same pictures form a tree, laid out depth first. A token's subtree is
then contiguous, so the whole mask is two numbers for each key: its first and last query. Trees
that follow the same long text, such as a system prompt, stand on it as on one trunk.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, takewhile
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ptok.backbone import FILLED, Block, length

_SHORTEST_TRUNK = 16  # tokens; fewer are cheaper to repeat

Positions = Callable[[Sequence[Block]], Tensor]


@dataclass(frozen=True)
class Row:
    ids: Tensor  # [T]
    positions: Tensor  # [axes, T]
    first: Tensor  # [T] the first query that sees this key
    last: Tensor  # [T] and the last
    groups: list[tuple[int, range]]  # runs: each one's length, and all that it sees before itself
    pictures: list[tuple[int, Block]]  # each picture or span of vectors, after its size
    filled: Tensor  # the indexes that those fill, in turn
    labels: Tensor  # [N] ids
    predictors: Tensor  # [N] the index whose output predicts each label
    paths: list[list[int]]  # for each sequence, the index of each of its tokens

    def padded(self, size: int) -> Row:
        """With tokens that see only themselves, and that nothing reads."""
        extra = torch.arange(len(self.ids), size)
        return replace(
            self,
            ids=torch.cat([self.ids, torch.zeros_like(extra)]),
            positions=torch.nn.functional.pad(self.positions, (0, len(extra))),
            first=torch.cat([self.first, extra]),
            last=torch.cat([self.last, extra]),
            groups=self.groups + [(len(extra), range(0))] * bool(len(extra)),
        )

    def pinned(self) -> Row:
        """So that a copy to a GPU does not wait for it."""
        tensors = {name: t.pin_memory() for name, t in vars(self).items() if isinstance(t, Tensor)}
        return replace(self, **tensors)  # type: ignore[arg-type]


def first_picture(blocks: Sequence[Block]) -> str:
    return next((block.picture.key for block in blocks if block.picture), "")


class _Sequence:
    def __init__(
        self, number: int, blocks: Sequence[Block], positions: Tensor, names: dict
    ) -> None:
        self.number, self.blocks, self.group = number, blocks, first_picture(blocks)
        self.ids = np.array([token for block in blocks for token in block.ids], np.int64)
        # Tokens can be shared while these agree. Any block but plain text is shared whole or not.
        self.marks, at = np.concatenate([self.ids[None], positions.numpy()]).T.copy(), 0
        for block in blocks:
            if block.picture or block.full or block.hidden or block.kind:
                key: Any = block.picture.key if block.picture else ""
                if vectors := block.vectors:  # a draft has a loss, and so is its sequence's own
                    key = vectors.token, vectors.span.key if vectors.seed is None else number
                name = block.ids, key, block.kind, block.full, block.hidden
                self.marks[at : at + len(block.ids), 0] = names.setdefault(name, -2 - len(names))
            at += len(block.ids)
        lead = length(list(takewhile(lambda block: not block.picture, blocks))) if self.group else 0
        self.stem = lead * (lead >= _SHORTEST_TRUNK)
        self.tree = self.marks[: self.stem].tobytes(), self.group

    def shared(self, other: _Sequence | None) -> int:
        if other is None or other.tree != self.tree:
            return self.stem if other and other.tree[0] == self.tree[0] else 0
        size = min(len(self.ids), len(other.ids))
        differs = (self.marks[:size] != other.marks[:size]).any(1)
        return int(differs.argmax()) if differs.any() else size


def _ordered(sequences: Sequence[Sequence[Block]], positions_of: Positions) -> list[_Sequence]:
    names: dict = {}
    made = (_Sequence(n, blocks, positions_of(blocks), names) for n, blocks in enumerate(sequences))
    return sorted(made, key=lambda each: (each.tree, each.marks.tobytes()))


def _row(ordered: Sequence[_Sequence]) -> Row:
    shares = [b.shared(a) for a, b in zip([None, *ordered], ordered, strict=False)]
    fresh = list(zip(ordered, shares, strict=True))
    ids = np.concatenate([each.ids[shared:] for each, shared in fresh])
    first, last = np.arange(len(ids)), np.arange(len(ids))
    labels: list[int] = []
    predictors: list[int] = []
    pictures, filled, starts, paths = [], [first[:0]], [], {}
    path, end, tree, trunks = first[:0], 0, None, []
    for each, shared in fresh:
        if each.tree != tree or not shared:
            tree, root = each.tree, int(path[0]) if shared else 0
            starts.append(end)
            trunks.append(range(root, root + shared))
        path = np.concatenate([path[:shared], np.arange(end, end := end + len(each.ids) - shared)])
        paths[each.number] = indexes = path.tolist()
        seen, at, latest = np.ones(len(path), bool), 0, 0
        for block in (block for block in each.blocks if block.ids):
            start, at = at, at + len(block.ids)
            own = path[start:at]
            if block.learn:
                labels += block.labels or block.ids
                predictors += [latest, *indexes[start : at - 1]]
            if start >= shared and block.full:
                first[own] = own[0]
            if start >= shared and (block.picture or block.vectors):
                filled.append(own[each.ids[start:at] == FILLED])
                pictures.append((len(filled[-1]), block))
            if block.hidden:
                seen[start:at], last[own] = False, own[-1]
            else:
                latest = indexes[at - 1]
        last[path[seen]] = end - 1
    return Row(
        torch.from_numpy(ids),
        torch.from_numpy(
            np.concatenate([each.marks[shared:, 1:] for each, shared in fresh]).T.copy()
        ),
        torch.from_numpy(first),
        torch.from_numpy(last),
        list(zip(np.diff([*starts, len(ids)]).tolist(), trunks, strict=True)),
        pictures,
        torch.from_numpy(np.concatenate(filled)),
        torch.from_numpy(np.array(labels, np.int64)),
        torch.from_numpy(np.array(predictors, np.int64)),
        [paths[number] for number in sorted(paths)],
    )


def pack(sequences: Sequence[Sequence[Block]], positions_of: Positions) -> Row:
    return _row(_ordered(sequences, positions_of))


def pack_rows(
    sequences: Sequence[Sequence[Block]], positions_of: Positions, most_tokens: int
) -> Iterator[Row]:
    """Rows of at most `most_tokens`. A longer sequence gets a row to itself, and is never cut."""
    row: list[_Sequence] = []
    used = 0
    for _, run in groupby(_ordered(sequences, positions_of), lambda each: each.tree):
        group = list(run)
        pairs = zip([row[-1] if row else None, *group], group, strict=False)
        costs = [len(b.ids) - b.shared(a) for a, b in pairs]
        whole = sum(costs)
        for each, cost in zip(group, costs, strict=True):
            # A tree is split between rows only if it would not fit in one of its own.
            needed = whole if each is group[0] and whole <= most_tokens else cost
            if row and used + needed > most_tokens:
                yield _row(row)
                row, used, cost = [], 0, len(each.ids)
            row.append(each)
            used += cost
    if row:
        yield _row(row)


def deal(sequences: Sequence[Sequence[Block]], parts: int) -> list[list[Sequence[Block]]]:
    """Split a batch into parts of about equal work. Sequences on one picture stay together."""
    if parts == 1:
        return [list(sequences)]
    groups: dict[str | int, list[Sequence[Block]]] = {}
    for number, blocks in enumerate(sequences):
        groups.setdefault(first_picture(blocks) or number, []).append(blocks)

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
