"""`ptok eval`: generate, score and report, on held-out data or a benchmark."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ptok.ablation import ABLATIONS, replace_spans
from ptok.console import track
from ptok.dataset import Dataset
from ptok.decoding import Reply
from ptok.errors import InputError, suggest, try_each
from ptok.examples import INSTRUCTIONS, Benchmark, Example
from ptok.files import require_empty, unused_path, write_json, write_text
from ptok.job import Job
from ptok.options import create
from ptok.predictions import Prediction, span_agreement, thought_quality
from ptok.registry import plugins
from ptok.report import write_report
from ptok.run import Run, load
from ptok.scores import grouped, score, score_by_split


@dataclass(frozen=True)
class Questions:
    task: str
    examples: list[Example]
    judge: Callable[[Example, str], bool | None]
    token: str | None  # the type that the model was taught to think in for these


def held_out(job: Job, dataset: Dataset, limits: Sequence[int]) -> list[Questions]:
    """`limits` has the number of questions for each task."""
    return [
        Questions(task.name, dataset.questions(task, limit), task.score, task.token)
        for task, limit in zip(job.tasks, limits, strict=True)
    ]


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
    return Questions(names[0], examples, Example.is_right, task.token if task else None)


def _values(run: Run, example: Example, reply: Reply) -> list[Any]:
    """Pair the reply's spans with the true ones, type by type and in order."""
    written, values = list(reply.spans), []
    for truth in example.spans:
        token = run.job.tokens[truth.token]
        if span := next((span for span in written if span.token == truth.token), None):
            written.remove(span)
            values.append(run.decode(span))
        elif token.grammar.can_vanish and not reply.cut:
            values.append(token.decoder.decode([[]])[0])  # an empty span has no tokens
        else:
            values.append(None)
    return values


def _predict(
    run: Run, questions: Questions, arm: str, own: Sequence[Prediction] = ()
) -> list[Prediction]:
    """An ablation starts from `own`, the model's own predictions."""
    if arm in ABLATIONS:
        starts = replace_spans(run, questions.token, own, arm)
    else:
        starts = [(e, []) for e in questions.examples if arm == "model" or e.answer is not None]
    if not starts:
        return []
    # Questions on one picture go in one batch, and share its prefill.
    starts.sort(key=lambda s: (s[0].answer is None, [picture.key for picture in s[0].pictures]))
    requests = try_each(lambda s: run.request(s[0], start=s[1], spans=arm == "model"), starts)
    run.model.features.prepare(picture for example, _ in starts for picture in example.pictures)
    predictions = []
    with run.model.untrained() if arm == "untrained" else nullcontext():
        replies = run.engine.generate(requests, run.job.config.eval.batch_size)
        bar = track(replies, f"Answering {questions.task} ({arm})", len(starts), smoothing=0)
        for (example, start), rest in zip(starts, bar, strict=True):
            reply = run.engine.reply(start + rest.ids, finished=not rest.cut) if start else rest
            right = None if example.answer is None else questions.judge(example, reply.words)
            values = _values(run, example, reply) if arm == "model" else []
            predictions.append(Prediction(questions.task, arm, example, reply, right, values))
    return predictions


def _summarise(run: Run, predictions: Sequence[Prediction]) -> dict[str, Any]:
    scores, thoughts = [], []
    overall: dict[str, list[Prediction]] = {}
    groups = grouped(predictions, lambda p: (p.task, p.arm, p.example.mode))
    for (task, arm, mode), group in groups:
        names = {"task": task, "mode": mode, "arm": arm}
        if asked := [p for p in group if p.example.answer is not None]:
            scores.append(names | score_by_split([p.outcome for p in asked]))
            overall.setdefault(task, asked)  # the first arm and mode: the model's chain of thought
        if arm == "model":
            for token, representation in run.job.representations.items():
                if quality := thought_quality(group, token, representation):
                    owner = next(each for each in run.job.tasks if each.name == task)
                    if token == owner.token:
                        quality["metrics"] |= span_agreement(group, owner)
                    thoughts.append(names | quality)
    main = [p.outcome for asked in overall.values() for p in asked]
    return (score(main) if main else {"accuracy": None, "n": 0}) | {
        "scores": scores,
        "thoughts": thoughts,
    }


def measure(
    run: Run, questions: Sequence[Questions], out: Path | None, ablations: Sequence[str] = ()
) -> dict[str, Any]:
    """Answer and score. Predictions, the report and the results are written into `out`."""
    arms = [*ablations, *["untrained"] * (run.job.config.eval.untrained or not run.folder)]
    predictions = []
    for group in questions:
        own = _predict(run, group, "model") if run.folder else []
        predictions += [*own, *(p for arm in arms for p in _predict(run, group, arm, own))]
    results = _summarise(run, predictions)
    if out is None:
        return results
    rows = (
        {
            **{"task": p.task, "mode": p.example.mode, "arm": p.arm, "id": p.example.id},
            **{"question": p.example.question, "output": run.spell(p.reply)},
            **{"answer": p.example.answer, "choices": p.example.choices},
            **{"right": p.right, "cut": p.reply.cut, "split": p.example.split},
        }
        for p in predictions
    )
    write_text(out / "predictions.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
    write_report(out / "report.html", run, results, predictions)
    write_json(out / "results.json", results)
    return results | {"report": str(out / "report.html")}


def _ablations(run: Run, wanted: str | Sequence[str], has_truth: bool) -> list[str]:
    wanted = [wanted] if isinstance(wanted, str) else list(wanted)
    for arm in wanted:
        if arm not in (*ABLATIONS, "all"):
            raise InputError(f"Unknown ablation '{arm}'. {suggest(arm, [*ABLATIONS, 'all'])}")
    if wanted and not run.folder:
        raise InputError("A base model writes no spans, so there is nothing to ablate.")
    if "oracle" in wanted and not has_truth:
        raise InputError("The oracle needs true spans, which only held-out data has.")
    possible = [arm for arm in ABLATIONS if has_truth or arm != "oracle"]
    return [arm for arm in possible if arm in wanted or "all" in wanted]


def evaluate(
    run: Run | str | Path,
    benchmark: str | Path | None = None,
    *,
    limit: int | None = None,
    ablate: str | Sequence[str] = (),
    out: str | Path | None = None,
) -> dict[str, Any]:
    """Score a run beside its untrained model, or a base model alone.

    `benchmark` is a name or a path; without one, the run's held-out data is used. `limit` counts
    questions in all. Files go into `out`, by default a new folder under the run's `evals`.
    `ablate` adds arms in which the spans are replaced: none, random, swapped, oracle, or all.
    """
    if limit is not None and limit < 1:
        raise InputError("The limit must be 1 or more.")
    if out is not None:
        require_empty(Path(out))
    run = run if isinstance(run, Run) else load(run)
    job, ablations = run.job, _ablations(run, ablate, has_truth=benchmark is None)
    if benchmark is not None:
        questions = [_benchmark(job, benchmark, limit)]
    elif run.folder is None:
        raise InputError(f"{job.config.model} has no held-out data. Name a benchmark.")
    else:
        dataset, count = Dataset(job, held_out_only=True), len(job.tasks)
        each = [
            (limit + i) // count if limit else job.config.eval.limit or 200 for i in range(count)
        ]
        questions = held_out(job, dataset, each)
        if not any(group.examples for group in questions):
            raise InputError(f"{run.folder.path} held out no data. Name a benchmark.")
    if out is None and run.folder:
        name = questions[0].task if benchmark else "held-out"
        out = unused_path(run.folder.path / "evals", name)
    return measure(run, questions, None if out is None else Path(out), ablations)
