"""From examples to sequences of blocks: fitted tokenizers, cached codes, checked lengths."""

from __future__ import annotations

import random
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from ptok.backbone import Block
from ptok.cache import Cache, digest
from ptok.console import track
from ptok.errors import InputError, try_each
from ptok.examples import Example, Span
from ptok.job import Job
from ptok.records import Lazy
from ptok.tokens import SPEC_FILE, TokenOptions
from ptok.vocabulary import Vocabulary

_BATCH = 64


def span_values(examples: Iterable[Example], token: str) -> list[Lazy]:
    spans = (span for example in examples for span in example.spans if span.token == token)
    return list(dict.fromkeys(span.value for span in spans))


def fit_tokenizer(job: Job, name: str, values: Sequence[Lazy]) -> Path:
    """The cache's folder with this fit, which is made if it is not there."""
    if not values:
        raise InputError(f"tokens.{name}: no task writes it, so it cannot be fitted.")
    token, seed = job.tokens[name], job.config.train.seed
    own = {k: v for k, v in token.spec().items() if k not in TokenOptions.model_fields}
    folder = Cache().path(digest("fit", token.entry.version, own, seed, [v.key for v in values]))
    if not folder.exists():
        token.tokenizer.fit(values, seed)
        token.save(folder)
    return folder


def length(blocks: Sequence[Block]) -> int:
    return sum(len(block.ids) for block in blocks)


class Encoder:
    def __init__(self, job: Job) -> None:
        self._job, self._cache = job, Cache()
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
            folder = (
                fitted.get(name) or token.options.saved or fit_tokenizer(self._job, name, values)
            )
            token.tokenizer.load(folder)
            files = sorted(path for path in folder.rglob("*") if path.is_file())
            contents = [path.read_bytes() for path in files if path.name != SPEC_FILE]
            self._scopes[name] = digest(token.entry.name, contents)
            self._encode(name, values)

    def _key(self, span: Span) -> str:
        return digest("codes", self._scopes[span.token], span.value.key)

    def _encode(self, name: str, values: list[Lazy]) -> None:
        spans = [s for s in (Span(name, v) for v in values) if self._key(s) not in self._cache]
        for start in track(range(0, len(spans), _BATCH), f"Encoding {name}", unit_scale=_BATCH):
            batch = spans[start : start + _BATCH]
            found = self._job.tokens[name].tokenizer.encode([span.value.load() for span in batch])
            for span, codes in zip(batch, found, strict=True):
                self._cache.put(self._key(span), {"codes": np.array(codes, np.int32)})

    def _codes(self, span: Span) -> list[int]:
        tokenizer = self._job.tokens[span.token].tokenizer
        if span.token in self._scopes:
            return self._cache.get(self._key(span))["codes"].tolist()
        if not tokenizer.learned:
            return tokenizer.encode([span.value.load()])[0]
        grammar = self._vocabulary.grammars[span.token]  # before the fit, only the length is known
        return [slot.start for slot in grammar.slots] * grammar.most

    def _ids(self, span: Span) -> tuple[int, ...]:
        return self._vocabulary.write(span.token, self._codes(span))

    def _block(self, span: Span, rng: random.Random | None) -> Block:
        ids = self._ids(span)
        if rng and rng.random() < self._job.tokens[span.token].options.decoys:
            # Fed another example's codes, the model can get these right only from the picture.
            decoy = self._ids(Span(span.token, rng.choice(self._values[span.token])))
            if len(decoy) == len(ids):
                return Block(decoy, learn=True, labels=ids)
        return Block(ids, learn=True)

    def sequence(self, example: Example, rng: random.Random | None = None) -> list[Block]:
        """`rng` draws decoys, for a span that is the whole response: nothing is read from it."""
        rng = rng if len(example.response) == 1 else None
        response = [self._block(p, rng) if isinstance(p, Span) else p for p in example.response]
        return self._job.backbone.layout(example.prompt, response)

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
            return length(blocks), length([block for block in blocks if block.learn])

        return try_each(measure, track(examples, f"Measuring {task}"))
