"""Validation during training: the loss on held-out examples, and a few decoded samples."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from ptok import ranks
from ptok.examples import Example
from ptok.files import remove
from ptok.packing import deal, pack_rows
from ptok.run import Run
from ptok.scores import grouped

QUESTIONS = 32  # for each task
_SAMPLES = 2  # for each task


class Validation:
    def __init__(self, run: Run, questions: Sequence[Sequence[Example]]) -> None:
        """`questions` has each task's examples."""
        self._run, self._examples = run, [example for group in questions for example in group]
        self._shown: list[Example] = []
        for group in filter(None, questions):
            modes = dict(grouped(group, lambda example: example.mode))
            self._shown += modes.get("cot", group)[:_SAMPLES]

    def __call__(self, step: int) -> dict[str, Any]:
        run, model = self._run, self._run.model
        run.prepare(self._examples)
        sequences = [each for example in self._examples for each in run.layout.sequences(example)]
        own, counts = deal(sequences, ranks.size())[ranks.rank()], model.counts(sequences)
        total = torch.zeros(len(counts))
        with model.apart():
            for row in pack_rows(own, model.backbone.positions, run.job.config.train.row_tokens):
                total += model.forward(row).cpu()
        replies = run.generate(self._shown, [run.request(example) for example in self._shown])

        def describe() -> list[dict[str, Any]]:
            assert run.folder
            samples = []
            folder = run.folder.path / "samples" / f"step-{step:06d}"
            remove(folder)  # from before a resume
            for example, reply in zip(self._shown, replies, strict=True):
                answer = run.answer(example, reply)
                paths = [
                    path.relative_to(run.folder.path).as_posix() for path in answer.save(folder)
                ]
                asked = {"question": example.question, "answer": example.answer}
                samples.append(asked | {"output": answer.text, "pictures": paths})
            return samples

        return model.named(ranks.summed(total) / counts.clamp(min=1)) | {
            "samples": ranks.on_main(describe)
        }
