"""`ptok eval`: generate, score and report, on held-out data or a benchmark."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from ptok.answers import is_right
from ptok.console import track
from ptok.dataset import Dataset
from ptok.decoding import Reply
from ptok.errors import InputError, suggest, try_each
from ptok.examples import INSTRUCTIONS, Benchmark, Example
from ptok.files import unused_path, write_json, write_text
from ptok.job import Job
from ptok.options import create
from ptok.registry import plugins
from ptok.report import write_report
from ptok.run import Run, load
from ptok.scores import Prediction, score, thought_quality

K = TypeVar("K")


@dataclass(frozen=True)
class Questions:
    task: str
    examples: list[Example]
    judge: Callable[[Example, str], bool | None]


def held_out(job: Job, dataset: Dataset, limit: int) -> list[Questions]:
    return [Questions(task.name, dataset.questions(task, limit), task.score) for task in job.tasks]


def _benchmark(job: Job, name: str | Path, limit: int | None) -> Questions:
    entries, path = plugins().of_kind("benchmark"), Path(name) if Path(name).exists() else None
    names = [e.name for e in entries if (e.load().accepts(path) if path else e.name == str(name))]
    if not names:
        known = [entry.name for entry in entries]
        if path:
            raise InputError(f"{path} is not laid out as a known benchmark ({', '.join(known)}).")
        raise InputError(f"'{name}' is neither a path nor a benchmark. {suggest(name, known)}")
    benchmark: Benchmark = create("benchmark", {"type": names[0]})
    # Ask as the run was taught to be asked.
    task = next((task for task in job.tasks if task.entry.name == benchmark.task), None)
    modes = [m for m in ("cot", "direct") if task and m in task.modes] or ["cot", "direct"]
    instructions = task.instructions if task else INSTRUCTIONS
    questions = benchmark.questions(path, limit)
    if not questions:
        raise InputError(f"{name} holds no questions.")
    examples = [question.asked(mode, instructions) for question in questions for mode in modes]
    return Questions(names[0], examples, lambda e, text: is_right(text, e.answer or "", e.choices))


def _values(run: Run, example: Example, reply: Reply) -> list[Any]:
    """Pair the reply's spans with the true ones, type by type and in order."""
    written, values = list(reply.spans), []
    for truth in example.spans:
        token = run.job.tokens[truth.token]
        if span := next((span for span in written if span.token == truth.token), None):
            written.remove(span)
            values.append(run.decode(span))
        elif token.grammar.least == 0 and not token.grammar.markers and not reply.cut:
            values.append(token.decoder.decode([[]])[0])  # an empty span has no tokens
        else:
            values.append(None)
    return values


def _predict(run: Run, questions: Questions, arm: str) -> list[Prediction]:
    examples = [e for e in questions.examples if arm == "model" or e.answer is not None]
    if not examples:
        return []
    # Questions on one picture go in one batch, and share its prefill.
    examples.sort(key=lambda e: (e.answer is None, [picture.key for picture in e.pictures]))
    requests = try_each(run.request, examples)
    run.model.features.prepare(picture for example in examples for picture in example.pictures)
    predictions = []
    with run.model.untrained() if arm == "untrained" else nullcontext():
        replies = run.engine.generate(requests, run.job.config.eval.batch_size)
        bar = track(replies, f"Answering {questions.task} ({arm})", len(examples), smoothing=0)
        for example, reply in zip(examples, bar, strict=True):
            right = None if example.answer is None else questions.judge(example, reply.words)
            values = _values(run, example, reply) if arm == "model" else []
            predictions.append(Prediction(questions.task, arm, example, reply, right, values))
    return predictions


def _grouped(items: Iterable[Prediction], key: Callable[[Prediction], K]) -> list[tuple[K, list]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return sorted(groups.items())


def _summarise(run: Run, predictions: Sequence[Prediction]) -> dict[str, Any]:
    scores, thoughts = [], []
    overall: dict[str, list[Prediction]] = {}
    for (task, arm, mode), group in _grouped(
        predictions, lambda p: (p.task, p.arm, p.example.mode)
    ):
        names = {"task": task, "mode": mode, "arm": arm}
        if asked := [p for p in group if p.example.answer is not None]:
            splits = _grouped(asked, lambda p: p.example.split)
            by_split = {name: score(part) for name, part in splits if name}
            scores.append(names | score(asked) | ({"splits": by_split} if by_split else {}))
            overall.setdefault(task, asked)  # the first arm and mode: the model's chain of thought
        if arm == "model":
            for token, representation in run.job.representations.items():
                if quality := thought_quality(group, token, representation):
                    thoughts.append(names | quality)
    main = [prediction for asked in overall.values() for prediction in asked]
    return (score(main) if main else {"accuracy": None, "n": 0}) | {
        "scores": scores,
        "thoughts": thoughts,
    }


def measure(run: Run, questions: Sequence[Questions], out: Path | None) -> dict[str, Any]:
    """Answer and score. Predictions, the report and the results are written into `out`."""
    arms = ["model"] * bool(run.folder) + ["untrained"] * run.job.config.eval.untrained
    predictions = [p for group in questions for arm in arms for p in _predict(run, group, arm)]
    results = _summarise(run, predictions)
    if out is None:
        return results
    rows = (
        {
            **{"task": p.task, "mode": p.example.mode, "arm": p.arm, "id": p.example.id},
            **{"question": p.example.question, "output": run.spell(p.reply)},
            **{"answer": p.example.answer, "choices": p.example.choices},
            **{"right": p.right, "cut": p.reply.cut},
        }
        for p in predictions
    )
    write_text(out / "predictions.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
    write_report(out / "report.html", run, results, predictions)
    write_json(out / "results.json", results)
    return results | {"report": str(out / "report.html")}


def evaluate(
    run: Run | str | Path,
    benchmark: str | Path | None = None,
    *,
    limit: int | None = None,
    out: str | Path | None = None,
) -> dict[str, Any]:
    """Score a run beside its untrained model, or a base model alone.

    `benchmark` is a name or a path; without one, the run's held-out data is used. `limit` counts
    questions in all. Files go into `out`, by default a new folder under the run's `evals`.
    """
    if limit is not None and limit < 1:
        raise InputError("The limit must be 1 or more.")
    if out is not None and (Path(out).is_file() or any(Path(out).glob("*"))):
        raise InputError(f"{out} is in use. Choose another --out.")
    run = run if isinstance(run, Run) else load(run)
    job = run.job
    if benchmark is not None:
        questions = [_benchmark(job, benchmark, limit)]
    elif run.folder is None:
        raise InputError(f"{job.config.model} has no held-out data. Name a benchmark.")
    else:
        dataset, count = Dataset(job, held_out_only=True), len(job.tasks)
        each = [
            (limit + i) // count if limit else job.config.eval.limit or 200 for i in range(count)
        ]
        questions = [
            Questions(task.name, dataset.questions(task, share), task.score)
            for task, share in zip(job.tasks, each, strict=True)
        ]
        if not any(group.examples for group in questions):
            raise InputError(f"{run.folder.path} held out no data. Name a benchmark.")
    if out is None and run.folder:
        name = questions[0].task if benchmark else "held-out"
        out = unused_path(run.folder.path / "evals", name)
    return measure(run, questions, None if out is None else Path(out))
