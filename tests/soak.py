"""Kill `ptok train` with SIGKILL many times, and compare its weights with an undisturbed run's.

    python tests/soak.py [KILLS]

The kills are spread over the phases of a run, each at a random moment after its phase begins.
"""

import json
import os
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import torch

import ptok
import ptok.adapter
import ptok.training
from ptok import checkpoints, evaluation, features
from ptok.cli import application
from ptok.folder import RunFolder
from ptok.optimizers import Optimizers
from ptok_scenes.source import Rooms
from ptok_vlms.tiny import save_tiny_model

# In a run's order: what to wrap, and the longest wait in seconds between its start and the kill.
PHASES = {
    "reading data": (Rooms, "records", 0.1),
    "fitting": (ptok.GridVQ, "fit", 0.3),
    "starting the folder": (RunFolder, "start", 0.004),
    "image features": (features.FeatureStore, "prepare", 0.02),
    "training": (Optimizers, "clip", 0.2),
    "saving": (checkpoints, "save", 0.01),
    "publishing": (checkpoints, "publish", 0.001),
    "evaluating": (evaluation, "summarise", 0.02),
}


def attempt(folder: Path, name: str, phase: str | None, delay: float = 0) -> str:
    """Train in a fork, which saves importing again. Gives the phase that it was killed in."""
    reader, writer = os.pipe()
    if not (child := os.fork()):
        os.environ["PTOK_CACHE"] = str(folder / f"{name}-cache")
        for label, (owner, method, _) in PHASES.items():
            setattr(owner, method, announced(getattr(owner, method), label, writer))
        sys.stdout = sys.stderr = (folder / f"{name}.log").open("w", buffering=1)
        try:
            application()(["train", str(folder / "config.yaml"), "--out", str(folder / name)])
        except SystemExit as end:
            os._exit(end.code)
        finally:
            sys.excepthook(*sys.exc_info())
            os._exit(1)
    os.close(writer)
    order, last = list(PHASES), ""
    with os.fdopen(reader) as events:
        for last in map(str.strip, events):
            # A phase that is already done is passed over for the next one.
            if phase and last in order[order.index(phase) :]:
                time.sleep(delay * PHASES[last][2])
                os.kill(child, signal.SIGKILL)
                break
        last = [last, *map(str.strip, events)][-1]
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if code not in (0, -signal.SIGKILL):
        raise SystemExit((folder / f"{name}.log").read_text())
    return last if code else "finished"


def announced(function, label: str, pipe: int):
    def wrapper(*arguments, **options):
        os.write(pipe, f"{label}\n".encode())
        result = function(*arguments, **options)
        os.write(pipe, f"after {label}\n".encode())
        return result

    return wrapper


def main(kills: int) -> None:
    os.environ["OMP_NUM_THREADS"] = "1"  # rendering workers would outlive a kill, and be waited for
    torch.set_num_threads(1)  # a fork cannot take a pool of threads along
    rng, landed = random.Random(0), Counter()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        depth = {
            "type": "depth-vqvae",
            "grid": 3,
            "codes": 16,
            "width": 8,
            "fit_steps": 100,
            "decoys": 0.5,
        }
        config = {
            "model": save_tiny_model(folder / "model"),
            "precision": "fp32",
            "tokens": {"depth": depth, "boxes": {"type": "box-pixels", "bins": 24}},
            "data": {"rooms": {"type": "rooms", "limit": 30, "size": 64, "holdout": 2}},
            "tasks": [{"type": "relative-depth"}, {"type": "counting"}],
            "train": {"max_steps": 20 + 2 * kills, "batch_size": 4, "save_every": 3, "ema": 0.9},
            "eval": {"limit": 2},
        }
        config["train"] |= {"validate_every": 25, "lora": {"rank": 4, "dropout": 0.1}}
        (folder / "config.yaml").write_text(json.dumps(config))
        attempt(folder, "calm", None)
        for number in range(kills):
            phase = list(PHASES)[number * len(PHASES) // kills]
            (folder / "killed" / "results.json").unlink(missing_ok=True)  # if a kill came too late
            landed[attempt(folder, "killed", phase, rng.random())] += 1
        attempt(folder, "killed", None)
        files = ["weights.safetensors", "ema.safetensors", "predictions.jsonl", "validation.jsonl"]
        different = [
            f
            for f in files
            if (folder / "calm" / f).read_bytes() != (folder / "killed" / f).read_bytes()
        ]
        different += [str(path) for path in (folder / "killed").rglob("*.partial")]
    print(json.dumps({"kills": landed, "different": different}, indent=2))
    sys.exit(bool(different))


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 50)
