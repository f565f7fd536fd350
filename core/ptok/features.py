"""Vision features. The frozen stages are computed once, in batches, and memory-mapped from the
cache; a stage that trains, and all after it, runs at every step."""

from __future__ import annotations

from collections.abc import Iterable

import safetensors.torch
import torch

from ptok import ranks
from ptok.backbone import Backbone, Features
from ptok.cache import Cache, digest
from ptok.config import Config
from ptok.console import note, track
from ptok.devices import autocast
from ptok.pictures import Picture


class FeatureStore:
    def __init__(
        self, backbone: Backbone, config: Config, device: torch.device, dtype: torch.dtype
    ) -> None:
        self._backbone, self._cache = backbone, Cache()
        self._device, self._dtype = device, dtype
        self._budget = config.cache.budget_gb * 1e9
        self._sizes: dict[str, int] = {}  # the entries that count against the budget
        self.at_hand: dict[Picture, Features] = {}  # read ahead of their step
        self._live_tower = config.train.vision
        self._live_projector = config.train.vision or config.train.projector
        self._scope = (backbone.fingerprint, str(dtype), *["tower"] * self._live_projector)
        # On a CPU, larger batches only push the activations out of its cache.
        self._batch = 1 if device.type == "cpu" else 32

    def _key(self, picture: Picture) -> str:
        return digest("features", self._scope, picture.key)

    def _encode(self, pictures: list[Picture]) -> list[Features]:
        grad = self._live_tower and torch.is_grad_enabled()
        with autocast(self._device, self._dtype), torch.set_grad_enabled(grad):
            found = self._backbone.encode_pictures(pictures)
            return found if self._live_projector else list(map(self._backbone.project, found))

    def prepare(self, pictures: Iterable[Picture]) -> None:
        """Fill the cache, until this job's features have used up the disk budget."""
        if self._live_tower:
            return
        wanted = {self._key(picture): picture for picture in pictures}
        for key in wanted:
            if key in self._cache:
                self._sizes[key] = self._cache.path(key).stat().st_size

        def compute(missing: list[str]) -> None:
            room = (self._budget - sum(self._sizes.values())) / ranks.size()
            for start in track(range(0, len(missing), self._batch), "Image features"):
                keys = missing[start : start + self._batch]
                for key, found in zip(keys, self._encode([wanted[k] for k in keys]), strict=True):
                    if room <= 0:
                        left = (len(missing) - missing.index(key)) * ranks.size()
                        return note(f"Past cache.budget_gb: about {left} images stay uncached.")
                    data = safetensors.torch.save({n: t.contiguous() for n, t in found.items()})
                    self._cache.write(key, data)
                    self._sizes[key] = len(data)
                    room -= len(data)

        ranks.fill(compute, list(wanted), self._cache.__contains__)

    def read(self, picture: Picture) -> Features:
        """From the cache into the host's memory. Empty if it is not there."""
        path = self._cache.path(self._key(picture))
        if self._live_tower or not path.exists():
            return {}
        found = safetensors.torch.load_file(path)
        return (
            {n: t.pin_memory() for n, t in found.items()} if self._device.type == "cuda" else found
        )

    def get(self, pictures: Iterable[Picture]) -> dict[Picture, Features]:
        """Projected features: from the cache where they are there, and on the fly where not."""
        found, missing = {}, []
        for picture in dict.fromkeys(pictures):
            if stored := self.at_hand.get(picture) or self.read(picture):
                found[picture] = {
                    n: t.to(self._device, non_blocking=True) for n, t in stored.items()
                }
            else:
                missing.append(picture)
        for start in range(0, len(missing), self._batch):
            batch = missing[start : start + self._batch]
            found.update(zip(batch, self._encode(batch), strict=True))
        if self._live_projector:
            with autocast(self._device, self._dtype):
                return {picture: self._backbone.project(each) for picture, each in found.items()}
        return found
