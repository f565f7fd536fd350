"""Round-trip HardBLINK's depth maps through a tokenizer.

    python tests/benchmarks/depth_tokenizer.py HARDBLINK [TOKENIZER]

HARDBLINK holds `depth/N.png` and `markers.jsonl`.
"""

import json
import sys
from itertools import product
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch.nn import functional as F

import ptok


def measure(folder: Path, saved: str | None = None) -> dict:
    token = ptok.create("token", {"type": "depth-vqvae", "saved": saved})
    token.tokenizer.load(token.ready)
    files = sorted((folder / "depth").glob("*.png"))
    maps = np.stack([np.asarray(Image.open(file), np.float32) / 255 for file in files])
    codes = token.tokenizer.encode(maps)
    rebuilt = np.stack(token.decoder.decode(codes))
    cells = F.adaptive_avg_pool2d(torch.tensor(maps)[:, None], 10)
    pooled = F.interpolate(cells, maps.shape[1:], mode="bicubic")[:, 0].numpy()

    stems, kept, clear = [file.stem for file in files], [], []
    for _, row in ptok.read_json_lines(folder / "markers.jsonl"):
        x, y = (np.array(list(row["points"].values())) * 320 // 336).T
        before, after = (
            each[stems.index(Path(row["image"]).stem), y, x] for each in (maps, rebuilt)
        )
        kept.append(before.argmax() == after.argmax())
        clear.append(round(255 * np.diff(np.sort(before))[-1]) >= 20)
    # Far more questions than the benchmark has: 3 to 5 random points at mid-height, 600 a map.
    rng, drawn = np.random.default_rng(0), []
    for number, count in product(range(len(maps)), (3, 4, 5)):
        x, y = rng.integers(320, size=(200, count)), rng.integers(107, 213, size=(200, count))
        before, after = maps[number, y, x], rebuilt[number, y, x]
        leads = (255 * np.diff(np.sort(before))[:, -1]).round() >= 20
        drawn += list((before.argmax(1) == after.argmax(1))[leads])
    mse, pooling = (float(np.square(each - maps).mean()) for each in (rebuilt, pooled))
    return {
        "mse": mse,
        "pooling_mse": pooling,
        "share_of_pooling": mse / pooling,
        "codes_used": len(np.unique(codes)) / token.tokenizer.size,
        "questions": len(kept),
        "nearest_kept": float(np.mean(kept)),
        "clear_questions": int(sum(clear)),
        "nearest_kept_when_clear": float(np.mean(np.array(kept)[clear])),
        "random_clear_questions": len(drawn),
        "nearest_kept_on_those": float(np.mean(drawn)),
    }


if __name__ == "__main__":
    print(json.dumps(measure(Path(sys.argv[1]), *sys.argv[2:]), indent=2))
