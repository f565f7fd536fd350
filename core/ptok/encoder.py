"""From examples to sequences of blocks: fitted tokenizers, cached codes, checked lengths."""

from __future__ import annotations

import random
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np

from ptok import bottleneck, ranks
from ptok.backbone import Block, Turn, length
from ptok.cache import Cache, Lazy, digest
from ptok.console import track
from ptok.errors import InputError, try_each
from ptok.examples import Example, Span
from ptok.job import Job
from ptok.pictures import Picture
from ptok.tokens import SPEC_FILE, TokenOptions
from ptok.vocabulary import Vocabulary

_BATCH = 64


def span_values(examples: Iterable[Example], token: str) -> list[Lazy]:
    """The values that this type has to encode."""
    spans = (part for example in examples for part in example.parts if isinstance(part, Span))
    return list(dict.fromkeys(s.value for s in spans if s.token == token and s.codes is None))


def fit_tokenizer(job: Job, name: str, values: Sequence[Lazy]) -> Path:
    """The cache's folder with this fit, which is made if it is not there."""
    if not values:
        raise InputError(f"tokens.{name}: no task writes it, so it cannot be fitted. Take it out.")
    token, seed = job.tokens[name], job.config.train.seed
    own = {k: v for k, v in token.spec().items() if k not in TokenOptions.model_fields}
    key = digest("fitted", token.entry.version, own, seed, [value.key for value in values])
    folder = Cache().path(key)
    if not all(ranks.on_each(folder.exists)):
        token.tokenizer.fit(values, seed)
        ranks.on_main(lambda: token.save(folder))
        # A node may have a cache of its own.
        ranks.on_each(lambda: None if folder.exists() else token.save(folder))
    return folder


class Encoder:
    """Until `fit`, a learned type's spans have the right length but not their codes, unless the
    tokenizers are `loaded` already."""

    def __init__(self, job: Job, loaded: bool = False) -> None:
        self._job, self._cache, self._loaded = job, Cache(), loaded
        self._vocabulary = Vocabulary(job.tokens, job.backbone)
        self._scopes: dict[str, str] = {}  # for each learned tokenizer, a digest of its files
        self._values: dict[str, list[Lazy]] = {}  # for each type, all that is trained on

    def fit(self, examples: Sequence[Example], fitted: Mapping[str, Path]) -> None:
        """Load each learned tokenizer from `fitted`, the config or the cache, or else fit it.
        Then encode the examples' spans."""
        for name, token in self._job.tokens.items():
            values = self._values[name] = span_values(examples, name)
            if not token.tokenizer.learned:
                continue
            path = fitted.get(name) or token.ready or fit_tokenizer(self._job, name, values)
            token.tokenizer.load(path)
            files = sorted(file for file in (path, *path.rglob("*")) if file.is_file())
            contents = [file.read_bytes() for file in files if file.name != SPEC_FILE]
            self._scopes[name] = digest(token.entry.name, contents)
            spans = [Span(name, value) for value in values]
            ranks.fill(self._encode, spans, lambda span: self._key(span) in self._cache)
        self._loaded = True

    def _key(self, span: Span) -> str:
        width = len(self._vocabulary.grammars[span.token].item)
        return digest("codes", self._scopes[span.token], width, span.value.key)

    def _encode(self, spans: list[Span]) -> None:
        name = spans[0].token
        for start in track(range(0, len(spans), _BATCH), f"Encoding {name}", unit_scale=_BATCH):
            batch = spans[start : start + _BATCH]
            found = self._job.tokens[name].tokenizer.encode([span.value.load() for span in batch])
            for span, codes in zip(batch, found, strict=True):
                self._cache.put(self._key(span), {"codes": np.array(codes, np.int32)})

    def codes(self, span: Span) -> Sequence[int]:
        tokenizer = self._job.tokens[span.token].tokenizer
        if span.codes is not None:
            return span.codes
        if span.token in self._scopes:
            if (key := self._key(span)) not in self._cache:
                self._encode([span])
            return self._cache.get(key)["codes"].tolist()
        if self._loaded or not tokenizer.learned:
            return tokenizer.encode([span.value.load()])[0]
        grammar = self._vocabulary.grammars[span.token]
        return [slot.start for slot in grammar.slots] * grammar.most

    def _block(self, span: Span, rng: random.Random | None) -> Block:
        ids = self._vocabulary.write(span.token, self.codes(span))
        block = Block(ids, learn=True, span=span.token)
        others = self._values.get(span.token)
        if rng and others and rng.random() < self._job.tokens[span.token].options.decoys:
            # Fed another example's codes, the model can get these right only from the picture.
            decoy = self._block(Span(span.token, rng.choice(others)), None).ids
            if len(decoy) == len(ids):
                return replace(block, ids=decoy, labels=ids)
        return block

    def _parts(self, parts: Sequence[Any], rng: random.Random | None = None) -> tuple[Any, ...]:
        return tuple(self._block(part, rng) if isinstance(part, Span) else part for part in parts)

    def prompt(self, example: Example, pictures: bool = True) -> list[Block]:
        """All that comes before the response."""

        def shown(parts: Sequence[Any]) -> tuple[Any, ...]:
            return self._parts([p for p in parts if pictures or not isinstance(p, Picture)] or [""])

        history = [Turn[Block](turn.role, shown(turn.parts)) for turn in example.history]
        return self._job.backbone.layout(shown(example.prompt), None, history)

    def context(self, example: Example) -> list[Block]:
        """What is left of the prompt past the bottleneck."""
        return self.prompt(example, pictures=self._job.config.reasoning.bottleneck != "image")

    def sequence(self, example: Example, rng: random.Random | None = None) -> list[Block]:
        """`rng` draws decoys, for a span that is the whole response: nothing is read from it."""
        response = self._parts(example.response, rng if len(example.response) == 1 else None)
        history = [Turn[Block](turn.role, self._parts(turn.parts)) for turn in example.history]
        return self._job.backbone.layout(example.prompt, response, history)

    def sequences(self, example: Example, rng: random.Random | None = None) -> list[list[Block]]:
        """What is trained on: the sequence, or its branches under the bottleneck."""
        blocks = self.sequence(example, rng)
        if self._job.config.reasoning.bottleneck == "none":
            return [blocks]
        asked = len(self.prompt(example))
        return bottleneck.branches(blocks, asked, self.context(example), self._vocabulary)

    def lengths(self, task: str, examples: Sequence[Example]) -> list[tuple[int, int]]:
        """The tokens of each example and of its response. One that is too long is named."""
        context = self._job.backbone.context
        most = min(self._job.config.train.max_length or context, context)
        limit = "the model's context" if most == context else "train.max_length"

        def measure(example: Example) -> tuple[int, int]:
            where = f"The {example.mode} example '{example.id}' of the task '{task}'"
            try:
                blocks = self.sequence(example)
            except InputError as error:
                raise InputError(f"{where}: {error}") from None
            if length(blocks) > most:
                raise InputError(f"{where} has {length(blocks)} tokens; {limit} is {most}.")
            return length(blocks), length(list(takewhile(lambda b: b.learn, reversed(blocks))))

        def run(own: Sequence[Example]) -> list[tuple[int, int]]:
            return try_each(measure, track(own, f"Measuring {task}"))

        return ranks.in_shares(run, examples)
