"""BAGEL-7B-MoT with random weights on one card: LoRA steps, and an image with its guidance run as
one batch and branch by branch. Usage: bagel.py FOLDER [tiny]"""

import json
import sys
from pathlib import Path

import torch
import yaml
from harness import CUDA, card_memory, now

import ptok
from ptok import rounds
from ptok.drafts import Drafts
from ptok_bagel.tiny import REAL, TINY, save_random_bagel


def branch_by_branch(model, sequences):
    branches = [Drafts(model, [group]) for group in sequences]
    return lambda inputs, count=None: torch.cat([each(inputs) for each in branches[:count]])


def main(folder, tiny):
    side = 32 if tiny else 1024
    config = yaml.safe_load(ptok.plugins().find("recipe", "ipt-bagel-lora").load().read_text())
    config["model"] = save_random_bagel(folder / "bagel", TINY if tiny else REAL)
    settings = [f"tokens.view.image_size={side}", f"tasks.0.size={side}", "eval.limit=0"]
    settings += ["data.rooms={type: rooms, limit: 6, seed: 11, size: 32, holdout: 0}"]
    settings += ["train.max_steps=4", "train.batch_size=2", "train.devices=1"]
    if CUDA:
        torch.cuda.reset_peak_memory_stats()
    run = ptok.train(config, settings, folder / "run")
    steps = [json.loads(line) for line in run.folder.metrics.open()][1:]
    found = {
        "lora": {"step_seconds": sum(s["seconds"] for s in steps) / len(steps)} | card_memory()
    }
    picture = run.job.sources["rooms"].records()[0].picture.load().resize((side, side))
    for name, drafts in (("warm-up", Drafts), ("one batch", Drafts), ("apart", branch_by_branch)):
        if CUDA:
            torch.cuda.reset_peak_memory_stats()
        rounds.Drafts, started = drafts, now()
        assert run.ask(picture, "From above?", think="view", max_tokens=1).pictures[0].width == side
        found[name] = {"seconds": now() - started} | card_memory()
    print(json.dumps(found))


if __name__ == "__main__":
    main(Path(sys.argv[1]), "tiny" in sys.argv[2:])
