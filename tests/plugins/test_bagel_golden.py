"""The original's recorded outputs, through the product's own layout, packing and decoding."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import ptok
from ptok.drafts import Drafts
from ptok.packing import pack
from ptok.slots import Batch
from ptok.trainer import Trainer
from ptok_bagel.sizes import fitted
from ptok_latents import flow
from ptok_latents.autoencoder import Autoencoder
from support import SHARED, needs_shared

pytestmark = needs_shared
CHECKPOINT, CASES = SHARED / "golden/bagel/checkpoint", SHARED / "golden/bagel/cases"


def case(name):
    return load_file(CASES / f"{name}.safetensors")


def facts():
    return json.loads((CASES / "cases.json").read_text())


def text(name):
    return facts()["texts"][name]["text"]


def picture(name):
    return ptok.Picture.of(CASES / f"{name}.png")


def close(ours, theirs):
    torch.testing.assert_close(torch.as_tensor(ours).cpu(), theirs, atol=1e-4, rtol=1e-4)


def load(*overrides):
    sizes = "backbone={vae_size: [32, 80], vit_size: [28, 56]}"
    return ptok.load(CHECKPOINT, overrides=["precision=fp32", sizes, "tasks=[]", *overrides])


def test_sizes_under_the_original_limits():
    for row in facts()["resize_sizes"]:
        size = fitted(row["input_hw"][::-1], row["min_side"], row["max_side"], row["stride"])
        assert list(size[::-1]) == row["output_hw"]


@pytest.mark.parametrize(("source", "name"), [("source", "train"), ("vae", "inference")])
def test_preprocessing(source, name):
    blocks = load(f"backbone.vit_from={source}").job.backbone.layout([picture("odd_size")], None)
    vae, vit = (Autoencoder.pixels(block.picture.load()) for block in blocks[:2])
    close(vae, case("preprocess")["vae_pixels"])
    close(vit, case("preprocess")[f"vit_pixels_{name}"])


def test_autoencoder():
    coder, wanted = Autoencoder(CHECKPOINT), case("autoencoder")
    close(pixels := coder.pixels(picture("input").load()), wanted["pixels"][0])
    posterior = coder.model.encode(pixels[None].to(coder.model.device)).latent_dist
    close(posterior.mean, wanted["mean"])
    close(posterior.logvar, wanted["logvar"])
    close(coder.encode(pixels), wanted["latent"][0])
    close(coder.encode(pixels, wanted["posterior_noise"][0]), wanted["latent_sampled"][0])
    close(coder.decode(wanted["latent"][0]), wanted["decoded"][0])


@pytest.mark.parametrize(("shift", "errors"), [(1, "mse"), (3, "mse_shift3")])
def test_training(monkeypatch, shift, errors):
    wanted = case("train")
    monkeypatch.setattr(flow, "draw", lambda *_: (wanted["timestep_logit"], wanted["noise"]))
    run = load("tokens.view.image_size=[48,64]", f"tokens.view.train_shift={shift}")
    response = text("output_1"), ptok.Span("view", picture("target").value()), text("output_2")
    example = ptok.Example("", "cot", (picture("input"), text("instruction")), response)
    model, (blocks,) = run.model, run.layout.sequences(example)
    row = pack([blocks], model.backbone.positions)

    at = torch.arange(len(row.ids))[:, None]
    assert torch.equal(row.ids, wanted["token_ids"])
    assert torch.equal(row.positions[0], wanted["position_ids"])
    assert torch.equal((row.first <= at) & (at <= row.last), wanted["attention_mask"])
    assert torch.equal(row.predictors, wanted["ce_indexes"])
    assert torch.equal(row.labels, wanted["ce_labels"])
    means = model(row).cpu() / model.counts([blocks])
    close(means, torch.stack([wanted["ce"].mean(), wanted[errors].mean()]))
    if shift == 3:
        return

    seen, layers = [], model.backbone.language_model
    layers.register_forward_pre_hook(lambda _, arguments: seen.append(arguments))
    hidden, projections = model.hidden(row), model.backbone.own["vae-latents"].projections
    close(seen[0][0], wanted["input_embeddings"])
    assert torch.equal(torch.cat(seen[0][3]).cpu(), wanted["vae_indexes"])
    close(hidden, wanted["hidden_states"])
    close(model.backbone.head(hidden[row.predictors]), wanted["ce_logits"])
    close(projections.llm2vae(hidden[wanted["mse_indexes"]]), wanted["velocity"])
    features = model.backbone.encode_pictures([b.picture for b in blocks if b.picture])
    close(Autoencoder.joined(features[0]["latents"], 2), wanted["input_latent"])
    close(torch.cat([f["patches"].flatten(0, 1) for f in features[1:]]), wanted["vit_features"])
    projections.requires_grad_()
    loss = Trainer(model, run.job.config.train).accumulate([blocks])[0]["loss"]
    close(loss, wanted["ce"].mean() + wanted["mse"].mean())


@pytest.mark.parametrize(("mode", "name"), [("direct", "vit_only"), ("cot", "vae_vit")])
def test_text_generation(monkeypatch, mode, name):
    run, wanted, states = load("backbone.vae_input=[cot]"), case("text_generation"), []
    run.job.backbone.text_size = run.job.backbone.table_size  # the original may take spare rows
    advance = Batch.advance

    def recording(self, slots, hidden, *rest):
        states.append(hidden[0])
        advance(self, slots, hidden, *rest)

    monkeypatch.setattr(Batch, "advance", recording)
    example = ptok.Example("", mode, (picture("input"), text("instruction")))
    (reply,) = run.generate([example], [run.request(example, 12)])
    assert reply.ids[:11] == wanted[f"{name}.ids"][1:].tolist()
    close(run.model.backbone.head(torch.stack(states)), wanted[f"{name}.logits"])


@pytest.mark.parametrize(
    "variant", ["no_cfg", "cfg_global", "cfg_channel", "cfg_text_channel", "cfg_interval"]
)
def test_image_generation(monkeypatch, variant):
    wanted, given = case("image_generation"), facts()["image_generation"][variant]
    names = {"text": "text_scale", "image": "img_scale", "renorm": "renorm_type"}
    names |= {"interval": "interval", "renorm_min": "renorm_min"}
    token = {"type": "vae-latents", "image_size": [80, 48], "timesteps": 5, "shift": 3}
    token["guidance"] = {ours: given[f"cfg_{theirs}"] for ours, theirs in names.items()}
    run, outputs, read = load(f"tokens.view={json.dumps(token)}"), [], Drafts.__call__
    monkeypatch.setattr(flow, "draw", lambda *_: (None, wanted["init_noise"]))
    monkeypatch.setattr(Drafts, "__call__", lambda *a: outputs.append(read(*a)) or outputs[-1])

    # The case draws straight after its prompt, so the reply opens with the span. It is asked
    # twice, to show that a batch changes nothing.
    example = ptok.Example("", "cot", (picture("input"), text("prompt")))
    request = replace(run.request(example, 1), opening="view")
    for reply in run.generate([example] * 2, [request] * 2):
        close(reply.spans[0].codes, wanted[f"{variant}.latent"])
    velocities = run.job.backbone.own["vae-latents"].projections.llm2vae(outputs[0][:, 0])
    for velocity, name in zip(velocities, ("full", "no_text", "no_image"), strict=False):
        close(velocity, wanted[f"first_velocity.{name}"])
    if variant == "cfg_global":
        drawn = np.asarray(run.answer(example, reply).pictures[0], int)
        assert np.abs(drawn - wanted["cfg_global.image"].numpy()).max() <= 1
