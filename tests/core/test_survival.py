import errno
import json
import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import ptok
from ptok import checkpoints
from ptok.config import TrainOptions
from ptok.model import Model
from ptok.optimizers import rate
from ptok.trainer import Trainer
from support import assert_same_weights, refused, rooms_config, run

UPDATE = Trainer._update


@pytest.fixture
def config(tiny, tmp_path):
    made = rooms_config(tiny, eval={"limit": 0})
    made["train"] |= {"save_every": 2}
    (tmp_path / "config.yaml").write_text(json.dumps(made))
    return tmp_path / "config.yaml"


def before_step(monkeypatch, number, action):
    def update(self, step, steps):
        if step + 1 == number:
            action(self)
        return UPDATE(self, step, steps)

    monkeypatch.setattr(Trainer, "_update", update)


def steps_in(folder):
    return [int(path.name[5:]) for path in checkpoints.saved(folder / "checkpoints")]


def assert_resumes(config, finished, monkeypatch):
    monkeypatch.undo()
    assert run("train", config, "--out", config.parent / "run").exit_code == 0
    assert_same_weights(config.parent / "run", finished.folder.path, 0)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_saves_and_stops(config, finished, monkeypatch, number):
    before = signal.getsignal(number)
    before_step(monkeypatch, 3, lambda _: os.kill(os.getpid(), number))
    done = run("train", config, "--out", config.parent / "run")
    assert (done.exit_code, steps_in(config.parent / "run")) == (128 + number, [2, 3])
    assert "Stopped after step 3 of 6" in done.stderr and signal.getsignal(number) is before
    assert_resumes(config, finished, monkeypatch)


def test_a_failed_write_leaves_the_last_checkpoint(config, finished, monkeypatch):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    before_step(
        monkeypatch, 4, lambda _: resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
    )
    try:
        message = refused("train", config, "--out", config.parent / "run")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "disk is full" in message
    assert [path.name for path in (config.parent / "run/checkpoints").iterdir()] == ["step-000002"]
    assert_resumes(config, finished, monkeypatch)


def fill_the_disk(trainer):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def exhaust_a_card(trainer):
    raise torch.OutOfMemoryError("CUDA out of memory.")


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (fill_the_disk, "disk is full"),
        (exhaust_a_card, "Out of memory"),
        (lambda trainer: torch.empty(2**50), "Out of memory"),
        (
            lambda trainer: trainer.model.outputs[0].residual.grad.fill_(torch.nan),
            "finite at step 4",
        ),
    ],
)
def test_running_out_ends_in_a_message(config, finished, monkeypatch, fault, message):
    before_step(monkeypatch, 4, fault)
    assert message in refused("train", config, "--out", config.parent / "run")
    assert steps_in(config.parent / "run") == [2]
    assert_resumes(config, finished, monkeypatch)


def test_the_last_few_and_the_best_are_kept(config, monkeypatch):
    losses = iter([3.0, 1.0, 2.0, 2.5, 2.6, 2.7])
    monkeypatch.setattr(
        "ptok.validation.Validation.__call__", lambda *_: {"loss": next(losses), "samples": []}
    )
    out = config.parent / "run"
    ptok.train(config, ["train.validate_every=1"], out)
    assert steps_in(out) == [2, 5, 6]
    best = load_file(out / "checkpoints/step-000002/weights.safetensors")
    loaded = ptok.load(out, "best").model.weights()
    torch.testing.assert_close(loaded, best, atol=0, rtol=0, check_device=False)


def test_the_average_is_kept_beside_the_live_weights(config, monkeypatch):
    history, name, out = [], "outputs.boxes.residual", config.parent / "run"

    def update(self, step, steps):
        history.append(self.model.weights()[name].detach().clone())
        return UPDATE(self, step, steps)

    monkeypatch.setattr(Trainer, "_update", update)
    live = ptok.train(config, ["train.ema=0.7"], out).model.weights()[name]
    average = history[0]
    for weights in (*history[1:], live):
        average = 0.7 * average + 0.3 * weights
    torch.testing.assert_close(ptok.load(out, "ema").model.weights()[name], average)
    assert torch.equal(ptok.load(out).model.weights()[name], live)
    for weights in ("live", "ema"):
        ptok.export(out, config.parent / weights, weights)
    assert (
        len({(config.parent / w / "model.safetensors").read_bytes() for w in ("live", "ema")}) == 2
    )


@pytest.mark.parametrize("schedule", ["cosine", "constant"])
def test_rates_equal_transformers_schedules(schedule):
    from transformers import get_scheduler

    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1)
    kind = {"cosine": "cosine", "constant": "constant_with_warmup"}[schedule]
    (theirs,) = get_scheduler(kind, optimizer, 5, 50).lr_lambdas
    ours = [rate(step, 50, TrainOptions(schedule=schedule, warmup=0.1)) for step in range(50)]
    # Theirs wastes the first step on a rate of zero.
    assert ours == pytest.approx([theirs(step + (step < 5)) for step in range(50)])


def test_each_group_moves_at_its_own_rate(config):
    rates = {"lr": 1e-3, "rows_lr": 2e-3, "projector_lr": 3e-3, "vision_lr": 4e-3}
    train = {"max_steps": 1, "method": "full", "vision": True, **rates}
    trained = ptok.train(config, [f"train={json.dumps(train)}"], config.parent / "run")
    after = {name: t.clone() for name, t in trained.model.weights().items()}
    moved = {}
    for name, t in (
        Model(trained.job.backbone, trained.job.tokens, trained.job.config).weights().items()
    ):
        group = name.partition(".")[0]
        moved[group] = max(moved.get(group, 0), float((after[name] - t).detach().abs().max()))
    # AdamW's first step is the rate itself.
    wanted = {
        "language": 1,
        "embedding": 1,
        "head": 1,
        "inputs": 2,
        "outputs": 2,
        "projector": 3,
        "vision": 4,
    }
    assert moved == pytest.approx({group: n / 1000 for group, n in wanted.items()}, rel=1e-2)


def test_the_untrained_arm_is_the_base_model_whatever_trained(finished, tiny, tmp_path):
    made = rooms_config(tiny)
    made["train"] |= {"method": "full", "vision": True, "lr": 0.05}
    outputs = [
        [
            row["output"][:20]
            for row in map(json.loads, (r.folder.path / "predictions.jsonl").open())
            if row["arm"] == "untrained"
        ]
        for r in (finished, ptok.train(made, out=tmp_path / "run"))
    ]
    assert outputs[0] == outputs[1] != []


def test_validation_reaches_tensorboard(config):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    out = config.parent / "run"
    ptok.train(config, ["train.trackers=[tensorboard]", "train.validate_every=4"], out)
    logged = [json.loads(line) for line in (out / "validation.jsonl").open()]
    events = EventAccumulator(str(out / "tensorboard")).Reload()
    assert [(e.step, e.value) for e in events.Scalars("validation/loss")] == [
        (step, pytest.approx(line["loss"])) for step, line in zip((4, 6), logged, strict=True)
    ]
    assert len(events.Scalars("train/loss")) == 6 and events.Images("validation/thoughts")
    assert all((out / p).exists() for sample in logged[-1]["samples"] for p in sample["pictures"])


def test_the_memory_estimate_counts_the_real_tensors(config):
    overrides = ["train.method=full", "train.ema=0.9"]
    alone = ptok.check(config, overrides)["memory_gb"]
    model = ptok.train(config, overrides, config.parent / "run").model
    sizes = {
        t: sum(p.nbytes for p in model.parameters() if p.requires_grad == t) / 1e9
        for t in (True, False)
    }
    assert alone["weights"] == pytest.approx(sizes[False])
    assert alone["training"] == pytest.approx(5 * sizes[True], rel=0.25)
    sharded = ptok.check(config, [*overrides, "train.devices=4", "train.parallel=fsdp"])
    assert sharded["memory_gb"]["training"] == pytest.approx(alone["training"] / 4)


def test_a_short_soak():
    soak = Path(__file__).parents[1] / "soak.py"
    done = subprocess.run([sys.executable, soak, "8"], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    found = json.loads(done.stdout)
    assert found["different"] == [] and found["kills"].get("finished", 0) <= 2
