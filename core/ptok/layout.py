"""From examples to sequences of blocks, for training and for decoding alike."""

from __future__ import annotations

import random
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from ptok import bottleneck, ranks
from ptok.backbone import FILLED, Block, Turn, Vectors, length
from ptok.cache import Lazy, digest, seed_from
from ptok.console import track
from ptok.continuous import Condition
from ptok.encoder import Encoder
from ptok.errors import InputError, try_each
from ptok.examples import Example, Span
from ptok.job import Job
from ptok.pictures import Picture
from ptok.vocabulary import Vocabulary

_Parts = Sequence[str | Block]


class Layout:
    def __init__(self, job: Job, encoder: Encoder) -> None:
        self._job, self._encoder = job, encoder
        self._vocabulary = Vocabulary(job.tokens, job.backbone)

    @cached_property
    def stop(self) -> Block:
        return self._job.backbone.layout([""], ())[-1]

    def _block(self, span: Span, rng: random.Random | None) -> Block:
        ids = self._vocabulary.write(span.token, self._encoder.codes(span))
        block = Block(ids, learn=True, span=span.token)
        others = self._encoder.values.get(span.token)
        if rng and others and rng.random() < self._job.tokens[span.token].options.decoys:
            # Fed another example's codes, the model can get these right only from the picture.
            decoy = self._block(Span(span.token, rng.choice(others)), None).ids
            if len(decoy) == len(ids):
                return replace(block, ids=decoy, labels=ids)
        return block

    def draft(self, name: str, vectors: Lazy, seed: int) -> Block:
        ids = (FILLED,) * self._vocabulary.continuous[name].length
        return Block(ids, full=True, hidden=True, vectors=Vectors(name, vectors, seed))

    def shown(
        self, name: str, vectors: Lazy | None, value: Lazy | None, rng: random.Random | None = None
    ) -> list[Block]:
        """A continuous span as later tokens see it. What is dropped leaves an empty block."""
        token, gap = self._vocabulary.continuous[name], Block((), full=True)
        blocks, dropout = [gap], token.dropout
        if vectors and not (rng and rng.random() < dropout.span):
            blocks = [Block((FILLED,) * token.length, full=True, vectors=Vectors(name, vectors))]
        if draw := token.picture:
            blocks.append(gap)
            if value and not (rng and rng.random() < dropout.picture):
                key, size = digest("shown", token.entry.name, value.key), token.decoder.canvas
                picture = Picture(digest(key, size), size, lambda: draw(value.load()))
                blocks[-1] = Block((), picture=picture, full=True)  # the backbone knows its length
        return blocks

    def _parts(
        self, parts: Sequence[Any], rng: random.Random | None = None, apart: list | None = None
    ) -> tuple[Any, ...]:
        """With `apart`, drafts are made too. Those under another condition go into that list."""
        made: list[Any] = []
        for part in parts:
            if not isinstance(part, Span):
                made.append(part)
            elif (token := self._vocabulary.continuous.get(part.token)) is None:
                # Decoys are for a span that is the whole response: nothing is read from it.
                made.append(self._block(part, rng if len(parts) == 1 else None))
            else:
                cued = made and isinstance(made[-1], str) and made[-1].endswith(token.cue)
                made += [*[token.cue] * (not cued), self.stop]
                vectors = self._encoder.vectors(part)
                if apart is not None:
                    seed = rng.getrandbits(60) if rng else seed_from(part.value.key)
                    draft = self.draft(part.token, vectors, seed)
                    draw, dropout = rng.random() if rng else 1, token.dropout
                    if draw < dropout.text + dropout.pictures:
                        apart.append((draft, "no text" if draw < dropout.text else "no pictures"))
                    else:
                        made.append(draft)
                made += self.shown(part.token, vectors, part.value, rng)
        return tuple(made)

    def blocks(
        self, example: Example, response: _Parts | None, condition: Condition = "all"
    ) -> list[Block]:
        """The example's prompt, and then this response."""

        def kept(parts: Sequence[Any]) -> list[Any]:
            return [p for p in parts if condition != "no pictures" or not isinstance(p, Picture)]

        history = [Turn[Block](t.role, self._parts(kept(t.parts) or [""])) for t in example.history]
        prompt = kept(example.prompt)
        if condition == "no text":
            prompt = [part for part in prompt if not isinstance(part, str)]
        layout = partial(self._job.backbone.in_mode(example.mode).layout, prompt or [""])
        blocks = layout(response, history)
        if condition != "no pictures" and (inputs := self._inputs(example)):
            at = max(i for i, block in enumerate(layout(None, history)) if block.picture) + 1
            blocks[at:at] = inputs
        return blocks

    def _inputs(self, example: Example) -> list[Block]:
        """The pictures again, in the tokens of each type that shows them."""
        blocks = []
        for span in self._encoder.inputs(example):
            if span.token in self._vocabulary.continuous:
                blocks.append(self.shown(span.token, self._encoder.vectors(span), None)[0])
            else:
                blocks.append(Block(self._block(span, None).ids))
        return blocks

    def drafting(
        self, example: Example, said: _Parts, draft: Block, condition: Condition
    ) -> list[Block]:
        """A draft after its context, in which `said` is the response so far."""
        blocks = self.blocks(example, [*(said if condition == "all" else ()), draft], condition)
        return blocks[: max(i for i, block in enumerate(blocks) if block.hidden) + 1]

    def prompt(self, example: Example) -> list[Block]:
        """All that comes before the response."""
        return self.blocks(example, None)

    def context(self, example: Example) -> list[Block]:
        """What is left of the prompt past the bottleneck."""
        blind = self._job.config.reasoning.bottleneck == "image"
        return self.blocks(example, None, "no pictures" if blind else "all")

    def sequence(self, example: Example) -> list[Block]:
        """With nothing dropped."""
        return self.blocks(example, self._parts(example.response, None, []))

    def sequences(self, example: Example, rng: random.Random | None = None) -> list[list[Block]]:
        """What is trained on: the sequence or its branches under the bottleneck, and the drafts
        that go without a condition. `rng` draws those, the drafts' seeds and the decoys."""
        apart: list[tuple[Block, Condition]] = []
        blocks = self.blocks(example, self._parts(example.response, rng, apart))
        if self._job.config.reasoning.bottleneck != "none":
            asked = len(self.prompt(example))
            return bottleneck.branches(blocks, asked, self.context(example), self._vocabulary)
        branches = (self.drafting(example, (), *each) for each in apart)
        return [blocks, *([replace(block, learn=False) for block in each] for each in branches)]

    def pictures(self, example: Example) -> Iterator[Picture]:
        """All that the vision tower is given for this example."""
        spans = [span for span in example.spans if span.token in self._vocabulary.continuous]
        backbone = self._job.backbone.in_mode(example.mode)
        blocks = backbone.layout(example.pictures or [""], self._parts(spans))
        return (block.picture for block in blocks if block.picture)

    def lengths(self, task: str, examples: Sequence[Example]) -> list[tuple[int, int]]:
        """The tokens of each example and of its response's text. One that is too long is named."""
        context = self._job.backbone.context
        most = min(self._job.config.train.max_length or context, context)
        limit = "the model's context" if most == context else "train.max_length"

        def labels(blocks: Sequence[Block]) -> int:
            return length([block for block in blocks if block.learn])

        def measure(example: Example) -> tuple[int, int]:
            where = f"The {example.mode} example '{example.id}' of the task '{task}'"
            try:
                blocks = self.sequence(example)
            except InputError as error:
                raise InputError(f"{where}: {error}") from None
            if length(blocks) > most:
                raise InputError(f"{where} has {length(blocks)} tokens; {limit} is {most}.")
            for name, token in self._vocabulary.continuous.items():
                if (count := sum(s.token == name for s in example.spans)) > token.options.rounds:
                    raise InputError(f"{where} has {count} spans. Raise tokens.{name}.rounds.")
            answered = any(turn.role == "assistant" for turn in example.history)
            return length(blocks), labels(blocks) - labels(self.prompt(example) if answered else ())

        def run(own: Sequence[Example]) -> list[tuple[int, int]]:
            return try_each(measure, track(own, f"Measuring {task}"))

        return ranks.in_shares(run, examples)
