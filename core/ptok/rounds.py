"""Replies with continuous spans: text is decoded until it ends on a cue, the span is sampled, and
the text goes on. Every context is laid out as training lays it out."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ptok.backbone import Block, length
from ptok.cache import Lazy, seed_from
from ptok.config import Config
from ptok.console import track
from ptok.continuous import Condition
from ptok.decoding import Engine, Request
from ptok.drafts import Drafts
from ptok.examples import Example
from ptok.layout import Layout
from ptok.machine import Written
from ptok.replies import Reply


@dataclass
class _Progress:
    example: Example
    request: Request
    ids: list[int]
    spans: list[Written]  # the continuous ones; one with no codes was asked for, and withheld
    wanted: str | None = None  # the type whose span comes next
    finished: bool = False
    shown: list[list[Block]] = field(default_factory=list)  # the blocks of `spans`

    @property
    def settled(self) -> int:
        """The ids before the last span."""
        return self.spans[-1].stop if self.spans else 0


class Rounds:
    def __init__(self, engine: Engine, layout: Layout, config: Config) -> None:
        self._engine, self._model, self._layout, self._config = engine, engine.model, layout, config
        self._tokens = engine.model.vocabulary.continuous

    def _said(self, ids: Sequence[int]) -> list[Block]:
        return [Block(tuple(ids)), self._layout.stop] if ids else []

    def _response(self, each: _Progress) -> list[Block]:
        """Up to the end of the last span."""
        for span in each.spans[len(each.shown) :]:
            token = self._tokens[span.token]
            vectors = None if span.cut else Lazy.of(span.codes)
            value = vectors and Lazy(vectors.key, lambda s=span, t=token: s.decoded(t))  # type: ignore[misc]
            each.shown.append(self._layout.shown(span.token, vectors, value))
        blocks, at = [], 0
        for span, shown in zip(each.spans, each.shown, strict=True):
            blocks += [*self._said(each.ids[at : span.start]), *shown]
            at = span.stop
        return blocks

    def _request(self, each: _Progress) -> Request:
        request = replace(each.request, start=each.ids[each.settled :], given=())
        if request.opening in self._tokens or each.spans:
            request = replace(request, opening=None)
        if not each.spans:
            return request
        prompt = self._layout.blocks(each.example, self._response(each))[:-1]  # the turn goes on
        return replace(request, prompt=prompt, limit=request.limit - each.settled)

    def _sample(self, name: str, batch: list[_Progress]) -> None:
        draft, layout = self._layout.draft(name, Lazy.of(None), 0), self._layout

        def context(each: _Progress, condition: Condition) -> list[Block]:
            said = [*self._response(each), *self._said(each.ids[each.settled :])]
            return layout.drafting(each.example, said, draft, condition)

        def under(conditions: Sequence[Condition]) -> Drafts:
            return Drafts(self._model, [[context(each, c) for each in batch] for c in conditions])

        seeds = [seed_from(each.request.seed, len(each.spans)) for each in batch]
        with self._model.autocast():
            spans = self._model.network(name).sample(under, seeds)
        for each, span in zip(batch, spans.float().cpu().numpy(), strict=True):
            each.spans.append(Written(name, np.array(span), False, len(each.ids), len(each.ids)))

    def _imagine(self, todo: Sequence[_Progress]) -> None:
        for name, token in self._tokens.items():
            asking = []
            for each in (each for each in todo if each.wanted == name):
                used = sum(span.token == name for span in each.spans)
                if each.request.spans and used < token.options.rounds:
                    asking.append(each)
                else:
                    each.spans.append(Written(name, [], True, len(each.ids), len(each.ids)))
            most = self._config.train.row_tokens // token.length
            size = max(1, min(most, self._config.eval.batch_size))
            for start in track(range(0, len(asking), size), f"Sampling {name}", unit_scale=size):
                self._sample(name, asking[start : start + size])

    def _cue(self, each: _Progress, reply: Reply) -> str | None:
        last = reply.parts[-1] if reply.parts else None
        if reply.cut or not isinstance(last, str) or sum(span.cut for span in each.spans) > 1:
            return None
        cues = sorted(self._tokens, key=lambda name: -len(self._tokens[name].cue))
        return next((n for n in cues if last.rstrip().endswith(self._tokens[n].cue)), None)

    def generate(
        self,
        examples: Sequence[Example],
        requests: Sequence[Request],
        decode: Callable[[Sequence[Request]], Iterator[Reply]],
    ) -> list[Reply]:
        everyone = todo = [
            _Progress(example, request, list(request.start), list(request.given), request.opening)
            for example, request in zip(examples, requests, strict=True)
        ]
        while todo:
            self._imagine(todo)
            asked = [(each, self._request(each)) for each in todo]
            context = self._model.backbone.context
            asked = [(e, r) for e, r in asked if r.limit > 0 and length(r.prompt) < context]
            for (each, _), reply in zip(asked, decode([r for _, r in asked]), strict=True):
                each.ids[each.settled :] = reply.ids
                each.wanted = self._cue(each, reply)
                each.finished = not reply.cut and not each.wanted
            todo = [each for each, _ in asked if each.wanted]
        return [
            self._engine.reply(each.ids, each.finished, [s for s in each.spans if not s.cut])
            for each in everyone
        ]
