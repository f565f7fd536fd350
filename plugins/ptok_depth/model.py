"""`depth-model`: labels photos with any transformers depth model."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np
import torch

import ptok
from ptok_depth.maps import Larger, compact, relative

_METRIC_FAMILIES = ("zoedepth", "glpn", "depth_pro")


class DepthModelOptions(ptok.Options):
    # any transformers depth model
    model: ptok.ModelName = "depth-anything/Depth-Anything-V2-Small-hf"
    larger: Larger | None = None  # what a larger output means; from the model's config by default


class DepthModel(ptok.Specialist):
    options: DepthModelOptions
    gives = "depth"

    @cached_property
    def _digest(self) -> str:
        return ptok.model_digest(self.options.model)

    def key(self, record: ptok.Record) -> str:
        return ptok.digest(self._digest, self.options.larger, record.picture.key)

    @cached_property
    def _loaded(self) -> tuple[Any, Any]:
        from transformers import AutoImageProcessor, AutoModelForDepthEstimation

        name = self.options.model
        try:
            processor = AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
            model = AutoModelForDepthEstimation.from_pretrained(
                name, dtype=torch.float32, trust_remote_code=False, use_kernels=False
            )
        except (OSError, ValueError) as error:
            reason = str(error).splitlines()[0]
            raise ptok.InputError(f"'{name}' does not load as a depth model: {reason}") from None
        ptok.prepack(model.requires_grad_(False).to(ptok.pick_device()))
        return processor, model

    @torch.no_grad()
    def label(self, records: Sequence[ptok.Record]) -> list[np.ndarray]:
        processor, model = self._loaded
        config = model.config
        metric = getattr(config, "depth_estimation_type", "") == "metric"
        metric = metric or config.model_type in _METRIC_FAMILIES
        larger = self.options.larger or ("farther" if metric else "nearer")
        inputs = [
            (processor(r.picture.load(), return_tensors="pt")["pixel_values"], r) for r in records
        ]
        maps = []
        # Some processors keep the aspect ratio, so only inputs of one shape make a batch.
        for _, group in groupby(inputs, lambda pair: pair[0].shape):
            pixels, owners = zip(*group, strict=True)
            sizes = [record.picture.size[::-1] for record in owners]
            # ZoeDepth pads its input, and needs the original size to take the padding off.
            extra = {"source_sizes": sizes} if config.model_type == "zoedepth" else {}
            output = model(pixel_values=torch.cat(pixels).to(model.device))
            found = processor.post_process_depth_estimation(output, target_sizes=sizes, **extra)
            maps += [each["predicted_depth"].float().cpu().numpy() for each in found]
        return [compact(relative(values, larger)) for values in maps]

    def release(self) -> None:
        vars(self).pop("_loaded", None)
