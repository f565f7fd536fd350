"""The CUDA branches, on a stand-in. `pytest --pretend-gpu` runs all the other tests on it too."""

import pytest
import torch

import ptok
from pretend_gpu import pretend_gpu
from ptok.trainer import Trainer
from support import assert_same_weights, noise, prepare, rooms_config, views_config


@pytest.fixture(autouse=True)
def on_the_cpu():
    if ptok.pick_device().type != "cpu":
        pytest.skip("the other tests are on a GPU already")


def test_the_stand_in_refuses_what_a_card_does():
    with pretend_gpu():
        there = torch.ones(2, 2).to(ptok.pick_device())
        assert (there @ there).is_cuda and (there * torch.tensor(2)).cpu().numpy().sum() == 8
        with pytest.raises(RuntimeError, match="both cuda:0 and cpu"):
            there + torch.ones(2)
        with pytest.raises(TypeError, match="cannot become an array"):
            there.T.numpy()
        with torch.autocast("cuda", torch.bfloat16):
            assert [(there @ there).dtype, (there @ there).exp().dtype] == [
                torch.bfloat16,
                torch.float32,
            ]


def test_a_run_is_the_cpus_and_needs_no_network(finished, tiny, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("PTOK_CACHE", str(tmp_path / "cache"))
    with pretend_gpu():
        run = ptok.train(rooms_config(tiny), out=tmp_path / "run")
        assert run.model.device.type == "cuda"
        assert not getattr(run.job.backbone.module, "use_kernels", False)
    assert "stays eager" not in capsys.readouterr().err
    assert_same_weights(run.folder.path, finished.folder.path, 1e-3)
    assert run.results["scores"] == finished.results["scores"]


@pytest.mark.parametrize("name", ["tiny", "bagel"])
def test_vectors_train_and_are_sampled_in_bf16(request, name, views, autoencoder, tmp_path):
    token = {"model": autoencoder, "image_size": 8} if name == "tiny" else {}
    config = views_config(request.getfixturevalue(name), views, token, gradient_checkpointing=True)
    with pretend_gpu():
        ptok.train(config | {"precision": "bf16", "eval": {"limit": 0}}, out=tmp_path / "run")
        answer = ptok.load(tmp_path / "run").ask(noise(32, 32), "Red?", think="view", max_tokens=30)
    assert len(answer.pictures) == 1


def test_a_step_waits_for_the_card_once_however_many_rows_it_has(family):
    with pretend_gpu() as card:
        config = rooms_config(family, precision="bf16")
        config["train"]["row_tokens"] = 128
        job, model, layout, examples = prepare(config)
        model.features.prepare(picture for each in examples[:12] for picture in each.pictures)
        trainer = Trainer(model.train(), job.config.train)
        step, before = trainer.prepare([layout.sequence(e) for e in examples[:12]]), card.waits
        trainer.accumulate(step)
    # transformers adds Qwen3-VL's deeper features through a mask, which it has to count.
    own = 2 * len(step.rows) * (job.backbone.entry.name == "qwen3-vl")
    assert len(step.rows) > 2 and card.waits - before == 1 + own
