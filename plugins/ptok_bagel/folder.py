"""BAGEL's folder, as it is released. Sizes that its configs do not hold come from the tensors."""

from __future__ import annotations

import math
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import transformers
from torch import Tensor

import ptok

LLM, VIT, AUTOENCODER = "llm_config.json", "vit_config.json", "ae.safetensors"
WEIGHTS = ("ema.safetensors", "model.safetensors")  # a trainer's own output has the second
_CONFIGS = ("*.json", "merges.txt", "README.md")


class Folder:
    def __init__(self, model: str) -> None:
        self.path = path = ptok.download(model, [*_CONFIGS, AUTOENCODER, WEIGHTS[0]])
        if not (path / WEIGHTS[0]).exists():
            ptok.download(model, WEIGHTS)
        self.file = next((path / n for n in WEIGHTS if (path / n).exists()), path / WEIGHTS[0])
        self._shapes = {name: t.shape for name, t in ptok.read_tensors(self.file).items()}
        rows = self._shape("language_model.model.embed_tokens.weight")[0]
        self.text = transformers.Qwen2Config(**ptok.read_json(path / LLM) | {"vocab_size": rows})
        self.vision = transformers.SiglipVisionConfig(**ptok.read_json(path / VIT))
        # The config counts a last layer that is not stored.
        layers = [n for n in self._shapes if n.endswith("layer_norm1.weight")]
        self.vision.num_hidden_layers, self.vision._attn_implementation = len(layers), "sdpa"
        self.latent_side, self.vit_side = (
            math.isqrt(self._shape(f"{name}_pos_embed.pos_embed")[0]) for name in ("latent", "vit")
        )
        try:
            self.tokenizer = transformers.Qwen2Tokenizer.from_pretrained(path)
        except (OSError, ValueError) as error:
            raise ptok.InputError(f"{path} has no tokenizer that loads: {error}") from None

    def _shape(self, name: str) -> Any:
        if name not in self._shapes:
            raise ptok.InputError(f"{self.file} is not BAGEL's weights: it lacks {name}.")
        return self._shapes[name]

    def check(self, wanted: Mapping[str, Tensor]) -> None:
        for name, tensor in wanted.items():
            if (shape := self._shape(name)) != tensor.shape:
                raise ptok.InputError(
                    f"{self.file} does not fit its configs: {name} is {list(shape)}, "
                    f"not {list(tensor.shape)}."
                )
        if extra := sorted(self._shapes.keys() - wanted.keys()):
            raise ptok.InputError(f"{self.file} does not fit its configs: it also has {extra[0]}.")

    def write(self, out: Path, weights: Mapping[str, Tensor], tokenizer: Any) -> None:
        names = (
            VIT,
            AUTOENCODER,
            "config.json",
            "generation_config.json",
            "vocab.json",
            "merges.txt",
        )
        for name in names:
            if (self.path / name).exists():
                shutil.copyfile(self.path / name, out / name)
        rows = len(weights["language_model.lm_head.weight"])
        ptok.write_json(out / LLM, ptok.read_json(self.path / LLM) | {"vocab_size": rows})
        ptok.write_tensors(out / WEIGHTS[0], weights)
        # The original's tokenizer reads vocab.json, and its added tokens from this config.
        tokenizer.save_pretrained(out)
        added = {i: token.__getstate__() for i, token in tokenizer.added_tokens_decoder.items()}
        settings = ptok.read_json(out / "tokenizer_config.json") | {"added_tokens_decoder": added}
        ptok.write_json(out / "tokenizer_config.json", settings)
