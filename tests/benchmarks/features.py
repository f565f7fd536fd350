"""Times each other feature through the Python API, on a small and a large input, from an empty
cache. Usage: features.py [NAME...]"""

import json
import os
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from diffusers import VQModel
from harness import SMOLVLM
from PIL import Image

import ptok
from ptok import evaluation


@contextmanager
def timed(what):
    started = time.perf_counter()
    yield
    print(f"{what}: {time.perf_counter() - started:.2f} s", flush=True)


def rooms(count, **more):
    return {"type": "rooms", "limit": count, "seed": 21, "holdout": 0, **more}


def views(token, count, steps, holdout=0):
    return {
        "model": SMOLVLM,
        "backbone": {"image_size": 256},
        "tokens": {"view": token},
        "data": {"rooms": rooms(count, size=32, holdout=holdout)},
        "tasks": [{"type": "perspective-taking", "training": "imagination", "size": 128}],
        "train": {"max_steps": steps, "batch_size": 4, "validate_every": 0},
        "eval": {"limit": 0, "untrained": False},
    }


def rendering(folder):
    for count in (10, 400):
        with timed(f"Rendering {count} rooms at 336 px"):
            ptok.create("source", rooms(count, seed=count)).records()


def tokenizer(folder):
    for count in (20, 400):
        token = {"type": "depth-vqvae", "fit_steps": 200}
        config = {
            "model": SMOLVLM,
            "tokens": {"depth": token},
            "tasks": [{"type": "relative-depth"}],
        }
        ptok.create("source", data := rooms(count, seed=400)).records()
        with timed(f"Fitting the depth tokenizer on {count} maps, 200 steps"):
            ptok.fit(config | {"data": {"rooms": data}}, "depth", folder / f"fit-{count}")
    rng = np.random.default_rng(0)
    for count, side in ((10, 320), (500, 320), (10, 4000)):
        files = [folder / f"{side}-{n}.png" for n in range(count)]
        for file in files:
            Image.fromarray(rng.integers(256, size=(6, 6), dtype=np.uint8)).resize(
                (side, side)
            ).save(file)
        with timed(f"Encoding {count} depth files of {side} px"):
            ptok.encode("depth-vqvae", files)


def specialists(folder):
    for kind, model in (
        ("depth-model", "Intel/dpt-large"),
        ("detector", "facebook/detr-resnet-50"),
    ):
        for count in (2, 16):
            records = ptok.create("source", rooms(count, seed=count)).records()
            with timed(f"Labelling {count} images with {model}"):
                ptok.label(ptok.create("specialist", {"type": kind, "model": model}), records)


def codebooks(folder):
    blocks = {
        "down_block_types": ["DownEncoderBlock2D"] * 4,
        "up_block_types": ["UpDecoderBlock2D"] * 4,
    }
    for codes in (1024, 16384):
        vqgan = VQModel(
            **blocks, block_out_channels=[32] * 4, num_vq_embeddings=codes, vq_embed_dim=256
        )
        vqgan.save_pretrained(saved := folder / f"vqgan-{codes}")
        token = {"type": "vqgan-rgb", "saved": str(saved), "image_size": 128}
        run = ptok.train(views(token, 8, 5), out=folder / f"codes-{codes}")
        steps = [json.loads(line)["seconds"] for line in run.folder.metrics.open()]
        print(f"A step of 4 spans of 256 codes from {codes}: {np.median(steps):.2f} s")
        with timed(f"Decoding 256 codes from {codes}"):
            run.ask(Image.new("RGB", (64, 64)), "And now?", think="view", max_tokens=258)
        with timed(f"Exporting SmolVLM with {codes} codes"):
            ptok.export(run.folder.path, folder / f"export-{codes}")


def latents(folder):
    for side in (64, 256):
        token = {"type": "vae-latents", "image_size": side}
        run = ptok.train(views(token, 3, 1), out=folder / f"latents-{side}")
        with timed(f"Sampling a {side} px view: 49 steps, 3 branches"):
            run.ask(Image.new("RGB", (64, 64)), "And now?", think="view", max_tokens=1)


def report(folder):
    from ptok_vlms.tiny import save_tiny_model

    config = {
        "model": save_tiny_model(folder / "tiny"),
        "tokens": {"depth": {"type": "depth-vqvae"}},
        "data": {"rooms": rooms(400, seed=400, holdout=390)},
        "tasks": [{"type": "relative-depth", "modes": ["cot", "direct"]}],
        "train": {"max_steps": 60, "batch_size": 4, "lr": 1e-2, "validate_every": 0},
        "eval": {"limit": 0, "untrained": False},
    }
    run, plain = ptok.train(config, out=folder / "report"), dict(vars(evaluation))
    for count in (10, 390):
        for name in ("summarise", "write_report"):
            setattr(evaluation, name, timed(f"{name} for {count} questions")(plain[name]))
        ptok.evaluate(run, limit=count)


if __name__ == "__main__":
    for feature in (rendering, tokenizer, specialists, codebooks, latents, report):
        if feature.__name__ in (sys.argv[1:] or [feature.__name__]):
            with tempfile.TemporaryDirectory() as scratch:
                os.environ["PTOK_CACHE"] = f"{scratch}/cache"
                feature(Path(scratch))
