"""The shape of a token type's span."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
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
        if not self.slots:
            raise ValueError("a grammar's item needs a range of codes")
        if isinstance(self.item[0], str) and (self.markers or self.least > 1):
            raise ValueError("an item can begin with text only without markers, and if least < 2")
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
        """The text that leads the item `number`, and the text that follows each of its codes."""
        texts = [""]
        for slot in self.item:
            if isinstance(slot, range):
                texts.append("")
            else:
                texts[-1] += slot.replace("{n}", str(number))
        return texts

    def pieces(self, codes: Sequence[int]) -> Iterator[int | str]:
        """The codes with the fixed text between them, without the markers."""
        width = len(self.slots)
        for number, start in enumerate(range(0, len(codes), width), 1):
            lead, *after = self.fixed_text(number)
            pairs = zip(codes[start : start + width], after, strict=True)
            yield from (p for p in (lead, *(p for pair in pairs for p in pair)) if p != "")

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
