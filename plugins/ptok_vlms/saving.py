"""Writes a transformers model with more tokens, so that plain transformers loads it."""

from __future__ import annotations

from collections.abc import Set
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor, nn


def save_model(
    folder: Path,
    model: Any,
    processor: Any,
    stop_ids: Set[int],
    spare: list[int],
    inputs: Tensor,
    outputs: Tensor,
) -> None:
    """Changes `model`. `spare` are the rows that are no token's."""
    embedding, head = model.get_input_embeddings(), model.lm_head
    if len(inputs):
        for layer, new in ((embedding, inputs), (head, outputs)):
            layer.weight = nn.Parameter(torch.cat([layer.weight, new.to(layer.weight)]))
    for config in (model.config, model.config.get_text_config()):
        config.tie_word_embeddings = embedding.weight is head.weight
        if "vocab_size" in vars(config):
            config.vocab_size = len(embedding.weight)
    # The base model's sampling settings, such as a repetition penalty, would spoil spans.
    model.generation_config = transformers.GenerationConfig(
        eos_token_id=sorted(stop_ids),
        pad_token_id=processor.tokenizer.pad_token_id,
        suppress_tokens=spare or None,
    )
    vars(model.config).pop("quantization_config", None)  # 4-bit weights have been expanded
    model.hf_quantizer = None
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
