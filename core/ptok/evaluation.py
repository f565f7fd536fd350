"""`ptok eval`: generate, score and report, on held-out data or a benchmark."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ptok import overlap, ranks
from ptok.ablation import ABLATIONS, replace_spans
from ptok.benchmarks import open_benchmark
from ptok.cache import seed_from
from ptok.config_file import read_section
from ptok.dataset import Dataset
from ptok.errors import InputError, explained, suggest, try_each
from ptok.files import require_empty, unused_path, write_json, write_text
from ptok.options import create
from ptok.predictions import Prediction, summarise
from ptok.questions import Questions, from_benchmark, held_out
from ptok.report import write_report
from ptok.run import Run, load


def _predict(
    run: Run, questions: Questions, arm: str, own: Sequence[Prediction] = (), **options: Any
) -> list[Prediction]:
    """An ablation starts from `own`, the model's own predictions."""
    if arm in ABLATIONS:
        pairs = replace_spans(run, questions.task.tokens, own, arm)
    else:
        thinks = arm == "model"
        asked = [e for e in questions.examples if e.answer is not None or (thinks and e.spans)]
        options = {"spans": thinks, "temperature": run.job.config.eval.temperature, **options}
        pairs = try_each(lambda e: (e, run.request(e, seed=seed_from(e.id), **options)), asked)
    # Questions on one picture go in one batch, and share its prefill.
    pairs.sort(key=lambda pair: (pair[0].answer is None, [p.key for p in pair[0].pictures]))
    examples = [example for example, _ in pairs]
    run.prepare(replace(example, response=()) for example in examples)
    title = f"Answering {questions.name} ({arm})"
    replies = run.generate(examples, [request for _, request in pairs], title)
    return [
        Prediction(
            questions.name,
            arm,
            e,
            r,
            None if e.answer is None else questions.task.score(e, r.words),
        )
        for e, r in zip(examples, replies, strict=True)
    ]


def _row(run: Run, prediction: Prediction) -> str:
    example, reply = prediction.example, prediction.reply
    names = {"task": prediction.task, "mode": example.mode, "arm": prediction.arm, "id": example.id}
    text = {"question": example.question, "output": run.spell(reply), "words": reply.words}
    truth = {"answer": example.answer, "choices": example.choices, "lettered": example.lettered}
    outcome = {"right": prediction.right, "cut": reply.cut, "split": example.split}
    return json.dumps(names | text | truth | outcome) + "\n"


def measure(
    run: Run,
    questions: Sequence[Questions],
    out: Path | None,
    ablations: Sequence[str] = (),
    facts: Mapping[str, Any] | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Answer and score. Predictions, the report and the results are written into `out`.
    `options` are the model's requests'."""
    predictions = []
    thinks = bool(run.folder or run.job.tokens)  # an export, or a model with spans of its own
    for group in questions if thinks else ():
        own = _predict(run, group, "model", **options)
        predictions += [*own, *(p for arm in ablations for p in _predict(run, group, arm, own))]
    with_base = run.job.config.eval.untrained if run.folder else not thinks
    if with_base and any(group.examples for group in questions):
        with run.untrained() as base:
            predictions += [p for group in questions for p in _predict(base, group, "untrained")]

    def conclude() -> dict[str, Any]:
        tasks = {group.name: group.task for group in questions}
        results = summarise(run.job, tasks, predictions) | dict(facts or {})
        if out is None:
            return results
        write_text(out / "predictions.jsonl", "".join(_row(run, each) for each in predictions))
        write_report(out / "report.html", run, results, predictions)
        write_json(out / "results.json", results)
        return results | {"report": str(out / "report.html")}

    return ranks.on_main(conclude)


def _ablations(run: Run, wanted: Sequence[str], questions: Sequence[Questions]) -> list[str]:
    for arm in wanted:
        if arm not in (*ABLATIONS, "all"):
            raise InputError(f"Unknown ablation '{arm}'. {suggest(arm, [*ABLATIONS, 'all'])}")
    thinking = [e for group in questions for e in group.examples if e.mode == "cot"]
    if wanted and not (run.job.tokens and thinking):
        raise InputError(
            "This model writes no spans before its answers, so there is nothing to ablate."
        )
    has_truth = any(example.spans for example in thinking)
    if "oracle" in wanted and not has_truth:
        raise InputError("The oracle needs true spans. Name a --specialist, or use held-out data.")
    possible = [arm for arm in ABLATIONS if has_truth or arm != "oracle"]
    return [arm for arm in possible if arm in wanted or "all" in wanted]


def _unseen(run: Run, questions: list[Questions]) -> tuple[list[Questions], dict[str, int]]:
    """Leave out the questions whose pictures were trained on, and count them."""
    if run.folder is None:
        return questions, {}
    kept, counts, trained = [], {}, run.folder.read_hashes()
    for group in questions:
        pictures = list(dict.fromkeys(p for e in group.examples for p in e.pictures))
        seen = overlap.matching(pictures, trained)
        if ids := {e.id for e in group.examples if not seen.isdisjoint(e.pictures)}:
            counts[group.name] = len(ids)
        kept.append(replace(group, examples=[e for e in group.examples if e.id not in ids]))
    if not any(group.examples for group in kept):
        raise InputError(
            f"{run.folder.path} was trained on the image of every question. "
            "Give --keep-seen to score them all the same."
        )
    return kept, counts


def _held_out(run: Run, limit: int | None, tool: bool) -> list[Questions]:
    job, count = run.job, len(run.job.tasks)
    if run.folder is None:
        raise InputError(f"{job.config.model} has no held-out data. Name a benchmark.")
    each = [(limit + i) // count if limit else job.config.eval.limit or 200 for i in range(count)]
    questions = held_out(job, Dataset(job, held_out_only=True), each, tool)
    if not any(group.examples for group in questions):
        raise InputError(f"{run.folder.path} held out no data. Name a benchmark.")
    return questions


def evaluate(
    run: Run | str | Path,
    benchmark: str | Path | None = None,
    *,
    limit: int | None = None,
    ablate: str | Sequence[str] = (),
    subset: str | None = None,
    choices: bool = False,
    specialists: Sequence[str | Mapping[str, Any]] = (),
    tool: bool = False,
    constrained: bool | None = None,
    keep_seen: bool = False,
    weights: str = "live",
    overrides: Sequence[str] = (),
    out: str | Path | None = None,
) -> dict[str, Any]:
    """Score a run beside its untrained model, or a base model alone.

    `benchmark` is a name or a path; without one, the run's held-out data is used. `limit` counts
    questions in all. Files go into `out`, by default a new folder under the run's `evals`.
    The other arguments are `ptok eval`'s options.
    """
    if limit is not None and limit < 1:
        raise InputError("The limit must be 1 or more.")
    if benchmark is None and (subset or choices or specialists):
        raise InputError("--subset, --choices and --specialist are for a benchmark. Name one.")
    with explained(), ranks.joined():
        if out is not None:
            ranks.on_main(lambda: require_empty(Path(out or "")))
        if not isinstance(run, Run):
            run = load(run, weights, overrides)
        elif weights != "live" or overrides:
            raise InputError("A loaded run has its weights and config. Choose them in `ptok.load`.")
        seen: dict[str, int] = {}
        if benchmark is None:
            name, questions = "held-out", _held_out(run, limit, tool)
        else:
            opened = open_benchmark(benchmark, subset=subset, choices=choices)
            teachers = [create("specialist", read_section(each)) for each in specialists]
            name, questions = (
                opened.entry.name,
                from_benchmark(run.job, opened, limit, teachers, tool),
            )
            if not keep_seen:
                questions, seen = _unseen(run, questions)
        arms = _ablations(run, [ablate] if isinstance(ablate, str) else ablate, questions)
        if out is None and (folder := run.folder):
            out = ranks.on_main(lambda: unused_path(folder.path / "evals", name))
        options = {} if constrained is None else {"constrained": constrained}
        return measure(run, questions, Path(out) if out else None, arms, {"seen": seen}, **options)
