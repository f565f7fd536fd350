"""A trainable VQ tokenizer for grids with any number of channels: maps, masks, normals."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import repeat
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn import functional as F

from ptok import ranks
from ptok.cache import Lazy
from ptok.console import track
from ptok.devices import pick_device
from ptok.errors import InputError
from ptok.files import read_json, read_tensors, write_json, write_tensors
from ptok.grid_network import LOOKS, CellNetwork, GridNetwork
from ptok.options import parse
from ptok.tokens import Decoder, Tokenizer, TokenOptions

_FORMAT = 2
_POOL_BYTES = 2**26  # of values held in memory while fitting
_USES = 4  # of each, on average, before the next are loaded
_MEASURED = 1024  # values that the codes' looks and the statistics are taken from
_STEPS = 2000


class GridVQOptions(TokenOptions):
    codes: int = Field(default=128, ge=2)  # the size of the codebook
    grid: PositiveInt = 10  # a span has grid x grid codes
    size: PositiveInt = 320  # the side of a decoded value
    width: PositiveInt = 96  # of the tokenizer's network
    sigma: PositiveFloat = 0.05  # of the soft targets, in the values' units
    greedy: Literal["mean", "likeliest"] = "mean"  # the code that greedy decoding takes
    fit_steps: PositiveInt | None = None  # of fitting the tokenizer; 2,000 by default
    fit_batch: PositiveInt = 16  # values in each of those steps


def _resize(grids: Tensor, side: int) -> Tensor:
    if side > grids.shape[-1]:
        return F.interpolate(grids, (side, side), mode="bicubic")
    return F.interpolate(grids, (side, side), mode="bilinear", antialias=True)


class GridVQ(Tokenizer, Decoder):
    """Values are [H, W] or [H, W, channels] arrays from 0 to 1, with NaN where they are missing."""

    learned = True
    shape: ClassVar[tuple[str, ...]] = ("codes", "grid", "size", "width")  # the options it saves

    def __init__(self, options: GridVQOptions, channels: int = 1) -> None:
        self.options, self.channels, self.size = options, channels, options.codes
        self._statistics: dict[str, float] = {}
        self._saved: dict[str, Tensor] = {}

    @cached_property
    def network(self) -> GridNetwork:
        """Frozen, and built on first use: a plan needs only the shape."""
        with torch.random.fork_rng(devices=[]):
            network = self.build().to(pick_device()).eval().requires_grad_(False)
        if self._saved:
            network.load_state_dict(self._saved)
        return network

    def build(self) -> GridNetwork:
        return CellNetwork(self.channels, self.size, self.options.width)

    @property
    def length(self) -> int:
        return self.options.grid**2

    @property
    def side(self) -> int:
        """Of the grids that the network works on."""
        return self.options.grid * self.network.cell

    @property
    def canvas(self) -> tuple[int, int]:
        return self.options.size, self.options.size

    @property
    def codebook(self) -> Tensor:
        """[codes, width]"""
        return self.network.quantiser.codebook

    def features(self) -> Tensor:
        """What each code looks like, and waves over that, so a linear head can single one out."""
        looks = self.network.looks.cpu()
        looks = looks / looks.square().sum(1).mean().sqrt().clamp(min=1e-6)
        directions = torch.randn(looks.shape[1], 16, generator=torch.Generator().manual_seed(0))
        waves = 2 * looks @ directions
        return torch.cat([looks, waves.sin() / 4, waves.cos() / 4], 1) / math.sqrt(2)

    def soft_targets(self, codes: Tensor) -> Tensor:
        """Codes that look alike share the credit."""
        looks = self.network.looks.to(codes.device)
        return (-0.5 * (torch.cdist(looks[codes], looks) / self.options.sigma) ** 2).softmax(-1)

    def merit(self, probabilities: Tensor) -> Tensor:
        """Least expected squared error. Where many codes look alike, each holds little of their
        probability, and the single likeliest code is often an outlier."""
        if self.options.greedy == "likeliest":
            return probabilities
        looks = self.network.looks.to(probabilities.device)
        return -((probabilities @ looks)[:, None] - looks).square().sum(-1)

    def resize(self, grid: Tensor, side: int) -> Tensor:
        """How a value, [1, channels, H, W], is brought to the network's size."""
        return F.interpolate(grid, (side, side), mode="bilinear", antialias=True)

    def _grid(self, value: np.ndarray) -> Tensor:
        """[channels, side, side] from -1 to 1. A hole takes the nearest valid value."""
        array = np.atleast_3d(np.asarray(value, np.float32))
        if (missing := np.isnan(array).any(-1)).any():
            from scipy.ndimage import distance_transform_edt  # slow to import

            array = array[tuple(distance_transform_edt(missing, None, False, True))]
        return self.resize(torch.tensor(array).permute(2, 0, 1)[None] * 2 - 1, self.side)[0]

    def encode(self, values: Sequence[np.ndarray]) -> list[list[int]]:
        return [self._codes(self._grid(value)).tolist() for value in values]

    @torch.no_grad()
    def _codes(self, grid: Tensor) -> Tensor:
        # One at a time, so that rounding never makes a code depend on its batch.
        cells = self.network.encoder(grid[None].to(self.codebook.device))[0].flatten(1).T
        exact = "donot_use_mm_for_euclid_dist"
        return torch.cdist(cells, self.codebook, compute_mode=exact).argmin(-1).cpu()

    def _decode_cells(self, cells: Tensor) -> Tensor:
        return self.network.decoder(cells.mT.unflatten(2, (self.options.grid, -1)))

    def decode_mix(self, probabilities: Tensor) -> Tensor:
        return self._decode_cells(probabilities @ self.codebook) / 2 + 0.5

    @torch.no_grad()
    def rebuild(self, codes: Tensor) -> Tensor:
        """[B, length] codes to the network's own output, [B, channels, side, side]."""
        return self._decode_cells(self.codebook[codes.to(self.codebook.device)]).cpu()

    def decode(self, spans: Sequence[Sequence[int]]) -> list[np.ndarray]:
        grids = _resize(self.rebuild(torch.tensor(spans)), self.options.size)
        return list((grids / 2 + 0.5).clamp(0, 1).permute(0, 2, 3, 1).squeeze(-1).numpy())

    def augment(self, grids: Tensor) -> Tensor:
        """Vary a batch while fitting. Override this where a flip changes the values."""
        flipped = torch.rand(len(grids), 1, 1, 1) < 0.5
        return torch.where(flipped, grids.flip(-1), grids)

    def fit(self, values: Sequence[Lazy], seed: int) -> None:
        steps, device = self.options.fit_steps or _STEPS, pick_device()
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            self.network = self.build().to(device)
            optimizers, pools = self.network.optimizers(), self._pools(values)
            for step, grids in zip(
                track(range(steps), "Fitting the tokenizer"), pools, strict=False
            ):
                batch = self.augment(grids[torch.randint(len(grids), (self.options.fit_batch,))])
                self._backward(batch.to(device))
                for optimizer in optimizers:
                    optimizer.param_groups[0]["lr"] = self.network.rate(step, steps)
                    optimizer.step()
                    optimizer.zero_grad()
        self.network.eval().requires_grad_(False)
        self._measure(grids[:_MEASURED])

    def _pools(self, values: Sequence[Lazy]) -> Iterator[Tensor]:
        """For each step, the grids that its batch is drawn from. Where they do not all fit in
        memory, the pool moves on through the values."""
        most = max(self.options.fit_batch, _POOL_BYTES // (4 * self.channels * self.side**2))
        while True:
            for part in torch.randperm(len(values)).tensor_split(-(-len(values) // most)):
                chosen = [values[index] for index in part]
                loaded = ranks.in_shares(lambda own: list(map(self._load, own)), chosen)
                grids = torch.from_numpy(np.stack(loaded))
                if len(values) <= most:
                    yield from repeat(grids)
                yield from repeat(grids, -(-_USES * len(grids) // self.options.fit_batch))

    def _load(self, value: Lazy) -> np.ndarray:
        return self._grid(value.load()).numpy()

    def _backward(self, batch: Tensor) -> None:
        """Each rank encodes and decodes its share. All quantise the whole batch, so that their
        codebooks stay equal, and equal to one process's."""
        network, own = self.network, list(ranks.share(range(len(batch))))
        layout = torch.channels_last  # the fastest for convolutions
        cells = network.encoder(batch[own].contiguous(memory_format=layout))
        if ranks.size() > 1:
            whole = cells.new_zeros(len(batch), *cells.shape[1:])
            whole[own] = cells.detach()
            ranks.summed(whole)[own] = cells
            cells = whole
        quantised, _, loss = network.quantiser(cells)
        if own:
            loss = loss + network.loss(quantised[own], batch[own]) * len(own) / len(batch)
        loss.sum().backward()
        if ranks.size() > 1:
            for parameter in network.parameters():
                grad = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
                parameter.grad = ranks.summed(grad.contiguous())

    def _measure(self, grids: Tensor) -> None:
        codes = torch.stack([self._codes(grid) for grid in grids])
        cells = F.pixel_unshuffle(grids, self.network.cell).movedim(1, -1).flatten(0, 2)
        uses = codes.flatten().bincount(minlength=self.size)
        sums = torch.zeros(self.size, cells.shape[1]).index_add_(0, codes.flatten(), cells)
        means = sums / uses.clamp(min=1)[:, None]
        if not uses.all():  # or they would all look grey, and pass for a good compromise
            means[uses == 0] = self.alone(self.codebook[uses == 0]).cpu()
        self.describe(means)
        rebuilt = torch.cat([self.rebuild(part) for part in codes.split(32)])
        mse = F.mse_loss(rebuilt, grids).item() / 4
        self._statistics = {"codes_used": int(uses.count_nonzero()) / self.size, "mse": mse}

    def alone(self, vectors: Tensor) -> Tensor:
        """For codes that no data shows, the middle cell of a patch that is all that code."""
        patches = self.network.decoder(vectors[:, :, None, None].expand(-1, -1, 3, 3))
        return patches.chunk(3, -1)[1].chunk(3, -2)[1].flatten(1)

    def describe(self, cells: Tensor) -> None:
        """Set the looks from each code's typical cell, [codes, pixels]."""
        cells = (cells - cells.mean(0)) / 2 / math.sqrt(cells.shape[1])
        self.network.looks.copy_(cells @ torch.linalg.svd(cells).Vh[:LOOKS].T)

    def statistics(self) -> dict[str, float]:
        return self._statistics

    def save(self, folder: Path) -> None:
        shape = {name: getattr(self.options, name) for name in self.shape}
        facts = {"format": _FORMAT, "channels": self.channels, "shape": shape}
        write_json(folder / "tokenizer.json", facts | {"statistics": self._statistics})
        write_tensors(folder / "tokenizer.safetensors", self.network.state_dict())

    def reshape(self, shape: dict[str, Any]) -> None:
        """Take a saved shape in place of the options'."""
        self.options = parse(type(self.options), dict(self.options) | shape, "tokenizer")
        self.size, self._saved = self.options.codes, {}
        vars(self).pop("network", None)

    def load(self, folder: Path) -> None:
        facts: dict[str, Any] = read_json(folder / "tokenizer.json")
        if (facts.get("format"), facts.get("channels")) != (_FORMAT, self.channels):
            raise InputError(
                f"{folder} is not a tokenizer of format {_FORMAT} with {self.channels} channel(s)."
            )
        self.reshape(facts["shape"])
        self._statistics = facts["statistics"]
        self._saved = read_tensors(folder / "tokenizer.safetensors")
