import json
from dataclasses import replace

import pytest
import torch

import ptok
from plain import Plain
from ptok.packing import pack
from ptok.run import Run
from ptok.trainer import Trainer
from support import noise, prepare, refused, rooms_config


def config(model, hidden):
    made = rooms_config(model, reasoning={"bottleneck": hidden})
    for token in made["tokens"].values():
        token["soft_targets"] = False
    return made


def depth_question(examples):
    return next(e for e in examples if e.mode == "cot" and e.spans[0].token == "depth")


@pytest.mark.parametrize("hidden", ["none", "text", "image"])
def test_changing_what_is_hidden_leaves_the_later_logits_unchanged(tiny, hidden):
    job, model, layout, examples = prepare(config(tiny, hidden))
    example = depth_question(examples)

    def answer_states(example):
        row = pack(layout.sequences(example), job.backbone.positions)
        with torch.no_grad():
            return model.hidden(row)[row.paths[-1][-3:]]

    reworded = replace(example, response=("Other, longer words.", *example.response[1:]))
    repainted = replace(example, prompt=(ptok.Picture.of(noise(40, 40)), *example.prompt[1:]))
    span = ptok.Span("depth", example.spans[0].value, (3,) * 9)
    respanned = replace(example, response=(example.response[0], span, example.response[2]))
    same = [
        torch.allclose(answer_states(example), answer_states(other), atol=1e-5)
        for other in (reworded, repainted, respanned)
    ]
    assert same == [hidden != "none", hidden == "image", False]


@pytest.mark.parametrize("hidden", ["text", "image"])
def test_the_loss_is_that_of_two_plain_sequences(tiny, hidden):
    job, model, layout, examples = prepare(config(tiny, hidden))
    example, plain = depth_question(examples), Plain(job, model)
    loss, _ = Trainer(model, job.config.train).accumulate(layout.sequences(example))
    loss = loss["loss"]

    first = plain.inputs(replace(example, response=example.response[:2]))
    first["labels"][0, -1] = -100  # the reply does not stop at the span
    prompt = example.prompt[hidden == "image" :]
    second = plain.inputs(replace(example, prompt=prompt, response=example.response[1:]))
    second["labels"][second["labels"] >= plain.base] = -100  # the span is given
    counts = [int((inputs["labels"] >= 0).sum()) for inputs in (first, second)]
    losses = [plain.model(**inputs).loss.item() for inputs in (first, second)]
    assert loss == pytest.approx(
        (losses[0] * counts[0] + losses[1] * counts[1]) / sum(counts), abs=1e-4
    )


def test_after_a_span_the_reply_is_that_of_the_span_alone(tiny):
    job, model, _, examples = prepare(config(tiny, "image"))
    run, example = Run(job, None, model), depth_question(examples)
    words = job.backbone.encode_text("A (3,4)")
    request = run.request(example, 24, start=words, opening="depth")
    (reply,) = run.generate([example], [request])
    span = reply.spans[0]
    assert reply.ids[: span.start] == list(words)

    blind = replace(example, prompt=example.prompt[1:])
    (alone,) = run.engine.generate(
        [run.request(blind, 24, start=reply.ids[span.start : span.stop])]
    )
    (open_eyed,) = run.engine.generate([request])
    assert reply.ids[span.stop :][:4] == alone.ids[11:15] != open_eyed.ids[span.stop :][:4]


def test_a_blind_model_counts_its_own_boxes(tiny, tmp_path):
    made = rooms_config(
        tiny,
        reasoning={"bottleneck": "image"},
        tokens={"boxes": {"type": "box-pixels", "bins": 8, "max_boxes": 4}},
        data={"rooms": {"type": "rooms", "limit": 40, "size": 32, "holdout": 16}},
        tasks=[{"type": "counting", "max_count": 3, "modes": ["cot"], "questions_per_image": 3}],
        train={"max_steps": 150, "batch_size": 8, "lr": 1e-2, "lora": {"rank": 8}},
        eval={"limit": 32, "untrained": False},
    )
    run = ptok.train(made, out=tmp_path / "run")
    assert run.results["thoughts"][0]["metrics"]["agrees"] > 0.9
    rows = map(json.loads, (tmp_path / "run/predictions.jsonl").open())
    assert len({row["words"] for row in rows}) > 2
    assert "information bottleneck" in refused("export", tmp_path / "run", tmp_path / "export")
