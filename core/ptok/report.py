"""`report.html`: one file that needs no network, with the loss, the mix, scores and examples."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ptok.ablation import ABLATIONS
from ptok.files import read_json_lines, write_text
from ptok.pages import inline, render
from ptok.predictions import Prediction
from ptok.run import Run
from ptok.scores import grouped, paired

_SHOWN = 6  # examples for each task and mode
_WIDTH, _HEIGHT = 400, 160  # of a chart's plot


def _card(run: Run, prediction: Prediction) -> dict[str, Any]:
    example = prediction.example
    images = [picture.load() for picture in example.pictures]
    figures = [("input", image) for image in images]
    if images:
        draw = {name: each.draw for name, each in run.job.representations.items()}
        for span in prediction.reply.spans:
            if not span.cut:
                figures.append(
                    (f"{span.token}: model", draw[span.token](run.decode(span), images[0]))
                )
        for truth in example.spans:
            figures.append(
                (f"{truth.token}: truth", draw[truth.token](truth.value.load(), images[0]))
            )
    return {
        "prediction": prediction,
        "output": run.spell(prediction.reply),
        "figures": [(caption, inline(image)) for caption, image in figures],
    }


def _gallery(run: Run, predictions: Sequence[Prediction]) -> dict[str, list[dict[str, Any]]]:
    """Examples at even steps through each task and mode: none is picked for being good."""
    shown = (p for p in predictions if p.arm == predictions[0].arm)
    return {
        title: [_card(run, p) for p in group[:: max(1, len(group) // _SHOWN)][:_SHOWN]]
        for title, group in grouped(shown, lambda p: f"{p.task}, {p.example.mode}")
    }


def _ablations(predictions: Sequence[Prediction]) -> list[dict[str, Any]]:
    thought = [p for p in predictions if p.example.mode == "cot"]
    own = {(p.task, p.example.id): bool(p.right) for p in thought if p.arm == "model"}
    return [
        {"task": task, "arm": arm}
        | paired([(own[task, p.example.id], bool(p.right)) for p in group])
        for (task, arm), group in grouped(thought, lambda p: (p.task, p.arm))
        if arm in ABLATIONS
    ]


def _bins(steps: list[dict[str, Any]], most: int) -> list[list[dict[str, Any]]]:
    return [
        [steps[i] for i in part]
        for part in np.array_split(range(len(steps)), min(most, len(steps)))
    ]


def _training(steps: list[dict[str, Any]]) -> dict[str, Any]:
    losses = [np.mean([step["loss"] for step in part]) for part in _bins(steps, 150)]
    top = max(*losses, 1e-9)
    xs = np.linspace(0, _WIDTH, len(losses))
    names = sorted({name for step in steps for name in step["mix"]})
    parts, bars = _bins(steps, 10), []
    for column, part in enumerate(parts):
        counts, y = sum((Counter(step["mix"]) for step in part), Counter()), 0.0
        for colour, name in enumerate(names):
            height, width = counts[name] / counts.total() * _HEIGHT, _WIDTH / len(parts)
            bars.append((column * width, y, width - 1, height, colour, f"{name}: {counts[name]}"))
            y += height
    return {
        "line": " ".join(
            f"{x:.1f},{_HEIGHT * (1 - y / top):.1f}" for x, y in zip(xs, losses, strict=True)
        ),
        "top": top,
        "last": losses[-1],
        "steps": len(steps),
        "examples": sum(sum(step["mix"].values()) for step in steps),
        "seconds": sum(step["seconds"] for step in steps),
        "names": names,
        "bars": bars,
    }


def write_report(
    path: Path, run: Run, results: dict[str, Any], predictions: Sequence[Prediction]
) -> None:
    folder = run.folder
    logs = (folder.metrics, folder.validation) if folder else ()
    steps, validation = [[line for _, line in read_json_lines(log)] for log in logs] or ([], [])
    page = render(
        "report",
        title=folder.path.resolve().name if folder else run.job.config.model,
        model=run.job.config.model,
        tokens=run.job.tokens,
        data=folder.read_manifest()["data"] if folder else [],
        results=results,
        ablations=_ablations(predictions),
        training=_training(steps) if steps else None,
        validation=validation[:: -max(1, len(validation) // 12)][::-1],
        gallery=_gallery(run, predictions),
        width=_WIDTH,
        height=_HEIGHT,
    )
    write_text(path, page)
