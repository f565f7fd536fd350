"""The questions that an evaluation asks: held-out ones, or a benchmark's."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ptok.benchmarks import Benchmark
from ptok.dataset import Dataset
from ptok.errors import InputError
from ptok.examples import Example, Span
from ptok.job import Job
from ptok.labels import label
from ptok.options import create
from ptok.records import Specialist
from ptok.tasks import CurriculumTask


@dataclass(frozen=True)
class Questions:
    name: str
    examples: list[Example]
    task: CurriculumTask  # the run's own where it has one, which knows the token type


def held_out(
    job: Job, dataset: Dataset, limits: Sequence[int], tool: bool = False
) -> list[Questions]:
    """`limits` has the number of questions for each task."""
    return [
        Questions(task.name, dataset.questions(task, limit, tool), task)
        for task, limit in zip(job.tasks, limits, strict=True)
    ]


def _labelled(
    task: CurriculumTask, questions: list[Example], specialists: Sequence[Specialist]
) -> list[Example]:
    records = [task.record_for(question) for question in questions]
    for specialist in specialists:
        label(specialist, records)
    values = map(task.value_for, questions, records)
    return [
        replace(question, response=(Span("", value),) if value else ())
        for question, value in zip(questions, values, strict=True)
    ]


def _asked(task: CurriculumTask, question: Example, mode: str) -> Example:
    if mode == "tool" and not question.spans:  # the tool has nothing to say about this one
        return replace(task.ask(question, "direct"), mode=mode)
    if mode == "tool":
        question = task.hand(question, question.spans[0].value)
    truths = question.spans if mode in ("cot", "atomic") and task.token else ()
    if mode == "atomic":
        question = replace(question, prompt=task.atomic_prompt(question) or (), answer=None)
    response = tuple(replace(span, token=task.token) for span in truths)
    return task.ask(replace(question, response=response), mode)


def from_benchmark(
    job: Job,
    benchmark: Benchmark,
    limit: int | None = None,
    specialists: Sequence[Specialist] = (),
    tool: bool = False,
) -> list[Questions]:
    """`specialists` label the pictures, which gives the questions true spans."""
    groups = []
    for subset, questions in benchmark.questions(limit).items():
        name = benchmark.entry.name + f"-{subset}" * (len(benchmark.tasks) > 1)
        # Ask as the run was taught to be asked.
        kind = benchmark.tasks[subset]
        own = next((task for task in job.tasks if task.entry.name == kind), None)
        task: CurriculumTask = create("task", {"type": kind})
        own = own or next((each for each in job.tasks if each.asks_like(task)), None)
        given, task = task.representations, own or task
        if task.token and job.tokens[task.token].representation not in given:
            questions = [replace(each, response=()) for each in questions]  # of another kind
        modes = [
            m
            for m in ("cot", "direct", "tool")
            if m in task.scored_modes or (m, tool) == ("tool", True)
        ]
        teachers = [each for each in specialists if each.gives in task.needs]
        if "tool" in modes and not teachers and not any(q.spans for q in questions):
            usual = job.specialists[job.data_of(own)] if own else []
            teachers = [each for each in usual if each.gives in task.needs and each.has_weights]
            if not teachers:
                raise InputError(
                    f"{name} has no {task.needs[0]} to hand to the model. Name a --specialist."
                )
        if teachers:
            questions = _labelled(task, questions, teachers)
        examples = [_asked(task, q, mode) for q in questions for mode in modes or ("cot", "direct")]
        if "atomic" in task.modes and "cot" not in task.modes:  # its spans show in no other mode
            able = (q for q in questions if q.spans and task.atomic_prompt(q))
            examples += [_asked(task, question, "atomic") for question in able]
        groups += [Questions(name, examples, task)] if examples else []
    if not groups:
        raise InputError(f"{benchmark.path} holds no questions of {', '.join(benchmark.subsets)}.")
    return groups
