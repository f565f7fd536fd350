"""Writes a transformers model with more tokens, so that plain transformers loads it."""

from __future__ import annotations

import copy
from collections.abc import Sequence, Set
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import metadata_load
from torch import Tensor, nn

import ptok


def save_model(
    folder: Path,
    model: Any,
    processor: Any,
    stop_ids: Set[int],
    tokens: Sequence[str],
    inputs: Tensor,
    outputs: Tensor,
) -> None:
    """Changes `model`."""
    processor, embedding, head = (
        copy.deepcopy(processor),
        model.get_input_embeddings(),
        model.lm_head,
    )
    tokenizer, rows = processor.tokenizer, len(embedding.weight)
    spare = list(range(len(tokenizer), rows))
    if tokens:
        # New ids start past the spare rows, so those need names too. The new tokens are ordinary
        # ones, which `skip_special_tokens` keeps.
        names = [*(f"<|spare_{i}|>" for i in spare), *tokens]
        tokenizer.add_tokens([transformers.AddedToken(name, normalized=False) for name in names])
        for number, name in enumerate(tokens, rows):
            if tokenizer.convert_tokens_to_ids(name) != number:
                raise ptok.InputError(
                    f"The base model has a token {name} already. Train with another `prefix`."
                )
        for layer, new in ((embedding, inputs), (head, outputs)):
            layer.weight = nn.Parameter(torch.cat([layer.weight, new.to(layer.weight)]))
    for config in (model.config, model.config.get_text_config()):
        config.tie_word_embeddings = embedding.weight is head.weight
        if "vocab_size" in vars(config):
            config.vocab_size = len(embedding.weight)
    # The base model's sampling settings, such as a repetition penalty, would spoil spans.
    model.generation_config = transformers.GenerationConfig(
        eos_token_id=sorted(stop_ids),
        pad_token_id=tokenizer.pad_token_id,
        suppress_tokens=spare or None,
    )
    vars(model.config).pop("quantization_config", None)  # 4-bit weights have been expanded
    model.hf_quantizer = None
    model.save_pretrained(folder)
    processor.save_pretrained(folder)


def read_licence(model: str) -> dict[str, str]:
    try:
        card = metadata_load(transformers.utils.cached_file(model, "README.md")) or {}
    except (OSError, TypeError, ValueError):  # it has no card, or none that can be read
        return {}
    return {key: value for key, value in card.items() if key.startswith("license")}
