"""LLaVA-1.5. Each picture is squashed to the tower's square, as AURORA does, and never cropped."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

import ptok
from ptok_vlms.base import TransformersBackbone


class Llava(TransformersBackbone):
    model_types = ("llava",)

    def picture_settings(self) -> dict[str, Any]:
        vision = self.config.vision_config
        if vision.model_type != "clip_vision_model":
            raise ptok.InputError(
                f"This LLaVA has a {vision.model_type} tower, not LLaVA-1.5's CLIP."
            )
        strategy = self.config.vision_feature_select_strategy
        self._skipped = int(strategy == "default")  # the class token
        # Older copies of the processor lack these, and could not count a picture's tokens.
        self.processor.patch_size, self.processor.num_additional_image_tokens = vision.patch_size, 1
        self.processor.vision_feature_select_strategy = strategy
        square = {"height": vision.image_size, "width": vision.image_size}
        return {"size": square, "do_center_crop": False, "do_pad": False}

    def picture_blocks(self, picture: ptok.Picture) -> list[ptok.Block]:
        vision = self.config.vision_config
        count = (vision.image_size // vision.patch_size) ** 2 + 1 - self._skipped
        return [ptok.Block((ptok.FILLED,) * count, picture=picture)]

    def vision_path(self) -> tuple[list[nn.Module], list[nn.Module]]:
        return [self.model.model.vision_tower], [self.model.model.multi_modal_projector]

    def encode_pictures(self, pictures: Sequence[ptok.Picture]) -> list[ptok.Features]:
        pixels = self.pixels([picture.load() for picture in pictures])["pixel_values"]
        states = self.tower[0](pixels, output_hidden_states=True).hidden_states
        layers = self.config.vision_feature_layer
        chosen = torch.cat(
            [states[i] for i in ([layers] if isinstance(layers, int) else layers)], -1
        )
        return [{"patches": patches} for patches in chosen[:, self._skipped :]]

    def project(self, features: ptok.Features) -> ptok.Features:
        return {"embeds": self.projector[0](features["patches"])}
