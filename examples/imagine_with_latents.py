"""Continuous thoughts on SmolVLM: does the imagined view depend on what the model saw?

    python examples/imagine_with_latents.py [--steps 250]

It prints the flow loss on unseen rooms over the run, the same loss given another room's image, and
the scores with the thought replaced.
"""

import argparse
import json
from pathlib import Path

from compare_imagination import gain_from_looking

import ptok


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=250)
    parser.add_argument("--out", type=Path, default=Path("runs/latents"))
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    args = parser.parse_args()
    view = {"type": "vae-latents", "model": "stabilityai/sd-vae-ft-mse", "image_size": 64}
    view["train_shift"] = 3  # at high noise, the context matters most
    # Short prompts, as the paper's would be half of every example.
    prompts = {"thinking_prompt": "Think.", "answer_prompt": "Answer."}
    config = {
        "model": "HuggingFaceTB/SmolVLM-256M-Instruct",
        "backbone": {"image_size": 256},
        "tokens": {"view": view | {"timesteps": 12, "guidance": {"text": 1.5, "image": 1}}},
        "data": {"rooms": {"type": "rooms", "limit": 1000, "seed": 11, "size": 32, "holdout": 100}},
        "tasks": [{"type": "perspective-taking", "training": "imagination", **prompts}],
        "train": {"max_steps": args.steps, "batch_size": 8, "lr": 1e-3},
        "eval": {"limit": 0},
    }
    overrides = [f"train.validate_every={max(1, args.steps // 5)}", *args.overrides]
    ptok.train(config, overrides, args.out)
    for line in map(json.loads, (args.out / "validation.jsonl").read_text().splitlines()):
        print(f"Step {line['step']}: flow loss {line['loss/view']:.3f}")
    run = ptok.load(args.out, overrides=["eval.limit=160", "eval.untrained=false"])
    print("With its own image and with another room's:", gain_from_looking(run), flush=True)
    ptok.show_results(ptok.evaluate(run, limit=32, ablate="all"))


if __name__ == "__main__":
    main()
