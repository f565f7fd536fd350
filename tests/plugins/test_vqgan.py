import argparse
import re
import shutil

import numpy as np
import pytest
import torch
from diffusers import VQModel
from PIL import Image
from safetensors.torch import load_file

import ptok
from support import SHARED, needs_shared, noise, refused, run, spatial_config

GOLDEN = SHARED / "golden/taming"


def opened(kind="vqgan-rgb", **options):
    token = ptok.create("token", {"type": kind, **options})
    token.tokenizer.load(token.ready)
    return token


@needs_shared
@pytest.mark.parametrize("name", ["vqgan", "vqgan_gumbel"])
def test_the_golden_codes_and_images_match_also_after_saving(tmp_path, name):
    case = load_file(GOLDEN / f"{name}_case.safetensors")
    token = opened(saved=GOLDEN / f"{name}.ckpt", image_size=[48, 32])
    token.save(tmp_path / "saved")
    (text,) = ptok.encode(tmp_path / "saved", [GOLDEN / "input.png"])
    assert list(map(int, re.findall(r"\d+", text))) == case["codes"].flatten().tolist()
    for each in (token, opened(saved=tmp_path / "saved", image_size=[48, 32])):
        inner = each.tokenizer.inner
        decoded = inner.pixels(inner.codebook[case["codes"].flatten(1)])
        torch.testing.assert_close(decoded.cpu(), case["decoded"], atol=1e-4, rtol=1e-4)


class Bomb:
    def __reduce__(self):
        return exec, ("raise SystemExit('a checkpoint ran code')",)


@needs_shared
def test_training_objects_in_a_checkpoint_are_never_run(tmp_path):
    saved = torch.load(GOLDEN / "vqgan.ckpt")
    torch.save(
        saved | {"callbacks": argparse.Namespace(a=1), "more": Bomb()}, tmp_path / "last.ckpt"
    )
    assert "needs its config" in refused("encode", tmp_path / "last.ckpt", GOLDEN / "input.png")
    shutil.copy(GOLDEN / "vqgan.yaml", tmp_path / "model.yaml")
    ours, theirs = (
        run("encode", path, GOLDEN / "input.png").stdout
        for path in (tmp_path, GOLDEN / "vqgan.ckpt")
    )
    assert ours == theirs != ""


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """16K codes, at f=8."""
    torch.manual_seed(0)
    blocks = {
        "down_block_types": ["DownEncoderBlock2D"] * 4,
        "up_block_types": ["UpDecoderBlock2D"] * 4,
    }
    model = VQModel(
        **blocks,
        block_out_channels=[8] * 4,
        norm_num_groups=4,
        num_vq_embeddings=16384,
        sample_size=16,
    )
    model.quantize.embedding.weight.data.normal_(0, 0.3)
    model.save_pretrained((folder := tmp_path_factory.mktemp("pipeline")) / "vqvae")
    return model.eval(), {"model": str(folder), "subfolder": "vqvae"}


def test_a_diffusers_model_gives_its_own_codes_and_image(large):
    model, spec = large
    token, image = opened(**spec, image_size=32), noise(32, 32)
    with torch.no_grad():
        latents = model.encode(
            torch.tensor(np.array(image)).permute(2, 0, 1)[None] / 127.5 - 1
        ).latents
        wanted, picture = model.quantize(latents)[2][2], model.decode(latents).sample
    (codes,) = token.tokenizer.encode([np.asarray(image) / 255])
    assert codes == wanted.tolist() and len(token.grammar.slots) == 16
    np.testing.assert_allclose(
        token.decoder.decode([codes])[0],
        (picture[0] / 2 + 0.5).clamp(0, 1).permute(1, 2, 0),
        atol=1e-5,
    )
    assert (
        torch.cdist(token.features()[:9], token.features()[:9])
        .argsort()
        .equal(torch.cdist(*[model.quantize.embedding.weight[:9]] * 2).argsort())
    )
    with pytest.raises(ptok.InputError, match="multiple of 8"):
        opened(**spec, image_size=30)
    with pytest.raises(ptok.InputError, match="subfolder"):
        opened(model=spec["model"])


def test_a_16k_vocabulary_trains_and_stays_with_the_run(large, roomy, tmp_path):
    shutil.copytree(large[1]["model"], tmp_path / "source")
    token = {"type": "vqgan-gray", "saved": str(tmp_path / "source/vqvae"), "reconstruction": 1}
    ptok.train(spatial_config(roomy, "perspective-taking", token), out=tmp_path / "run")
    shutil.rmtree(tmp_path / "source")
    trained = ptok.load(tmp_path / "run")
    thought = trained.ask(noise(20, 20), "Where?", think="view").thoughts[0]
    assert (len(trained.model.vocabulary.ids), len(thought.codes), thought.value.shape) == (
        16386,
        4,
        (16, 16),
    )


@pytest.mark.parametrize(("kind", "mode"), [("vqgan-rgb", "RGB"), ("vqgan-gray", "L")])
def test_a_small_one_is_fitted_on_pictures(kind, mode):
    colour, rng = ptok.create("representation", {"type": "image"}), np.random.default_rng(0)
    values = [colour.sample(rng) for _ in range(60)]
    token = ptok.create(
        "token", {"type": kind, "image_size": 64, "codes": 128, "width": 32, "fit_steps": 200}
    )
    token.tokenizer.fit(list(map(ptok.Lazy.of, values[1:])), seed=0)
    (rebuilt,) = token.decoder.decode(token.tokenizer.encode(values[:1]))
    wanted = np.asarray(Image.fromarray((values[0] * 255).astype(np.uint8)).convert(mode)) / 255
    assert (
        rebuilt.shape == wanted.shape and np.square(rebuilt - wanted).mean() < 0.15 * wanted.var()
    )
