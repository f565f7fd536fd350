import json
import random
import shutil

import pytest
import torch
import transformers
from safetensors.torch import load_file

import ptok
from ptok.muon import Muon
from ptok.packing import pack
from ptok.trainer import Trainer
from ptok_vlms.smolvlm import SmolVLM
from ptok_vlms.tiny import save_tiny_model
from support import noise, prepare, rooms_config, save_coco


def logits(run):
    vocabulary, backbone = run.model.vocabulary, run.job.backbone
    spans = [
        ptok.Block(vocabulary.write(n, c))
        for n, c in (("boxes", [1, 2, 3, 4]), ("depth", range(9)))
    ]
    row = pack([backbone.layout([ptok.Picture.of(noise(40, 30)), "Hi"], spans)], backbone.positions)
    with torch.no_grad():
        return (
            run.model.hidden(row)
            @ torch.cat([backbone.head.weight, run.model.new_rows(run.model.outputs)]).T
        )


@pytest.mark.parametrize("tied", [False, True])
def test_a_moved_run_reloads_with_the_same_logits(tmp_path, tied, monkeypatch):
    model = save_tiny_model(tmp_path / "model", tied=tied)
    live = ptok.train(rooms_config(model), out=tmp_path / "run")
    shutil.move(tmp_path / "run", tmp_path / "moved")
    monkeypatch.setenv("PTOK_CACHE", str(tmp_path / "empty"))
    assert torch.equal(logits(ptok.load(tmp_path / "moved")), logits(live))

    # The base stays bit-identical, and everything that trains is saved.
    fresh = transformers.AutoModelForImageTextToText.from_pretrained(model).state_dict()
    now = {k.replace(".base_layer", ""): v for k, v in live.model.base.state_dict().items()}
    assert all(torch.equal(now[name].cpu(), tensor) for name, tensor in fresh.items())
    saved = {id(tensor) for tensor in live.model.weights().values()}
    assert all(id(p) in saved for p in live.model.parameters() if p.requires_grad)


@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
def test_a_stop_in_the_middle_of_epoch_two_changes_nothing(tiny, tmp_path, monkeypatch, optimizer):
    train = {"epochs": 3, "batch_size": 3, "save_every": 2, "optimizer": optimizer}
    config = rooms_config(
        tiny, train=train | {"lora": {"rank": 4, "dropout": 0.1}}, eval={"limit": 0}
    )
    config["tokens"]["depth"]["decoys"] = 0.5
    ptok.train(config, out=tmp_path / "whole")
    update, ran = Trainer._update, []

    def interrupted(self, step, steps):
        ran.append(step)
        if len(ran) == 10:
            raise KeyboardInterrupt
        return update(self, step, steps)

    monkeypatch.setattr(Trainer, "_update", interrupted)
    with pytest.raises(KeyboardInterrupt):
        ptok.train(config, out=tmp_path / "stopped")
    with pytest.raises(ptok.InputError, match="has not finished"):
        ptok.load(tmp_path / "stopped")
    ptok.train(config, out=tmp_path / "stopped")
    assert ran == [*range(10), *range(8, 18)]

    whole, stopped = (
        load_file(tmp_path / run / "weights.safetensors") for run in ("whole", "stopped")
    )
    assert all(torch.equal(whole[name], stopped[name]) for name in whole)
    steps = [
        [json.loads(line) | {"seconds": 0} for line in (tmp_path / run / "metrics.jsonl").open()]
        for run in ("whole", "stopped")
    ]
    assert steps[0] == steps[1]


def test_a_run_does_not_resume_on_other_data(tiny, tmp_path):
    config = rooms_config(tiny, data={"photos": save_coco(tmp_path)}, tasks=[{"type": "counting"}])
    del config["tokens"]["depth"]
    ptok.train(config, out=tmp_path / "run")
    (tmp_path / "run" / "results.json").unlink()
    file = tmp_path / "coco.json"
    file.write_text(file.read_text().replace("20, 30", "21, 30"))
    with pytest.raises(ptok.InputError, match="data or the base model has changed"):
        ptok.train(config, out=tmp_path / "run")


def test_a_second_run_on_the_same_data_computes_nothing_again(
    finished, tiny, tmp_path, monkeypatch
):
    for owner, method in (
        (ptok.GridVQ, "fit"),
        (ptok.GridVQ, "encode"),
        (SmolVLM, "encode_pictures"),
    ):
        monkeypatch.setattr(owner, method, None)
    again = ptok.train(rooms_config(tiny), out=tmp_path / "run")
    assert again.folder.weights.read_bytes() == finished.folder.weights.read_bytes()


def test_past_the_disk_budget_features_are_computed_on_the_fly(
    finished, tiny, tmp_path, monkeypatch, capsys
):
    monkeypatch.setenv("PTOK_CACHE", str(tmp_path / "cache"))
    run = ptok.train(rooms_config(tiny, cache={"budget_gb": 2e-6}), out=tmp_path / "run")
    assert "stay uncached" in capsys.readouterr().err
    assert (
        sum(b"embeds" in p.read_bytes()[:40] for p in tmp_path.glob("cache/*/*") if p.is_file())
        == 3
    )
    torch.testing.assert_close(logits(run), logits(finished))


def test_a_saved_tokenizer_is_used_and_copied_into_the_run(finished, tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(ptok.GridVQ, "fit", None)
    config = rooms_config(tiny)
    saved = shutil.copytree(finished.folder.path / "tokenizers" / "depth", tmp_path / "saved")
    config["tokens"]["depth"] = {"type": "depth-vqvae", "saved": str(saved)}
    ptok.train(config, out=tmp_path / "run")
    shutil.rmtree(saved)
    (thought, *_) = ptok.load(tmp_path / "run").ask(noise(9, 9), "Depth?", think="depth").thoughts
    assert len(thought.codes) == 9


def test_the_id_table_does_not_depend_on_the_order_of_the_config(finished, tiny, tmp_path):
    config = rooms_config(tiny, eval={"limit": 0})
    config["tokens"] = dict(reversed(config["tokens"].items()))
    run = ptok.train(config, out=tmp_path / "run")
    assert run.folder.vocabulary.read_text() == finished.folder.vocabulary.read_text()


def test_muon_equals_torchs():
    torch.manual_seed(0)
    ours = [torch.nn.Parameter(torch.zeros(shape)) for shape in ((4, 30), (4, 30), (30, 4))]
    theirs = [torch.nn.Parameter(p.detach().clone()) for p in ours]
    settings = {"momentum": 0.9, "weight_decay": 0, "adjust_lr_fn": "match_rms_adamw"}
    optimizers = [Muon(ours), torch.optim.Muon(theirs, **settings)]
    for _ in range(3):
        for a, b in zip(ours, theirs, strict=True):
            a.grad = torch.randn_like(a)
            b.grad = a.grad.clone()
        for optimizer in optimizers:
            optimizer.param_groups[0]["lr"] = 1
            optimizer.step()
    torch.testing.assert_close(ours, theirs, atol=0.04, rtol=0)  # torch's iterates in bf16


def test_decoys_change_what_a_lone_span_is_fed_but_no_label(tiny):
    config = rooms_config(tiny)
    config["tokens"]["depth"]["decoys"] = 1
    job, _, layout, examples = prepare(config)
    changed = set()
    for example in examples:
        clean, decoyed = (
            pack(layout.sequences(example, rng), job.backbone.positions)
            for rng in (None, random.Random(0))
        )
        assert torch.equal(clean.labels, decoyed.labels)
        if not torch.equal(clean.ids, decoyed.ids):
            changed.add((example.spans[0].token, example.mode))
    assert changed == {("depth", "atomic")}


def test_the_direct_only_baseline_needs_no_token_type(tiny, tmp_path):
    config = rooms_config(tiny, tokens={}, tasks=[{"type": "counting", "modes": ["direct"]}])
    results = ptok.train(config, out=tmp_path / "run").results
    assert {row["mode"] for row in results["scores"]} == {"direct"} and not results["thoughts"]
    assert not ptok.load(tmp_path / "run").ask(noise(9, 9), "How many?", mode="direct").thoughts
