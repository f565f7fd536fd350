import json

import huggingface_hub
import pytest

import ptok
from ptok.benchmarks import open_benchmark
from support import refused, run, save_benchmarks


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    return save_benchmarks(tmp_path_factory.mktemp("benchmarks"))


def counts(found):
    return {subset: len(questions) for subset, questions in found.items()}


@pytest.mark.parametrize(
    ("name", "subset", "number", "right", "wrong"),
    [
        ("blink", "depth", 0, ["Point B is closer.", "Answer: B"], ["A"]),  # B is the option (A)
        ("blink", "counting", 0, ["There are two.", "Answer: 2"], ["3", "(C)"]),
        ("cv-bench", "counting", 1, ["There are no chairs."], ["4"]),
        (
            "cv-bench",
            "depth",
            0,
            ["The table lamp.", "The one in the blue box."],
            ["The table.", "Answer: B"],
        ),
        ("seed-bench", "counting", 0, ["2"], ["B"]),
        ("seed-bench", "counting", 1, ["More than three."], ["three"]),
    ],
)
def test_free_form_questions_hide_their_options(paths, name, subset, number, right, wrong):
    question = open_benchmark(paths[name]).questions(None)[subset][number]
    assert question.question.endswith("?") and len(question.pictures) == 1
    assert all(map(question.is_right, right)) and not any(map(question.is_right, wrong))


def test_multiple_choice_shows_them_once(paths):
    (question, *_) = open_benchmark(paths["blink"], choices=True).questions(None)["counting"]
    assert question.question.endswith("there?\n(A) 3\n(B) 0\n(C) 2\n(D) 1")
    assert (
        question.is_right("(C)") and question.is_right("Answer: 2") and not question.is_right("A")
    )


def test_subsets_limits_and_copies(paths):
    assert counts(open_benchmark(paths["blink"]).questions(None)) == {"depth": 3, "counting": 3}
    assert counts(open_benchmark(paths["blink"]).questions(3)) == {"depth": 2, "counting": 1}
    assert counts(open_benchmark(paths["blink"], subset="counting").questions(2)) == {"counting": 2}
    assert counts(open_benchmark(paths["cv-bench"]).questions(None)) == {"depth": 1, "counting": 2}


@pytest.mark.parametrize("name", ["cv-bench", "nyu-visionx/CV-Bench", "someone/a-mirror"])
def test_a_hub_name_is_downloaded(paths, monkeypatch, name):
    asked = []

    def download(repo, repo_type, allow_patterns):
        asked.append((repo, repo_type))
        return paths["cv-bench"]

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    assert counts(open_benchmark(name).questions(None))["counting"] == 2
    assert asked == [(name if "/" in name else "nyu-visionx/CV-Bench", "dataset")]


@pytest.mark.parametrize("choices", [[], ["--choices"]])
def test_eval_scores_by_subset_and_split_and_score_agrees(finished, paths, tmp_path, choices):
    done = run(
        "eval", finished.folder.path, paths["cv-bench"], *choices, "--out", tmp_path, "--json"
    )
    scores = json.loads(done.stdout)["scores"]
    assert {row["task"] for row in scores} == {"cv-bench-counting", "cv-bench-depth"}
    assert set(scores[0]["splits"]) == {"ADE20K", "COCO"}
    assert ptok.score(tmp_path / "predictions.jsonl")["scores"] == scores


def test_bad_benchmarks_are_named(tiny, tmp_path):
    paths = save_benchmarks(tmp_path)
    assert "hidden" in refused("eval", tiny, next(paths["blink"].glob("Rel*/test*")))
    assert "holds no questions" in refused("eval", tiny, paths["blink"] / "Jigsaw")
    assert "'counting'" in refused("eval", tiny, paths["blink"], "--subset", "count")
    (paths["seed-bench"] / "SEED-Bench-image.zip").unlink()
    assert "questions[1]: no folder or zip" in refused("eval", tiny, paths["seed-bench"])
    file = paths["cv-bench"] / "test.parquet"
    file.write_bytes(file.read_bytes()[:-20])
    assert "test.parquet is not a whole" in refused("eval", tiny, paths["cv-bench"])
