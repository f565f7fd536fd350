"""All of BAGEL's modules but the autoencoder, and their names in its checkpoints."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers.models.siglip.modeling_siglip import SiglipEncoder

from ptok_bagel.experts import Experts

_TABLES = {"connector.places": "vit_pos_embed", "latents.places": "latent_pos_embed"}
_NAMES = (
    (r"^language\.(layers\.\d+)\.experts\.0\.(\w+)", r"language_model.model.\1.\2"),
    (r"^language\.(layers\.\d+)\.experts\.1\.(\w+)", r"language_model.model.\1.\2_moe_gen"),
    (r"(layers\.\d+)\.([qkvo]_)", r"\1.self_attn.\2"),
    (r"^language\.norms\.0", "language_model.model.norm"),
    (r"^language\.norms\.1", "language_model.model.norm_moe_gen"),
    (r"^embedding", "language_model.model.embed_tokens"),
    (r"^head", "language_model.lm_head"),
    (r"^vit\.(\w+_embedding)", r"vit.embeddings.\1"),
    (r"^vit\.", "vit_model.vision_model."),
    (r"^latents\.", ""),
)


def released_name(name: str) -> str:
    if name in _TABLES:
        return f"{_TABLES[name]}.pos_embed"
    for ours, theirs in _NAMES:
        name = re.sub(ours, theirs, name)
    return name


class Vit(nn.Module):
    """SigLIP's layers on a picture of any shape, whose patches keep their places in one grid."""

    def __init__(self, config: Any, side: int) -> None:
        super().__init__()
        self.patch_embedding = nn.Linear(3 * config.patch_size**2, config.hidden_size)
        self.position_embedding = nn.Embedding(side**2, config.hidden_size)
        self.encoder, self.side = SiglipEncoder(config), side
        self.post_layernorm = nn.LayerNorm(config.hidden_size, config.layer_norm_eps)

    def forward(self, patches: Tensor) -> Tensor:
        """[rows, columns, pixels] to [rows, columns, width]."""
        rows, columns = patches.shape[:2]
        places = self.position_embedding.weight.view(self.side, self.side, -1)[:rows, :columns]
        x = (self.patch_embedding(patches) + places).flatten(0, 1)
        return self.post_layernorm(self.encoder(x[None]).last_hidden_state).view(rows, columns, -1)


class Connector(nn.Module):
    places: Tensor

    def __init__(self, inputs: int, width: int, places: Tensor) -> None:
        super().__init__()
        self.fc1, self.fc2 = nn.Linear(inputs, width), nn.Linear(width, width)
        self.register_buffer("places", places)

    def forward(self, x: Tensor) -> Tensor:
        out = self.fc2(F.gelu(self.fc1(x), approximate="tanh"))
        return (out + self.places[: len(x), : x.shape[1]]).flatten(0, 1).to(out.dtype)


class Network(nn.Module):
    def __init__(self, text: Any, vision: Any, vit_side: int, latents: Any) -> None:
        """`latents` are the projections of `vae-latents`."""
        super().__init__()
        width = text.hidden_size
        self.embedding = nn.Embedding(text.vocab_size, width)
        self.head = nn.Linear(width, text.vocab_size, bias=False)
        self.language, self.vit, self.latents = Experts(text), Vit(vision, vit_side), latents
        self.connector = Connector(vision.hidden_size, width, latents.table(width, vit_side))

    def released(self) -> dict[str, Tensor]:
        """The weights, with their names and shapes in `ema.safetensors`."""
        weights = self.state_dict().items()
        return {released_name(n): t.flatten(0, 1) if n in _TABLES else t for n, t in weights}

    def take(self, read: Callable[[str], Tensor], dtype: torch.dtype, device: torch.device) -> None:
        """`read` gives a tensor by its released name."""
        weights = {}
        for name, own in self.state_dict().items():
            wanted = torch.float32 if name in _TABLES else dtype
            weights[name] = read(released_name(name)).to(device, wanted).view(own.shape)
        self.load_state_dict(weights, assign=True)
        self.to(device)


def quantise(layers: nn.Module, dtype: torch.dtype, device: torch.device) -> None:
    """Make the linear layers 4-bit ones, each as it moves to the device."""
    import bitsandbytes

    for name, layer in list(layers.named_modules()):
        if isinstance(layer, nn.Linear):
            sizes = layer.in_features, layer.out_features, layer.bias is not None
            small: Any = bitsandbytes.nn.Linear4bit(*sizes, dtype, quant_type="nf4", device="meta")
            small.weight = bitsandbytes.nn.Params4bit(layer.weight.data, quant_type="nf4")
            small.bias, small.weight.module = layer.bias, small
            small.support_avx512bf16_for_cpu = False  # or it is repacked, and cannot be trained
            layers.set_submodule(name, small.to(device))
