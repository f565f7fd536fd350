"""Two processes on the CPU against one."""

import copy
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import ptok
from ptok.trainer import Trainer
from ptok_vlms.tiny import save_tiny_model
from support import assert_same_weights, needs_two_ranks, rooms_config, run, save_conversations

VARIANTS = {
    "lora": ("smolvlm", {"ema": 0.8, "row_tokens": 60}),
    "projector": ("qwen2.5-vl", {"projector": True, "rows": "all", "gradient_checkpointing": True}),
    "full": ("qwen3-vl", {"method": "full", "vision": True, "batch_size": 3}),
    "llava": ("llava", {"vision": True, "optimizer": "adamw", "batch_tokens": 150}),
}


pytestmark = needs_two_ranks


def with_train(config, **train):
    return config | {"train": config["train"] | train}


@pytest.fixture(scope="module")
def launched(tmp_path_factory):
    folder, jobs, configs = tmp_path_factory.mktemp("ranks"), {}, {}
    chat = save_conversations(folder)
    for name, (family, train) in VARIANTS.items():
        config = rooms_config(save_tiny_model(folder / family, family, tied=name == "full"))
        config["data"]["chat"] = chat
        config["eval"] = {"limit": 1, "untrained": name in ("lora", "full")}
        config["tasks"] = [task | {"data": "rooms"} for task in config["tasks"]]
        config["tasks"].append({"type": "replay", "data": "chat", "share": 0.4})
        configs[name] = with_train(
            config, **{"max_steps": 8, "batch_size": 2, "validate_every": 5, **train}
        )
        ptok.train(configs[name], out=folder / f"alone-{name}")
        for parallel in ("ddp", "fsdp"):
            jobs[f"{parallel}-{name}"] = {"config": with_train(configs[name], parallel=parallel)}

    def interrupt(self, step, steps, update=Trainer._update):
        if step == 6:
            raise KeyboardInterrupt
        return update(self, step, steps)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Trainer, "_update", interrupt)
        ptok.train(configs["lora"], out=folder / "one-then-two")
    jobs["one-then-two"] = jobs["fsdp-lora"]
    jobs["two-then-one"] = jobs["fsdp-lora"] | {"stop": 3}
    (folder / "photos").mkdir()
    shutil.copy(folder / "photo.png", folder / "photos" / "a.png")
    (folder / "photos" / "b.png").write_text("only the second rank reads this")
    jobs["bad"] = copy.deepcopy(jobs["ddp-lora"])
    teacher = {"type": "depth-files", "folder": str(folder / "photos"), "larger": "nearer"}
    photos = {"type": "images", "images": str(folder / "photos"), "specialists": [teacher]}
    jobs["bad"]["config"] |= {"data": {"photos": photos}, "tasks": [{"type": "relative-depth"}]}
    (folder / "jobs.json").write_text(json.dumps(jobs))

    # An empty cache, so that the ranks prepare, and fit the tokenizer, between them.
    environment = os.environ | {"PTOK_CACHE": str(folder / "cache"), "OMP_NUM_THREADS": "1"}
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
    ]
    worker = Path(__file__).with_name("ranks_worker.py")
    subprocess.run(
        [*torchrun, "--nproc-per-node=2", worker, folder], env=environment, check=True, timeout=600
    )
    return folder, configs, [json.loads((folder / f"seen-{n}.json").read_text()) for n in range(2)]


def lines(path):
    return [json.loads(line) for line in path.open()]


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("parallel", ["ddp", "fsdp"])
def test_two_ranks_end_with_the_weights_and_answers_of_one(launched, parallel, variant):
    folder, _, seen = launched
    ours, alone = folder / f"{parallel}-{variant}", folder / f"alone-{variant}"
    assert [rank[ours.name].get("error") for rank in seen] == [None, None]
    assert_same_weights(ours, alone, 1e-4)
    for log in ("metrics.jsonl", "validation.jsonl"):
        got, wanted = ([line["loss"] for line in lines(each / log)] for each in (ours, alone))
        assert got == pytest.approx(wanted, abs=1e-4)
    assert lines(ours / "predictions.jsonl") == lines(alone / "predictions.jsonl")
    for rank in seen:
        assert rank[ours.name]["held"] == pytest.approx(0.5 if parallel == "fsdp" else 1, abs=0.01)
    if parallel == "fsdp":
        assert [rank[ours.name]["loaded"] for rank in seen] == [True, False]


@pytest.mark.parametrize("variant", ["lora", "projector"])
def test_those_runs_had_idle_uneven_and_text_only_ranks(launched, variant):
    steps = launched[2][0][f"fsdp-{variant}"]["hands"]
    assert any(not all(hands) for hands in steps)
    assert any(any(one) and other and not any(other) for one, other in steps)


def test_a_run_resumes_on_another_number_of_ranks(launched):
    folder, configs, seen = launched
    assert all("Stopped after step 3" in rank["two-then-one"]["error"] for rank in seen)
    ptok.train(configs["lora"], out=folder / "two-then-one")
    for each in ("one-then-two", "two-then-one"):
        for name in ("weights.safetensors", "ema.safetensors"):
            assert_same_weights(folder / each, folder / "alone-lora", 1e-4, name)
    assert len(seen[0]["one-then-two"]["hands"]) == 3  # from the checkpoint of step 5


def test_bad_input_on_one_rank_stops_both(launched):
    assert all("b.png is not an image" in rank["bad"]["error"] for rank in launched[2])
    assert not (launched[0] / "bad").exists()


def test_a_sharded_evaluation_equals_one_process(launched):
    folder, _, seen = launched
    alone = ptok.evaluate(folder / "fsdp-lora", ablate="all")
    assert seen[0]["eval"]["scores"] == seen[1]["eval"]["scores"] == alone["scores"]
    assert lines(folder / "eval/predictions.jsonl") == lines(
        Path(alone["report"]).with_name("predictions.jsonl")
    )


def test_the_self_test_passes_through_our_own_launcher(tmp_path):
    found = json.loads(run("selftest", "--folder", tmp_path, "--json").stdout)
    assert set(found["difference"]) == {"ddp", "fsdp"} and max(found["difference"].values()) < 1e-4
    assert not list(tmp_path.iterdir())
