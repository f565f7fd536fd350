import json
import re
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

import ptok
from benchmarks.spatial_questions import TASKS, disagreements, make
from ptok.dataset import Dataset
from ptok.job import Job
from ptok_scenes.imagination import ANSWER_ONLY, THINKING
from ptok_scenes.room import Room
from ptok_scenes.scene import Camera, Overhead, floor_grid
from support import spatial_config

TOKENS = {
    "rgb": {"type": "vqgan-rgb", "image_size": 32, "codes": 32, "width": 16, "fit_steps": 5},
    "gray": {"type": "vqgan-gray", "image_size": 16, "codes": 8, "width": 8, "fit_steps": 5},
    "depth": {"type": "depth-vqvae"},
}


@pytest.mark.parametrize(
    "viewpoint", [Camera((0, 0, 2), 1, -0.6, 1.8), Overhead((0, 0), 7), Overhead((0.5, 0), 7, 0.5)]
)
def test_objects_are_drawn_where_they_project(viewpoint):
    room = Room(1)
    (mask,), seen = room.masks([viewpoint], 128), 0
    for number, item in enumerate(room.items):
        places = viewpoint.project(item.shape.triangles.reshape(-1, 3)) * 128
        if (mask == number).any() and not np.isnan(places).any():
            pixels, seen = np.argwhere(mask == number)[:, ::-1] + 0.5, seen + 1
            assert (places.min(0) <= pixels.min(0)).all() and (pixels.max(0) <= places.max(0)).all()
    assert seen and np.array_equal(room.render(viewpoint, 128).instances, mask)


def test_walkable_floor_is_free_from_above():
    room, above = Room(2), Overhead((0, 0), 7)
    floor = floor_grid(room, 0.1)
    x, y = (above.project(np.column_stack([floor, 0 * floor[:, 0]])) * 200).astype(int).T
    assert len(floor) > 500 and (room.masks([above], 200)[0, y, x] == -1).all()


@pytest.mark.parametrize("task", TASKS)
def test_answers_agree_with_the_geometry(task):
    made = make(task, 20)
    assert len(made) >= 16 and disagreements(task, made) == []
    assert len({question.id for question, _ in made}) == len(made)
    assert len({question.answer for question, _ in made}) == len(made[0][0].choices)


def test_perspective_questions_are_balanced_for_each_object_and_turn():
    questions = [question for question, _ in make("perspective-taking", 20)][:48]
    assert list(Counter(question.split for question in questions).values()) == [8] * 6
    by_words = Counter(
        ((q.facts["name"], q.facts["turn"]), q.choices["AB".index(q.answer)]) for q in questions
    )
    other = {"left": "right", "right": "left", "closer": "further", "further": "closer"}
    assert all(by_words[words, other[answer]] == n for (words, answer), n in by_words.items())


def test_every_count_is_as_often_right_under_the_same_options():
    questions = [question for question, _ in make("multiview-counting", 20)]
    found = Counter((q.facts["name"], frozenset(q.choices), q.facts["count"]) for q in questions)
    assert all(
        found[name, options, int(o)] == n
        for (name, options, _), n in found.items()
        for o in options
    )
    for question, _ in make("multiview-counting", 20, distractors="paper"):
        assert {abs(int(o) - question.facts["count"]) for o in question.choices} <= {0, 1, 2}


def test_the_x_marks_the_floor_where_the_next_view_stands():
    for question, record in make("perspective-taking", 4, size=144)[:4]:
        here, there = (Camera(*fields) for fields in question.facts["cameras"])
        y, x = (
            np.argwhere((np.asarray(question.prompt[0].load()) == (255, 0, 0)).all(-1))
            .mean(0)
            .round()
            .astype(int)
        )
        depth = record.values["scene"].load().render(here, 144).depth[y, x]
        point = here.position + here.rays(144)[144 * y + x] * depth
        assert point == pytest.approx([*there.position[:2], 0], abs=0.35)


def test_path_variants_and_distances():
    variants = [
        "Path",
        "PathArr",
        "EgoDir",
        "PathArrEgo",
        "Mid",
        "MidEgo",
        "Dollhouse",
        "DollhouseEgo",
    ]
    questions = [question for question, _ in make("path-tracing", 20, variants=variants)]
    assert {(q.split, len(q.prompt) - 1) for q in questions} == {
        (v, 3 if "Ego" in v else 1) for v in variants
    }
    lengths = [np.linalg.norm(np.subtract(*q.facts["ends"])) for q in questions[:9]]
    assert np.histogram(lengths, [1, 2, 4, 99])[0].tolist() == [3, 3, 3]
    for question in questions[:24]:
        is_blue = (np.asarray(question.prompt[0].load()) == (0, 0, 255)).all(-1).any()
        assert not is_blue or "Arr" in question.split


def test_a_second_pass_builds_no_scene(monkeypatch):
    first = make("multiview-counting", 6)
    monkeypatch.setattr(Room, "__init__", None)
    assert [q.prompt for q, _ in make("multiview-counting", 6)] == [q.prompt for q, _ in first]


@pytest.mark.parametrize(
    ("training", "responses"),
    [
        ("label-only", {THINKING: ""}),
        ("text-cot", {THINKING: r"<think>From the X, .*</think>"}),
        ("imagination", {THINKING: r"<think>.*</think><image_start>\[IMG\]<image_end>"}),
        ("mixed", {THINKING: r"<think>.*</think><image_start>\[IMG\]<image_end>", ANSWER_ONLY: ""}),
    ],
)
def test_the_modes_are_those_of_table_8(roomy, training, responses):
    job = Job(spatial_config(roomy, "perspective-taking", TOKENS["depth"], training=training))
    dataset = Dataset(job)
    (examples,) = dataset.training().values()
    prompts = Counter(example.history[0].parts[0] for example in examples)
    assert prompts == dict.fromkeys(responses, len(examples) // len(responses))
    for example in examples:
        text = "".join(part if isinstance(part, str) else "[IMG]" for part in example.response)
        assert re.fullmatch(responses[example.history[0].parts[0]] + "<answer>[AB]</answer>", text)
    held = dataset.questions(job.tasks[0], 5)
    assert {example.mode for example in held} == {"cot", "direct"}
    assert not {e.id.split("/")[0] for e in held} & {e.id.split("/")[0] for e in examples}


@pytest.mark.parametrize("token", TOKENS)
@pytest.mark.parametrize("task", TASKS)
def test_each_task_trains_with_each_token_type(roomy, tmp_path, task, token):
    results = ptok.train(spatial_config(roomy, task, TOKENS[token]), out=tmp_path).results
    assert [row["mode"] for row in results["scores"]] == ["cot", "direct"]
    assert "view: truth" in (tmp_path / "report.html").read_text()


def test_a_tiny_model_overfits_eight_views_and_answers_either_way(roomy, tmp_path):
    prompts = {"thinking_prompt": "Think.", "answer_prompt": "Answer."}
    config = spatial_config(
        roomy,
        "perspective-taking",
        TOKENS["rgb"] | {"fit_steps": 150},
        questions_per_scene=1,
        **prompts,
    )
    config["data"]["rooms"] |= {"limit": 8, "holdout": 0}
    config["train"] = {
        "max_steps": 170,
        "batch_size": 8,
        "lr": 5e-3,
        "rows_lr": 0.05,
        "vision": True,
        "vision_lr": 1e-3,
    }
    ptok.train(config, out=tmp_path)
    run = ptok.load(tmp_path)
    examples = [e for e in Dataset(run.job).training()["perspective-taking"] if e.mode == "cot"]
    truths, distance = (
        [e.spans[0].value.load() for e in examples],
        run.job.representations["view"].distance,
    )
    assert len(examples) == 8
    swapped = [
        replace(e, prompt=(*examples[n - 1].pictures, e.question)) for n, e in enumerate(examples)
    ]
    assert sum(run.span_losses(examples)) < sum(run.span_losses(swapped))
    for example, truth in zip(examples, truths, strict=True):
        imagined, direct = (
            run.ask(example.pictures, example.question, mode=m) for m in ("cot", "direct")
        )
        (thought,) = imagined.thoughts
        assert distance(thought.value, truth) == min(
            distance(thought.value, each) for each in truths
        )
        assert (imagined.answer, direct.text) == (
            example.answer,
            f"<answer>{example.answer}</answer>",
        )
    assert (
        json.loads((tmp_path / "manifest.json").read_text())["config"]["tasks"][0]["answer_prompt"]
        == "Answer."
    )
