"""Do the tokens matter? Replace the spans that the model wrote, and let it answer from those."""

from __future__ import annotations

import random
from collections.abc import Sequence

from ptok.examples import Example, Span
from ptok.grammar import Grammar
from ptok.machine import Written
from ptok.predictions import Prediction
from ptok.run import Run

ABLATIONS = ("none", "random", "swapped", "oracle")

_Thinking = list[list[int] | Written]  # a reply, up to the end of its last span


def _thinking(run: Run, token: str | None, prediction: Prediction) -> _Thinking:
    parts = run.engine.machine.parse(prediction.reply.ids)
    while parts and not isinstance(parts[-1], Written):
        parts.pop()
    if not parts and token and run.job.tokens[token].grammar.can_vanish:
        return [Written(token)]  # finding nothing is a thought too, and is replaced like any other
    return parts


def _random_codes(grammar: Grammar, longest: int, rng: random.Random) -> list[int]:
    """Any number of items, up to the most that the model wrote."""
    items = rng.randint(grammar.least, max(grammar.least, 1, longest // len(grammar.slots)))
    return [rng.choice(slot) for _ in range(items) for slot in grammar.slots]


def replace_spans(
    run: Run, token: str | None, own: Sequence[Prediction], arm: str
) -> list[tuple[Example, list[int]]]:
    """Each chain-of-thought question, and the ids that its reply must start with: the model's own
    words up to its last span, with other spans. A reply without a span starts afresh."""
    asked = [p for p in own if p.example.mode == "cot" and p.example.answer is not None]
    thoughts = [(p.example, _thinking(run, token, p)) for p in asked]
    pools: dict[str, list[tuple[Example, list[int]]]] = {name: [] for name in run.job.tokens}
    for example, parts in thoughts:
        for part in parts:
            if isinstance(part, Written) and not part.cut:
                pools[part.token].append((example, part.codes))

    def replacement(example: Example, name: str, truths: list[Span]) -> list[int] | None:
        rng, kind = random.Random(f"{example.id}/{name}/{len(truths)}"), run.job.tokens[name]
        if arm == "random":
            longest = max((len(codes) for _, codes in pools[name]), default=0)
            return _random_codes(kind.grammar, longest, rng)
        if arm == "swapped":
            others = [codes for other, codes in pools[name] if other.pictures != example.pictures]
            return rng.choice(others) if others else None
        if arm == "oracle" and (truth := next((t for t in truths if t.token == name), None)):
            truths.remove(truth)
            return kind.tokenizer.encode([truth.value.load()])[0]
        return None

    starts = []
    for example, parts in thoughts:
        ids, truths = [], example.spans
        for part in parts:
            if isinstance(part, list):
                ids += part
            elif (codes := replacement(example, part.token, truths)) is not None:
                ids += run.model.vocabulary.write(part.token, codes)
        starts.append((example, ids))
    return starts
