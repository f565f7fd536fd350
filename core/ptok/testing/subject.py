"""The token type under test, and how a failure is told."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ptok.cache import Lazy
from ptok.errors import InputError
from ptok.options import create
from ptok.representation import Representation
from ptok.tokens import PerceptionToken

_SAMPLES = 6


class ConformanceError(AssertionError):
    """`check` is the name of the check that failed."""

    def __init__(self, message: str, check: str = "") -> None:
        super().__init__(message)
        self.check = check


def require(condition: object, fault: str) -> None:
    """`fault` says what is wrong, and what to fix."""
    if not condition:
        raise ConformanceError(fault)


@contextmanager
def checking(token: str, check: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        known = isinstance(error, ConformanceError)
        notes = getattr(error, "__notes__", ())
        raised = " ".join([f"It raised {error!r}, at the place shown above.", *notes])
        fault = error if isinstance(error, ConformanceError | InputError) else raised
        message = f"'{token}' fails the check of {check}. {fault}"
        raise ConformanceError(message, check) from (None if known else error)


def same(a: Any, b: Any, *, tolerance: float = 1e-5) -> bool:
    """For values, spans and features alike."""
    if a is None or b is None:
        return a is b
    a, b = np.asarray(a, float), np.asarray(b, float)
    return a.shape == b.shape and np.allclose(a, b, atol=tolerance, equal_nan=True)


class Subject:
    """Each thing is made on first use, so that a failure falls to the check that needed it."""

    def __init__(
        self, spec: dict[str, Any], values: Sequence[Any] | None, tolerance: float, scratch: Path
    ) -> None:
        self.spec, self.tolerance, self.scratch, self._given = spec, tolerance, scratch, values
        name = create("token", spec).representation
        self.representation: Representation = create("representation", {"type": name})

    @cached_property
    def _values(self) -> list[Any]:
        rng = np.random.default_rng(0)
        if self._given is not None:
            return list(self._given)
        return [self.representation.sample(rng) for _ in range(_SAMPLES)]

    @property
    def values(self) -> list[Any]:
        """Copies, so that a method which changes its input spoils no other check."""
        return copy.deepcopy(self._values)

    def fresh(self) -> PerceptionToken:
        """A new instance, loaded or fitted."""
        token: PerceptionToken = create("token", self.spec)
        if token.tokenizer.learned and token.ready:
            token.tokenizer.load(token.ready)
        elif token.tokenizer.learned:
            token.tokenizer.fit(list(map(Lazy.of, self.values)), 0)
        return token

    @cached_property
    def token(self) -> PerceptionToken:
        return self.fresh()

    @cached_property
    def spans(self) -> list[Any]:
        return self.token.tokenizer.encode(self.values)

    @cached_property
    def decoded(self) -> list[Any]:
        return self.token.decoder.decode(self.spans)

    @cached_property
    def saved(self) -> Path:
        self.token.save(self.scratch / "tokenizer")
        return self.scratch / "tokenizer"
