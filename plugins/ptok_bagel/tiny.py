"""A BAGEL with random weights, in the released layout, for tests and benchmarks."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import tokenizers
import torch
import transformers

import ptok
from ptok_bagel.folder import AUTOENCODER, LLM, VIT, WEIGHTS
from ptok_bagel.network import Network

TINY = {
    "text": {"hidden_size": 96, "intermediate_size": 64, "num_hidden_layers": 2},
    "heads": (4, 2),
    "vision": {"hidden_size": 32, "intermediate_size": 40, "num_hidden_layers": 2},
    "vision_heads": 4,
    "rows": 320,
    "sides": (2, 3),  # of the latents' grid, and of the ViT's
    "widths": [32, 32, 32, 32],  # of the autoencoder's levels
}
REAL = {
    "text": {"hidden_size": 3584, "intermediate_size": 18944, "num_hidden_layers": 28},
    "heads": (28, 4),
    "vision": {"hidden_size": 1152, "intermediate_size": 4304, "num_hidden_layers": 27},
    "vision_heads": 16,
    "rows": 152064,
    "sides": (64, 70),
    "widths": [128, 256, 512, 512],
}
_SPECIAL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", "<|vision_start|>", "<|vision_end|>"]
_CORPUS = "<think>Let me picture that view.</think><image_start><image_end><answer></answer>"
_LEVELS = (
    (r"down_blocks\.(\d)\.resnets", r"down.\1.block"),
    (r"down_blocks\.(\d)\.downsamplers\.0", r"down.\1.downsample"),
    (r"up_blocks\.(\d)\.resnets", lambda m: f"up.{3 - int(m[1])}.block"),
    (r"up_blocks\.(\d)\.upsamplers\.0", lambda m: f"up.{3 - int(m[1])}.upsample"),
    (r"mid_block\.resnets\.(\d)", lambda m: f"mid.block_{int(m[1]) + 1}"),
    (r"mid_block\.attentions\.0", "mid.attn_1"),
    (r"to_out\.0", "proj_out"),
    (r"to_|group_|conv_(?=norm_out)", ""),
    ("conv_shortcut", "nin_shortcut"),
)


def _autoencoder(widths: list[int]) -> dict[str, torch.Tensor]:
    from diffusers import AutoencoderKL

    blocks = ["DownEncoderBlock2D"] * 4, ["UpDecoderBlock2D"] * 4
    plain = {"use_quant_conv": False, "use_post_quant_conv": False}
    model, weights = AutoencoderKL(3, 3, *blocks, widths, 2, latent_channels=16, **plain), {}
    model.encoder.conv_out.weight.data *= 8  # so that the latents' spread is about 1
    for name, tensor in model.state_dict().items():
        for ours, theirs in _LEVELS:
            name = re.sub(ours, theirs, name)
        weights[name] = tensor[..., None, None] if tensor.ndim == 2 else tensor
    return weights


def save_random_bagel(folder: Path, sizes: dict[str, Any] = TINY) -> str:
    folder.mkdir(parents=True, exist_ok=True)
    bpe = tokenizers.ByteLevelBPETokenizer()
    bpe.train_from_iterator([_CORPUS], 300, 1, show_progress=False)
    bpe.save_model(str(folder))
    tokenizer = transformers.Qwen2Tokenizer.from_pretrained(folder)
    tokenizer.add_tokens(_SPECIAL, special_tokens=True)
    tokenizer.save_pretrained(folder)
    heads = dict(zip(("num_attention_heads", "num_key_value_heads"), sizes["heads"], strict=True))
    text = sizes["text"] | heads | {"vocab_size": sizes["rows"], "rope_theta": 1e6}
    vision = sizes["vision"] | {"num_attention_heads": sizes["vision_heads"], "patch_size": 14}
    ptok.write_json(folder / LLM, text)
    ptok.write_json(folder / VIT, vision)
    configs = transformers.Qwen2Config(**text), transformers.SiglipVisionConfig(**vision)
    configs[1].num_hidden_layers -= 1
    projections = ptok.plugins().find("token", "vae-latents").load().projections_class
    with torch.random.fork_rng(devices=[]), torch.device(ptok.pick_device()):
        torch.manual_seed(0)
        latents = projections(text["hidden_size"], 64, sizes["sides"][0])
        weights = Network(*configs, sizes["sides"][1], latents).released()
        ptok.write_tensors(folder / AUTOENCODER, _autoencoder(sizes["widths"]))
    kept = {
        n: t.cpu() if n.endswith(".pos_embed") else t.cpu().bfloat16() for n, t in weights.items()
    }
    ptok.write_tensors(folder / WEIGHTS[0], kept)
    return str(folder)
