"""SmolVLM and Idefics3. Each picture is squashed to one square tile, never split."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import transformers
from pydantic import PositiveInt
from torch import Tensor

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

    def open(self, model: str) -> None:
        super().open(model)
        self._side = self.options.image_size or self.config.vision_config.image_size
        stride = self.config.vision_config.patch_size * self.config.scale_factor
        if self._side % stride:
            raise ptok.InputError(f"backbone.image_size: this model needs a multiple of {stride}.")
        self._tokens = (self._side // stride) ** 2
        self._fence, self._tag = self.processor.tokenizer.convert_tokens_to_ids(
            ["<fake_token_around_image>", "<global-img>"]
        )

    def picture_blocks(self, picture: ptok.Picture) -> list[ptok.Block]:
        return [
            ptok.Block((self._fence, self._tag)),
            ptok.Block((ptok.FILLED,) * self._tokens, picture=picture),
            ptok.Block((self._fence,)),
        ]

    def encode_pictures(self, pictures: Sequence[ptok.Picture]) -> list[ptok.Features]:
        pixels = self.processor.image_processor(
            [[picture.load()] for picture in pictures],
            do_image_splitting=False,
            do_resize=False,  # that first resize only prepares for splitting
            max_image_size={"longest_edge": self._side},
            return_tensors="pt",
        )["pixel_values"]
        output = self.model.get_image_features(pixels.to(self.model.device), return_dict=True)
        return [{"embeds": embeds} for embeds in output.pooler_output]
