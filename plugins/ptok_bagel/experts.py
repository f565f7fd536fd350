"""BAGEL's language model: two Qwen2-style experts that share one attention.

Latent tokens take the second expert, and all others the first. Each expert's tokens are held apart
through the layers, and meet only in the attention.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn
from transformers.models.qwen2.modeling_qwen2 import (
    Qwen2MLP,
    Qwen2RMSNorm,
    Qwen2RotaryEmbedding,
    apply_rotary_pos_emb,
)

import ptok


class Expert(nn.Module):
    def __init__(self, config: Any) -> None:
        super().__init__()
        width, eps = config.hidden_size, config.rms_norm_eps
        self.size = width // config.num_attention_heads
        shared = self.size * config.num_key_value_heads
        self.input_layernorm = Qwen2RMSNorm(width, eps)
        self.q_proj, self.o_proj = nn.Linear(width, width), nn.Linear(width, width, bias=False)
        self.k_proj, self.v_proj = nn.Linear(width, shared), nn.Linear(width, shared)
        self.q_norm, self.k_norm = Qwen2RMSNorm(self.size, eps), Qwen2RMSNorm(self.size, eps)
        self.post_attention_layernorm = Qwen2RMSNorm(width, eps)
        self.mlp = Qwen2MLP(config)

    def before(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Queries, keys and values, each [T, heads, size]."""
        x = self.input_layernorm(x)
        layers = (self.q_proj, self.k_proj, self.v_proj)
        q, k, v = (f(x).unflatten(1, (f.out_features // self.size, self.size)) for f in layers)
        return self.q_norm(q), self.k_norm(k), v

    def after(self, x: Tensor, attended: Tensor) -> Tensor:
        x = x + self.o_proj(attended)
        return x + self.mlp(self.post_attention_layernorm(x))


class Layer(nn.Module):
    fixed_shapes = False  # the experts' shares vary from row to row

    def __init__(self, config: Any, number: int) -> None:
        super().__init__()
        self.number, self.experts = number, nn.ModuleList(Expert(config) for _ in range(2))

    def forward(
        self, x: Tensor, counts: list[int], order: Tensor, rope: Any, attend: ptok.Attend
    ) -> Tensor:
        """x [T, width] has the first expert's `counts` tokens first; `order` has their places."""
        # Without gradients an idle expert is skipped. With them, every rank must reach each weight.
        parts: list[Any] = [
            (expert, own)
            for expert, own in zip(self.experts, x.split(counts), strict=True)
            if len(own) or torch.is_grad_enabled()
        ]
        found = map(torch.cat, zip(*(expert.before(own) for expert, own in parts), strict=True))
        q, k, v = (torch.empty_like(t).index_copy(0, order, t).transpose(0, 1) for t in found)
        q, k = (each.to(v.dtype) for each in apply_rotary_pos_emb(q, k, *rope, unsqueeze_dim=0))
        attended = attend(self.number, q, k, v, q.shape[-1] ** -0.5).flatten(1)
        shares = attended.index_select(0, order).split([len(own) for _, own in parts])
        return torch.cat([e.after(own, a) for (e, own), a in zip(parts, shares, strict=True)])


class Experts(nn.Module):
    def __init__(self, config: Any) -> None:
        super().__init__()
        self.layers = nn.ModuleList(Layer(config, n) for n in range(config.num_hidden_layers))
        norms = (Qwen2RMSNorm(config.hidden_size, config.rms_norm_eps) for _ in range(2))
        self.norms, self.rotary = nn.ModuleList(norms), Qwen2RotaryEmbedding(config)

    def forward(
        self, embeds: Tensor, positions: Tensor, attend: ptok.Attend, latents: list[Tensor]
    ) -> Tensor:
        """`latents` are the indexes that take the second expert."""
        second = torch.zeros(len(embeds), dtype=torch.uint8, device=embeds.device)
        if count := sum(map(len, latents)):
            second[torch.cat(latents)] = 1
        order, counts = second.argsort(stable=True), [len(embeds) - count, count]
        rope = tuple(each[0] for each in self.rotary(embeds.float(), positions))
        x = embeds.index_select(0, order)
        for layer in self.layers:
            x = layer(x, counts, order, rope, attend)
        x = torch.cat([norm(own) for norm, own in zip(self.norms, x.split(counts), strict=True)])
        return torch.empty_like(x).index_copy(0, order, x)
