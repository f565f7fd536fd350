"""Qwen2.5-VL and Qwen3-VL. A picture keeps its shape, and its positions have three axes."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from transformers.models.qwen2_vl.image_processing_qwen2_vl import smart_resize

import ptok
from ptok_vlms.base import TransformersBackbone


class QwenOptions(ptok.Options):
    max_image_tokens: PositiveInt = 1024  # a larger picture is scaled down


class Qwen(TransformersBackbone):
    options: QwenOptions

    def picture_settings(self) -> dict[str, Any]:
        images = self.processor.image_processor
        self._stride = images.patch_size * images.merge_size
        most = min(images.size["longest_edge"], self.options.max_image_tokens * self._stride**2)
        self._areas = min(images.size["shortest_edge"], most), most
        size = dict(zip(("shortest_edge", "longest_edge"), self._areas, strict=True))
        return {"size": size, "min_pixels": None, "max_pixels": None}

    def _grid(self, picture: ptok.Picture) -> tuple[int, int]:
        """Rows and columns of tokens."""
        try:
            height, width = smart_resize(*picture.size[::-1], self._stride, *self._areas)
        except ValueError as error:
            raise ptok.InputError(f"{picture.name} does not fit this model: {error}.") from None
        return height // self._stride, width // self._stride

    def picture_blocks(self, picture: ptok.Picture) -> list[ptok.Block]:
        rows, columns = self._grid(picture)
        return [ptok.Block((ptok.FILLED,) * (rows * columns), picture=picture)]

    def positions(self, blocks: Sequence[ptok.Block]) -> Tensor:
        """Time, row and column. Text counts on all three."""
        parts, start = [], 0
        for block in blocks:
            if block.picture:
                grid = (1, *self._grid(block.picture))
                axes = torch.stack(torch.meshgrid(*map(torch.arange, grid), indexing="ij"))
                parts.append(start + axes.flatten(1))
                start += max(grid)
            else:
                parts.append(torch.arange(start, start + len(block.ids)).expand(3, -1))
                start += 0 if block.hidden else len(block.ids)
        return torch.cat(parts, 1)

    def vision_path(self) -> tuple[list[nn.Module], list[nn.Module]]:
        visual = self.model.model.visual
        deep = getattr(visual, "deepstack_merger_list", ())
        tower = [m for m in visual.children() if m is not visual.merger and m is not deep]
        return tower, [visual.merger, *deep]

    def encode_pictures(self, pictures: Sequence[ptok.Picture]) -> list[ptok.Features]:
        inputs = self.pixels([picture.load() for picture in pictures])
        grids, taken = inputs["image_grid_thw"], {}

        def take(merger: nn.Module, arguments: tuple[Tensor]) -> None:
            taken[self.projector.index(merger)] = arguments[0]

        # The mergers run inside the tower's own forward pass, so their inputs are tapped there.
        with ExitStack() as hooks:
            for merger in self.projector:
                hooks.enter_context(merger.register_forward_pre_hook(take))
            self.model.model.visual(inputs["pixel_values"], grid_thw=grids)
        sizes = grids.prod(-1).tolist()
        parts = {str(n): self.in_rows(patches, grids).split(sizes) for n, patches in taken.items()}
        return [{name: each[i] for name, each in parts.items()} for i in range(len(pictures))]

    def in_rows(self, patches: Tensor, grids: Tensor) -> Tensor:
        """Patches, ordered so that the tokens that they merge into go row by row."""
        return patches

    def project(self, features: ptok.Features) -> ptok.Features:
        merged = [merger(features[str(n)]) for n, merger in enumerate(self.projector)]
        return {"embeds": merged[0]} | ({"deep": torch.stack(merged[1:])} if merged[1:] else {})


class Qwen25(Qwen):
    model_types = ("qwen2_5_vl",)

    def in_rows(self, patches: Tensor, grids: Tensor) -> Tensor:
        """The tower leaves them window by window."""
        vision = self.config.vision_config
        merge = vision.spatial_merge_size
        window = vision.window_size // vision.patch_size // merge
        keys = []
        for number, (_, rows, columns) in enumerate((grids // merge).tolist()):
            cells = ((y, x) for y in range(rows) for x in range(columns))
            keys += [(number, y // window, x // window) for y, x in cells]
        windowed = torch.tensor(sorted(range(len(keys)), key=keys.__getitem__))
        return patches.unflatten(0, (-1, merge**2))[windowed.argsort()].flatten(0, 1)


class Qwen3(Qwen):
    model_types = ("qwen3_vl",)

    def extra_inputs(
        self, length: int, pictures: Sequence[tuple[Tensor, ptok.Block, ptok.Features]]
    ) -> dict[str, Any]:
        """Features from inside the tower are added again after the first layers."""
        if not pictures or "deep" not in pictures[0][2]:
            return {}
        at = torch.cat([indexes for indexes, *_ in pictures])  # ascending, as the mask takes them
        mask = torch.zeros(1, length, dtype=torch.bool, device=at.device).index_fill_(1, at, True)
        deep = torch.cat([features["deep"] for *_, features in pictures], 1)
        return {"visual_pos_masks": mask, "deepstack_visual_embeds": list(deep)}
