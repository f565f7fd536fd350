"""Runs ptok and its peers side by side, and writes benchmarks.json.

Each row has `work`, `ratio` (higher is better; null where not measured), `target` and `detail`.
With a GPU it measures the GPU's rows, and without one the CPU's. `--rehearse` runs the GPU's rows
with tiny models on any device, to prove the scripts, and reports no ratio for them.
"""

import argparse
import json
import os
import statistics
import tempfile
from functools import cache
from pathlib import Path

import inference
import torch
import training
from harness import CUDA, HERE, SMOLVLM, process, random_model

NAMES = {"smolvlm": "SmolVLM-256M", "qwen2.5-vl": "Qwen2.5-VL-3B", "llava": "LLaVA-1.5-7B"}
# Rooms, examples a step, tokens a row, and the peers' batch on the card.
SIZES = {
    "smolvlm": (2000, 256, 32768, 64),
    "qwen2.5-vl": (400, 64, 8192, 16),
    "llava": (200, 32, 6144, 8),
}
LINKS = {8: 400, 64: 40}  # assumed GB/s of an all-reduce: in a node, and between nodes


def projected(ours):
    """Samples a second on more cards at the same batch a card, if no transfer is overlapped."""
    step, size = ours["step_seconds"], ours["gradient_gb"]
    shares = {n: step / (step + 2 * (n - 1) / n * size / rate) for n, rate in LINKS.items()}
    return {n: n * ours["samples_a_second"] * share for n, share in shares.items()}


class Bench:
    def __init__(self, folder, rehearse):
        self.folder, self.rehearse = folder, rehearse
        for name in ("model", "train", "run", "decode", "evaluate"):
            setattr(self, name, cache(getattr(self, name)))

    def model(self, family):
        return random_model(self.folder / family, family, not self.rehearse) if family else SMOLVLM

    def train(self, family):
        rooms, batch, tokens, micro = (
            (2, 4, 2048, 2) if self.rehearse else SIZES.get(family, (8, 16, 2048, 4))
        )
        epochs, rank = (2, 4) if self.rehearse else (10, 128 if family else 32)
        config = training.config(self.model(family), rooms, epochs, batch, rank, row_tokens=tokens)
        arms = ["tuned", "paper", "fp8"] if family == "llava" else ["tuned"]
        found = training.compare(config, self.folder / f"train-{family}", arms, micro)
        return found | ({"projection": projected(found["ptok"])} if family else {})

    def training(self, family, peer="tuned", ours="ptok"):
        found = self.train(family)
        return found[ours]["samples_a_second"] / found[peer]["samples_a_second"], found

    def run(self, family):
        sizes = (1, 34) if self.rehearse else (1, 84) if family else (40, 64)
        return inference.trained(self.model(family), self.folder / f"run-{family}", *sizes)

    def decode(self, family, batch):
        found = inference.decoding(self.run(family), self.folder / f"run-{family}", batch)
        return found["ptok"]["rate"] / found["generate"]["rate"], found

    def evaluate(self):
        return inference.evaluation(self.run(""), self.folder / "run-", alone=6)

    def evaluation(self, peer):
        found = self.evaluate()
        return found["ptok"]["rate"] / found[peer]["rate"], found

    def bagel(self):
        found = process(HERE / "bagel.py", self.folder, *["tiny"] * self.rehearse).result
        return found["apart"]["seconds"] / found["one batch"]["seconds"], found

    def _config(self, name, rooms):
        os.environ["PTOK_CACHE"] = str(self.folder / f"{name}-cache")
        file = self.folder / f"{name}.yaml"
        file.write_text(json.dumps(training.config(SMOLVLM, rooms, 10, 16, 32)))
        return file

    def command(self, most, name):
        arguments = [name, self._config(name, 200)] if name == "check" else [name]
        first, *later = (process("-m", "ptok", *arguments).seconds for _ in range(6))
        seconds = statistics.median(later)
        return most / seconds, {"seconds": seconds, "first_seconds": first}

    def second_run(self):
        """From the start of the process to its first step."""
        command = "-m", "ptok", "train", self._config("second", 200), "--out"
        first, second = (
            process(*command, self.folder / n, until="Prepared in").seconds for n in "ab"
        )
        return 0.05 * first / second, {"first_seconds": first, "second_seconds": second}

    def rows(self):
        """The work, its target, whether it needs a GPU, and how it is measured."""
        for family, target in (("smolvlm", 4), ("qwen2.5-vl", 2), ("llava", 1.6)):
            yield (
                f"Training, GPU, {NAMES[family]}, against tuned",
                target,
                True,
                self.training,
                family,
            )
        yield "Training, GPU, LLaVA-1.5-7B, against paper", 4, True, self.training, "llava", "paper"
        fp8 = "llava", "tuned", "fp8"
        yield "Training, GPU, LLaVA-1.5-7B in FP8, against tuned", 2.2, True, self.training, *fp8
        for family, target in (("smolvlm", 10), ("llava", 3)):
            for batch in (1, 16):
                work = f"Decoding 100 codes, GPU, {NAMES[family]}, batch {batch}"
                yield work, target, True, self.decode, family, batch
        yield "Guidance, GPU, BAGEL at 1024 px, against branch by branch", 1, True, self.bagel
        yield "Training, CPU, SmolVLM-256M, against TRL", 4, False, self.training, ""
        yield (
            "Evaluation, CPU, against generate one by one",
            5,
            False,
            self.evaluation,
            "one by one",
        )
        yield "Evaluation, CPU, against generate batched", 1.5, False, self.evaluation, "batched"
        for most, name in ((0.5, "--help"), (0.5, "plugins"), (3, "check")):
            yield f"Start-up, CPU, {most} s over ptok {name}", 1, False, self.command, most, name
        yield "Preparing, CPU, 5% of a first run over a second", 1, False, self.second_run


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="words of the rows to run; the others are kept")
    parser.add_argument("--rehearse", action="store_true")
    parser.add_argument("--out", type=Path, default=Path("benchmarks.json"))
    options = parser.parse_args()
    keeps = options.only and options.out.exists()
    kept = {row["work"]: row for row in json.loads(options.out.read_text())} if keeps else {}
    device = torch.cuda.get_device_name() if CUDA else f"{os.cpu_count()} CPU cores"
    with tempfile.TemporaryDirectory() as scratch:
        rows = list(Bench(Path(scratch), options.rehearse).rows())
        found = [
            kept.get(work, {"work": work, "ratio": None, "target": target})
            for work, target, *_ in rows
        ]
        for row, (work, _, on_gpu, measure, *arguments) in zip(found, rows, strict=True):
            chosen = not options.only or any(words in work for words in options.only)
            if chosen and on_gpu == (CUDA or options.rehearse):
                ratio, detail = measure(*arguments)
                if not options.rehearse:
                    row |= {"ratio": round(ratio, 2), "device": device, "detail": detail}
                    options.out.write_text(json.dumps(found, indent=1) + "\n")
                print(f"{work}: {'rehearsed' if options.rehearse else f'{ratio:.2f}'}", flush=True)


if __name__ == "__main__":
    main()
