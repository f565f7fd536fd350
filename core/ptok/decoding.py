"""Batched decoding under the grammar, greedy or sampled."""

from __future__ import annotations

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from ptok.attention import KeyValueCache, Places
from ptok.backbone import Block
from ptok.machine import TEXT, Machine, Written
from ptok.model import Model
from ptok.packing import pack


@dataclass(frozen=True)
class Request:
    prompt: Sequence[Block]
    limit: int  # of new tokens
    temperature: float = 0
    seed: int = 0
    opening: str | None = None  # a token type whose span must come first
    spans: bool = True  # False allows only text


@dataclass(frozen=True)
class Reply:
    ids: list[int]  # without the stop token
    parts: list[str | Written]
    cut: bool  # it reached the length limit

    @property
    def spans(self) -> list[Written]:
        return [part for part in self.parts if isinstance(part, Written)]

    @property
    def words(self) -> str:
        """The text without its spans, whose spellings would read as numbers."""
        return " ".join(part.strip() for part in self.parts if isinstance(part, str)).strip()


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


def _pick(scores: Tensor, temperatures: Tensor, draws: Tensor) -> Tensor:
    """[B, N] scores, already divided by the temperature, to [B] indexes."""
    best = scores.argmax(-1)
    if not temperatures.any():
        return best
    mass = scores.softmax(-1).double().cumsum(-1)
    drawn = torch.searchsorted(mass, draws[:, None] * mass[:, -1:], right=True)[:, 0]
    return torch.where(temperatures > 0, drawn, best)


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
        row = pack([request.prompt for request in requests], backbone.positions)
        slots = [
            _Slot(
                request,
                len(path),
                int(row.positions[:, path].max()) + 1,
                min(request.limit, backbone.context - len(path)),
                random.Random(request.seed),
            )
            for request, path in zip(requests, row.paths, strict=True)
        ]
        inputs, outputs = model.new_rows(model.inputs), model.new_rows(model.outputs)
        cache = KeyValueCache(len(slots), max(slot.length + slot.limit for slot in slots))
        sources = self._tensor([index for path in row.paths for index in path])
        places = self._places([0] * len(slots), [slot.length for slot in slots])
        with model.autocast():  # held open, so that the adapter is cast once and not at each step
            hidden = model.hidden(row, cache.prefill(model.attention(row), sources, places))
            hidden, held = hidden[[path[-1] for path in row.paths]], slots
            while True:
                self._advance([slot for slot in held if not slot.done], hidden, outputs)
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
        hidden = self.model.backbone.forward(
            embeds, positions.expand(axes, -1), cache.step(places), ()
        )
        for slot, count in zip(held, counts, strict=True):
            slot.length += count
            slot.position += count
        return hidden[self._tensor([count for count in counts if count]).cumsum(0) - 1]

    def _advance(self, slots: list[_Slot], hidden: Tensor, outputs: Tensor) -> None:
        with torch.autocast(self.model.device.type, enabled=False):
            chosen = self._choose(slots, hidden, outputs)
        for slot, token in zip(slots, chosen, strict=True):
            edge = self.machine.edge_for(slot.state, token)
            slot.stopped = token in self.model.backbone.stop_ids
            slot.state = edge.target if edge else TEXT
            slot.pending = [token, *edge.forced] if edge else [token]
            if not slot.stopped:
                slot.ids += slot.pending

    def _choose(self, slots: list[_Slot], hidden: Tensor, outputs: Tensor) -> list[int]:
        """Text competes with each edge's summed probability; then a code is picked in the edge."""
        model, machine = self.model, self.machine
        states = self._tensor([slot.state for slot in slots])
        temperatures = self._tensor([slot.request.temperature for slot in slots], torch.float32)
        draws = self._tensor([[s.rng.random(), s.rng.random()] for s in slots], torch.float64)
        scale = torch.where(temperatures > 0, temperatures, 1)[:, None]
        bounds, free = machine.bounds[states], machine.allows_text[states]
        for index, slot in enumerate(slots):
            if slot.request.opening and not slot.ids:
                others = [edge.token != slot.request.opening for edge in machine.edges[TEXT]]
                bounds[index, : len(others)][self._tensor(others, torch.bool)] = 0
                free[index] = False

        columns = torch.arange(len(outputs), device=model.device)
        allowed = (bounds[..., :1] <= columns) & (columns < bounds[..., 1:])  # [B, edges, new]
        allowed &= self._tensor([slot.request.spans for slot in slots], torch.bool)[:, None, None]
        new = (hidden.float() @ outputs.T / scale)[:, None].where(allowed, -torch.inf)
        text_size = model.backbone.text_size if free.any() else 0  # spare rows are left out
        text = hidden.new_full((len(slots), text_size), -torch.inf, dtype=torch.float32)
        head = model.backbone.head.weight[:text_size]
        text[free] = (hidden[free].to(head.dtype) @ head.T) / scale[free]
        first = _pick(torch.cat([text, new.logsumexp(-1)], 1), temperatures, draws[:, 0])
        if (in_span := first >= text_size).any():
            scores = new[in_span, first[in_span] - text_size]
            greedy = temperatures[in_span] == 0
            scores[greedy] = self._merits(scores[greedy])
            code = _pick(scores, temperatures[in_span], draws[in_span, 1])
            first[in_span] = model.vocabulary.base + code
        return first.tolist()

    def _merits(self, scores: Tensor) -> Tensor:
        """Let each tokenizer rank its own codes. `scores` is -inf outside the chosen edge."""
        vocabulary = self.model.vocabulary
        for name, token in vocabulary.tokens.items():
            own = scores.narrow(1, vocabulary.first[name] - vocabulary.base, token.tokenizer.size)
            own.copy_(token.tokenizer.merit(own.softmax(-1)).where(own.isfinite(), -torch.inf))
        return scores

    def reply(self, ids: list[int], finished: bool) -> Reply:
        parts = [
            part if isinstance(part, Written) else self.model.backbone.decode_text(part)
            for part in self.machine.parse(ids, finished)
        ]
        return Reply(ids, parts, cut=not finished)
