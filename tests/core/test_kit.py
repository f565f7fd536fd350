"""`ptok.testing` passes the first-party types, and catches a broken type at each check."""

import numpy as np
import pytest
import torch
from diffusers import AutoencoderKL
from PIL import Image

import ptok
from ptok.testing import ConformanceError, check_token

CHECKS = ["representation", "grammar", "round trip", "determinism", "save and load"]
CHECKS += ["learning aids", "gradients", "overfitting", "export"]
SMALL = {"grid": 3, "codes": 48, "width": 16, "size": 32, "fit_steps": 100, "fit_batch": 4}


@pytest.mark.parametrize(
    ("name", "options", "backbone"),
    [
        ("depth-vqvae", SMALL, None),
        ("box-pixels", {"bins": 64}, "qwen2.5-vl"),
        ("box-digits", {"bins": 64}, "smolvlm"),
        ("vqgan-rgb", SMALL | {"width": 32}, "qwen3-vl"),
        ("vqgan-gray", SMALL, None),
    ],
)
def test_the_first_party_types_pass(name, options, backbone):
    assert check_token(name, options, backbone=backbone) == CHECKS
    assert not [entry for entry in ptok.plugins().entries if entry.name == "_tested"]


def test_vae_latents_pass_with_a_tiny_autoencoder(tmp_path):
    torch.manual_seed(0)
    blocks = {"down_block_types": ["DownEncoderBlock2D"] * 2, "block_out_channels": [8, 8]}
    blocks |= {"up_block_types": ["UpDecoderBlock2D"] * 2, "norm_num_groups": 1}
    coder = AutoencoderKL(**blocks, scaling_factor=1, mid_block_add_attention=False)
    colours = torch.rand(4, 3, 1, 1).expand(-1, -1, 8, 8)
    optimizer = torch.optim.Adam(coder.parameters(), 5e-3)
    for _ in range(60):  # with random weights, nothing would come back
        (coder(colours * 2 - 1).sample - (colours * 2 - 1)).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
    coder.save_pretrained(tmp_path)
    options = {"model": str(tmp_path), "image_size": 8, "timesteps": 6, "guidance": {"text": 1}}
    values = list(colours.permute(0, 2, 3, 1).numpy())
    assert check_token("vae-latents", options, values=values) == CHECKS[:-1]


class Levels(ptok.Tokenizer, ptok.Decoder):
    """A sound tokenizer for a 2 x 2 grid. Each broken type below changes one thing."""

    size = 16

    def encode(self, values):
        return [(value * self.size).astype(int).flatten().tolist() for value in values]

    def decode(self, spans):
        return [(np.reshape(codes, (2, 2)) + 0.5) / self.size for codes in spans]


class Square(ptok.Grid):
    def sample(self, rng):
        return rng.random((2, 2))


class Sound(ptok.PerceptionToken):
    representation, default_prefix = "square", "LEVEL"
    grammar = ptok.Grammar((range(16),) * 4, start="<SQUARE>")
    coder = Levels

    def __init__(self, options):
        super().__init__(options)
        self.tokenizer = self.decoder = self.coder()


class AlwaysAnticlockwise(Square):
    def turn(self, value, turn):
        return super().turn(value, Image.Transpose.ROTATE_90)


class Transposed(Levels):
    def decode(self, spans):
        return [value.T for value in super().decode(spans)]


class ScaledByItsBatch(Levels):
    def encode(self, values):
        return super().encode([value / np.max(values) * 0.99 for value in values])


class Forgetful(Levels):
    learned, top = True, 2

    def fit(self, values, seed):
        self.top = 1

    def save(self, folder):
        pass

    def load(self, folder):
        pass

    def encode(self, values):
        return super().encode([value / self.top for value in values])


class NoTargets(Levels):
    def soft_targets(self, codes):
        return torch.zeros(len(codes), self.size)


class Contrary(Levels):
    def merit(self, probabilities):
        return probabilities.flip(-1)


class Floats(ptok.Tokenizer, ptok.Decoder):
    def encode(self, values):
        return [value.reshape(1, 4) for value in values]

    def decode(self, spans):
        return [span.reshape(2, 2) for span in spans]


class Regression(ptok.VectorNetwork):
    def __init__(self, width):
        super().__init__()
        self.into, self.out = torch.nn.Linear(4, width), torch.nn.Linear(width, 4)

    def show(self, span):
        return self.into(span)

    def draft(self, span, seed):
        return self.show(span * 0), lambda outputs: (self.out(outputs) - span).square().sum()

    def sample(self, under, seeds):
        return self.out(under(["all"])(self.show(self.into.bias.new_zeros(len(seeds), 1, 4)))[0])


class Detached(Regression):
    def show(self, span):
        return super().show(span).detach()


class Negated(Regression):
    def sample(self, under, seeds):
        return -super().sample(under, seeds)


class Unseeded(Regression):
    def sample(self, under, seeds):
        return super().sample(under, seeds).cpu() + torch.rand(4) / 100


def vectors(kind):
    class Vectors(ptok.ContinuousToken):
        representation, default_prefix, length = "square", "SQUARE", 1
        tokenizer = decoder = Floats()

        def network(self, backbone):
            return kind(backbone.embedding.embedding_dim)

    return Vectors


def but(**changes):
    return type("Broken", (Sound,), changes)


@pytest.mark.parametrize(
    ("check", "token", "advice"),
    [
        ("representation", but(representation="spinning"), "`turn` by FLIP_LEFT_RIGHT"),
        ("grammar", but(grammar=ptok.Grammar((range(16),) * 3)), "it has 4 codes"),
        ("grammar", but(grammar=ptok.Grammar((range(16),) * 4, least=0)), "Spans of 0 items"),
        ("round trip", but(coder=Transposed), "`decode` must undo `encode`"),
        ("determinism", but(coder=ScaledByItsBatch), "or on its batch"),
        ("save and load", but(coder=Forgetful), "`save` must write"),
        ("learning aids", but(coder=NoTargets), "`soft_targets` must give"),
        ("learning aids", but(coder=Contrary), "`merit` must give"),
        ("gradients", vectors(Detached), "No gradient reaches vectors._tested.into.weight"),
        ("overfitting", vectors(Negated), "`sample` must give what the loss"),
        ("overfitting", vectors(Unseeded), "all chance from `seeds`"),
        ("export", but(grammar=ptok.Grammar((range(16),) * 4, start="<pad>")), "<pad> already"),
    ],
)
def test_a_broken_type_is_told_what_to_fix(install, check, token, advice):
    install(
        ("representation", "square", Square),
        ("representation", "spinning", AlwaysAnticlockwise),
        ("token", "broken", token),
    )
    with pytest.raises(ConformanceError, match=advice) as caught:
        check_token("broken", steps=80)
    assert caught.value.check == check


def test_the_types_that_those_were_broken_from_pass(install):
    parts = ("token", "codes", Sound), ("token", "vectors", vectors(Regression))
    install(("representation", "square", Square), *parts)
    assert check_token("codes", steps=80) == CHECKS
    assert check_token("vectors", steps=80) == CHECKS[:-1]


def test_a_family_without_a_tiny_model_is_named():
    with pytest.raises(ptok.InputError, match=r"\(bagel\) has a tiny model"):
        check_token("box-pixels", backbone="bagel")
