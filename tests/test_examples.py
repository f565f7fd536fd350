"""The scripts in examples/, end to end at tiny size."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from diffusers import VQModel

import ptok
from ptok_vlms.tiny import save_tiny_model
from support import noise, run, save_benchmarks, save_coco, save_depth_model, save_hardblink

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def aurora(tmp_path, monkeypatch):
    """A folder with the recipes, where only the model, the data and the sizes are changed."""
    monkeypatch.chdir(tmp_path)
    coco, teacher = (
        save_coco(tmp_path),
        {"type": "depth-model", "model": save_depth_model(tmp_path / "dpt")},
    )
    file = json.loads(Path(coco["annotations"]).read_text())
    for image in file["images"]:
        image |= {
            "coco_url": image["file_name"],
            "neg_category_ids": [17],
            "not_exhaustive_category_ids": [],
        }
    Path(coco["annotations"]).write_text(json.dumps(file))
    recipes = {
        n: yaml.safe_load(run("init", f"aurora-{n}").stdout) for n in ("depth", "counting", "plus")
    }
    photos, lvis = (
        {"images": "photos", "specialists": [teacher]},
        {"images": "photos", "annotations": "coco.json"},
    )
    recipes["depth"]["data"]["photos"] |= photos
    recipes["depth"]["tokens"]["depth"] |= {"width": 1, "code_width": 4, "grid": 2, "fit_steps": 2}
    recipes["counting"]["data"]["photos"] |= lvis
    recipes["plus"]["data"] = {
        n: recipes["plus"]["data"][n] | d | {"holdout": 1}
        for n, d in (("ade", photos), ("lvis", lvis))
    }
    paths = save_benchmarks(tmp_path)
    recipes["plus"]["eval"]["benchmarks"] = ["blink"]  # a folder here
    model = save_tiny_model(tmp_path / "llava", "llava")
    for name, recipe in recipes.items():
        recipe["train"] |= {"epochs": 2, "batch_size": 8}
        Path(f"{name}.yaml").write_text(yaml.safe_dump(recipe | {"model": model}))
    Path("genome").mkdir()
    for seed in (50, 51):
        noise(60, 60, seed).save(f"genome/{seed}.png")
    names = {"BLINK": "blink", "CVBENCH": "cv-bench", "SEED": "seed-bench"}
    return {key: str(paths[name]) for key, name in names.items()} | {
        "BASE": model,
        "TEACHER": json.dumps(teacher),
        "GENOME": "genome",
        "HARDBLINK": str(save_hardblink(tmp_path / "hardblink")),
    }


def test_auroras_tables_run_end_to_end(aurora, tmp_path):
    # The script only records its commands, which then run in this process: that saves minutes.
    recorder = 'ptok() { printf "%q " "$@"; echo; }; export -f ptok; "$0"'
    script = EXAMPLES / "reproduce_aurora/run.sh"
    listed = subprocess.run(
        ["bash", "-c", recorder, script],
        env=os.environ | aurora,
        capture_output=True,
        text=True,
        check=True,
    )
    commands = list(map(shlex.split, listed.stdout.splitlines()))
    assert len(commands) == 33
    for command in commands:
        done = run(*command, *["--limit", 2] * (command[0] == "eval"))
        assert done.exit_code == 0, done.stderr
    maps = json.loads((tmp_path / "scores/maps-blink/results.json").read_text())
    assert [row["mode"] for row in maps["thoughts"]].count("atomic") == 1
    weights = ptok.load("runs/counting").model.weights()
    assert {name.partition(".")[0] for name in weights} == {
        "adapter",
        "embedding",
        "head",
        "projector",
        "inputs",
        "outputs",
    }


def test_the_recipe_with_our_defaults_runs(aurora):
    tasks = {row["task"] for row in ptok.train("plus.yaml").results["scores"]}
    assert tasks == {"relative-depth", "counting", "blink-depth", "blink-counting"}


def test_the_comparison_prints_every_arm(tiny, tmp_path):
    rooms = json.dumps({"type": "rooms", "limit": 5, "holdout": 2, "size": 64})
    arguments = [
        "--model",
        tiny,
        "--seeds",
        "0",
        "--scale",
        "0.01",
        "--rooms",
        rooms,
        "--out",
        tmp_path,
    ]
    done = subprocess.run(
        [sys.executable, EXAMPLES / "compare_on_rooms.py", *arguments],
        capture_output=True,
        text=True,
        check=True,
    )
    for words in (
        "counting | direct only",
        "digits | accuracy, cot, span swapped",
        "mean map | mse",
    ):
        assert words in done.stdout


@pytest.mark.parametrize(
    "row", ["as given", "answer-only", "text CoT", "grayscale", "depth", "PET"]
)
def test_the_rows_of_ipts_discrete_tables_run(tmp_path, row):
    recipe = run("init", "ipt-discrete").stdout
    (tmp_path / "ipt.yaml").write_text(recipe)
    blocks = {
        "down_block_types": ["DownEncoderBlock2D"] * 2,
        "up_block_types": ["UpDecoderBlock2D"] * 2,
    }
    VQModel(**blocks, block_out_channels=[4, 4], norm_num_groups=2).save_pretrained(
        tmp_path / "vqgan_imagenet_f16_1024"
    )
    model = save_tiny_model(tmp_path / "qwen", "qwen2.5-vl", max_position_embeddings=1024)
    sizes = [
        f"model={model}",
        "tokens.view.image_size=8",
        "tasks.0.size=32",
        "eval={limit: 1, untrained: false}",
    ]
    sizes += [
        "data.rooms={type: rooms, limit: 6, size: 32, seed: 11, holdout: 2}",
        "train={max_steps: 1, batch_size: 2, validate_every: 0}",
    ]
    overrides = shlex.split(recipe.partition(f"#   {row} ")[2].partition("\n")[0])
    assert bool(overrides) == (row != "as given")
    assert (
        ptok.train(tmp_path / "ipt.yaml", [*sizes, *overrides], tmp_path / "run").results["n"] == 1
    )
