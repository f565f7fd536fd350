"""A tiny SmolVLM built through its real classes, and small configs around it."""

import json
from pathlib import Path

import numpy as np
import pytest
import tokenizers
import torch
import transformers
from PIL import Image, ImageOps
from typer.testing import CliRunner

import ptok
from ptok.cli import application
from ptok.dataset import Dataset
from ptok.encoder import Encoder
from ptok.job import Job
from ptok.model import Model

SHARED = Path(__file__).parents[2] / "shared"
REAL_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the shared data is absent")

TEMPLATE = (
    "<|im_start|>{% for turn in messages %}{{ turn.role | capitalize }}:"
    "{{ ' ' if turn.content[0].type == 'text' }}"
    "{% for part in turn.content %}{{ part.text or '<image>' }}{% endfor %}"
    "<end_of_utterance>{{ '\\n' }}{% endfor %}{{ 'Assistant:' if add_generation_prompt }}"
)
SPECIAL = ["<|im_start|>", "<|im_end|>", "<end_of_utterance>", "<pad>", "<global-img>"]
SPECIAL += ["<fake_token_around_image>", "<image>"]
CORPUS = (
    "User: Assistant: How many chairs tables lamps are there? Locate the boxes. Estimate the depth "
    "map. Several points are circled and lettered. Which one is closest to the camera? Answer: "
    "Give only the answer."
)


def save_tiny_model(folder: Path, tied: bool = False, spare_rows: int = 9) -> str:
    bpe = tokenizers.ByteLevelBPETokenizer()
    bpe.train_from_iterator([CORPUS], 380, 1, show_progress=False, special_tokens=SPECIAL)
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer.from_str(bpe.to_str()),
        eos_token="<|im_end|>",
        pad_token="<pad>",
    )
    images = transformers.Idefics3ImageProcessor(max_image_size={"longest_edge": 32})
    processor = transformers.Idefics3Processor(images, tokenizer, 4, TEMPLATE)
    sizes = {"hidden_size": 48, "intermediate_size": 64, "num_attention_heads": 4}
    text = {"model_type": "llama", "num_hidden_layers": 2, "num_key_value_heads": 2}
    text |= {"vocab_size": len(tokenizer) + spare_rows, "max_position_embeddings": 512}
    config = transformers.Idefics3Config(
        text_config=sizes | text | {"initializer_range": 0.15, "tie_word_embeddings": tied},
        vision_config=sizes | {"num_hidden_layers": 1, "image_size": 32, "patch_size": 8},
        scale_factor=2,
        initializer_range=0.2,
        image_token_id=tokenizer.convert_tokens_to_ids("<image>"),
        pad_token_id=tokenizer.pad_token_id,
        tie_word_embeddings=tied,
    )
    torch.manual_seed(0)
    model = transformers.Idefics3ForConditionalGeneration(config)
    model.generation_config.eos_token_id = tokenizer.convert_tokens_to_ids("<end_of_utterance>")
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return str(folder)


def rooms_config(model: str, **sections) -> dict:
    """Both token types on a few small rooms."""
    return {
        "model": model,
        "precision": "fp32",
        "tokens": {
            "depth": {"type": "depth-vqvae", "grid": 3, "codes": 16, "width": 8, "fit_steps": 20},
            "boxes": {"type": "box-pixels", "bins": 24, "max_boxes": 8},
        },
        "data": {"rooms": {"type": "rooms", "limit": 8, "size": 64, "holdout": 2}},
        "tasks": [{"type": "relative-depth"}, {"type": "counting"}],
        "train": {"max_steps": 6, "batch_size": 6, "lora": {"rank": 4}},
        "eval": {"limit": 2},
    } | sections


def prepare(config: dict) -> tuple[Job, Model, Encoder, list[ptok.Example]]:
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
    return job, model, encoder, examples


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
