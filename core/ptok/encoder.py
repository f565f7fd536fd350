"""From values to codes: fitted tokenizers, and the cache of what they encode."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from ptok import ranks
from ptok.cache import Cache, Lazy, digest
from ptok.console import track
from ptok.devices import full_precision
from ptok.errors import InputError
from ptok.examples import Example, Span
from ptok.job import Job
from ptok.tokens import SPEC_FILE, PerceptionToken, TokenOptions

_BATCH = 16


def span_values(examples: Iterable[Example], token: str) -> list[Lazy]:
    """The values that this type has to encode."""
    spans = (part for example in examples for part in example.parts if isinstance(part, Span))
    return list(dict.fromkeys(s.value for s in spans if s.token == token and s.codes is None))


def _own_options(token: PerceptionToken) -> dict[str, Any]:
    return {k: v for k, v in token.spec().items() if k not in TokenOptions.model_fields}


def fit_tokenizer(job: Job, name: str, values: Sequence[Lazy]) -> Path:
    """The cache's folder with this fit, which is made if it is not there."""
    if not values:
        raise InputError(f"tokens.{name}: no task writes it, so it cannot be fitted. Take it out.")
    token, seed = job.tokens[name], job.config.train.seed
    key = digest("fitted", token.revision, _own_options(token), seed, [v.key for v in values])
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
        self._scopes: dict[str, str] = {}  # for each learned tokenizer, a digest of its files
        self._recent = lru_cache(64)(self._fresh)  # a prompt is laid out again in each round
        self.values: dict[str, list[Lazy]] = {}  # for each type, all that is trained on

    def fit(self, examples: Sequence[Example], fitted: Mapping[str, Path]) -> None:
        """Load each learned tokenizer from `fitted`, the config or the cache, or else fit it.
        Then encode the examples' spans."""
        for name, token in self._job.tokens.items():
            values = self.values[name] = span_values(examples, name)
            if not token.tokenizer.learned:
                continue
            path = fitted.get(name) or token.ready or fit_tokenizer(self._job, name, values)
            token.tokenizer.load(path)
            files = sorted(file for file in (path, *path.rglob("*")) if file.is_file())
            contents = [file.read_bytes() for file in files if file.name != SPEC_FILE]
            settings = token.tokenizer.settings() or _own_options(token)
            self._scopes[name] = digest(token.revision, contents, settings)
            showing = examples if token.shows_inputs else ()
            shown = (s.value for e in showing for s in self.inputs(e) if s.token == name)
            spans = [Span(name, value) for value in dict.fromkeys([*values, *shown])]
            ranks.fill(self._encode, spans, lambda span: self._key(span) in self._cache)
        self._loaded = True

    def inputs(self, example: Example) -> list[Span]:
        names = [name for name, token in sorted(self._job.tokens.items()) if token.shows_inputs]
        return [Span(name, picture.value()) for name in names for picture in example.pictures]

    def _key(self, span: Span) -> str:
        return digest("codes", self._scopes.get(span.token, span.token), span.value.key)

    def _encode(self, spans: list[Span]) -> None:
        name, token = spans[0].token, self._job.tokens[spans[0].token]
        dtype = np.float32 if token.continuous else np.int32
        for start in track(range(0, len(spans), _BATCH), f"Encoding {name}", unit_scale=_BATCH):
            batch = spans[start : start + _BATCH]
            found = self._fresh(name, *(span.value for span in batch))
            for span, codes in zip(batch, found, strict=True):
                self._cache.put(self._key(span), {"codes": np.array(codes, dtype)})

    def _fresh(self, name: str, *values: Lazy) -> list[Any]:
        with full_precision():
            return self._job.tokens[name].tokenizer.encode([value.load() for value in values])

    def codes(self, span: Span) -> Any:
        """A list of codes, or a continuous type's array."""
        token = self._job.tokens[span.token]
        if span.codes is not None:
            return span.codes
        if span.token in self._scopes:
            if (key := self._key(span)) not in self._cache:
                self._encode([span])
            found = self._cache.get(key)["codes"]
            return found if token.continuous else found.tolist()
        if self._loaded or not token.tokenizer.learned:
            return self._recent(span.token, span.value)[0]
        return [slot.start for slot in token.grammar.slots] * token.grammar.most

    def vectors(self, span: Span) -> Lazy:
        return Lazy(self._key(span), lambda: self.codes(span))
