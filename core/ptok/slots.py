"""A batch of replies in the making: each has a slot of the key/value cache until it is done."""

from __future__ import annotations

import random
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from ptok import stepping
from ptok.backbone import Block
from ptok.choice import Chance, choose, pick, pick_code, within
from ptok.kv_cache import Places
from ptok.machine import TEXT, Machine, Written
from ptok.model import Model
from ptok.packing import first_picture, pack


@dataclass(frozen=True)
class Request:
    prompt: Sequence[Block]
    limit: int  # of the reply's tokens
    temperature: float = 0
    seed: int = 0
    opening: str | None = None  # a token type whose span must come first
    spans: bool = True  # False allows no new token
    constrained: bool = True  # False lets any token follow any other
    start: Sequence[int] = ()  # ids that the reply begins with; no span is open at their end
    banned: Sequence[int] = ()  # text ids that are never chosen
    given: Sequence[Written] = ()  # the continuous spans within `start`


@dataclass
class Slot:
    request: Request
    limit: int
    rng: random.Random  # its own, so that a sample does not depend on its batch
    ids: list[int] = field(default_factory=list)
    length: int = 0  # tokens in the cache
    position: int = 0  # of the next token
    pending: list[int] = field(default_factory=list)  # chosen or forced, and not yet fed
    state: int = TEXT
    stopped: bool = False

    @property
    def done(self) -> bool:
        return self.stopped or len(self.ids) >= self.limit


class Batch:
    def __init__(self, model: Model, machine: Machine, stepper: stepping.Stepper) -> None:
        self.model, self.machine, self.stepper = model, machine, stepper
        self.inputs, self.outputs = model.new_rows(model.inputs), model.new_rows(model.outputs)
        backbone = model.backbone
        self.head = backbone.head.weight[: backbone.text_size].to(model.dtype)  # no spare rows
        idle = Slot(Request((), 0), 0, random.Random(0))
        self.held, self.axes = [idle] * stepper.cache.slots, 1

    def _tensor(self, values: Sequence, dtype: torch.dtype = torch.long) -> Tensor:
        return torch.tensor(values, dtype=dtype).to(self.model.device, non_blocking=True)

    def fill(self, waiting: deque[Slot]) -> None:
        """Prefill the free slots, and choose their first tokens."""
        free = [index for index, slot in enumerate(self.held) if slot.done][: len(waiting)]
        keys = [
            first_picture(waiting[n].request.prompt)
            for n in range(min(len(free) + 1, len(waiting)))
        ]
        if len(keys) > len(free) and keys[-1]:  # the last picture's other questions do not fit
            free = free[: keys.index(keys[-1]) or None]
        slots, model = [waiting.popleft() for _ in free], self.model
        prompts = [[*slot.request.prompt, Block(tuple(slot.ids))] for slot in slots]
        row = pack(prompts, model.backbone.positions)
        for index, slot, path in zip(free, slots, row.paths, strict=True):
            self.held[index], self.axes = slot, len(row.positions)
            slot.length, slot.position = len(path), int(row.positions[:, path].max()) + 1
        owners = self._tensor([i for i, path in zip(free, row.paths, strict=True) for _ in path])
        within_own = self._tensor([at for path in row.paths for at in range(len(path))])
        sources = self._tensor([index for path in row.paths for index in path])
        places = Places(owners, within_own, within_own, 0, 0)
        hidden = model.hidden(
            row, self.stepper.cache.prefill(model.attention(row), sources, places)
        )
        lasts = [path[-1] for slot, path in zip(slots, row.paths, strict=True) if not slot.done]
        self.advance([slot for slot in slots if not slot.done], hidden[self._tensor(lasts)])

    def run(self, refills: bool) -> None:
        """Until all slots are done, or enough of them to be worth a prefill."""
        while live := [index for index, slot in enumerate(self.held) if not slot.done]:
            if refills and len(live) <= 0.75 * len(self.held):
                return
            if not self.stepper.fixed and len(live) <= 0.6 * len(self.held):  # worth the copy
                self.stepper.cache.keep(live)
                self.held = [self.held[index] for index in live]
            self._step()

    def _step(self) -> None:
        """Feed the pending tokens, and choose the next ones. Where every slot is in a run of
        codes, take many steps without reading anything back."""
        live, fixed = [slot for slot in self.held if not slot.done], self.stepper.fixed
        count = min(
            min(self.machine.runs[s.state], s.limit - len(s.ids)) * (len(s.pending) == 1)
            for s in live
        )
        rows, ready, lasts = [], [], []
        for index, slot in enumerate(self.held):
            if slot.done:
                rows += [(index, 0, 0, 0, 0)] * fixed
                continue
            for turn, token in enumerate(slot.pending[: 1 if fixed else None]):
                rows.append((index, slot.length, turn, slot.position, token))
                slot.length, slot.position = slot.length + 1, slot.position + 1
                del slot.pending[0]
            if not slot.pending:
                ready.append(slot)
                lasts.append(len(rows) - 1)
        owners, indexes, turns, positions, ids = self._tensor(list(zip(*rows, strict=True)))
        most, used = (max(row[column] for row in rows) + 1 for column in (2, 1))
        places, at = Places(owners, indexes, turns, most, used), self._tensor(lasts)

        def states(step: int) -> Tensor:
            moved = replace(places, index=indexes + step, used=used + step)
            embeds = self.model.embed(ids, self.inputs)
            return self.stepper(embeds, (positions + step).expand(self.axes, -1), moved)[at]

        if count < 2:
            return self.advance(ready, states(0))
        start, chosen = self._tensor([slot.state for slot in ready]), []
        for step in range(count):
            chance = self._chance(ready)
            new = self._logits(states(step), self.outputs, chance)
            scores = within(self.machine.bounds[start + step, :1], new)[:, 0]
            with torch.autocast(self.model.device.type, enabled=False):
                chosen.append(pick_code(self.model.vocabulary, scores, chance))
            ids = ids.index_copy(0, at, chosen[-1])
        for slot, tokens in zip(ready, torch.stack(chosen, 1).tolist(), strict=True):
            slot.length, slot.position = slot.length + count - 1, slot.position + count - 1
            for token in tokens:
                self._take(slot, token)

    def advance(self, slots: list[Slot], hidden: Tensor) -> None:
        with torch.autocast(self.model.device.type, enabled=False):
            chosen = self.choose(slots, hidden) if slots else []
        for slot, token in zip(slots, chosen, strict=True):
            self._take(slot, token)

    def _take(self, slot: Slot, token: int) -> None:
        slot.stopped = token in self.model.backbone.stop_ids
        slot.state, forced = self.machine.advance(slot.state, token)
        slot.pending = [token, *forced]
        if not slot.request.constrained:
            slot.state, slot.pending = TEXT, [token]
        if not slot.stopped:
            slot.ids += slot.pending

    def _chance(self, slots: list[Slot]) -> Chance | None:
        if not any(temperatures := [slot.request.temperature for slot in slots]):
            return None
        draws = [[slot.rng.random(), slot.rng.random()] for slot in slots]
        return Chance(self._tensor(temperatures, torch.float32), self._tensor(draws, torch.float64))

    def _logits(self, hidden: Tensor, rows: Tensor, chance: Chance | None) -> Tensor:
        with torch.autocast(self.model.device.type, enabled=False):
            logits = (hidden.to(rows.dtype) @ rows.T).float()
        return (
            logits / chance.temperatures.where(chance.temperatures > 0, 1)[:, None]
            if chance
            else logits
        )

    def choose(self, slots: list[Slot], hidden: Tensor) -> list[int]:
        machine, chance, base = self.machine, self._chance(slots), self.model.vocabulary.base
        bounds = machine.bounds[self._tensor([slot.state for slot in slots])]
        free = [machine.allows_text[slot.state] for slot in slots]
        for index, slot in enumerate(slots):
            if slot.request.opening and len(slot.ids) == len(slot.request.start):
                others = [edge.token != slot.request.opening for edge in machine.edges[TEXT]]
                bounds[index, : len(others)][self._tensor(others, torch.bool)] = 0
                free[index] = False

        def only(logits: Tensor, allowed: list[bool]) -> Tensor:
            if all(allowed):
                return logits
            return logits.masked_fill(~self._tensor(allowed, torch.bool)[:, None], -torch.inf)

        new = only(self._logits(hidden, self.outputs, chance), [s.request.spans for s in slots])
        text = only(self._logits(hidden, self.head[: None if any(free) else 0], chance), free)
        for index, slot in enumerate(slots):
            if slot.request.banned and any(free):
                text[index, list(slot.request.banned)] = -torch.inf
        ids = choose(self.model.vocabulary, text, within(bounds, new), chance)
        loose = [f and not slot.request.constrained for f, slot in zip(free, slots, strict=True)]
        if any(loose):
            found = pick(torch.cat([text, new], 1), chance)
            found = found + (found >= text.shape[1]) * (base - text.shape[1])
            ids = torch.where(self._tensor(loose, torch.bool), found, ids)
        return ids.tolist()
