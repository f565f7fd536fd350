"""Work shared between the processes of one launch. Alone, each helper is a plain call.

Every rank must reach these helpers in the same order. Bad input on one rank stops them all with
one message, so that none is left waiting.
"""

from __future__ import annotations

import atexit
import gc
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar

from ptok.errors import InputError, explained, fail

if TYPE_CHECKING:
    from torch import Tensor

T = TypeVar("T")
R = TypeVar("R")

_PATIENCE = timedelta(hours=12)  # a rank may wait for another's share of the preparation
_group: Any = None  # for Python objects; set inside `joined`


def launched() -> bool:
    return int(os.environ.get("WORLD_SIZE", "1")) > 1


def is_main() -> bool:
    """Does this process speak and write for the launch?"""
    return not launched() or os.environ.get("RANK") == "0"


def _disconnect() -> None:
    import torch.distributed

    # gloo's threads need the interpreter to let go of their last tensors, and abort without it.
    time.sleep(0.3)
    _connect.cache_clear()
    gc.collect()
    torch.distributed.destroy_process_group()


@cache
def _connect() -> Any:
    import torch
    from accelerate import PartialState

    PartialState(cpu=not torch.cuda.is_available())
    atexit.register(_disconnect)
    return torch.distributed.new_group(backend="gloo", timeout=_PATIENCE)


@contextmanager
def joined() -> Iterator[None]:
    """Share work inside this block. Outside it, each process works alone."""
    global _group
    before, _group = _group, _connect() if launched() else None
    try:
        yield
    except Exception as error:
        if not isinstance(error, InputError):  # the others may be waiting, and would be waited for
            atexit.unregister(_disconnect)
        raise
    finally:
        _group = before


def rank() -> int:
    return _group.rank() if _group else 0


def size() -> int:
    return _group.size() if _group else 1


def share(items: Sequence[T]) -> Sequence[T]:
    """This rank's part. The parts, joined in the ranks' order, are the whole."""
    return items[len(items) * rank() // size() : len(items) * (rank() + 1) // size()]


def on_each(work: Callable[[], R]) -> list[R]:
    """Every rank's result, on every rank."""
    if not _group:
        return [work()]
    import torch.distributed

    own: Any
    try:
        with explained():
            own = work()
    except InputError as error:
        own = error
    results: list[Any] = [None] * size()
    torch.distributed.all_gather_object(results, own, _group)
    fail(list(dict.fromkeys(str(each) for each in results if isinstance(each, InputError))))
    return results


def on_main(work: Callable[[], R]) -> R:
    results: list[Any] = on_each(lambda: work() if rank() == 0 else None)
    return results[0]


def in_shares(work: Callable[[Sequence[T]], Sequence[R]], items: Sequence[T]) -> list[R]:
    """`work(items)`, with each rank doing its share. The results must pickle."""
    return [result for part in on_each(lambda: work(share(items))) for result in part]


def fill(work: Callable[[list[T]], object], items: Sequence[T], done: Callable[[T], bool]) -> None:
    """Have `work` cache the items that are not yet `done`, each rank its share."""

    def step(start: int, stride: int) -> None:
        if todo := [item for item in items[start::stride] if not done(item)]:
            work(todo)

    on_each(lambda: step(rank(), size()))
    local = int(os.environ.get("LOCAL_WORLD_SIZE", size()))
    if local < size():  # nodes that do not share a cache each need the others' shares too
        on_each(lambda: step(int(os.environ["LOCAL_RANK"]), local))


def summed(tensor: Tensor) -> Tensor:
    """Added up over the ranks, in place."""
    if _group:
        import torch.distributed

        torch.distributed.all_reduce(tensor, group=None if tensor.is_cuda else _group)
    return tensor
