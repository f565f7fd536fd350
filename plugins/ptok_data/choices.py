"""What multiple-choice benchmarks share: asking with or without the options."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from string import ascii_uppercase

import ptok

_OPTIONS = re.compile(r"\s*(Select from the following choices|\n\s*\(A\) ).*", re.S)
_PLAIN_NUMBER = re.compile(r"(?i)(?!no\b)[\w-]+\.?")


def options_in(text: str) -> tuple[str, ...]:
    """The options that a question lists, as "A: x", "A. x" or "(A) x"."""
    marks = []
    for mark in re.finditer(r"(?<!\S)(?:\(([A-Z])\)|([A-Z])[:.)])\s*", text):
        letter = mark[1] or mark[2]
        if letter == "A":
            marks = [mark]
        elif marks and letter == ascii_uppercase[len(marks) : len(marks) + 1]:
            marks.append(mark)
    ends = [mark.start() for mark in marks[1:]] + [len(text)]
    texts = (
        text[mark.end() : end].partition("\n")[0].strip()
        for mark, end in zip(marks, ends, strict=False)
    )
    return tuple(texts) if len(marks) > 1 else ()


@dataclass(frozen=True)
class Choice:
    """One multiple-choice question, as its file has it."""

    where: str  # the words that name it in a message
    id: str
    subset: str
    split: str
    text: str  # with or without its options
    choices: Sequence[str]
    answer: str
    pictures: Callable[[], list[ptok.Picture]]

    def example(self, show_choices: bool) -> ptok.Example:
        choices, letters = tuple(self.choices), ascii_uppercase[: len(self.choices)]
        if (letter := self.answer.strip(" ()").upper()) not in set(letters):
            raise ptok.InputError(
                f"{self.where}: the answer '{self.answer}' is none of the choices."
            )
        question, truth, lettered = _OPTIONS.sub("", self.text), letter, show_choices
        chosen = choices[letters.index(letter)].strip()
        points = [re.fullmatch(r"(?:Point )?([A-Z])(?: is closer)?\.?", each) for each in choices]
        if show_choices:
            question += "".join(f"\n({a}) {b}" for a, b in zip(letters, choices, strict=True))
        elif all(points):  # the letters are drawn on the picture, whatever the options' order
            marked = [point[1] for point in points if point]
            truth, lettered = marked[letters.index(letter)], True
            choices = tuple(ascii_uppercase[: ascii_uppercase.index(max(marked)) + 1])
        elif _PLAIN_NUMBER.fullmatch(chosen) and (count := ptok.read_answer(chosen, count=True)):
            truth, choices, lettered = count, (), True
        else:
            choices = tuple(_with_its_box(choice, question) for choice in choices)
        prompt: tuple[str | ptok.Picture, ...] = (*self.pictures(), question)
        return ptok.Example(self.id, "", prompt, (), truth, choices, self.split, lettered=lettered)


def _with_its_box(choice: str, question: str) -> str:
    """CV-Bench's objects may as well be named by the colour of their box."""
    box = re.search(rf"the {re.escape(choice)} \(highlighted by an? (\w+) box\)", question)
    return f"{choice} | {box[1]}" if box else choice


class ChoiceBenchmark(ptok.Benchmark):
    def rows(self) -> Iterable[Choice]:
        raise NotImplementedError

    def questions(self, limit: int | None) -> dict[str, list[ptok.Example]]:
        splits: dict[str, dict[str, list[Choice]]] = {subset: {} for subset in self.subsets}
        hidden = False
        for row in self.rows():
            if row.answer == "hidden":  # a test split
                hidden = True
            elif row.subset in splits:
                splits[row.subset].setdefault(row.split, []).append(row)
        if hidden and not any(splits.values()):
            raise ptok.InputError(
                f"The answers in {self.path} are hidden. Use the validation split."
            )
        chosen = ptok.in_turn((ptok.in_turn(each.values()) for each in splits.values()), limit)
        made = ptok.try_each(lambda row: row.example(self.options.choices), chosen)
        pairs = list(zip(chosen, made, strict=True))
        return {name: [e for row, e in pairs if row.subset == name] for name in splits}
