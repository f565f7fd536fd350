"""`ptok train` against its peers: the same examples in the same order, from a cold start."""

import json
import os

from harness import HERE, matrix_rate, process

from ptok.curriculum import Curriculum
from ptok.dataset import Dataset
from ptok.devices import pick_dtype
from ptok.encoder import Encoder
from ptok.job import Job
from ptok.layout import Layout
from ptok.memory import shapes
from ptok.vocabulary import Vocabulary


def config(model, rooms, epochs, batch, rank, **train):
    return {
        "model": model,
        "tokens": {"depth": {"type": "depth-vqvae"}, "boxes": {"type": "box-pixels"}},
        "data": {"rooms": {"type": "rooms", "limit": rooms, "seed": 7, "holdout": 0}},
        "tasks": [{"type": "relative-depth"}, {"type": "counting"}],
        "curriculum": {"type": "linear", "start": 0.55, "end": 0.55},  # the default's average mix
        "train": {"epochs": epochs, "batch_size": batch, "lora": {"rank": rank}, "devices": 1}
        | train,
        "eval": {"limit": 0},
    }


def _for_the_peers(job, folder):
    """What ptok trained on, as text and image files. This is not counted against them."""
    by_task, encoder = Dataset(job).training(), Encoder(job)
    encoder.fit([example for group in by_task.values() for example in group], {})
    vocabulary, layout, rows = Vocabulary(job.tokens, job.backbone), Layout(job, encoder), []
    for batch in Curriculum(job.tasks, by_task, job.schedule, job.config.train).batches():
        for _, example in batch:
            image = folder / f"{example.pictures[0].key}.png"
            if not image.exists():
                example.pictures[0].load().save(image)
            ids = [i for block in layout.sequence(example) if block.learn for i in block.ids]
            text = "".join(map(vocabulary.spell, ids[:-1])).strip()
            row = {"image": str(image), "question": example.question, "response": text}
            rows.append(row | {"labels": len(ids)})
    job.backbone.processor.save_pretrained(folder / "processor")  # for the same image sizes
    return {
        "rows": rows,
        "new_tokens": list(vocabulary.ids),
        "processor": str(folder / "processor"),
    }


def _ours(values, folder):
    folder.mkdir()
    os.environ["PTOK_CACHE"] = str(folder / "cache")
    (folder / "config.yaml").write_text(json.dumps(values))
    done = process("-m", "ptok", "train", folder / "config.yaml", "--out", folder / "run")
    log = [json.loads(line) for line in (folder / "run/metrics.jsonl").open()]
    done.result = {name: [step[name] for step in log] for name in ("seconds", "loss", "tokens")}
    done.result["sizes"] = [sum(step["mix"].values()) for step in log]
    done.memory_gb = log[-1].get("memory_gb", done.memory_gb)
    return done


def compare(values, folder, arms, micro):
    """`micro` is the peers' batch on the device. The steady state is the second half of the run."""
    folder.mkdir()
    done, job = {"ptok": _ours(values, folder / "ptok")}, Job(values)
    train, dtype = job.config.train, pick_dtype("auto")
    task = _for_the_peers(job, folder) | {"model": values["model"], "dtype": str(dtype)[6:]}
    task |= {"batch": train.batch_size, "rank": train.lora.rank, "micro": micro}
    (folder / "job.json").write_text(json.dumps(task))
    for arm in arms:
        if arm == "fp8":
            done[arm] = _ours(values | {"train": values["train"] | {"fp8": True}}, folder / arm)
        else:
            done[arm] = process(HERE / "training_peer.py", folder / "job.json", arm)
    sizes, tokens = (done["ptok"].result[name] for name in ("sizes", "tokens"))
    half = len(sizes) // 2
    found = {
        arm: {
            "samples_a_second": sum(sizes[half:]) / sum(each.result["seconds"][half:]),
            "whole_seconds": each.seconds,
            "memory_gb": each.result.get("memory_gb", each.memory_gb),
            "loss": each.result.get("loss"),
        }
        for arm, each in done.items()
    }
    # A frozen weight takes four operations a token, and a trained one six. Attention is left out.
    counts, seconds = shapes(job), sum(done["ptok"].result["seconds"][half:])
    adapter, labels = train.lora.rank * counts.sides, [row["labels"] for row in task["rows"]]
    work = sum(tokens[half:]) * (4 * counts.in_layers + 6 * adapter)
    work += 4 * sum(labels[sum(sizes[:half]) :]) * counts.rows * counts.width
    found["ptok"] |= {"matrix_share": work / seconds / matrix_rate(dtype), "examples": sum(sizes)}
    gradient = 4 * (adapter + 2 * counts.width * len(task["new_tokens"]))
    found["ptok"] |= {"step_seconds": seconds / len(sizes[half:]), "gradient_gb": gradient / 1e9}
    return found
