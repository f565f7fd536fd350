"""SmolVLM and Idefics3. Each picture is squashed to one square tile, never split."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import transformers
from pydantic import PositiveInt
from torch import Tensor, nn

import ptok
from ptok_vlms.base import TransformersBackbone


def _vision_attention(
    module: Any, q: Tensor, k: Tensor, v: Tensor, mask: None, *, scaling: float, **kwargs: Any
) -> tuple[Tensor, None]:
    # A square tile has no padding, so there is nothing to mask.
    out = ptok.dense_attention(q.flatten(0, 1), k.flatten(0, 1), v.flatten(0, 1), None, scaling)
    return out.view(q.shape).transpose(1, 2), None


transformers.AttentionInterface.register("ptok_tile", _vision_attention)


class SmolVLMOptions(ptok.Options):
    image_size: PositiveInt | None = None  # the tile's side; the model's own by default


class SmolVLM(TransformersBackbone):
    options: SmolVLMOptions
    model_types = ("idefics3", "smolvlm")
    vision_attention = "ptok_tile"

    def picture_settings(self) -> dict[str, Any]:
        side = self.options.image_size or self.config.vision_config.image_size
        stride = self.config.vision_config.patch_size * self.config.scale_factor
        if side % stride:
            raise ptok.InputError(f"backbone.image_size: this model needs a multiple of {stride}.")
        self.processor.image_seq_len = (side // stride) ** 2
        return {
            "do_image_splitting": False,
            "do_resize": False,  # that first resize only prepares for splitting
            "max_image_size": {"longest_edge": side},
        }

    def picture_blocks(self, picture: ptok.Picture) -> list[ptok.Block]:
        names = ["<fake_token_around_image>", "<global-img>"]
        fence, tag = self.processor.tokenizer.convert_tokens_to_ids(names)
        return [
            ptok.Block((fence, tag)),
            ptok.Block((ptok.FILLED,) * self.processor.image_seq_len, picture=picture),
            ptok.Block((fence,)),
        ]

    def vision_path(self) -> tuple[list[nn.Module], list[nn.Module]]:
        return [self.model.model.vision_model], [self.model.model.connector]

    def encode_pictures(self, pictures: Sequence[ptok.Picture]) -> list[ptok.Features]:
        pixels = self.pixels([[picture.load()] for picture in pictures])["pixel_values"]
        output = self.tower[0](pixel_values=pixels[:, 0])
        return [{"patches": patches} for patches in output.last_hidden_state]

    def project(self, features: ptok.Features) -> ptok.Features:
        return {"embeds": self.projector[0](features["patches"][None])[0]}
