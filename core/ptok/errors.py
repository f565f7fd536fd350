"""The error for bad input, and helpers that word it."""

from __future__ import annotations

import difflib
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

_LISTED = 20


class InputError(Exception):
    """Something that the user can fix. The message names the file, row or key, and the fix."""


class LocalError(InputError):
    """One that other ranks may not share, such as a full disk."""


class Stopped(KeyboardInterrupt):
    """Training was asked to stop, and has saved a checkpoint."""

    def __init__(self, message: str, signal: int) -> None:
        super().__init__(message, signal)
        self.signal = signal

    def __str__(self) -> str:
        return self.args[0]


@contextmanager
def explained() -> Iterator[None]:
    """Turn the ways in which a machine runs out, or refuses, into messages."""
    try:
        yield
    except (PermissionError, FileExistsError, NotADirectoryError) as error:
        raise LocalError(str(error)) from None
    except InputError:
        raise
    except Exception as error:  # torch and safetensors say these only in their messages
        text = str(error).lower()
        if cause := re.search("no space left on device|quota exceeded|file too large", text):
            raise LocalError(
                f"The disk is full ({cause[0]}). Checkpoints are intact. Free some space for the "
                "output folder or for $PTOK_CACHE, and give the same command again."
            ) from error
        if isinstance(error, MemoryError) or re.search("out of memory|t allocate memory", text):
            raise LocalError(
                "Out of memory. Checkpoints are intact. A run resumes with a lower "
                "train.row_tokens or eval.batch_size, with train.gradient_checkpointing=true, or "
                "on several devices with train.parallel=fsdp."
            ) from error
        raise


def suggest(word: object, known: Iterable[str]) -> str:
    """The end of a message about an unknown name."""
    names = sorted(known)
    if close := difflib.get_close_matches(str(word).lower(), names, n=1):
        return f"Did you mean '{close[0]}'?"
    return f"Choose from: {', '.join(names)}." if names else "There are none to choose from."


def fail(problems: list[str]) -> None:
    """Raise one error for all the problems, if there are any."""
    if len(problems) == 1:
        raise InputError(problems[0])
    if problems:
        lines = [f"{len(problems)} problems:", *problems[:_LISTED]]
        if len(problems) > _LISTED:
            lines.append(f"... and {len(problems) - _LISTED} more")
        raise InputError("\n  ".join(lines))


def try_each(function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Map over all the items, so that one message lists the bad ones together."""
    results, problems = [], []
    for item in items:
        try:
            results.append(function(item))
        except InputError as error:
            problems.append(str(error))
    fail(list(dict.fromkeys(problems)))
    return results
