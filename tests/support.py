"""Small configs, data and helpers around a tiny model."""

import io
import itertools
import json
import sys
import zipfile
from pathlib import Path

import numpy as np
import pyarrow
import pytest
import torch
import transformers
from PIL import Image, ImageOps
from pyarrow import parquet
from safetensors.torch import load_file
from typer.testing import CliRunner

import ptok
from ptok.cli import application
from ptok.dataset import Dataset
from ptok.encoder import Encoder
from ptok.job import Job
from ptok.layout import Layout
from ptok.model import Model

SHARED = Path(__file__).parents[2] / "shared"
REAL_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the shared data is absent")
needs_two_ranks = pytest.mark.skipif(
    torch.cuda.device_count() == 1 or "--pretend-gpu" in sys.argv, reason="there is one GPU"
)


def rooms_config(model: str, **sections) -> dict:
    """Both token types on a few small rooms."""
    return {
        "model": model,
        "precision": "fp32",
        "tokens": {
            "depth": {"type": "depth-vqvae", "grid": 3, "codes": 16, "width": 8, "fit_steps": 20},
            "boxes": {"type": "box-pixels", "bins": 24, "max_boxes": 8, "greedy": "likeliest"},
        },
        "data": {"rooms": {"type": "rooms", "limit": 8, "size": 64, "holdout": 2}},
        "tasks": [{"type": "relative-depth"}, {"type": "counting"}],
        "train": {"max_steps": 6, "batch_size": 6, "lora": {"rank": 4}},
        "eval": {"limit": 2},
    } | sections


def spatial_config(model: str, task: str, token: dict, **options) -> dict:
    return {
        "model": model,
        "precision": "fp32",
        "tokens": {"view": token},
        "data": {"rooms": {"type": "rooms", "limit": 6, "seed": 11, "size": 32, "holdout": 2}},
        "tasks": [{"type": task, "size": 32, **options}],
        "train": {"max_steps": 2, "batch_size": 2, "lora": {"rank": 4}, "validate_every": 0},
        "eval": {"limit": 1, "untrained": False},
    }


def prepare(config: dict) -> tuple[Job, Model, Layout, list[ptok.Example]]:
    """A model whose adapter and rows are random, so that every path carries signal."""
    job = Job(config)
    examples = [example for group in Dataset(job).training().values() for example in group]
    encoder = Encoder(job)
    encoder.fit(examples, {})
    model = Model(job.backbone, job.tokens, job.config)
    torch.manual_seed(1)
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if "lora_B" in name:
                parameter.normal_(0, 0.02)
            elif name.startswith("outputs."):
                parameter.normal_(0, 1)
    return job, model, Layout(job, encoder), examples


def noise(width: int, height: int, seed: int = 0) -> Image.Image:
    pixels = np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)
    return Image.fromarray(pixels)


def save_rotated(upright: Image.Image, path: Path, orientation: int) -> Image.Image:
    """Save as a phone does: other pixels, and a tag that turns them upright. Gives those pixels."""
    exif = Image.Exif()
    exif[0x0112] = orientation
    for turn in Image.Transpose:
        stored = upright.transpose(turn)
        stored.save(path, exif=exif)
        with Image.open(path) as file:
            shown = ImageOps.exif_transpose(file)
        if shown.size == upright.size and shown.tobytes() == upright.tobytes():
            return stored
    raise AssertionError(f"no turn undoes the orientation {orientation}")


def save_coco(folder: Path, count: int = 6) -> dict:
    """Photos of several sizes with sparse ids; photo N has N % 3 cats and one dog."""
    (folder / "photos").mkdir()
    images, boxes = [], []
    for n in range(count):
        width, height = 60 + 7 * n, 48
        noise(width, height, n).save(folder / "photos" / f"{n}.png")
        images.append({"id": 10 * n + 3, "file_name": f"{n}.png", "width": width, "height": height})
        for category in [17] * (n % 3) + [90]:
            bbox = [2.5 + len(boxes), 4, 20, 30]
            boxes.append({"image_id": 10 * n + 3, "category_id": category, "bbox": bbox})
    categories = [{"id": 17, "name": "cat"}, {"id": 90, "name": "dog"}]
    file = {"images": images, "annotations": boxes, "categories": categories}
    (folder / "coco.json").write_text(json.dumps(file))
    return {
        "type": "coco",
        "annotations": str(folder / "coco.json"),
        "images": str(folder / "photos"),
    }


def save_hardblink(folder: Path) -> Path:
    for points in (3, 4):
        name = f"blink_{points}pointscenter"
        images = folder / "images" / f"blink{points}pointscenter"
        images.mkdir(parents=True)
        rows = {"questions": [], "answers": []}
        for n, letter in enumerate("ACC"):
            noise(40, 40, 10 * points + n).save(images / f"{n}.png")
            rows["questions"].append({"question_id": n, "image": f"{n}.png", "text": "Which one?"})
            rows["answers"].insert(0, {"question_id": n, "text": f"({letter})"})
        for kind, lines in rows.items():
            (folder / kind).mkdir(exist_ok=True)
            text = "".join(json.dumps(line) + "\n" for line in lines)
            (folder / kind / f"{name}_{kind}.jsonl").write_text(text)
    return folder


def run(*arguments, stdin=None):
    return CliRunner().invoke(
        application(), [str(a) for a in arguments], stdin, catch_exceptions=False
    )


def refused(*arguments):
    done = run(*arguments)
    assert (done.exit_code, done.stdout, done.stderr.count("error:")) == (2, "", 1)
    return done.stderr


def save_conversations(folder: Path, count: int = 6) -> dict:
    """Text-only rows, and one photo with two turns."""
    noise(40, 30).save(folder / "photo.png")
    rows = [
        {"prompt": f"What is {n} and {n}?", "completion": f"It is {2 * n}."} for n in range(count)
    ]
    turns = ["<image>\nWhat is this?", "Noise.", "Sure?", "Yes."]
    said = [{"from": ("human", "gpt")[n % 2], "value": text} for n, text in enumerate(turns)]
    rows.append({"id": "x", "image": "photo.png", "conversations": said})
    (folder / "chat.json").write_text(json.dumps(rows))
    return {"type": "conversations", "file": str(folder / "chat.json"), "holdout": 0}


def assert_same_weights(one: Path, other: Path, tolerance: float, name="weights.safetensors"):
    a, b = (load_file(folder / name) for folder in (one, other))
    torch.testing.assert_close(a, b, atol=tolerance, rtol=0)


def png(image: Image.Image) -> bytes:
    file = io.BytesIO()
    image.save(file, "PNG")
    return file.getvalue()


def save_benchmarks(folder: Path) -> dict[str, Path]:
    """BLINK, CV-Bench and SEED-Bench, in the layouts of their hub folders."""
    seeds = itertools.count(100)

    def image():
        return {"bytes": png(noise(40, 30, next(seeds))), "path": None}

    def row(idx, question, choices, answer, **cells):
        options = "".join(f"\n({a}) {b}" for a, b in zip("ABCD", choices, strict=False))
        prompt = f"{question}\nSelect from the following choices.{options}"
        return {
            "idx": idx,
            "question": question,
            "choices": choices,
            "answer": answer,
            "prompt": prompt,
            **cells,
        }

    def write(name, rows):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        parquet.write_table(pyarrow.Table.from_pylist(rows), folder / name)

    closer, many = "Which point is closer?", "How many red chairs are there?"
    for task, question, split, choices, answer in [
        ("Relative Depth", closer, "val", ["B is closer", "A is closer"], "(A)"),
        ("Relative Depth", closer, "test", ["A is closer", "B is closer"], "hidden"),
        ("Counting", many, "val", ["3", "0", "2", "1"], "(C)"),
        ("Jigsaw", "Which piece?", "val", ["the first", "the second"], "(B)"),
    ]:
        cells = {"sub_task": task, "image_2": None}
        rows = [
            row(f"{split}_{n}", question, choices, answer, image_1=image(), **cells)
            for n in range(3)
        ]
        write(f"blink/{task.replace(' ', '_')}/{split}-00000-of-00001.parquet", rows)

    boxed = "Which is closer, the table (highlighted by a red box) "
    boxed += "or the table lamp (highlighted by a blue box)?"
    rows = [
        row(0, many, ["1", "4"], "(B)", task="Count", source="ADE20K", image=image()),
        row(1, many, ["0", "4"], "(A)", task="Count", source="COCO", image=image()),
        row(2, boxed, ["table", "table lamp"], "(B)", task="Depth", source="Omni3D", image=image()),
        row(3, "Where?", ["left", "right"], "(A)", task="Relation", source="COCO", image=image()),
    ]
    write("cv-bench/test.parquet", rows)
    write("cv-bench/test_2d.parquet", rows[:2])

    (folder / "seed-bench").mkdir()
    options = {
        "choice_a": "One",
        "choice_b": "Two",
        "choice_c": "Three",
        "choice_d": "More than three",
    }
    rows = [
        {
            "question": many,
            **options,
            "answer": answer,
            "data_id": f"{n}_7",
            "question_type_id": kind,
        }
        for n, (answer, kind) in enumerate([("B", 5), ("D", 5), ("A", 1)])
    ]
    (folder / "seed-bench/SEED-Bench.json").write_text(json.dumps({"questions": rows}))
    with zipfile.ZipFile(folder / "seed-bench/SEED-Bench-image.zip", "w") as archive:
        for n in range(2):
            archive.writestr(f"SEED-Bench-image/{n}_7", image()["bytes"])
    return {name: folder / name for name in ("blink", "cv-bench", "seed-bench")}


def save_depth_model(folder: Path) -> str:
    """A tiny DPT whose maps are not flat."""
    sizes = {
        "hidden_size": 16,
        "num_hidden_layers": 4,
        "num_attention_heads": 2,
        "intermediate_size": 16,
    }
    necks = {
        "neck_hidden_sizes": [8] * 4,
        "fusion_hidden_size": 8,
        "backbone_out_indices": [0, 1, 2, 3],
    }
    torch.manual_seed(0)
    config = transformers.DPTConfig(**sizes, **necks, image_size=32, initializer_range=0.3)
    model = transformers.DPTForDepthEstimation(config)
    model.head.head[-2].weight.data.abs_()
    model.save_pretrained(folder)
    transformers.DPTImageProcessor(size={"height": 32, "width": 32}).save_pretrained(folder)
    return str(folder)


def save_autoencoder(folder: Path) -> str:
    """A tiny AutoencoderKL that halves each side."""
    from diffusers import AutoencoderKL

    torch.manual_seed(0)
    blocks = ["DownEncoderBlock2D"] * 2, ["UpDecoderBlock2D"] * 2
    AutoencoderKL(3, 3, *blocks, [8, 8], norm_num_groups=2, scaling_factor=4).save_pretrained(
        folder
    )
    return str(folder)


def save_views(folder: Path, count: int = 8) -> dict:
    """Questions whose input and target are each of one colour, another in every row."""
    rows = []
    for n in range(count):
        colour = np.array([n & 1, n >> 1 & 1, n >> 2 & 1]) * 200 + 20 + n
        for name, rgb in (("in", colour), ("out", np.roll(colour, 1))):
            Image.new("RGB", (32, 32), tuple(rgb.tolist())).save(folder / f"{name}{n}.png")
        pair = {"images": [f"in{n}.png"], "target": f"out{n}.png"}
        rows.append(pair | {"question": "Red?", "answer": "AB"[n & 1]})
    (folder / "views.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return {"type": "imagined", "file": str(folder / "views.jsonl"), "holdout": 0}


def views_config(model: str, data: dict, token: dict, **train) -> dict:
    prompts = {"thinking_prompt": "Think.", "answer_prompt": "Answer."}
    return {
        "model": model,
        "precision": "fp32",
        "tokens": {"view": {"type": "vae-latents", "timesteps": 4, **token}},
        "data": {"views": dict(data)},
        "tasks": [{"type": "imagination", **prompts}],
        "train": {"max_steps": 3, "batch_size": 4, "lora": {"rank": 4}, **train},
        "eval": {"limit": 2},
    }
