"""The conformance kit. A plugin's test is one line: `check_token("my-type")`."""

from __future__ import annotations

import json
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

from ptok.config import ConfigLike
from ptok.errors import InputError
from ptok.registry import plugins
from ptok.testing import alone, trained
from ptok.testing.subject import ConformanceError, Subject, checking
from ptok.training import train

__all__ = ["ConformanceError", "check_config", "check_token"]

_BRIEF = ("backbone={}", "precision=fp32", "train.devices=1", "train.max_steps=3", "eval.limit=2")


@contextmanager
def _scratch() -> Iterator[Path]:
    """It is the cache too, so that nothing from before the last edit is taken for this code's."""
    with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ, PTOK_CACHE=folder):
        yield Path(folder)


def check_config(
    config: ConfigLike, overrides: Sequence[str] = (), *, backbone: str | None = None
) -> dict[str, Any]:
    """Train a config for three steps, with a tiny model in place of its own, and give the results
    on held-out data. This runs its sources and tasks, which `overrides` should make small."""
    with _scratch() as scratch:
        model = json.dumps(trained.tiny_model(scratch / "model", backbone))
        results = train(config, [f"model={model}", *_BRIEF, *overrides], scratch / "run").results
    return {key: value for key, value in results.items() if key not in ("run", "report")}


def check_token(
    name: str,
    options: Mapping[str, Any] | None = None,
    *,
    values: Sequence[Any] | None = None,
    tolerance: float = 0.25,
    steps: int = 150,
    backbone: str | None = None,
) -> list[str]:
    """Check a registered token type, offline, and give the names of the checks that it passed.
    The first failure is a `ConformanceError`, which says what to fix.

    `options` are the type's own, as in a config; small sizes keep this to seconds. `values` replace
    the representation's samples. A value must come back within `tolerance` times its distance to
    the others. A tiny model of the family `backbone` gets `steps` to learn two of them.
    """
    try:
        plugins().find("token", name)
    except InputError as error:
        raise InputError(f"{error} Is its plugin installed? `pip install -e .` does it.") from None
    with _scratch() as scratch:
        subject = Subject({**(options or {}), "type": name}, values, tolerance, scratch)
        passed = []
        for title, check in alone.CHECKS.items():
            with checking(name, title):
                check(subject)
            passed.append(title)
        with trained.trial(subject, steps, backbone) as trial:
            checks = {"gradients": trial.gradients, "overfitting": trial.overfitting}
            checks |= {"export": trial.export} if trial.can_export else {}
            for title, stage in checks.items():
                with checking(name, title):
                    stage()
                passed.append(title)
    return passed
