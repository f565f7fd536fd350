"""Decoding and evaluation against transformers' `generate`, on one briefly trained run."""

import json
import os

from harness import CUDA, HERE, process

import ptok

CACHES = ("dynamic", "static")


def trained(model, folder, steps, questions):
    """A run that has learned to write its spans, its export, and a benchmark like HardBLINK."""
    folder.mkdir()
    os.environ["PTOK_CACHE"] = str(folder / "cache")
    data = {"type": "rooms", "limit": questions + 12, "seed": 3, "holdout": questions}
    config = {
        "model": model,
        "tokens": {"depth": {"type": "depth-vqvae"}},
        "data": {"rooms": data},
        "tasks": [{"type": "relative-depth", "modes": ["cot", "direct"]}],
        "train": {
            "max_steps": steps,
            "batch_size": 4,
            "lr": 2e-3,
            "validate_every": 0,
            "devices": 1,
        },
        "eval": {"limit": 0},
    }
    (folder / "config.yaml").write_text(json.dumps(config))
    process("-m", "ptok", "train", folder / "config.yaml", "--out", folder / "run")
    process("-m", "ptok", "export", folder / "run", folder / "export")
    run = ptok.load(folder / "run", overrides=[f"eval.limit={questions}"])
    asked = run.held_out("relative-depth")
    thinking, name = [each for each in asked if each.mode == "cot"], "blink_5pointscenter"
    (images := folder / "set/images/blink5pointscenter").mkdir(parents=True)
    for number, example in enumerate(thinking):
        example.pictures[0].load().save(images / f"{number}.png")
    for kind in ("questions", "answers"):
        texts = (e.question if kind == "questions" else f"({e.answer})" for e in thinking)
        rows = ({"question_id": n, "image": f"{n}.png", "text": t} for n, t in enumerate(texts))
        lines = "".join(json.dumps(row) + "\n" for row in rows)
        ptok.write_text(folder / "set" / kind / f"{name}_{kind}.jsonl", lines)
    job = {name: str(folder / name) for name in ("run", "export")}
    job |= {"benchmark": str(folder / "set"), "limit": run.reply_limit}
    job |= {"questions": {example.mode: example.question for example in asked}}
    return job | {"images": [str(images / f"{n}.png") for n in range(len(thinking))]}


def _arm(job, folder, script, *arguments):
    """With an empty cache."""
    name = "-".join(map(str, (script, *arguments, len(job.get("modes", "")))))
    os.environ["PTOK_CACHE"] = str(folder / name)
    (folder / "job.json").write_text(json.dumps(job))
    done = process(HERE / script, folder / "job.json", *arguments)
    return {"memory_gb": done.memory_gb, "whole_seconds": done.seconds} | done.result


def _best_peer(job, folder, arm, batch):
    tried = (_arm(job, folder, "generate_peer.py", arm, batch, c) | {"cache": c} for c in CACHES)
    return max(tried, key=lambda found: found["rate"])


def decoding(job, folder, batch):
    """Spans a second, with the picture's features and the prefill."""
    rounds = min(4 if CUDA else 1, len(job["images"]) // batch - 1)
    job = job | {"rounds": rounds, "question": "Estimate the depth map.", "compile": CUDA}
    ours = _arm(job, folder, "answering.py", batch)
    return {"ptok": ours, "generate": _best_peer(job, folder, "codes", batch)}


def evaluation(job, folder, alone):
    """Questions a second, each asked in both modes. One by one, only `alone` of them are."""
    job = job | {"alone": alone}
    return {
        "ptok": _arm(job | {"modes": "[cot,direct]"}, folder, "answering.py", "benchmark"),
        "ptok, cot alone": _arm(job | {"modes": "[cot]"}, folder, "answering.py", "benchmark"),
        "one by one": _best_peer(job, folder, "benchmark", 1),
        "batched": _best_peer(job, folder, "benchmark", 32),
    }
