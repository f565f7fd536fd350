"""The checks that train a tiny model to write two spans, through `ptok.train`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import combinations
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from PIL import Image

from ptok.cache import Lazy
from ptok.dataset import Dataset
from ptok.encoder import Encoder
from ptok.errors import InputError
from ptok.examples import Example, Span
from ptok.exporting import export
from ptok.job import Job
from ptok.layout import Layout
from ptok.model import Model
from ptok.packing import pack
from ptok.pictures import Picture
from ptok.records import Record, Source
from ptok.registry import Registry, hookimpl, plugins
from ptok.run import Answer, load
from ptok.tasks import CurriculumTask
from ptok.testing.subject import Subject, require, same
from ptok.training import train

_NAME = "_tested"  # of the plugin, the source, the task and the entry in `tokens`
_COLOURS = ("red", "blue")


def _picture(colour: str) -> Picture:
    return Picture.of(Image.new("RGB", (32, 32), colour))


def tiny_model(folder: Path, family: str | None) -> str:
    entries = [plugins().find("backbone", family)] if family else plugins().of_kind("backbone")
    if model := next(filter(None, (entry.load().save_tiny(folder) for entry in entries)), None):
        return model
    names = ", ".join(entry.name for entry in entries)
    raise InputError(f"No backbone here ({names}) has a tiny model. Implement `save_tiny`.")


def _plugin(representation: str, values: Sequence[Any]) -> Any:
    class Cards(Source):
        def records(self) -> list[Record]:
            pairs = zip(_COLOURS, values, strict=True)
            return [Record(c, _picture(c), {_NAME: Lazy.of(value)}) for c, value in pairs]

    class Recall(CurriculumTask):
        representations, needs = (representation,), ()

        def examples(
            self, records: Sequence[Record], rng: np.random.Generator, training: bool
        ) -> Iterator[Example]:
            for each in records:
                response = (Span(self.token, each.values[_NAME]), " Done.")
                yield Example(each.id, "cot", (each.picture, each.id), response)

    @hookimpl
    def ptok_register(registry: Registry) -> None:
        registry.add("source", _NAME, Cards)
        registry.add("task", _NAME, Recall)

    return SimpleNamespace(ptok_register=ptok_register)


class Trial:
    def __init__(self, subject: Subject, chosen: Sequence[int], steps: int, model: str) -> None:
        self._subject, self._wanted = subject, [subject.decoded[index] for index in chosen]
        self._folder = subject.scratch / "run"
        saved = {"saved": subject.saved} if subject.token.tokenizer.learned else {}
        self._config = {
            "model": model,
            "precision": "fp32",
            # Soft targets and `merit` pick among look-alike codes, and have a check of their own.
            "tokens": {_NAME: subject.spec | saved | {"soft_targets": False}},
            "data": {_NAME: {"type": _NAME, "holdout": 0}},
            "tasks": [{"type": _NAME}],
            "train": {"max_steps": steps, "batch_size": 2, "lr": 5e-3, "rows_lr": 5e-2}
            | {"vectors_lr": 1e-2, "devices": 1, "validate_every": 0},
            "eval": {"limit": 0},
        }
        self._replies: list[Answer] = []

    @property
    def can_export(self) -> bool:
        return not self._subject.token.why_no_export

    def gradients(self) -> None:
        job = Job(self._config)
        job.check_trainable()
        examples, encoder = Dataset(job).training()[_NAME], Encoder(job)
        encoder.fit(examples, {})
        model, layout = Model(job.backbone, job.tokens, job.config), Layout(job, encoder)
        trained = {n: p for n, p in model.weights().items() if p.requires_grad}
        generator = torch.Generator().manual_seed(0)
        for parameter in trained.values():  # one that starts at zero would hide those before it
            parameter.data += 0.02 * torch.randn(parameter.shape, generator=generator).to(parameter)
        row = pack([layout.sequence(example) for example in examples], job.backbone.positions)
        (losses := model(row)).sum().backward()
        require(losses.isfinite().all(), "The loss is not finite. Check the spans, and the loss.")
        require(
            torch.allclose(losses, model(row)),
            "The same spans gave another loss. All chance in `draft` must come from its `seed`.",
        )
        for name, parameter in trained.items():
            require(
                parameter.grad is not None and parameter.grad.any(),
                f"No gradient reaches {name}, so it would never train. Use it in `show`, `draft` "
                "or the loss, with no `detach` or `no_grad` on the way, or else freeze it.",
            )

    def _ask(self, folder: Path) -> list[Answer]:
        run = load(folder)
        return [run.ask(_picture(colour), colour, temperature=0.01) for colour in _COLOURS]

    def overfitting(self) -> None:
        subject, distance = self._subject, self._subject.representation.distance
        train(self._config, out=self._folder)
        self._replies, apart = self._ask(self._folder), distance(*self._wanted)
        fix = (
            "`sample` must give what the loss of `draft` teaches, in the units of `encode`, from "
            "parameters and buffers alone"
            if subject.token.continuous
            else "`features` must tell codes apart, in rows about 1 long"
        )
        fix += ". A long span may need more `steps`, or smaller options."
        for reply, wanted in zip(self._replies, self._wanted, strict=True):
            values = [thought.value for thought in reply.thoughts if thought.value is not None]
            if not values and subject.token.can_vanish and not reply.cut:
                values = subject.token.decoder.decode([[]])
            require(values, f"The model wrote no whole span, but {reply.text[:200]!r}. {fix}")
            require(
                (off := distance(values[0], wanted)) <= subject.tolerance * apart,
                f"The model wrote a value {off:.3g} from the one that it was taught, where the "
                f"two that it was taught are {apart:.3g} apart. {fix}",
            )
        for first, again in zip(self._replies, self._ask(self._folder), strict=True):
            require(
                same(
                    *([thought.codes for thought in each.thoughts[:1]] for each in (first, again))
                ),
                "The same question got another span. `sample` must take all chance from `seeds`.",
            )

    def export(self) -> None:
        export(self._folder, out := self._subject.scratch / "export")
        for theirs, ours in zip(self._ask(out), self._replies, strict=True):
            require(
                theirs.text == ours.text,
                f"The export writes {theirs.text[:200]!r}, and the run {ours.text[:200]!r}. If the "
                "type cannot work in the model's own library, say so in `why_no_export`.",
            )


@contextmanager
def trial(subject: Subject, steps: int, family: str | None) -> Iterator[Trial]:
    """On the two values that are the furthest apart."""
    decoded, distance = subject.decoded, subject.representation.distance
    pairs = combinations(range(len(decoded)), 2)
    chosen = max(pairs, key=lambda pair: distance(decoded[pair[0]], decoded[pair[1]]))
    values = [subject.values[index] for index in chosen]
    plugins().register(_plugin(subject.token.representation, values), _NAME)
    try:
        yield Trial(subject, chosen, steps, tiny_model(subject.scratch / "model", family))
    finally:
        plugins().unregister(_NAME)
