"""Batched decoding under the grammar, greedy or sampled."""

from __future__ import annotations

import random
from collections import deque
from collections.abc import Iterator, Sequence

import torch

from ptok import stepping
from ptok.backbone import length
from ptok.machine import Machine, Written
from ptok.model import Model
from ptok.replies import Reply, read_reply
from ptok.slots import Batch, Request, Slot

_WORTH_COMPILING = 20_000  # steps


class Engine:
    def __init__(self, model: Model) -> None:
        self.model, self.machine = model, Machine(model.vocabulary, model.device)
        self._kept: stepping.GraphStepper | None = None  # so that its graphs serve the next call

    def _stepper(self, slots: Sequence[Slot], size: int) -> stepping.Stepper:
        longest = max(length(s.request.prompt) + max(s.limit, len(s.ids)) for s in slots)
        if not stepping.uses_graphs(self.model):
            return stepping.Stepper(self.model, size, longest)
        wanted, kept = self.model.eval_options.compile, self._kept
        if wanted == "auto":
            wanted = sum(slot.limit for slot in slots) / size > _WORTH_COMPILING
        if (
            not kept
            or kept.cache.slots != size
            or kept.cache.length < longest
            or wanted > kept.compiled
        ):
            kept = self._kept = stepping.GraphStepper(self.model, size, longest, wanted)
        return kept

    @torch.no_grad()
    def generate(self, requests: Sequence[Request], batch_size: int = 32) -> Iterator[Reply]:
        """Replies in order. Finished slots are filled again, and neighbours that share a picture
        share its prefill."""
        model, room = self.model, self.model.backbone.context
        slots = deque(
            Slot(r, min(r.limit, room - length(r.prompt)), random.Random(r.seed), list(r.start))
            for r in requests
        )
        if slots:
            batch = Batch(model, self.machine, self._stepper(slots, min(batch_size, len(slots))))
            waiting = slots.copy()
        while slots:
            with model.unchanging():
                batch.fill(waiting)
                batch.run(refills=bool(waiting))
            while len(slots) > len(waiting) and slots[0].done:
                slot = slots.popleft()
                yield self.reply(slot.ids, slot.stopped)

    def reply(self, ids: list[int], finished: bool, given: Sequence[Written] = ()) -> Reply:
        return read_reply(self.model.vocabulary, self.machine, ids, finished, given)
