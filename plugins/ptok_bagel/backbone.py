"""BAGEL: a picture comes in through a ViT and an autoencoder, and latents have their own expert."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any, ClassVar, Literal

import torch
from PIL import Image
from pydantic import PositiveInt
from torch import Tensor, nn

import ptok
from ptok_bagel import segments
from ptok_bagel.sizes import fitted

_PATCH = 2  # latent cells along a token's side
_VAE = "vae/"  # starts the key of a picture that is for the autoencoder


class BagelOptions(ptok.Options):
    vae_input: bool | list[str] = True  # or the modes in which inputs take the autoencoder too
    # the smallest and the largest side of the autoencoder's input; 512 and 1024
    vae_size: tuple[PositiveInt, PositiveInt] | None = None
    vit_size: tuple[PositiveInt, PositiveInt] | None = None  # and of the ViT's; 224 and 980
    vit_from: Literal["vae", "source"] = "vae"  # the picture that the ViT's is resized from
    system_prompt: Literal["first", "question"] = "first"  # a segment, or the question's start


def _resized(picture: ptok.Picture, size: tuple[int, int], prefix: str = "") -> ptok.Picture:
    key = prefix + ptok.digest(picture.key, size)
    return replace(
        picture,
        key=key,
        size=size,
        load=lambda: picture.load().resize(size, Image.Resampling.BICUBIC),
    )


class Bagel(ptok.Backbone):
    options: BagelOptions
    # As IPT evaluates its checkpoints: the autoencoder sees the inputs only where it may imagine.
    presets: ClassVar = {
        "backbone": {"vae_input": ["cot"]},
        "tokens": {"view": {"type": "vae-latents"}},
        "tasks": [{"type": "imagination"}],
        "eval": {"max_tokens": 4096, "temperature": 0.3},
    }

    @classmethod
    def accepts(cls, model: str) -> bool:
        from transformers import PreTrainedConfig

        if Path(model).is_dir():
            return all(Path(model, f"{part}_config.json").exists() for part in ("llm", "vit"))
        config = PreTrainedConfig.get_config_dict(model)[0]
        return "bagel" in str([config.get("model_type"), config.get("name")]).lower()

    def open(self, model: str) -> None:
        from ptok_bagel.folder import AUTOENCODER, Folder

        self._folder = folder = Folder(model)
        self.fingerprint = ptok.digest(ptok.model_digest(model), self.spec())
        self._kind = ptok.plugins().find("token", "vae-latents").load()
        self._coder = self._kind.autoencoder_class(file := folder.path / AUTOENCODER)
        facts = {"file": file, "side": folder.latent_side, "patch": _PATCH}
        self.own = {"vae-latents": SimpleNamespace(autoencoder=self._coder, **facts)}
        self._vae = self._limits(
            "vae_size", (512, 1024), self._coder.cell * _PATCH, folder.latent_side
        )
        self._vit = self._limits("vit_size", (224, 980), folder.vision.patch_size, folder.vit_side)
        self._text, self._vae_input = ptok.Text(folder.tokenizer), bool(self.options.vae_input)
        first = self.options.system_prompt == "first"
        self._segments = segments.Segments(folder.tokenizer, self._text, first)
        self.text_size, self.table_size = len(folder.tokenizer), folder.text.vocab_size
        self.context = folder.text.max_position_embeddings
        self.stop_ids = frozenset({self._segments.stop_id})

    def _limits(self, name: str, usual: tuple[int, int], stride: int, side: int) -> tuple[int, ...]:
        most = min(usual[1], stride * side)
        smallest, largest = getattr(self.options, name) or (usual[0] * most // usual[1], most)
        if not smallest <= largest <= stride * side:
            raise ptok.InputError(
                f"backbone.{name} is the smallest side, then the largest: at most {stride * side}."
            )
        return smallest, largest, stride

    def load(self, dtype: torch.dtype, device: torch.device, quantised: bool = False) -> None:
        from accelerate import init_empty_weights

        from ptok_bagel.network import Network, quantise

        folder = self._folder
        with init_empty_weights(include_buffers=False):
            sizes = folder.text.hidden_size, self._coder.channels * _PATCH**2, folder.latent_side
            latents = self._kind.projections_class(*sizes)
            network = Network(folder.text, folder.vision, folder.vit_side, latents)
        folder.check(network.released())
        if device.type == "meta":
            for parameter in network.parameters():
                parameter.data = parameter.data.to(dtype)
        else:
            weights = ptok.read_tensors(folder.file)
            network.take(weights.__getitem__, dtype, torch.device("cpu") if quantised else device)
            if quantised:
                quantise(network.requires_grad_(False).language.layers, dtype, device)
                network.to(device)
        self.module = self._network = network.requires_grad_(False).eval()
        self.language_model, self.layers = network.language, list(network.language.layers)
        self.tower, self.projector = [network.vit], [network.connector, latents]
        self.embedding, self.head = network.embedding, network.head
        self.own["vae-latents"].projections = latents

    def encode_text(self, text: str) -> tuple[int, ...]:
        return self._text.encode(text)

    def decode_text(self, ids: Sequence[int]) -> str:
        return self._text.decode(ids)

    def in_mode(self, mode: str) -> Bagel:
        if isinstance(self.options.vae_input, bool):
            return self
        other = copy.copy(self)
        other._vae_input = mode in self.options.vae_input
        return other

    def _views(self, picture: ptok.Picture, is_input: bool) -> list[tuple[ptok.Picture, int]]:
        for_vae = _resized(picture, fitted(picture.size, *self._vae), _VAE) if is_input else picture
        source = for_vae if self.options.vit_from == "vae" else picture
        forms = [(for_vae, self._vae[2])] * (is_input and self._vae_input)
        forms.append((_resized(source, fitted(source.size, *self._vit)), self._vit[2]))
        return [(each, each.size[0] * each.size[1] // stride**2) for each, stride in forms]

    def layout(
        self,
        prompt: Sequence[str | ptok.Picture],
        response: Sequence[str | ptok.Block] | None,
        history: Sequence[ptok.Turn[ptok.Block]] = (),
    ) -> list[ptok.Block]:
        return self._segments.layout(prompt, response, history, self._views)

    def positions(self, blocks: Sequence[ptok.Block]) -> Tensor:
        return segments.positions(blocks)

    def _encode(self, picture: ptok.Picture) -> ptok.Features:
        coder, vit = self._coder, self._network.vit
        pixels, weight = coder.pixels(picture.load()), vit.patch_embedding.weight
        if picture.key.startswith(_VAE):
            return {"latents": coder.patches(coder.encode(pixels), _PATCH).to(weight.device)}
        return {"patches": vit(coder.patches(pixels, self._vit[2]).to(weight))}

    def encode_pictures(self, pictures: Sequence[ptok.Picture]) -> list[ptok.Features]:
        return list(map(self._encode, pictures))

    def project(self, features: ptok.Features) -> ptok.Features:
        if "latents" in features:
            return features  # they are far smaller than their embeddings
        return {"embeds": self._network.connector(features["patches"])}

    def embed_picture(self, block: ptok.Block, features: ptok.Features) -> Tensor:
        if (latents := features.get("latents")) is None:
            return features["embeds"]
        return self._network.latents.embed(latents, latents.new_zeros(1))

    def forward(
        self,
        embeds: Tensor,
        positions: Tensor,
        attend: ptok.Attend,
        pictures: Sequence[tuple[Tensor, ptok.Block, ptok.Features]],
    ) -> Tensor:
        latents = [at for at, block, features in pictures if block.vectors or "latents" in features]
        return self._network.language(embeds, positions, attend, latents)

    def export(self, folder: Path, tokens: Sequence[str], inputs: Tensor, outputs: Tensor) -> None:
        layers: Any = ((self.embedding, inputs), (self.head, outputs))
        for layer, new in layers:
            layer.weight = nn.Parameter(torch.cat([layer.weight, new.to(layer.weight)]))
        tokenizer = self._text.extended(tokens, self.table_size)
        self._folder.write(folder, self._network.released(), tokenizer)
