"""The shape of a token type's span."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Grammar:
    """A span is `start`, then from `least` to `most` items, then `end`.

    An item is a run of slots. A `range` holds one code. A string is fixed text, in which `{n}` is
    the item's number, from 1. A span with no markers and no items has no tokens at all.
    """

    item: tuple[range | str, ...]
    least: int = 1
    most: int = 1
    start: str | None = None  # the spelling of a marker token
    end: str | None = None

    def __post_init__(self) -> None:
        if not self.item or isinstance(self.item[0], str):
            raise ValueError("a grammar's item must begin with a range of codes")
        if not 0 <= self.least <= self.most or self.most < 1:
            raise ValueError("a grammar needs 0 <= least <= most, and most >= 1")

    @property
    def slots(self) -> list[range]:
        return [slot for slot in self.item if isinstance(slot, range)]

    @property
    def markers(self) -> list[str]:
        return [marker for marker in (self.start, self.end) if marker]

    @property
    def can_vanish(self) -> bool:
        """May the span have no tokens at all?"""
        return self.least == 0 and not self.markers

    def fixed_text(self, number: int) -> list[str]:
        """The text that follows each code of the item `number`."""
        texts: list[str] = []
        for slot in self.item:
            if isinstance(slot, range):
                texts.append("")
            else:
                texts[-1] += slot.replace("{n}", str(number))
        return texts

    def fault(self, codes: Sequence[int]) -> str | None:
        """Why these codes are not a span, if they are not."""
        slots = self.slots
        items, extra = divmod(len(codes), len(slots))
        if extra or not self.least <= items <= self.most:
            return (
                f"it has {len(codes)} codes, not {self.least} to {self.most} items of {len(slots)}"
            )
        for index, code in enumerate(codes):
            if code not in slots[index % len(slots)]:
                return f"its code {index} is {code}, outside {slots[index % len(slots)]}"
        return None
