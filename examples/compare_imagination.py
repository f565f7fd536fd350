"""IPT's four training modes on perspective taking, at an equal number of examples.

    python examples/compare_imagination.py [--steps 250]

Each is scored with both system prompts. For the modes that imagine, it also takes the loss of the
true view's codes, given the right input image and given another room's.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np

import ptok

MODES = ("imagination", "mixed", "text-cot", "label-only")


def gain_from_looking(run: ptok.Run) -> str:
    examples = [example for example in run.held_out("perspective-taking") if example.mode == "cot"]
    rooms = [example.id.partition("/")[0] for example in examples]
    swapped = []
    for n, example in enumerate(examples):
        order = np.roll(range(len(examples)), -n)
        other = next(examples[m] for m in order if rooms[m] != rooms[n])
        swapped.append(replace(example, prompt=(*other.pictures, example.question)))
    own, others = (np.array(run.span_losses(each)) for each in (examples, swapped))
    gain, half = (others - own).mean(), 1.96 * (others - own).std(ddof=1) / np.sqrt(len(own))
    return f"{own.mean():.3f} against {others.mean():.3f} (gain {gain:.3f} ± {half:.3f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=250)
    parser.add_argument("--out", type=Path, default=Path("runs/imagination"))
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    args = parser.parse_args()

    print("| Training | Thinking prompt | Answer-only prompt | Span loss, own against swapped |")
    print("|---|---|---|---|")
    for mode in MODES:
        view = {"type": "vqgan-rgb", "image_size": 32, "codes": 128, "fit_steps": 600}
        view["inputs"] = True
        config = {
            "model": "HuggingFaceTB/SmolVLM-256M-Instruct",
            "backbone": {"image_size": 256},
            "tokens": {"view": view} if mode in ("imagination", "mixed") else {},
            "data": {
                "rooms": {"type": "rooms", "limit": 1000, "seed": 11, "size": 32, "holdout": 100}
            },
            "tasks": [{"type": "perspective-taking", "training": mode}],
            "train": {"max_steps": args.steps, "batch_size": 8, "lr": 1e-3, "rows_lr": 4e-2},
            "eval": {"limit": 160, "untrained": False},
        }
        run = ptok.train(config, ["train.validate_every=0", *args.overrides], args.out / mode)
        cells = [
            "{:.1%} ({:.1%} to {:.1%})".format(row["accuracy"], *row["interval"])
            for row in run.results["scores"]
        ]
        cells.append(gain_from_looking(run) if config["tokens"] else "")
        print(f"| {mode} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
