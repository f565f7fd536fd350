"""Requests to stop: SIGTERM, and Ctrl-C."""

from __future__ import annotations

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def handling_stops(handler: Callable[[int], None]) -> Iterator[None]:
    in_main = threading.current_thread() is threading.main_thread()  # only it can take signals
    numbers = (signal.SIGINT, signal.SIGTERM) if in_main else ()
    before = {n: signal.signal(n, lambda number, _: handler(number)) for n in numbers}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)


@contextmanager
def stop_requests() -> Iterator[list[int]]:
    """Collect the signals, to act on them later. A second Ctrl-C does not wait."""
    received: list[int] = []

    def take(number: int) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    with handling_stops(take):
        yield received
