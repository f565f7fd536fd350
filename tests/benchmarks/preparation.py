"""How preparation grows with the data: `ptok train` until its first step, on N and on 10 N photos.

    python tests/benchmarks/preparation.py [N]

Each size runs in its own process on an empty cache, with a tiny model, so that the model's own
memory hides nothing. A photo has a depth map and boxes, and gives nine examples.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from ptok_vlms.tiny import save_tiny_model


def write_data(folder: Path, count: int) -> dict:
    rng, images, boxes = np.random.default_rng(0), [], []
    for name in ("photos", "maps"):
        (folder / name).mkdir(parents=True)
    for n in range(count):
        coarse = Image.fromarray(rng.integers(256, size=(6, 8, 3), dtype=np.uint8))
        photo = coarse.resize((320, 240), Image.Resampling.BICUBIC)
        photo.save(folder / f"photos/{n}.jpg")
        photo.convert("L").resize((160, 120)).save(folder / f"maps/{n}.png")
        images.append({"id": n, "file_name": f"{n}.jpg"})
        for category in rng.integers(3, size=6).tolist():
            bbox = rng.uniform(10, 110, 4).tolist()
            boxes.append({"image_id": n, "category_id": category, "bbox": bbox})
    categories = [{"id": n, "name": name} for n, name in enumerate(("cat", "dog", "cup"))]
    file = {"images": images, "annotations": boxes, "categories": categories}
    (folder / "coco.json").write_text(json.dumps(file))
    teacher = {"type": "depth-files", "folder": "maps", "larger": "nearer"}
    return {
        "type": "coco",
        "annotations": "coco.json",
        "images": "photos",
        "specialists": [teacher],
    }


def measure(folder: Path, model: str, count: int) -> tuple[float, float, float]:
    config = {
        "model": model,
        "tokens": {"depth": {"type": "depth-vqvae"}, "boxes": {"type": "box-pixels"}},
        "data": {"photos": write_data(folder, count)},
        "tasks": [{"type": "relative-depth"}, {"type": "counting"}],
    }
    (folder / "config.yaml").write_text(json.dumps(config))
    command = [sys.executable, "-m", "ptok", "train", "config.yaml"]
    environment = os.environ | {"PTOK_CACHE": str(folder / "cache")}
    with subprocess.Popen(
        command, cwd=folder, env=environment, stderr=subprocess.PIPE, text=True
    ) as child:
        seconds = next(
            m[1] for line in child.stderr if (m := re.search(r"Prepared in (\d+)", line))
        )
        child.kill()
        usage = os.wait4(child.pid, 0)[2]
    return float(seconds), usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1e6


if __name__ == "__main__":
    small = int(sys.argv[1]) if sys.argv[1:] else 500
    with tempfile.TemporaryDirectory() as scratch:
        model = save_tiny_model(Path(scratch, "model"))
        found = [measure(Path(scratch, str(n)), model, n) for n in (small, 10 * small)]
    for name, one, ten in zip(("seconds", "CPU seconds", "peak GB"), *found, strict=True):
        print(f"{name:12} {one:8.2f} {ten:8.2f} {ten / one:6.2f}x")
