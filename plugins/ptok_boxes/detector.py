"""`detector`: boxes for unlabelled photos, from a closed- or open-vocabulary transformers model."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from pydantic import Field
from torchvision.ops import nms

import ptok
from ptok_boxes.boxes import Boxes

_SAME_OBJECT = 0.7  # the IoU above which two boxes of one category are one object


class DetectorOptions(ptok.Options):
    model: ptok.ModelName = "PekingU/rtdetr_v2_r50vd"  # any transformers detector
    # what an open-vocabulary detector looks for, or a closed one is limited to
    categories: list[str] | None = Field(default=None, min_length=1)
    threshold: float = Field(default=0.5, gt=0, lt=1)  # the least score of a box
    doubt: float | None = Field(default=None, gt=0, lt=1)  # scores from here up spoil a count


class Detector(ptok.Specialist):
    options: DetectorOptions
    gives = "objects"

    @cached_property
    def _vocabulary(self) -> tuple[list[str], bool]:
        """The categories, and whether the model takes them as text."""
        import transformers

        name, wanted = self.options.model, self.options.categories
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        if type(config) in transformers.MODEL_FOR_ZERO_SHOT_OBJECT_DETECTION_MAPPING:
            return wanted or [], True
        if type(config) not in transformers.MODEL_FOR_OBJECT_DETECTION_MAPPING:
            raise ptok.InputError(f"'{name}' is not an object detector.")
        known = sorted(set(config.id2label.values()) - {"N/A"})
        if unknown := sorted(set(wanted or ()) - set(known)):
            raise ptok.InputError(f"'{name}' has no '{unknown[0]}'. It has: {', '.join(known)}.")
        return wanted or known, False

    @cached_property
    def _digest(self) -> str:
        return ptok.digest(ptok.model_digest(self.options.model), self.spec(), self._vocabulary)

    def _categories(self, record: ptok.Record) -> list[str]:
        if not self._vocabulary[0] and "subject" not in record.values:
            name = self.options.model
            raise ptok.InputError(f"'{name}' has an open vocabulary. List its `categories`.")
        return self._vocabulary[0] or [record.values["subject"].load()]

    def key(self, record: ptok.Record) -> str:
        return ptok.digest(self._digest, self._categories(record), record.picture.key)

    def stand_in(self) -> dict[str, np.ndarray]:
        rng = np.random.default_rng(0)
        return {name: Boxes(None).sample(rng) for name in self._vocabulary[0][:3]}

    @cached_property
    def _pipeline(self) -> Any:
        from transformers import pipeline

        name = self.options.model
        task = "zero-shot-object-detection" if self._vocabulary[1] else "object-detection"
        safe: Any = {"trust_remote_code": False, "model_kwargs": {"use_kernels": False}}
        try:
            return pipeline(task, name, device=ptok.pick_device(), dtype=torch.float32, **safe)
        except (ImportError, OSError, ValueError) as error:
            raise ptok.InputError(
                f"'{name}' does not load: {' '.join(str(error).split())}"
            ) from None

    def label(self, records: Sequence[ptok.Record]) -> list[dict[str, np.ndarray]]:
        return [self._objects(record.picture, self._categories(record)) for record in records]

    def _objects(self, picture: ptok.Picture, categories: list[str]) -> dict[str, np.ndarray]:
        is_open, threshold = self._vocabulary[1], self.options.threshold
        lowest = min(threshold, self.options.doubt or 1)
        labels = {"candidate_labels": categories} if is_open else {}
        found = self._pipeline(picture.load(), threshold=lowest, **labels)
        objects = {}
        for name in categories:
            own = [each for each in found if each["label"] == name]
            corners = [[e["box"][side] for side in ("xmin", "ymin", "xmax", "ymax")] for e in own]
            boxes, scores = (
                torch.Tensor(corners).view(-1, 4),
                torch.Tensor([e["score"] for e in own]),
            )
            kept = nms(boxes, scores, _SAME_OBJECT)
            if (scores[kept] >= threshold).all():
                objects[name] = (boxes[kept].numpy() / np.tile(picture.size, 2)).clip(0, 1)
        return objects

    def release(self) -> None:
        vars(self).pop("_pipeline", None)
