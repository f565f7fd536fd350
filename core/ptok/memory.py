"""An estimate of what training needs on each device, from the model's shapes alone."""

from __future__ import annotations

import os

import torch
from torch import nn

from ptok.devices import pick_dtype
from ptok.job import Job
from ptok.loss import chunk_size
from ptok.trained import base_parameters

_KEPT = 1.5  # activations kept for the backward pass, for each input and output of a linear layer
_FOUR_BITS = 0.5625  # bytes a weight, with its block's scale


def _linear(modules: list[nn.Module]) -> list[nn.Linear]:
    return [m for module in modules for m in module.modules() if isinstance(m, nn.Linear)]


def estimate(job: Job, longest: int, devices: int, sharded: bool) -> dict[str, float]:
    """In GB. `longest` is the longest example's tokens. A tower's activations are left out."""
    backbone, options, dtype = job.backbone, job.config.train, pick_dtype(job.config.precision)
    backbone.load(dtype, torch.device("meta"))
    width, layers = backbone.embedding.embedding_dim, list(backbone.layers)
    linear = _linear(layers)
    sides = sum(each.in_features + each.out_features for each in linear)
    in_layers = {parameter for layer in layers for parameter in layer.parameters()}
    chosen = set(base_parameters(backbone, options).values())
    frozen = [p for p in backbone.module.parameters() if p not in chosen]
    sliced: float = sum(p.numel() for p in frozen if p in in_layers)
    sliced *= _FOUR_BITS if options.method == "qlora" else dtype.itemsize
    replicated = dtype.itemsize * sum(p.numel() for p in frozen if p not in in_layers)

    adapter = 0 if options.method == "full" else options.lora.rank * sides
    new = 2 * width * sum(len(token.new_tokens()) for token in job.tokens.values())
    trained = adapter + new + sum(parameter.numel() for parameter in chosen)
    # In fp32: the weights, their gradients, one moment for Muon and two for AdamW, and the average.
    copies = 4 * trained - adapter * (options.optimizer == "muon") + trained * bool(options.ema)
    parts = devices if sharded else 1
    gathered = 2 * dtype.itemsize * sum(p.numel() for p in in_layers) / len(layers) * sharded

    step = (options.batch_tokens or options.batch_size * longest) // devices
    tokens = max(longest, min(options.row_tokens, step))
    kept = _KEPT * sides
    if options.gradient_checkpointing:
        kept = 2 * kept / len(layers) + width * len(layers)
    logits = 8 * min(tokens, chunk_size(torch.cuda.is_available())) * backbone.table_size
    found = {
        "weights": sliced / parts + replicated + gathered,
        "training": 4 * copies / parts + dtype.itemsize * trained / parts,
        "activations": dtype.itemsize * tokens * kept + logits,
    }
    return {name: size / 1e9 for name, size in (found | {"total": sum(found.values())}).items()}


def is_sharded(job: Job, longest: int, devices: int) -> bool:
    """`parallel: auto` shards where the launcher asks for it, or where a card is too small."""
    options = job.config.train
    if devices == 1 or options.parallel != "auto" or options.method == "qlora":
        return devices > 1 and options.parallel == "fsdp"
    if os.environ.get("ACCELERATE_USE_FSDP") == "true":
        return True
    if not torch.cuda.is_available():
        return False
    card = torch.cuda.get_device_properties(0).total_memory / 1e9
    return estimate(job, longest, devices, sharded=False)["total"] > 0.85 * card
