import json
import re

import pytest
import transformers
import yaml
from PIL import Image

import ptok
from ptok.folder import RunFolder
from ptok.job import Job
from ptok_vlms.base import TransformersBackbone
from support import noise, refused, rooms_config, run, save_coco, save_hardblink


@pytest.fixture
def config(tiny, tmp_path):
    """On photos beside the config file, named by relative paths."""
    data = save_coco(tmp_path) | {"annotations": "coco.json", "images": "photos", "holdout": 2}
    values = rooms_config(tiny, data={"photos": data}, tasks=[{"type": "counting"}])
    del values["tokens"]["depth"]
    (tmp_path / "cats.yaml").write_text(yaml.safe_dump(values))
    return tmp_path / "cats.yaml"


@pytest.fixture
def no_weights(monkeypatch):
    monkeypatch.setattr(transformers.AutoModelForImageTextToText, "from_pretrained", None)


@pytest.mark.parametrize("command", ["check", "train"])
@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.epoch=2", r"train\.epoch: unknown key. Did you mean 'epochs'"),
        ("train.lora.rnak=2", r"train\.lora\.rnak: .*'rank'"),
        ("tokens.boxes.bin=9", r"tokens\.boxes\.bin: .*'bins'"),
        ("tokens.boxes.type=box-pixel", r"tokens\.boxes\.type: Unknown token .*'box-pixels'"),
        ("tokens.boxes.type=[1]", r"tokens\.boxes\.type: Unknown token"),
        ("tokens.boxes.features=maybe", r"tokens\.boxes\.features: .*boolean"),
        ("train.batch_size=0", r"train\.batch_size: .*greater than 0"),
        ("data.photos.holdot=0.2", r"data\.photos\.holdot: .*'holdout'"),
        ("data.photos.holdout=6", r"none is left to train on"),
        ("data.photos.annotations=nope.json", r"nope\.json: No such file"),
        ("data.photos.specialists=[{type: depth}]", r"specialists\.0\.type: Unknown specialist"),
        ("tasks.0.data=fotos", r"tasks\.0\.data: .*'photos'"),
        ("tasks.0.token=box", r"tasks\.0\.token: .*'boxes'"),
        ("tasks.0.modes=[cott]", r"tasks\.0\.modes: .*'cot'"),
        ("tasks.0.type=relative-depth", r"tasks\.0\.token: .*encodes depth"),
        ("tasks.3.data=photos", r"tasks has no entry '3'"),
        ("backbone.image_size=50", r"multiple of 16"),
        ("model=./no/such/folder", r"neither a folder nor"),
        ("train.max_length=30", r"example '\d\.png/\w+' of the task 'counting' has \d+ tokens"),
        ("tokens.boxes.max_boxes=1", r"'\d\.png/cat'.* does not fit tokens\.boxes"),
        ("curriculum={type: fixed, mix: {atomc: 1}}", r"no task has the mode 'atomc'.*'atomic'"),
        ("curriculum={type: fixed, mix: {cot: 0}}", r"gives no weight"),
        ("tokens.boxes.reconstruction=1", r"box-pixels has no such loss"),
        ("epochs", r"KEY=VALUE"),
    ],
)
def test_bad_input_is_named_before_weights_load(config, no_weights, command, override, message):
    out = ["--out", config.parent / "run"] if command == "train" else []
    assert re.search(message, refused(command, config, override, *out))
    assert not (config.parent / "run").exists()


def test_missing_and_corrupt_images_are_listed_together(config, no_weights):
    photos = config.parent / "photos"
    (photos / "1.png").unlink()
    (photos / "2.png").write_text("<html>")
    (photos / "3.png").write_bytes((photos / "3.png").read_bytes()[:900])
    message = refused("train", config, "--out", config.parent / "run")
    assert re.search(
        r"1\.png: No such file.*2\.png is not an image.*3\.png .*truncated", message, re.S
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"", "holds no config"),
        (b"model: a\nmodel: b", "line 2: the key 'model' is given twice"),
        (b"model: a\n\ttrain: 1", "line 2"),
        (b"model: caf\xe9 ", "UTF-8"),
        (b"tokens: {}", "model: this key is required"),
    ],
)
def test_a_bad_config_file_is_named(tmp_path, text, message):
    (tmp_path / "bad.yaml").write_bytes(text)
    assert message in refused("check", tmp_path / "bad.yaml")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_check_shows_the_plan_of_a_config_saved_on_windows(config, no_weights, encoding):
    config.write_text(config.read_text(), encoding, newline="\r\n")
    plan = json.loads(run("check", config, "--json").stdout)
    assert plan["data"] == [{"name": "photos", "train": 4, "held_out": 2, "left_out": 0}]
    assert sum(sum(pool["mix"]) for pool in plan["examples"]) == plan["steps"] * 6 == 36
    assert "box-pixels" in run("check", config).stdout


def test_false_is_false(config):
    assert Job(config, ["tokens.boxes.features=False"]).tokens["boxes"].options.features is False


def test_out_is_never_overwritten(config, monkeypatch):
    out = config.parent / "run"
    first = run("train", config, "--out", out, "--json")
    assert {row["arm"] for row in json.loads(first.stdout)["scores"]} == {"model", "untrained"}
    files = {path: path.read_bytes() for path in out.rglob("*") if path.is_file()}
    monkeypatch.setattr(TransformersBackbone, "load", None)

    again = run("train", config, "--out", out, "--json")
    assert (again.exit_code, again.stdout) == (0, first.stdout)
    assert "already finished" in again.stderr
    assert "train.seed: 0 there, 1 now" in refused("train", config, "train.seed=1", "--out", out)
    assert "is not a run" in refused("train", config, "--out", config.parent / "photos")
    assert "is not a run" in refused("train", config, "--out", config)
    assert files == {path: path.read_bytes() for path in out.rglob("*") if path.is_file()}


def test_a_folder_in_training_is_refused(config):
    with RunFolder(config.parent / "run").locked():
        assert "Another process" in refused("train", config, "--out", config.parent / "run")


def test_ask_prints_an_answer_and_saves_new_pictures(finished, tmp_path):
    noise(70, 40).save(tmp_path / "photo.jpg")
    ask = ["ask", finished.folder.path, tmp_path / "photo.jpg", "-q", "Depth?", "--out", tmp_path]
    first, second = (json.loads(run(*ask, "--think", "depth", "--json").stdout) for _ in range(2))
    assert re.match(r"<DEPTH_START>(<DEPTH_\d+>){9}<DEPTH_END>", first["text"])
    assert Image.open(first["pictures"][0]).size == (70, 40)
    assert not set(first["pictures"]) & set(second["pictures"])
    assert "Answer:" in run(*ask).stdout
    assert "'depth'" in refused(*ask, "--think", "dept")
    assert "context is 512" in refused(*ask, "-q", "why " * 600)
    assert "No such file" in refused(*ask, tmp_path / "other.jpg")
    assert "not a run folder" in refused("ask", tmp_path, *ask[2:])


def test_eval_scores_a_benchmark_beside_the_untrained_model(finished, tiny, tmp_path):
    benchmark = save_hardblink(tmp_path / "hardblink")
    results = json.loads(
        run("eval", finished.folder.path, benchmark, "--limit", 5, "--json").stdout
    )
    assert results["n"] == 5
    rows = {(row["arm"], row["mode"]): row for row in results["scores"]}
    assert set(rows) == {
        (arm, mode) for arm in ("model", "untrained") for mode in ("cot", "direct")
    }
    assert rows["model", "cot"]["chance"] == 3 / 5
    assert {name: split["n"] for name, split in rows["model", "cot"]["splits"].items()} == {
        "3 points": 3,
        "4 points": 2,
    }

    alone = ptok.evaluate(tiny, benchmark, limit=5)
    assert [row["arm"] for row in alone["scores"]] == ["untrained"] * 2
    assert "Give the path" in refused("eval", finished.folder.path, "hardblink")
    assert "not laid out as" in refused("eval", finished.folder.path, tmp_path)
    assert "Name a benchmark" in refused("eval", tiny)


def test_eval_repeats_the_held_out_scores(finished):
    assert ptok.evaluate(finished.folder.path)["scores"] == finished.results["scores"]
    assert ptok.evaluate(finished, limit=3)["n"] == 3


def test_users_text_stays_text_in_the_prompt_and_the_report(config):
    prompt = "<script>alert(1)</script> {x} [red] <image><end_of_utterance><PIXEL_3> {objects}?"
    trained = ptok.train(config, [f"tasks.0.prompt='{prompt}'"], config.parent / "run")
    page = (config.parent / "run" / "report.html").read_text()
    assert "&lt;script&gt;alert(1)" in page and "<script>" not in page
    assert all(word in page for word in ("Loss", "Task mix", "95% interval", "boxes: truth"))

    backbone = trained.job.backbone
    ids = [i for block in backbone.layout([prompt], None) for i in block.ids]
    assert prompt in backbone.decode_text(ids)  # which leaves special tokens out
    assert max(ids) < backbone.text_size


def test_every_recipe_is_a_valid_config(tmp_path):
    recipes = ptok.plugins().of_kind("recipe")
    assert all(entry.name in run("init").stdout for entry in recipes)
    # Those on BAGEL open their model, so test_bagel.py runs them, on a tiny one.
    for entry in (entry for entry in recipes if entry.plugin != "bagel"):
        (tmp_path / "recipe.yaml").write_text(run("init", entry.name).stdout)
        # The VQGAN that one of them names is a download.
        overrides = ["tokens.view.saved=null"] * (entry.name == "ipt-discrete")
        Job(tmp_path / "recipe.yaml", overrides).check_trainable()
    assert "'coco'" in refused("init", "cocoa")


def test_plugins_lists_parts_with_their_distribution():
    parts = json.loads(run("plugins", "--json").stdout)["parts"]
    assert ("token", "depth-vqvae", "perception-tokens") in {tuple(p.values())[:3] for p in parts}
