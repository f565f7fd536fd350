"""The packed, cached path against plain transformers, one example at a time."""

import copy
from dataclasses import replace

import pytest
import torch

import ptok
from plain import FAMILIES, Plain
from ptok.loss import summed_loss
from ptok.packing import pack
from ptok.trainer import Trainer
from ptok_vlms.tiny import save_tiny_model
from support import noise, prepare, rooms_config


def config(model, soft):
    made = rooms_config(model)
    for token in made["tokens"].values():
        token["soft_targets"] = soft
    made["tokens"]["boxes"] |= {"sigma": 0.06, "weight": 2.5 if soft else 1}
    return made


def mixed_batch(examples):
    """All modes on shared pictures; also two pictures of two sizes, none, and a repeat."""
    wide, tall = ptok.Picture.of(noise(90, 40)), ptok.Picture.of(noise(33, 70, 1))
    room = examples[0].id
    batch = [example for example in examples if example.id.startswith(room)][:9]
    return [
        *batch,
        batch[0],
        replace(batch[0], prompt=(wide, "and ", tall, "Compare them.")),
        ptok.Example("text", "direct", ("How many are there?",), ("None at all.",)),
    ]


def reference_loss(plain, job, model, example):
    """Summed over the labels. With hard targets, this is transformers' own loss."""
    inputs = plain.inputs(example)
    output, labels = plain.model(**inputs), inputs["labels"][0, 1:]
    count = int((labels != -100).sum())
    if not job.tokens["boxes"].options.soft_targets:
        return output.loss * count, count
    total = 0
    for log_p, label in zip(
        output.logits[0, :-1].log_softmax(-1).cpu(), labels.tolist(), strict=True
    ):
        pixel, depth = (label - model.vocabulary.ids[first] for first in ("<PIXEL_0>", "<DEPTH_0>"))
        if 0 <= pixel < 24:
            bell = torch.exp(-((torch.arange(24) - pixel) ** 2) / (2 * (0.06 * 24) ** 2))
            total -= 2.5 * (bell / bell.sum()) @ log_p[label - pixel :][:24]
        elif 0 <= depth < 16:
            soft = job.tokens["depth"].tokenizer.soft_targets(torch.tensor([depth]))[0]
            total -= soft @ log_p[label - depth :][:16]
        elif label != -100:
            total -= log_p[label]
    return total, count


def assert_equals_plain(made, choose):
    job, model, layout, examples = prepare(made)
    batch, plain = choose(examples), Plain(job, model)
    loss, tokens = Trainer(model, job.config.train).accumulate([layout.sequence(e) for e in batch])
    loss = loss["loss"]

    losses, counts = zip(*(reference_loss(plain, job, model, e) for e in batch), strict=True)
    expected = sum(losses) / sum(counts)
    expected.backward()
    assert loss == pytest.approx(expected.item(), abs=1e-4)
    assert tokens < sum(plain.inputs(e)["input_ids"].shape[1] for e in batch)
    pairs = [(model.weights()[f"adapter.{name}"].grad, p.grad) for name, p in plain.adapter.items()]
    for side, matrix in plain.matrices.items():
        rows = getattr(model, side)
        wanted = torch.autograd.grad(
            model.new_rows(rows), list(rows.parameters()), matrix.grad[plain.base :]
        )
        pairs += zip((p.grad for p in rows.parameters()), wanted, strict=True)
    for got, wanted in pairs:
        assert wanted.abs().max() > 0
        torch.testing.assert_close(
            got, wanted, atol=1e-4 * min(1, wanted.abs().max() * 10), rtol=1e-4
        )


@pytest.mark.parametrize("soft", [False, True])
@pytest.mark.parametrize(("tied", "spare_rows"), [(False, 9), (True, 100), (False, 0)])
def test_packed_loss_and_gradients_equal_plain_transformers(tmp_path, soft, tied, spare_rows):
    assert_equals_plain(
        config(save_tiny_model(tmp_path, "smolvlm", tied, spare_rows), soft), mixed_batch
    )


def test_every_family_equals_plain_transformers(family):
    assert_equals_plain(config(family, soft=False), mixed_batch)


@pytest.mark.parametrize("checkpointing", [False, True])
def test_training_everything_gives_plain_transformers_gradients(family, checkpointing):
    made = config(family, soft=False)
    made["train"] |= {"method": "full", "vision": True, "gradient_checkpointing": checkpointing}
    job, model, layout, examples = prepare(made)
    batch, plain = mixed_batch(examples), Plain(job, model)
    Trainer(model, job.config.train).accumulate([layout.sequence(e) for e in batch])
    plain.model.requires_grad_()
    losses, counts = zip(*(reference_loss(plain, job, model, e) for e in batch), strict=True)
    (sum(losses) / sum(counts)).backward()

    wanted = {name: p.grad for name, p in plain.model.named_parameters()}
    inputs, outputs = (matrix.grad[: plain.base] for matrix in plain.matrices.values())
    tied = job.backbone.embedding.weight is job.backbone.head.weight
    for name, parameter in model.base.named_parameters():
        expected = torch.zeros_like(parameter) if wanted[name] is None else wanted[name]
        if parameter is job.backbone.embedding.weight:
            expected = inputs + outputs * tied
        elif parameter is job.backbone.head.weight:
            expected = outputs
        torch.testing.assert_close(parameter.grad, expected, atol=2e-5, rtol=1e-3, msg=name)
    assert {id(p) for p in model.parameters()} <= set(map(id, model.weights().values()))


def test_a_projector_trains_on_the_towers_cached_features(family, monkeypatch):
    made = config(family, soft=False)
    made["train"]["projector"] = True
    job, model, layout, examples = prepare(made)
    batch, plain = mixed_batch(examples), Plain(job, model)
    model.features.prepare(picture for example in batch for picture in example.pictures)
    monkeypatch.setattr(job.backbone, "encode_pictures", None)
    Trainer(model, job.config.train).accumulate([layout.sequence(e) for e in batch])
    plain.model.requires_grad_()
    losses, counts = zip(*(reference_loss(plain, job, model, e) for e in batch), strict=True)
    (sum(losses) / sum(counts)).backward()
    own = {p for module in job.backbone.projector for p in module.parameters()}
    pairs = [
        (p, plain.model.get_parameter(n)) for n, p in model.base.named_parameters() if p in own
    ]
    assert pairs and not any(p.requires_grad for m in job.backbone.tower for p in m.parameters())
    for got, wanted in pairs:
        torch.testing.assert_close(got.grad, wanted.grad, atol=2e-5, rtol=1e-3)


def test_the_real_model_equals_plain_transformers(real):
    def choose(examples):
        boxes = next(e for e in examples if e.mode == "cot" and e.answer == "2")
        depth = next(e for e in examples if e.pictures == boxes.pictures and e.mode == "atomic")
        return [depth, boxes]

    assert_equals_plain(config(real, soft=False), choose)


def test_packed_logits_equal_solo_logits(family):
    job, model, layout, examples = prepare(config(family, soft=False))
    batch, plain = mixed_batch(examples), Plain(job, model)
    row = pack([layout.sequence(e) for e in batch], job.backbone.positions)
    with torch.no_grad():
        logits = model.hidden(row) @ plain.matrices["outputs"].T
        for example, path in zip(batch, row.paths, strict=True):
            solo = plain.model(**plain.inputs(example)).logits[0]
            torch.testing.assert_close(logits[path], solo, atol=1e-4, rtol=1e-4)


def test_gradients_do_not_depend_on_the_row_size_or_the_feature_cache(tiny):
    job, model, layout, examples = prepare(config(tiny, soft=True))
    sequences, found = [layout.sequence(e) for e in examples[:20]], []
    for row_tokens in (4096, 150, 1):
        model.zero_grad()
        options = job.config.train.model_copy(update={"row_tokens": row_tokens})
        Trainer(model, options).accumulate(sequences)
        found.append(copy.deepcopy([p.grad for p in model.parameters() if p.requires_grad]))
        model.features.prepare(picture for e in examples for picture in e.pictures)
    for other in found[1:]:
        torch.testing.assert_close(other, found[0], atol=1e-6, rtol=1e-4)


def test_labels_are_exactly_the_response_and_its_stop_token(family):
    job, model, layout, examples = prepare(config(family, soft=False))
    plain = Plain(job, model)
    for example in mixed_batch(examples):
        labels = plain.inputs(example)["labels"][0]
        row = pack([layout.sequence(example)], job.backbone.positions)
        assert row.labels.tolist() == labels[labels != -100].tolist()
        assert plain.processor.tokenizer.decode(row.labels[-1:]) == FAMILIES[plain.family][2]


def test_the_reconstruction_loss_equals_equation_2(tiny):
    made = config(tiny, soft=False)
    made["tokens"]["depth"]["reconstruction"] = 9000
    job, model, layout, examples = prepare(made)
    batch, plain = mixed_batch(examples), Plain(job, model)
    loss, _ = Trainer(model, job.config.train).accumulate([layout.sequence(e) for e in batch])
    loss = loss["loss"]

    network, first = job.tokens["depth"].tokenizer.network, model.vocabulary.first["depth"]
    book, total, count, extra = network.quantiser.codebook, 0, 0, 0
    for example in batch:
        inputs = plain.inputs(example)
        output, labels = plain.model(**inputs), inputs["labels"][0, 1:]
        total, count = total + output.loss * (labels >= 0).sum(), count + (labels >= 0).sum()
        if (own := (labels >= first) & (labels < first + 16)).any():
            mixed = output.logits[0, :-1][own, first : first + 16].softmax(-1) @ book
            a, b = (
                network.decoder(x.T.reshape(1, -1, 3, 3))
                for x in (mixed, book[labels[own] - first])
            )
            extra += 9000 * 9 * ((a - b) / 2).square().mean()
    expected = (total + extra) / count
    expected.backward()
    assert extra / count > 0.01
    assert loss == pytest.approx(expected.item(), abs=1e-4)
    for name, parameter in plain.adapter.items():
        got = model.weights()[f"adapter.{name}"].grad
        torch.testing.assert_close(got, parameter.grad, atol=1e-5, rtol=1e-3)


def test_distillation_equals_equation_1_on_worked_numbers():
    """Logits of 0 for a word and ln 2, ln 3, ln 4 for three codes give p = 0.1, 0.2, 0.3, 0.4."""
    new, teacher = torch.tensor([[2.0], [3.0], [4.0]]).log(), torch.tensor([[0.5, 0.25, 0.25]])
    loss = summed_loss(
        torch.ones(1, 1),
        torch.zeros(1, 1),
        new,
        torch.tensor([1]),
        lambda _: (teacher, torch.tensor([2.0])),
    )
    assert loss.item() == pytest.approx(2 * (0.5 * 1.609438 + 0.25 * 1.203973 + 0.25 * 0.916291))
