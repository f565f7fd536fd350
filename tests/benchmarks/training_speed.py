"""Training speed against TRL's SFTTrainer, side by side. Each arm runs in its own process.

All arms see the same examples in the same order, at the same image size, precision, LoRA rank and
batch size. The base weights are frozen.

    ptok             `ptok train` on an empty cache
    trl              SFTTrainer with no checkpointing or dropout, in batches of like length
    trl-cached       the peer with frozen vision features computed once: what that cache alone gains
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
BATCH, RANK = 16, 32


def config(options):
    return {
        "model": options.model,
        "tokens": {
            "depth": {"type": "depth-vqvae"},
            "boxes": {"type": "box-pixels"},
        },
        "data": {"rooms": {"type": "rooms", "limit": options.rooms, "seed": 7, "holdout": 0}},
        "tasks": [{"type": "relative-depth"}, {"type": "counting"}],
        "curriculum": {"type": "linear", "start": 0.55, "end": 0.55},  # the default's average mix
        "train": {"epochs": options.epochs, "batch_size": BATCH, "lora": {"rank": RANK}},
        "eval": {"limit": 0},
    }


def export_examples(options, folder):
    """Write what ptok trained on as text and image files. This is not counted against the peer."""
    from ptok.curriculum import Curriculum
    from ptok.dataset import Dataset
    from ptok.devices import pick_dtype
    from ptok.encoder import Encoder
    from ptok.job import Job
    from ptok.layout import Layout
    from ptok.vocabulary import Vocabulary

    job = Job(config(options))
    by_task, encoder = Dataset(job).training(), Encoder(job)
    encoder.fit([example for group in by_task.values() for example in group], {})
    new = {i: spelling for spelling, i in Vocabulary(job.tokens, job.backbone).ids.items()}
    rows, layout = [], Layout(job, encoder)
    for batch in Curriculum(job.tasks, by_task, job.schedule, job.config.train).batches():
        for _, example in batch:
            image = folder / f"{example.pictures[0].key}.png"
            if not image.exists():
                example.pictures[0].load().save(image)
            ids = [i for block in layout.sequence(example) if block.learn for i in block.ids][:-1]
            text = "".join(new.get(i) or job.backbone.decode_text([i]) for i in ids)
            rows.append(
                {"image": str(image), "question": example.question, "response": text.strip()}
            )
    dtype = str(pick_dtype("auto")).removeprefix("torch.")
    return {"model": options.model, "rows": rows, "new_tokens": list(new.values()), "dtype": dtype}


def timed(*command):
    started = time.perf_counter()
    subprocess.run([sys.executable, *map(str, command)], check=True, stdout=sys.stderr)
    return time.perf_counter() - started


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--rooms", type=int, default=20)
    parser.add_argument("--epochs", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.environ["PTOK_CACHE"] = str(folder / "cache")
        (folder / "config.yaml").write_text(json.dumps(config(options)))
        whole = {
            "ptok": timed("-m", "ptok", "train", folder / "config.yaml", "--out", folder / "run")
        }
        log = [json.loads(line) for line in (folder / "run/metrics.jsonl").open()]
        seconds = {"ptok": [step["seconds"] for step in log]}
        sizes = [sum(step["mix"].values()) for step in log]

        job = export_examples(options, folder) | {"batch": BATCH, "rank": RANK}
        (folder / "job.json").write_text(json.dumps(job))
        for arm in ("trl", "trl-cached"):
            peer = Path(__file__).with_name("trl_peer.py")
            whole[arm] = timed(peer, folder / "job.json", arm, folder / f"{arm}.json")
            seconds[arm] = json.loads((folder / f"{arm}.json").read_text())

    second = -(-len(sizes) // options.epochs)  # the first step after the first epoch
    rates = {arm: sum(sizes[second:]) / sum(each[second:]) for arm, each in seconds.items()}
    print(f"{sum(sizes)} examples, {job['dtype']}\narm          samples/s  against trl  whole run")
    for arm, rate in rates.items():
        print(f"{arm:12} {rate:9.2f} {rate / rates['trl']:11.1f}x {whole[arm]:8.0f} s")


if __name__ == "__main__":
    main()
