"""What all imagination tasks share: IPT's prompts, its modes (Table 8), and curation.

The two system prompts are quoted from "Imaginative Perception Tokens Enhance Spatial Reasoning in
Multimodal Language Models", section 7.1 of its supplement. Its checkpoints need their exact words.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Literal

import numpy as np

import ptok
from ptok_scenes import curating
from ptok_scenes.question import Question

THINKING = (
    "Let's think step by step to answer the question. For text-based thinking, enclose the process "
    "within <think> </think>. For visual thinking, enclose the content within <image_start> "
    "</image_end>. Finally conclude with the final answer wrapped in <answer></answer> tags."
)
ANSWER_ONLY = (
    "Answer the question directly. Wrap your answer in <answer></answer> tags. Do not think or "
    "generate any images."
)


class ImaginationOptions(ptok.TaskOptions):
    # a row of IPT's Table 8
    training: Literal["label-only", "text-cot", "imagination", "mixed"] = "mixed"
    thinking_prompt: str = THINKING  # the system prompt of the mode `cot`
    answer_prompt: str = ANSWER_ONLY  # and of `direct`
    writer: dict[str, Any] | None = None  # a language model for the text chains of thought
    judge: dict[str, Any] | None = None  # and one that filters the questions


class ImaginationTask(ptok.CurriculumTask):
    """`cot` is asked with the thinking prompt, and `direct` with the answer-only one."""

    options: ImaginationOptions
    representations: ClassVar[tuple[str, ...]] = ("image", "grayscale", "depth")
    difficulties: ClassVar = {"cot": 1, "direct": 1}
    representation = "image"  # the bound token type's

    @abstractmethod
    def questions(self, records: Sequence[ptok.Record], rng: np.random.Generator) -> list[Question]:
        """Any first part should be a fair sample."""

    @property
    def modes(self) -> list[str]:
        return self.options.modes or ["cot", *["direct"] * (self.options.training == "mixed")]

    @property
    def scored_modes(self) -> list[str]:
        return list(self.difficulties)

    @property
    def _imagines(self) -> bool:
        return self.options.training in ("imagination", "mixed") and "cot" in self.modes

    def bind(self, tokens: Mapping[str, ptok.PerceptionToken]) -> None:
        self._models = {
            name: ptok.create("language-model", spec, name)
            for name in ("writer", "judge")
            if (spec := getattr(self.options, name))
        }
        if self._imagines:
            super().bind(tokens)
            self.representation = tokens[self.token].representation

    def ask(self, question: ptok.Example, mode: str) -> ptok.Example:
        prompt = self.options.thinking_prompt if mode == "cot" else self.options.answer_prompt
        asked = question.asked(mode, self.options.instructions)
        return replace(asked, history=(ptok.Turn("system", (prompt,)),) if prompt else ())

    def asks_like(self, other: ptok.CurriculumTask) -> bool:
        return isinstance(other, ImaginationTask)

    def _thinking(self, question: Question) -> tuple[str | ptok.Span, ...]:
        if self._imagines and question.target:
            span = ptok.Span(self.token, question.target(self.representation))
            return f"<think>{question.lead}</think><image_start>", span, "<image_end>"
        return (f"<think>{question.reasoning}</think>",) * (self.options.training == "text-cot")

    def _lacking(self, question: Question) -> str | None:
        training = self.options.training
        if training in ("label-only", "text-cot") and question.answer is None:
            return "answer"
        if training == "text-cot" and not (question.reasoning or self.estimated):
            return "reasoning"
        return "target image" if training == "imagination" and not question.target else None

    def examples(
        self, records: Sequence[ptok.Record], rng: np.random.Generator, training: bool
    ) -> Iterator[ptok.Example]:
        questions = self.questions(records, rng)
        models, self.estimated = {} if self.dry else self._models, self.dry and bool(self._models)
        if "judge" in models:
            questions = curating.filtered(models["judge"], questions)
        if training and self.options.training == "text-cot" and "writer" in models:
            questions = curating.written(models["writer"], questions)
        for question in questions:
            if training and (lacking := self._lacking(question)):
                raise ptok.InputError(
                    f"{question.id} has no {lacking}, which `{self.options.training}` needs."
                )
            end = () if question.answer is None else (f"<answer>{question.answer}</answer>",)
            for mode, response in (("cot", (*self._thinking(question), *end)), ("direct", end)):
                # A mixed set's answer-only rows must not teach going without a view.
                if response and not (
                    training and mode == "cot" and self._imagines and not question.target
                ):
                    truth = question.answer, question.choices, question.split, question.facts
                    yield ptok.Example(question.id, mode, question.prompt, response, *truth)


class GivenQuestions(ImaginationTask):
    """`imagination`: questions that a source gives whole, as lists of `Question`'s fields."""

    representations = ("image", "grayscale")
    needs = ("questions",)

    def questions(self, records: Sequence[ptok.Record], rng: np.random.Generator) -> list[Question]:
        made = [
            Question.given(row) for record in records for row in record.values["questions"].load()
        ]
        return [made[index] for index in rng.permutation(len(made))]
