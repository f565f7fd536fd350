import json
import random
import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import ptok
from ptok.ablation import replace_spans
from ptok.dataset import Dataset
from ptok.drafts import Drafts
from ptok.encoder import Encoder
from ptok.layout import Layout
from ptok.packing import pack
from ptok.predictions import Prediction
from ptok.trainer import Trainer
from ptok_latents.projections import Fresh
from support import prepare, refused, run, views_config


@pytest.fixture(scope="module")
def small(autoencoder):
    return {"model": autoencoder, "image_size": 8}


@pytest.fixture(scope="module", params=["smolvlm", "bagel"])
def overfitted(request, tiny, bagel, views, small, tmp_path_factory):
    model, token = (tiny, small) if request.param == "smolvlm" else (bagel, {})
    token = token | {"timesteps": 8, "guidance": {"text": 1}, "dropout": {"text": 0, "inputs": 0}}
    token["train_shift"] = 5  # at high noise, only the input tells the views apart
    train = {
        "max_steps": 250,
        "batch_size": 8,
        "lr": 5e-3,
        "vectors_lr": 1e-2,
        "lora": {"rank": 16},
    }
    if request.param == "bagel":  # whose head and projections are random, and so have to train
        train |= {"method": "full", "lr": 3e-3, "projector_lr": 3e-3}
    config = views_config(model, views, token, **train)
    config["tasks"][0]["training"] = "imagination"
    folder = tmp_path_factory.mktemp("overfitted") / "run"
    ptok.train(config, out=folder)
    return ptok.load(folder)


def asked(run):
    return Dataset(run.job).examples(run.job.tasks[0], training=True)


def test_eight_examples_are_overfitted_and_each_view_is_nearest_to_its_own(overfitted):
    examples, token = asked(overfitted), overfitted.job.tokens["view"]
    # A random autoencoder does not rebuild its input, so the targets go through it too.
    targets = token.decoder.decode([overfitted.encoder.codes(e.spans[0]) for e in examples])
    assert len(examples) == 8
    for number, example in enumerate(examples):
        answer = overfitted.ask(example.pictures, example.question)
        (thought,) = answer.thoughts
        assert np.argmin([np.square(thought.value - each).mean() for each in targets]) == number
        assert answer.answer == example.answer
    assert re.search(r"<image_start>\[4 vectors\]<image_end><answer>", answer.text)


def test_a_batch_gives_each_reply_as_it_is_alone(overfitted):
    examples = asked(overfitted)[:3]
    requests = [overfitted.request(example, seed=n) for n, example in enumerate(examples)]
    for example, request, reply in zip(
        examples, requests, overfitted.generate(examples, requests), strict=True
    ):
        (alone,) = overfitted.generate([example], [request])
        assert alone.ids == reply.ids
        np.testing.assert_allclose(alone.spans[0].codes, reply.spans[0].codes, atol=1e-4)


def test_past_its_rounds_the_model_goes_on_without_the_view(overfitted):
    limited, example = (
        ptok.load(overfitted.folder.path, overrides=["tokens.view.rounds=0"]),
        asked(overfitted)[0],
    )
    answer = limited.ask(example.pictures, example.question)
    assert not answer.thoughts and answer.text.partition("<image_start>")[2]


def test_ablations_replace_the_vectors(overfitted):
    examples = asked(overfitted)[:4]
    replies = overfitted.generate(examples, list(map(overfitted.request, examples)))
    own = [Prediction("", "model", e, r, True) for e, r in zip(examples, replies, strict=True)]
    spans = {}
    for arm in ("none", "random", "swapped", "oracle"):
        pairs = replace_spans(overfitted, ["view"], own, arm)
        reply = overfitted.generate(*zip(*pairs, strict=True))[0]
        spans[arm] = [span.codes for span in reply.spans]
        assert reply.words.partition("<image_start>")[2]
    written = [reply.spans[0].codes for reply in replies]
    assert spans["none"] == []
    assert np.array_equal(spans["oracle"], [overfitted.encoder.codes(examples[0].spans[0])])
    assert [np.array_equal(spans["swapped"], [each]) for each in written].index(True) > 0
    assert np.shape(spans["random"]) == (1, *written[0].shape)
    assert not any(np.allclose(spans["random"][0], each, atol=0.1) for each in written)


def signal(model):
    """A fresh head starts at zero, and would hide what comes before it."""
    for parameter in model.networks.parameters():
        if not parameter.any():
            parameter.data.normal_(0, 0.1)


def test_cached_contexts_give_what_the_training_row_does(family, views, small):
    job, model, layout, examples = prepare(views_config(family, views, small | {"picture": True}))
    examples = [example for example in examples if example.spans][:2]
    drafts = [next(b for b in layout.sequence(e) if b.hidden) for e in examples]
    said = [examples[0].response[0], layout.stop]
    conditions = ("all", "no text", "no pictures")
    sequences = [
        [layout.drafting(e, said, draft, c) for e, draft in zip(examples, drafts, strict=True)]
        for c in conditions
    ]
    whole = layout.sequence(examples[0])
    assert sequences[0][0] == whole[: len(sequences[0][0])]
    with torch.no_grad():
        spans = [
            (torch.tensor(d.vectors.span.load()).to(model.device), d.vectors.seed) for d in drafts
        ]
        outputs = Drafts(model, sequences)(
            torch.stack([model.network("view").draft(*s)[0] for s in spans])
        )
        for group, found in zip(sequences, outputs, strict=True):
            for blocks, ours in zip(group, found, strict=True):
                wanted = model.hidden(pack([blocks], job.backbone.positions))[-4:]
                torch.testing.assert_close(ours, wanted, atol=1e-4, rtol=0)
        # What follows a draft is as it would be without it, which is how it is decoded.
        rows = [
            pack([b], job.backbone.positions) for b in (whole, [b for b in whole if not b.hidden])
        ]
        torch.testing.assert_close(model(rows[0])[0], model(rows[1])[0], atol=1e-3, rtol=0)


def test_each_loss_is_its_own_mean_whatever_the_rows(tiny, views, small):
    job, model, layout, examples = prepare(views_config(tiny, views, small | {"weight": 3}))
    signal(model)
    rng = random.Random(0)
    sequences = [each for example in examples for each in layout.sequences(example, rng)]
    sums = sum(model(pack([blocks], job.backbone.positions)) for blocks in sequences)
    labels = sum(len(b.ids) for blocks in sequences for b in blocks if b.learn)
    (sums[0] / labels + sums[1] / (8 * 4)).backward()
    wanted = {name: p.grad.clone() for name, p in model.weights().items() if p.requires_grad}
    model.zero_grad()
    losses, _ = Trainer(model, job.config.train).accumulate(sequences)
    assert losses["loss/view"] == pytest.approx(sums[1].item() / 32, rel=1e-4)
    found = {name: model.weights()[name].grad for name in wanted}
    torch.testing.assert_close(found, wanted, atol=1e-4, rtol=1e-3)
    assert all(grad.any() for name, grad in found.items() if name.startswith("vectors."))


def test_conditions_are_dropped_as_often_as_asked(bagel, views):
    job, _, layout, examples = prepare(views_config(bagel, views, {}))
    example, rng, counts = next(e for e in examples if e.spans), random.Random(0), Counter()
    last = job.backbone.positions(layout.sequence(example))[0, -1]
    for _ in range(1500):
        blocks, *apart = layout.sequences(example, rng)
        assert job.backbone.positions(blocks)[0, -1] == last  # a dropped image keeps its position
        assert all(b.picture for b in blocks[1:3])  # and an input is never dropped
        counts["text"] += len(apart)
        counts["latents"] += not any(b.vectors and not b.hidden for b in blocks)
        counts["picture"] += sum(bool(b.picture) for b in blocks) == 2
        for branch in apart:
            assert branch[:-1] == blocks[:3] and branch[-1].hidden
    assert [counts[n] / 1500 for n in ("text", "latents", "picture")] == pytest.approx(
        [0.1, 0.3, 0.3], abs=0.03
    )


@pytest.mark.parametrize("time", [0.05, 0.5, 0.95])
def test_a_fresh_head_starts_at_the_best_guess_for_normal_latents(time):
    torch.manual_seed(0)
    latent, noise = torch.randn(2, 20000, 1)
    noised = (1 - time) * latent + time * noise
    slope = torch.linalg.lstsq(noised, noise - latent).solution
    ours = Fresh(torch.randn(9, 8), 1, 1).velocity(torch.randn(8), noised, torch.tensor([time]))
    assert (ours / noised).mean().item() == pytest.approx(slope.item(), abs=0.05)


class Both(ptok.CurriculumTask):
    representations, needs = ("image",), ("questions",)

    def examples(self, records, rng, training):
        for number, record in enumerate(records):
            boxes = ptok.Span("boxes", ptok.Lazy.of(np.array([[0.1, 0.2, 0.5 + number / 4, 0.9]])))
            view = ptok.Span("view", record.picture.value())
            response = (boxes, " and", view, boxes, view, f" Answer: {number}")
            yield ptok.Example(record.id, "cot", (record.picture, "Which?"), response, str(number))


def test_codes_and_vectors_mix_in_one_response(tiny, views, small, tmp_path, install):
    install(("task", "both", Both))
    token = small | {"guidance": {"text": 1}}  # the text goes on from views like the true ones
    config = views_config(tiny, views | {"limit": 2}, token, max_steps=250, batch_size=2, lr=5e-3)
    config["tokens"]["boxes"] = {"type": "box-pixels", "bins": 8, "soft_targets": False}
    config["tokens"]["boxes"]["greedy"] = "likeliest"
    config["tasks"] = [{"type": "both"}]
    with pytest.raises(ptok.InputError, match=r"has 2 spans\. Raise tokens\.view\.rounds"):
        ptok.check(config)
    trained = ptok.train(config, ["tokens.view.rounds=2", "train.lora.rank=16"], tmp_path / "run")
    for example in asked(trained):
        answer = trained.ask(example.pictures, "Which?")
        assert [thought.token for thought in answer.thoughts] == ["boxes", "view"] * 2
        assert answer.thoughts[2].codes == trained.encoder.codes(example.spans[0])
        assert answer.answer == example.answer


def test_the_commands_on_a_transformers_model(tiny, views, small, tmp_path):
    config = tmp_path / "config.yaml"
    config.write_text(json.dumps(views_config(tiny, views | {"holdout": 2}, small)))
    assert run("data", config, "--out", tmp_path / "data").exit_code == 0
    assert "[4 vectors]" in (tmp_path / "data/train.json").read_text()
    assert run("train", config, "--out", tmp_path / "run").exit_code == 0
    photo = Path(views["file"]).with_name("in0.png")
    arguments = "-q", "Red?", "--think", "view", "--out", tmp_path, "--json"
    assert len(json.loads(run("ask", tmp_path / "run", photo, *arguments).stdout)["pictures"]) == 1
    assert "cannot be exported" in refused("export", tmp_path / "run", tmp_path / "export")
    assert "continuous" in refused("encode", "vae-latents", photo)
    for override, words in (
        ("tokens.view.image_size=10", "multiple of 4"),
        (f"tokens.view.model={tiny}", "no AutoencoderKL"),
        ("reasoning.bottleneck=text", "needs codes"),
        ("tokens.view.guidance.renorm=none", "text_channel"),
    ):
        assert words in refused("check", config, override)


def test_the_cache_tells_shapes_and_settings_apart(tiny, views, small):
    spans = []
    for options in (
        {"image_size": [8, 16]},
        {"image_size": [16, 8]},
        {"posterior_noise": True},
        {},
    ):
        *_, layout, examples = prepare(views_config(tiny, views, small | options))
        example = replace(next(e for e in examples if e.spans))
        spans.append(next(b for b in layout.sequence(example) if b.vectors).vectors.span.load())
    assert not np.allclose(*spans[:2]) and not np.allclose(*spans[2:])


def test_an_input_has_the_vectors_of_training_whoever_asks_for_them(tiny, views, small):
    job, model, layout, examples = prepare(views_config(tiny, views, small) | {"precision": "bf16"})
    cached, fresh = (
        next(block.vectors.span for block in each.prompt(examples[0]) if block.vectors)
        for each in (layout, Layout(job, Encoder(job, loaded=True)))
    )
    with model.autocast():
        np.testing.assert_array_equal(fresh.load(), cached.load())


def test_the_core_knows_no_word_of_these_plugins():
    text = "".join(path.read_text() for path in Path(ptok.__file__).parent.glob("*.py"))
    assert not re.findall(r"(?i)bagel|diffus|\bvae\b|latent|velocit|flow.matching", text)


@pytest.mark.parametrize("kind", ["vae-latents", "vqgan-rgb"])
def test_inputs_are_shown_in_the_types_own_tokens_too(tiny, views, small, kind):
    config = views_config(tiny, views, small)
    if kind == "vqgan-rgb":
        config["tokens"]["view"] = {"type": kind, "image_size": 16, "codes": 8, "fit_steps": 5}
    found = {}
    for inputs in (True, False):
        config["tokens"]["view"]["inputs"] = inputs
        job, model, layout, examples = prepare(config)
        example = next(each for each in examples if each.spans)
        found[inputs], token = layout.prompt(example), job.tokens["view"]
        assert layout.sequence(example)[: len(found[inputs])] == found[inputs]
        assert not any(
            b.vectors or max(b.ids) >= model.vocabulary.base
            for b in layout.blocks(example, None, "no pictures")
        )
        assert bool(token.why_no_export) == (inputs or token.continuous)
    (extra,) = [block for block in found[True] if block not in found[False]]
    (wanted,) = token.tokenizer.encode([example.pictures[0].value().load()])
    if token.continuous:
        np.testing.assert_array_equal(extra.vectors.span.load(), wanted)
    else:
        assert extra.ids == model.vocabulary.write("view", wanted) and not extra.learn
