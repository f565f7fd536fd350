"""`depth-vqvae`: a depth map as a grid of codes between two markers."""

from __future__ import annotations

from torch import Tensor

import ptok


class DepthVQVAE(ptok.PerceptionToken):
    options: ptok.GridVQOptions
    representation = "depth"
    default_prefix = "DEPTH"

    def __init__(self, options: ptok.GridVQOptions) -> None:
        super().__init__(options)
        self.tokenizer = self.decoder = self._vq = ptok.GridVQ(options)

    @property
    def grammar(self) -> ptok.Grammar:
        codes = (range(self._vq.size),) * self._vq.length
        return ptok.Grammar(codes, start=f"<{self.prefix}_START>", end=f"<{self.prefix}_END>")

    def features(self) -> Tensor:
        return self._vq.features()
