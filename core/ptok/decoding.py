"""Batched decoding under the grammar, greedy or sampled."""

from __future__ import annotations

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from ptok.attention import KeyValueCache, Places
from ptok.backbone import Block, length
from ptok.choice import choose, pick, within
from ptok.machine import TEXT, Machine, Written
from ptok.model import Model
from ptok.packing import pack
from ptok.replies import Reply, read_reply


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
class _Slot:
    request: Request
    length: int  # tokens in the cache
    position: int  # of the next token
    limit: int
    rng: random.Random  # its own, so that a sample does not depend on its batch
    ids: list[int] = field(default_factory=list)
    pending: list[int] = field(default_factory=list)  # chosen or forced, and not yet fed
    state: int = TEXT
    stopped: bool = False

    @property
    def done(self) -> bool:
        return self.stopped or len(self.ids) >= self.limit


class Engine:
    def __init__(self, model: Model) -> None:
        self.model, self.machine = model, Machine(model.vocabulary, model.device)

    def generate(self, requests: Sequence[Request], batch_size: int = 32) -> Iterator[Reply]:
        """Replies in order. Within a batch, a shared picture is prefilled once."""
        for start in range(0, len(requests), batch_size):
            yield from self._batch(requests[start : start + batch_size])

    def _tensor(self, values: Sequence, dtype: torch.dtype = torch.long) -> Tensor:
        return torch.tensor(values, dtype=dtype, device=self.model.device)

    def _places(self, starts: Sequence[int], counts: Sequence[int]) -> Places:
        rows = [(s, starts[s] + turn, turn) for s, n in enumerate(counts) for turn in range(n)]
        return Places(*self._tensor(rows).T)

    @torch.no_grad()
    def _batch(self, requests: Sequence[Request]) -> list[Reply]:
        model, backbone = self.model, self.model.backbone
        row = pack([[*r.prompt, Block(tuple(r.start))] for r in requests], backbone.positions)
        slots = [
            _Slot(
                request,
                len(path),
                int(row.positions[:, path].max()) + 1,
                min(request.limit, backbone.context - length(request.prompt)),
                random.Random(request.seed),
                list(request.start),
            )
            for request, path in zip(requests, row.paths, strict=True)
        ]
        inputs, outputs = model.new_rows(model.inputs), model.new_rows(model.outputs)
        head = backbone.head.weight[: backbone.text_size].to(model.dtype)  # no spare rows
        cache = KeyValueCache(len(slots), max(slot.length + slot.limit for slot in slots))
        sources = self._tensor([index for path in row.paths for index in path])
        places = self._places([0] * len(slots), [slot.length for slot in slots])
        with model.autocast():  # held open, so that the adapter is cast once and not at each step
            hidden = model.hidden(row, cache.prefill(model.attention(row), sources, places))
            hidden, held = hidden[[path[-1] for path in row.paths]], slots
            while True:
                self._advance([slot for slot in held if not slot.done], hidden, head, outputs)
                live = [index for index, slot in enumerate(held) if not slot.done]
                if not live:
                    return [self.reply(slot.ids, slot.stopped) for slot in slots]
                if len(live) <= 0.6 * len(held):  # worth the copy
                    cache.keep(live)
                    held = [held[index] for index in live]
                hidden = self._feed(held, cache, inputs, len(row.positions))

    def _feed(self, held: list[_Slot], cache: KeyValueCache, inputs: Tensor, axes: int) -> Tensor:
        """Run the live slots' pending tokens, and give the state after each slot's last one."""
        counts = [0 if slot.done else len(slot.pending) for slot in held]
        places = self._places([slot.length for slot in held], counts)
        positions = self._tensor([slot.position for slot in held])[places.slot] + places.turn
        ids = self._tensor([token for slot in held if not slot.done for token in slot.pending])
        embeds = self.model.embed(ids, inputs)
        hidden = self.model.run_layers(embeds, positions.expand(axes, -1), cache.step(places))
        for slot, count in zip(held, counts, strict=True):
            slot.length += count
            slot.position += count
        return hidden[self._tensor([count for count in counts if count]).cumsum(0) - 1]

    def _advance(self, slots: list[_Slot], hidden: Tensor, head: Tensor, outputs: Tensor) -> None:
        with torch.autocast(self.model.device.type, enabled=False):
            chosen = self._choose(slots, hidden, head, outputs)
        for slot, token in zip(slots, chosen, strict=True):
            slot.stopped = token in self.model.backbone.stop_ids
            slot.state, forced = self.machine.advance(slot.state, token)
            slot.pending = [token, *forced]
            if not slot.request.constrained:
                slot.state, slot.pending = TEXT, [token]
            if not slot.stopped:
                slot.ids += slot.pending

    def _choose(
        self, slots: list[_Slot], hidden: Tensor, head: Tensor, outputs: Tensor
    ) -> list[int]:
        machine = self.machine
        states = self._tensor([slot.state for slot in slots])
        temperatures = self._tensor([slot.request.temperature for slot in slots], torch.float32)
        draws = self._tensor([[s.rng.random(), s.rng.random()] for s in slots], torch.float64)
        scale = torch.where(temperatures > 0, temperatures, 1)[:, None]
        bounds, free = machine.bounds[states], machine.allows_text[states]
        for index, slot in enumerate(slots):
            if slot.request.opening and len(slot.ids) == len(slot.request.start):
                others = [edge.token != slot.request.opening for edge in machine.edges[TEXT]]
                bounds[index, : len(others)][self._tensor(others, torch.bool)] = 0
                free[index] = False

        new = hidden.float() @ outputs.T / scale
        new[self._tensor([not slot.request.spans for slot in slots], torch.bool)] = -torch.inf
        head = head if free.any() else head[:0]
        text = new.new_full((len(slots), len(head)), -torch.inf)
        text[free] = (hidden[free].to(head.dtype) @ head.T) / scale[free]
        for index, slot in enumerate(slots):
            if slot.request.banned and len(head):
                text[index, list(slot.request.banned)] = -torch.inf
        ids = choose(self.model.vocabulary, text, within(bounds, new), temperatures, draws)
        loose = free & self._tensor([not slot.request.constrained for slot in slots], torch.bool)
        if loose.any():
            found = pick(torch.cat([text, new], 1)[loose], temperatures[loose], draws[loose, 0])
            ids[loose] = found + (found >= len(head)) * (self.model.vocabulary.base - len(head))
        return ids.tolist()

    def reply(self, ids: list[int], finished: bool, given: Sequence[Written] = ()) -> Reply:
        return read_reply(self.model.vocabulary, self.machine, ids, finished, given)
