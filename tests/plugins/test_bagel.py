import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file

import ptok
from ptok import checkpoints
from ptok.packing import pack
from ptok_bagel.tiny import TINY, save_random_bagel
from support import (
    assert_same_weights,
    needs_two_ranks,
    noise,
    prepare,
    refused,
    rooms_config,
    run,
    views_config,
)


def done(*arguments):
    found = run(*arguments, "--json")
    assert found.exit_code == 0, found.stderr
    return json.loads(found.stdout)


@pytest.fixture(scope="module")
def config(bagel, views, tmp_path_factory):
    """Reads IPT's parquet, and differs from the defaults in all that evaluation must repeat."""
    folder = tmp_path_factory.mktemp("ipt")
    values = views_config(bagel, views, {"image_size": 32}, max_steps=80, batch_size=4)
    values["tasks"] = [{"type": "imagination", "training": "imagination"}]
    ptok.data(values, folder / "data", format="ipt")
    values["data"]["views"] = {"type": "imagined", "file": "data/train.parquet", "holdout": 2}
    values["tasks"] = [{"type": "imagination", "thinking_prompt": "Think.", "answer_prompt": "No."}]
    values["backbone"] = {"vae_input": False, "vit_size": [14, 28], "system_prompt": "question"}
    values["train"] |= {"rows": "all", "optimizer": "adamw", "lr": 2e-2, "save_every": 30}
    (folder / "config.yaml").write_text(json.dumps(values))
    return folder / "config.yaml"


def thought(folder, photo):
    answer = ptok.load(folder, overrides=["precision=fp32"]).ask(photo, "Red?")
    return answer.text, answer.thoughts[0].codes


def through_the_commands(folder, config, tmp_path):
    results = done("eval", folder, "--ablate", "all")
    arms = {(row["arm"], row["mode"]) for row in results["scores"]}
    assert arms >= {("model", "cot"), ("model", "direct"), ("untrained", "cot"), ("oracle", "cot")}
    assert 'alt="view: model"' in Path(results["report"]).read_text()
    done("export", folder, export := tmp_path / "export")
    (text, span), (again, other) = (thought(each, noise(32, 32)) for each in (folder, export))
    assert text == again
    np.testing.assert_allclose(span, other, atol=1e-3)
    scores = done("eval", export, config.parent / "data/train.parquet")["scores"]
    assert [(row["arm"], row["mode"]) for row in scores] == [("model", "cot"), ("model", "direct")]
    assert str(config.parent) not in (export / "perception_tokens.json").read_text()


def test_parquet_training_resuming_evaluation_and_export(config, tmp_path, monkeypatch):
    save = checkpoints.save

    def interrupted(*arguments, **options):
        save(*arguments, **options)
        raise ptok.Stopped("Stopped.", 15)

    with monkeypatch.context() as patch:
        patch.setattr(checkpoints, "save", interrupted)
        assert run("train", config, "--out", tmp_path / "run").exit_code == 143
    assert "Resuming from step 30" in run("train", config, "--out", tmp_path / "run").stderr
    done("train", config, "--out", tmp_path / "whole")
    assert_same_weights(tmp_path / "run", tmp_path / "whole", 0)
    through_the_commands(tmp_path / "run", config, tmp_path)


@needs_two_ranks
def test_the_same_in_full_under_fsdp_with_an_average(config, tmp_path, monkeypatch):
    full = ["train.method=full", "train.vision=true", "train.projector=true", "train.ema=0.5"]
    full += ["backbone.vae_input=true", "train.gradient_checkpointing=true", "train.epsilon=1e-4"]
    full += ["train.lr=5e-3", "train.max_steps=50", "train.save_every=3", "train.keep=99"]
    sharded = "train.devices=2", "train.parallel=fsdp"
    done("train", config, *full, "--out", tmp_path / "alone")
    # Two ranks take over from the first checkpoint of one.
    shutil.copytree(tmp_path / "alone", folder := tmp_path / "ranks")
    for path in [*checkpoints.saved(folder / "checkpoints")[1:], *folder.glob("*.safetensors")]:
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    (folder / "results.json").unlink()
    done("train", config, *full, *sharded, "--out", folder)
    for name in ("weights", "ema"):
        file = f"checkpoints/step-000009/{name}.safetensors"
        assert_same_weights(tmp_path / "alone", folder, 1e-4, file)
    assert 'alt="view: model"' in (folder / "report.html").read_text()
    through_the_commands(folder, config, tmp_path)


def test_an_export_is_the_released_layout(bagel, views, tmp_path):
    ptok.train(views_config(bagel, views, {}, max_steps=1, lr=1e-12), out=tmp_path / "run")
    ptok.export(tmp_path / "run", tmp_path / "export", precision="bf16")
    for name in ("ema.safetensors", "ae.safetensors"):
        ours, theirs = (load_file(Path(folder, name)) for folder in (tmp_path / "export", bagel))
        torch.testing.assert_close(ours, theirs, atol=1e-9, rtol=0)
    assert {p.name for p in Path(bagel).iterdir()} <= {
        p.name for p in (tmp_path / "export").iterdir()
    }


def test_text_goes_through_it_as_through_transformers_own_model(bagel):
    """The first expert alone is a Qwen3 with biases."""
    model, weights = (
        ptok.load(bagel, overrides=["precision=fp32"]).model,
        load_file(Path(bagel, "ema.safetensors")),
    )
    settings = json.loads(Path(bagel, "llm_config.json").read_text())
    plain = transformers.Qwen3Model(
        transformers.Qwen3Config(**settings, head_dim=24, attention_bias=True)
    )
    own = {name.removeprefix("language_model.model."): t for name, t in weights.items()}
    missing = plain.load_state_dict(own, strict=False).missing_keys
    assert all(name.endswith("o_proj.bias") for name in missing)
    row = pack([model.backbone.layout(["Is <|im_end|> text?"], ["Yes."])], model.backbone.positions)
    assert row.ids.tolist().count(*model.backbone.stop_ids) == 2
    torch.testing.assert_close(
        model.hidden(row).cpu(), plain(row.ids[None])[0][0], atol=1e-4, rtol=0
    )


@pytest.mark.parametrize("method", ["lora", "qlora"])
def test_discrete_types_train_export_and_load_again(bagel, tmp_path, method):
    config = rooms_config(bagel, eval={"limit": 0})
    trained = ptok.train(
        config, [f"train.method={method}", "train.validate_every=0"], tmp_path / "run"
    )
    ptok.export(tmp_path / "run", tmp_path / "export")
    ours, theirs = (
        each.ask(noise(40, 30), "Depth?", think="depth", max_tokens=11)
        for each in (trained, ptok.load(tmp_path / "export"))
    )
    assert ours.text.startswith("<DEPTH_START>") and len(ours.thoughts[0].codes) == 9
    assert ours.text == theirs.text
    tokenizer = transformers.Qwen2Tokenizer.from_pretrained(tmp_path / "export")
    assert tokenizer.convert_tokens_to_ids("<DEPTH_0>") == trained.model.vocabulary.first["depth"]


def test_anothers_checkpoint_is_asked_as_the_original_asks_unless_told(bagel):
    def shapes(mode, *overrides):
        opened = ptok.load(bagel, overrides=overrides)
        example = ptok.Example("", mode, (ptok.Picture.of(noise(32, 32)), "Why?"))
        blocks = opened.layout.prompt(opened.job.tasks[0].ask(example, mode))
        return [block.picture.size[0] if block.picture else "text" for block in blocks[:-1]]

    assert shapes("cot") == ["text", 32, 28, "text"]
    assert shapes("direct") == ["text", 28, "text"]
    assert shapes("direct", "backbone.vae_input=true") == shapes("cot")
    assert shapes("cot", "backbone.system_prompt=question") == [32, 28, "text"]
    assert shapes("cot", "tasks.0.thinking_prompt=''") == [32, 28, "text"]


def test_another_autoencoder_gets_projections_of_its_own(bagel, views, autoencoder):
    _, model, layout, examples = prepare(
        views_config(bagel, views, {"model": autoencoder, "image_size": 8})
    )
    blocks = layout.sequence(next(example for example in examples if example.spans))
    model(pack([blocks], model.backbone.positions))[1].backward()
    assert model.weights()["vectors.view.projections.llm2vae.weight"].grad.any()


def test_a_folder_that_does_not_fit_is_named(bagel, views, tmp_path):
    config = tmp_path / "config.yaml"
    config.write_text(json.dumps(views_config(str(tmp_path / "model"), views, {})))
    shutil.copytree(bagel, tmp_path / "model")
    assert "most is 32" in refused("check", config, "tokens.view.image_size=48")
    assert "at most 42" in refused("check", config, "backbone.vit_size=[14,56]")
    settings = json.loads(Path(bagel, "llm_config.json").read_text())
    (tmp_path / "model/llm_config.json").write_text(json.dumps(settings | {"intermediate_size": 8}))
    assert "gate_proj.weight is [64, 96], not [8, 96]" in refused("check", config)
    (tmp_path / "model/ema.safetensors").unlink()
    assert "ema.safetensors is missing" in refused("check", config)


@pytest.mark.parametrize(
    "row", ["as given", "path tracing", "counting", "IPT", "text CoT", "label-only", "lora"]
)
def test_the_recipes_run(tmp_path, row):
    recipe = run("init", "ipt-bagel" + "-lora" * (row == "lora")).stdout
    (tmp_path / "ipt.yaml").write_text(recipe)
    overrides = shlex.split(recipe.partition(f"#   {row} ")[2].partition("\n")[0])
    assert bool(overrides) == (row not in ("as given", "lora"))
    sizes = [f"model={save_random_bagel(tmp_path / 'bagel', TINY)}", "tasks.0.size=32"]
    sizes += ["data.rooms={type: rooms, limit: 6, size: 32, seed: 11, holdout: 2}"]
    sizes += ["train.max_steps=1", "train.batch_tokens=2000", "eval.limit=1", "eval.max_tokens=4"]
    everything = ["tokens.view.image_size=32", *overrides, *sizes, "train.validate_every=0"]
    assert ptok.train(tmp_path / "ipt.yaml", everything, tmp_path / "run").results["n"] == 1
