"""Do the tokens matter? Replace the spans that the model wrote, and let it answer from those."""

from __future__ import annotations

import random
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ptok.decoding import Request
from ptok.examples import Example, Span
from ptok.machine import Written
from ptok.predictions import Prediction
from ptok.run import Run
from ptok.tokens import PerceptionToken

ABLATIONS = ("none", "random", "swapped", "oracle")


def _thoughts(run: Run, tokens: Sequence[str], prediction: Prediction) -> list[Written]:
    """Finding nothing is a thought too, and is replaced like any other. It has no place of its own,
    and so is taken to follow the others."""
    spans = prediction.reply.spans
    end, written = spans[-1].stop if spans else 0, {span.token for span in spans}
    empty = (name for name in tokens if run.job.tokens[name].can_vanish and name not in written)
    return [*spans, *(Written(name, start=end, stop=end) for name in empty)]


def _random_codes(token: PerceptionToken, written: Sequence[Any], rng: random.Random) -> Any:
    """Any number of items, up to the most that the model wrote; or vectors with its spread."""
    if token.continuous:
        normal = np.random.default_rng(rng.getrandbits(60)).standard_normal(written[0].shape)
        return (written[0].mean() + written[0].std() * normal).astype(np.float32)
    grammar, longest = token.grammar, max(map(len, written), default=0)
    items = rng.randint(grammar.least, max(grammar.least, 1, longest // len(grammar.slots)))
    return [rng.choice(slot) for _ in range(items) for slot in grammar.slots]


def _request(run: Run, example: Example, start: list[int], given: list[Written]) -> Request:
    """The model goes on from `start`, and can write no more spans."""
    vocabulary = run.model.vocabulary
    banned = [vocabulary.fixed_ids(name, 1)[0][0] for name in vocabulary.in_text]
    limit = len(start) + run.reply_limit
    request = run.request(example, limit, start=start, spans=False, banned=banned, given=given)
    return replace(request, prompt=run.layout.context(example))


def replace_spans(
    run: Run, tokens: Sequence[str], own: Sequence[Prediction], arm: str
) -> list[tuple[Example, Request]]:
    """Each chain-of-thought question, with a reply that starts with the model's own words up to
    its last span, and other spans. A reply without a span starts afresh."""
    asked = [p for p in own if p.example.mode == "cot" and p.example.answer is not None]
    asked = [p for p in asked if arm != "oracle" or p.example.spans]
    thoughts = [_thoughts(run, tokens, prediction) for prediction in asked]
    pools: dict[str, list[tuple[tuple, Any]]] = {name: [] for name in run.job.tokens}
    for prediction, spans in zip(asked, thoughts, strict=True):
        for span in spans:
            pools[span.token] += [] if span.cut else [(prediction.example.pictures, span.codes)]
    written = {name: [codes for _, codes in pool] for name, pool in pools.items()}

    def replacement(example: Example, name: str, truths: list[Span]) -> Any:
        rng, pool = random.Random(f"{example.id}/{name}/{len(truths)}"), pools[name]
        if arm == "random":
            return _random_codes(run.job.tokens[name], written[name], rng)
        if arm == "swapped":
            drawn = rng.sample(pool, min(len(pool), 100))
            return next((codes for pictures, codes in drawn if pictures != example.pictures), None)
        if arm == "oracle" and (truth := next((t for t in truths if t.token == name), None)):
            truths.remove(truth)
            return run.encoder.codes(truth)
        return None

    made, words = [], run.job.config.reasoning.bottleneck == "none"
    for prediction, spans in zip(asked, thoughts, strict=True):
        example, ids, at = prediction.example, [], 0
        truths, given = example.spans, []
        for span in spans:
            ids += prediction.reply.ids[at : span.start] if words else []
            codes = replacement(example, span.token, truths)
            if run.job.tokens[span.token].continuous:
                given.append(Written(span.token, codes, codes is None, len(ids), len(ids)))
            elif codes is not None:
                ids += run.model.vocabulary.write(span.token, codes)
            at = span.stop
        made.append((example, _request(run, example, ids, given)))
    return made
