"""A model whose answer can only come from its span must follow the span that it is handed."""

import json
import re

import pytest

import ptok
from support import refused, rooms_config, run, save_hardblink


@pytest.fixture(scope="module")
def arms(tiny, tmp_path_factory):
    config = rooms_config(
        tiny,
        tokens={"boxes": {"type": "box-pixels", "bins": 8, "max_boxes": 4}},
        data={"rooms": {"type": "rooms", "limit": 40, "size": 32, "holdout": 16}},
        tasks=[{"type": "counting", "max_count": 3, "modes": ["cot"], "questions_per_image": 3}],
        train={"max_steps": 200, "batch_size": 8, "lr": 1e-2, "lora": {"rank": 8}},
        eval={"limit": 0},
    )
    folder = tmp_path_factory.mktemp("ablation")
    ptok.train(config, out=folder / "run")
    done = run(
        "eval", folder / "run", "--limit", 32, "--ablate", "all", "--out", folder / "eval", "--json"
    )
    rows = [json.loads(line) for line in (folder / "eval" / "predictions.jsonl").open()]
    scores = {row["arm"]: row for row in json.loads(done.stdout)["scores"]}
    return folder, scores, {arm: {r["id"]: r for r in rows if r["arm"] == arm} for arm in scores}


def codes(row):
    return re.findall(r"<PIXEL_\d+>", row["output"])


def boxes(row):
    return len(codes(row)) / 4


def test_the_answer_follows_the_span_that_is_put_in(arms):
    _, scores, rows = arms
    assert set(scores) == {"model", "untrained", "none", "random", "swapped", "oracle"}
    assert all(boxes(row) == int(row["answer"]) for row in rows["oracle"].values())
    assert not any(boxes(row) for row in rows["none"].values())
    # So short a run varies with the machine's rounding, but not by this much.
    assert scores["oracle"]["accuracy"] > scores["model"]["accuracy"] + 0.25
    for arm in ("random", "swapped"):
        assert sum(boxes(rows[arm][key]) != boxes(row) for key, row in rows["model"].items()) > 8


def test_a_swapped_span_is_the_models_own_for_another_picture(arms):
    rows = arms[2]
    for key, row in rows["swapped"].items():
        others = [r for k, r in rows["model"].items() if k.split("/")[0] != key.split("/")[0]]
        assert codes(row) in map(codes, others)


def test_score_and_compare_agree_with_eval(arms):
    folder, scores, _ = arms
    again = json.loads(run("score", folder / "eval" / "predictions.jsonl", "--json").stdout)
    assert {row["arm"]: row for row in again["scores"]} == scores
    rows = {
        row["arm"]: row
        for row in json.loads(run("compare", folder / "eval", "--json").stdout)["rows"]
    }
    assert [arm for arm, row in rows.items() if row["baseline"]] == ["model"]
    gain = scores["oracle"]["accuracy"] - scores["model"]["accuracy"]
    assert 0 < rows["oracle"]["interval"][0] < rows["oracle"]["difference"] == gain
    assert "baseline" in run("compare", folder / "eval").stdout
    assert "not using its tokens" in (folder / "eval" / "report.html").read_text()


def test_impossible_ablations_are_refused(finished, tiny, tmp_path):
    benchmark, folder = save_hardblink(tmp_path), finished.folder.path
    assert "'swapped'" in refused("eval", folder, "--ablate", "swap")
    assert "needs true spans" in refused("eval", folder, benchmark, "--ablate", "oracle")
    assert "nothing to ablate" in refused("eval", tiny, benchmark, "--ablate", "none")
    results = ptok.evaluate(finished, benchmark, ablate="all")
    assert {row["arm"] for row in results["scores"]} == {
        "model",
        "untrained",
        "none",
        "random",
        "swapped",
    }


def test_the_spans_own_answer_is_scored(arms):
    folder, _, rows = arms
    (thought,) = json.loads((folder / "eval" / "results.json").read_text())["thoughts"]
    own = rows["model"].values()
    assert (
        thought["metrics"]["span_accuracy"] == sum(boxes(r) == int(r["answer"]) for r in own) / 32
    )
    assert (
        thought["metrics"]["agrees"] == sum(r["output"].endswith(f"{boxes(r):g}") for r in own) / 32
    )
