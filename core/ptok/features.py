"""Frozen vision features: computed once, in batches, and memory-mapped from the cache."""

from __future__ import annotations

from collections.abc import Iterable

import safetensors.torch
import torch

from ptok.backbone import Backbone, Features
from ptok.cache import Cache, digest
from ptok.console import note, track
from ptok.pictures import Picture


class FeatureStore:
    def __init__(self, backbone: Backbone, budget_gb: float) -> None:
        self._backbone, self._cache = backbone, Cache()
        self._budget = budget_gb * 1e9
        self._sizes: dict[str, int] = {}  # the entries that count against the budget
        weight = backbone.embedding.weight
        self._device = weight.device
        self._scope = (backbone.fingerprint, str(weight.dtype))
        # On a CPU, larger batches only push the activations out of its cache.
        self._batch = 1 if self._device.type == "cpu" else 32

    def _key(self, picture: Picture) -> str:
        return digest("features", self._scope, picture.key)

    @torch.no_grad()
    def _encode(self, pictures: list[Picture]) -> list[Features]:
        with torch.autocast(self._device.type, enabled=False):  # the same values wherever called
            return self._backbone.encode_pictures(pictures)

    def prepare(self, pictures: Iterable[Picture]) -> None:
        """Fill the cache, until this job's features have used up the disk budget."""
        wanted = {self._key(picture): picture for picture in pictures}
        for key in wanted:
            if key in self._cache:
                self._sizes[key] = self._cache.path(key).stat().st_size
        missing, used = [key for key in wanted if key not in self._sizes], sum(self._sizes.values())
        with track(None, "Image features", len(missing)) as bar:
            for start in range(0, len(missing), self._batch):
                if used >= self._budget:
                    note(f"Past cache.budget_gb: {len(missing) - start} images stay uncached.")
                    break
                keys = missing[start : start + self._batch]
                for key, found in zip(keys, self._encode([wanted[k] for k in keys]), strict=True):
                    data = safetensors.torch.save({n: t.contiguous() for n, t in found.items()})
                    self._cache.write(key, data)
                    self._sizes[key] = len(data)
                    used += len(data)
                bar.update(len(keys))

    def get(self, pictures: Iterable[Picture]) -> dict[Picture, Features]:
        """From the cache where they are there, and computed on the fly where not."""
        found, missing = {}, []
        for picture in dict.fromkeys(pictures):
            path = self._cache.path(self._key(picture))
            if path.exists():
                found[picture] = safetensors.torch.load_file(path, str(self._device))
            else:
                missing.append(picture)
        for start in range(0, len(missing), self._batch):
            batch = missing[start : start + self._batch]
            found.update(zip(batch, self._encode(batch), strict=True))
        return found
