"""`ptok selftest`: do this cluster's devices, together, train the weights that one would?"""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from safetensors.torch import load_file

import ptok
from ptok_vlms.tiny import save_tiny_model

TOLERANCE = 1e-4
_LAUNCHERS = re.compile(r"((LOCAL_|GROUP_|ROLE_)?(RANK|WORLD_SIZE)|(TORCHELASTIC|ACCELERATE)_.*)")


def _write_job(parent: Path) -> Path:
    """A tiny model, and a few conversations: with spans, and with and without a picture."""
    folder = Path(tempfile.mkdtemp(prefix="ptok-selftest-", dir=parent)).resolve()
    rng, rows = np.random.default_rng(0), []
    for n in range(12):
        box = "(" + ",".join(f"<PIXEL_{code}>" for code in rng.integers(16, size=4)) + ")"
        row = {"prompt": "Locate the boxes.", "completion": f"{box * (n % 3)} Answer: {n % 3}"}
        if n % 2:
            Image.fromarray(rng.integers(256, size=(24, 32, 3), dtype=np.uint8)).save(
                folder / f"{n}.png"
            )
            row["image"] = f"{n}.png"
        rows.append(row)
    ptok.write_json(folder / "rows.json", rows)
    config = {
        "model": save_tiny_model(folder / "model"),
        "precision": "fp32",
        "tokens": {"boxes": {"type": "box-pixels", "bins": 16, "max_boxes": 3}},
        "data": {"rows": {"type": "conversations", "file": "rows.json", "holdout": 3}},
        "tasks": [{"type": "replay"}],
        "train": {"max_steps": 4, "batch_size": 5, "projector": True, "lora": {"rank": 4}},
    }
    (folder / "config.yaml").write_text(json.dumps(config))
    alone = {name: value for name, value in os.environ.items() if not _LAUNCHERS.fullmatch(name)}
    command = ["train", "config.yaml", "train.devices=1", "--out", "alone"]
    done = subprocess.run(
        [sys.executable, "-m", "ptok", *command],
        cwd=folder,
        env=alone,
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise ptok.InputError(f"Training on one device fails, in {folder}:\n{done.stderr}")
    return folder


def _difference(folder: Path, run: str) -> float:
    ours, wanted = (load_file(folder / name / "weights.safetensors") for name in (run, "alone"))
    return max(float((ours[name] - t).abs().max()) for name, t in wanted.items() if t.numel())


def selftest(parent: Path) -> dict[str, Any]:
    """Works in a new folder below `parent`, which all nodes must see. A failure leaves it."""
    devices = int(os.environ.get("WORLD_SIZE", max(2, torch.cuda.device_count())))
    if "WORLD_SIZE" not in os.environ and torch.cuda.device_count() == 1:
        raise ptok.InputError("The self-test needs two GPUs, or none.")
    with ptok.joined():
        folder = ptok.on_main(lambda: _write_job(parent))
        found = {}
        for parallel in ("ddp", "fsdp"):
            overrides = [f"train.parallel={parallel}", f"train.devices={devices}"]
            ptok.train(folder / "config.yaml", overrides, folder / parallel)
            found[parallel] = _difference(folder, parallel)
        if not all(difference <= TOLERANCE for difference in found.values()):
            raise ptok.InputError(f"The weights differ from one device's by {found}. See {folder}.")
        ptok.on_main(lambda: None)  # every rank has read the weights
        ptok.on_main(lambda: shutil.rmtree(folder))
    return {"devices": devices, "difference": found, "passed": True}
