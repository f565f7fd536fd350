"""Do perception tokens help? Direct answers, digits and tokens on rooms, with the four ablations.

    python examples/compare_on_rooms.py [--tasks counting relative-depth] [--scale 1]

Within a task, every arm trains on the same number of examples from the same rooms. The same
command resumes, and prints the table again.
"""

import argparse
import json
from collections import defaultdict
from pathlib import Path

import numpy as np

import ptok

ROOMS = {"type": "rooms", "limit": 1500, "holdout": 120}
TASKS = {
    "counting": {
        "task": {"max_count": 5, "questions_per_image": 4},
        "arms": {
            "direct only": None,
            "digits": {"type": "box-digits"},
            "tokens": {"type": "box-pixels"},
        },
        "steps": 260,
        "questions": 180,
    },
    "relative-depth": {
        "task": {"marked_images": 160},
        "arms": {"direct only": None, "tokens": {"type": "depth-vqvae", "decoys": 0.6}},
        "steps": 120,
        "questions": 96,
    },
}


def measure(args: argparse.Namespace, task: str, arm: str, seed: int) -> dict:
    plan, token = TASKS[task], TASKS[task]["arms"][arm]
    steps = max(1, round(plan["steps"] * args.scale))
    config = {
        "model": args.model,
        "tokens": {"thought": token} if token else {},
        "data": {"rooms": args.rooms},
        "tasks": [{"type": task, **plan["task"], "modes": None if token else ["direct"]}],
        "curriculum": {"start": 0.8, "end": 0.2},
        "train": {
            "max_steps": steps,
            "lr": 1e-3,
            "rows_lr": 4e-2,
            "seed": seed,
            "validate_every": 0,
        },
        "eval": {"limit": 0, "untrained": False},
    }
    folder = args.out / f"{task}-{arm.split()[0]}-{seed}"
    run, scored = ptok.train(config, out=folder), folder / "evals" / "ablated"
    if not (scored / "results.json").exists():
        ptok.evaluate(run, limit=plan["questions"], ablate="all" if token else (), out=scored)
    return json.loads((scored / "results.json").read_text())


def mean_map_error(rooms: dict) -> float:
    """The squared error of always drawing the rooms' mean map."""
    maps = [r.values["depth"].load()[::4, ::4] for r in ptok.create("source", rooms).records()]
    return float(np.var(np.array(maps, np.float32), axis=0).mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolVLM-256M-Instruct")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--scale", type=float, default=1, help="multiplies the steps")
    parser.add_argument("--rooms", type=json.loads, default=ROOMS, help="the source, as JSON")
    parser.add_argument("--out", type=Path, default=Path("runs/comparison"))
    args = parser.parse_args()

    figures = defaultdict(list)
    for task in args.tasks:
        for seed in args.seeds:
            for arm in TASKS[task]["arms"]:
                results = measure(args, task, arm, seed)
                for row in results["scores"]:
                    ablated = "" if row["arm"] == "model" else f", span {row['arm']}"
                    figures[task, arm, f"accuracy, {row['mode']}{ablated}"].append(row["accuracy"])
                for row in results["thoughts"]:
                    for name in {"f1", "mse", "agrees"} & set(row["metrics"]):
                        figures[task, arm, f"{name}, {row['mode']}"].append(row["metrics"][name])
        figures[task, "constant answer", "accuracy"] = [results["scores"][0]["chance"]]
    if "relative-depth" in args.tasks:
        figures["relative-depth", "mean map", "mse"] = [mean_map_error(args.rooms)]

    print("| Task | Arm | Measure | Mean | By seed |\n|---|---|---|---|---|")
    for names, values in sorted(figures.items()):
        each = ", ".join(f"{value:.3f}" for value in values)
        print("|", " | ".join([*names, f"{np.mean(values):.3f}", each]), "|")


if __name__ == "__main__":
    main()
