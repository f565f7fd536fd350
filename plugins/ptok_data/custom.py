"""`custom`: the user's own questions, in whose reasoning `{depth}` becomes a span."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated

import numpy as np
from pydantic import Field

import ptok
from ptok_data.cells import column
from ptok_data.questions import KEY, Row
from ptok_data.values import from_cell, representation_for

_BRACES = re.compile(r"(\{[^{}\n]+\})")


class CustomOptions(ptok.TaskOptions):
    tokens: list[str] | None = None  # those that it writes; all by default
    reasoning: str | None = None  # for rows with none; by default, their spans alone
    # the end of the chain of thought
    conclusion: Annotated[str, ptok.holding("{answer}")] = " Answer: {answer}"
    atomic_prompts: dict[str, str] = Field(default_factory=dict)  # by token


def _filled(template: str, row: Row, **more: str) -> str:
    """`{name}` is the row's cell of that name. Other braces stay text, as do those in a cell."""

    def cell(field: re.Match[str]) -> str:
        name = column(field[0][1:-1])
        return more.get(name, row.text(name) if name in row.cells else field[0])

    return _BRACES.sub(cell, template)


class Custom(ptok.CurriculumTask):
    options: CustomOptions
    representations = ()  # any
    needs = (KEY,)
    tool_hint = "The last images show a tool's output for the first."

    def __init__(self, options: CustomOptions) -> None:
        super().__init__(options)
        self._kinds: dict[str, str] = {}  # each of the config's tokens, and its representation
        self._made: dict[str, list[ptok.Example]] = {}  # by row

    @property
    def tokens(self) -> tuple[str, ...]:
        options = self.options
        if set(self.modes) == {"direct"}:  # a baseline, which writes no span
            return ()
        if options.tokens is not None:
            return tuple(options.tokens)
        return (options.token,) if options.token else tuple(self._kinds)

    def bind(self, tokens: Mapping[str, ptok.PerceptionToken]) -> None:
        self._kinds = {name: token.representation for name, token in tokens.items()}
        self._check_names("token" + "s" * (not self.options.token), self.tokens)
        self._check_names("atomic_prompts", self.options.atomic_prompts)
        self.token = self.tokens[0] if len(self.tokens) == 1 else ""

    def _check_names(self, option: str, names: Sequence[str] | Mapping[str, object]) -> None:
        if unknown := [name for name in names if name not in self._kinds]:
            known = ", ".join(self._kinds) or "nothing"
            raise ptok.InputError(
                f"{option}: '{unknown[0]}' is not in `tokens`, which has {known}."
            )

    def _span(self, record: ptok.Record, row: Row, token: str, label: str) -> ptok.Span | None:
        """From the row's column of that name, or else from the record."""
        representation = representation_for(row, token, self._kinds[token])
        if (name := _column(token, label)) in row.cells:
            return ptok.Span(token, from_cell(row, name, representation, record.picture))
        value = None if label else record.values.get(token)
        value = value or representation.in_record(record, label)
        if not value and label and self.dry and representation.in_record(record, ""):
            self.estimated = True  # a specialist's stand-in does not have every label
            value = ptok.Lazy.of(representation.sample(np.random.default_rng(0)))
        return ptok.Span(token, value) if value else None

    def _thinking(self, record: ptok.Record, row: Row) -> list[tuple[str, str | ptok.Span]]:
        """The reasoning's parts, each after its label."""
        own = row.text("reasoning")
        template = (own or self.options.reasoning) if row.question else None
        if template is None:
            spans = [("", s) for name in self.tokens if (s := self._span(record, row, name, ""))]
            if not spans and (self.tokens or not row.question):
                raise ptok.InputError(
                    f"{row.where} has neither reasoning nor a value for a token. Fill in a column "
                    f"named as one ({', '.join(self.tokens)}), or add a specialist."
                )
            return [*spans]
        names = {column(name): name for name in self._kinds}

        def part(piece: str) -> tuple[str, str | ptok.Span]:
            name, _, label = (each.strip() for each in piece[1:-1].partition(":"))
            if not _BRACES.fullmatch(piece) or (token := names.get(column(name))) is None:
                return "", piece if own else _filled(piece, row)
            if token not in self.tokens:
                raise ptok.InputError(f"{row.where}: {piece} is not among the task's `tokens`.")
            if (span := self._span(record, row, token, label)) is None:
                raise ptok.InputError(
                    f"{row.where}: nothing gives {piece}. Fill in the column "
                    f"`{_column(token, label)}`, or add a specialist that gives it."
                )
            return label, span

        return ptok.try_each(part, filter(None, _BRACES.split(template)))

    def _atomic_prompt(self, row: Row, token: str, label: str) -> str:
        if template := self.options.atomic_prompts.get(token):
            return _filled(template, row, label=label)
        what = token + f" ({label})" * bool(label)
        if row.question and _column(token, label) in row.cells:  # it may depend on the question
            return f"{row.text('question')} Show only the {what}."
        return f"Show the {what}."

    def _make(self, record: ptok.Record, row: Row) -> list[ptok.Example]:
        prompt: tuple[str | ptok.Picture, ...]
        made, parts = [], [] if self.modes == ["direct"] else self._thinking(record, row)
        for label, span in parts:
            if isinstance(span, ptok.Span):
                prompt = (*record.pictures, self._atomic_prompt(row, span.token, label))
                made.append(ptok.Example(row.id, "atomic", prompt, (span,)))
        if row.question:
            end = _filled(self.options.conclusion, row, answer=row.answer)
            thinking = (*(part for _, part in parts), end if parts else end.lstrip())
            spans = [part for part in thinking if isinstance(part, ptok.Span)]
            prompt = (*record.pictures, row.question)
            truth = row.answer, row.choices, row.text("category"), spans
            made.append(ptok.Example(row.id, "cot", prompt, thinking, *truth))
            made.append(ptok.Example(row.id, "direct", prompt, (row.answer,), *truth))
        return made

    def check(self, records: Sequence[ptok.Record]) -> None:
        pairs = [(record, row) for record in records for row in record.values[KEY].load()]
        if pairs and self.tokens:
            self._check_names("values", pairs[0][1].options.values)
        made = ptok.try_each(lambda pair: self._make(*pair), ptok.track(pairs, "Reading values"))
        self._made = {row.id: each for (_, row), each in zip(pairs, made, strict=True)}
        bare = [row for _, row in pairs if not any(e.spans for e in self._made[row.id])]
        if bare and self.tokens:  # text alone may be meant, but so may a misspelt placeholder
            ptok.note(
                f"{self.name}: {len(bare)} of {len(pairs)} rows have no placeholder such as "
                f"{{{self.tokens[0]}}} in their reasoning. The first is {bare[0].where}."
            )

    def examples(
        self, records: Sequence[ptok.Record], rng: np.random.Generator, training: bool
    ) -> Iterator[ptok.Example]:
        pairs = [(record, row) for record in records for row in record.values[KEY].load()]
        taught = set()
        for index in rng.permutation(len(pairs)):
            record, row = pairs[index]
            for example in self._made.get(row.id) or self._make(record, row):
                # A span that several rows share is one atomic example.
                if example.mode != "atomic" or (example.prompt, example.response) not in taught:
                    taught.add((example.prompt, example.response))
                    yield example

    def hand(self, question: ptok.Example, value: ptok.Lazy) -> ptok.Example:
        for span in dict.fromkeys(question.facts):
            question = self.showing(question, span.value, self._kinds[span.token])
        return question


def _column(token: str, label: str) -> str:
    return column(f"{token}:{label}" if label else token)
