"""A trainable VQ tokenizer for grids with any number of channels: maps, masks, normals."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
import safetensors.torch
import torch
from pydantic import Field, PositiveFloat, PositiveInt
from scipy.ndimage import distance_transform_edt
from torch import Tensor, nn
from torch.nn import functional as F

from ptok.console import track
from ptok.devices import pick_device
from ptok.errors import InputError
from ptok.files import read_json, read_tensors, write_json
from ptok.options import parse
from ptok.records import Lazy
from ptok.tokens import Decoder, Tokenizer, TokenOptions

_FORMAT = 1
_CELL = 8  # pixels that the network sees along each side of a code's cell
_CODE_WIDTH = 8  # narrow codes keep the whole codebook in use
_MOST_FITTED = 4000  # values held in memory while fitting
_SHAPE = ("codes", "grid", "size", "width")


class GridVQOptions(TokenOptions):
    codes: int = Field(default=128, ge=2)
    grid: PositiveInt = 10  # a span has grid x grid codes
    size: PositiveInt = 320  # the side of a decoded value
    width: int = Field(default=32, ge=8, multiple_of=8)
    sigma: PositiveFloat = 0.05  # of the soft targets, in the values' units
    greedy: Literal["mean", "likeliest"] = "mean"  # the code that greedy decoding takes
    fit_steps: PositiveInt = 2000
    fit_batch: PositiveInt = 16


class _Residual(nn.Sequential):
    def __init__(self, width: int) -> None:
        first, second = (nn.Conv2d(width, width, 3, padding=1) for _ in range(2))
        super().__init__(first, nn.GELU(), second)

    def forward(self, input: Tensor) -> Tensor:
        return input + super().forward(input)


class _Network(nn.Module):
    """The encoder sees one cell at a time, so that a code means the same wherever it stands, which
    is what a language model learns quickly. The decoder joins the cells up."""

    looks: Tensor  # [codes, 8] each code's mean cell, reduced; distances are RMS differences

    def __init__(self, channels: int, codes: int, width: int) -> None:
        from vector_quantize_pytorch import VectorQuantize  # slow to import

        super().__init__()
        self.register_buffer("looks", torch.zeros(codes, _CODE_WIDTH))
        self.encoder = nn.Sequential(
            nn.Conv2d(channels, 4 * width, _CELL, _CELL),
            nn.GELU(),
            nn.Conv2d(4 * width, 4 * width, 1),
            nn.GELU(),
            nn.Conv2d(4 * width, _CODE_WIDTH, 1),
        )
        self.quantiser = VectorQuantize(
            _CODE_WIDTH,
            codes,
            decay=0.97,
            kmeans_init=True,
            dead_code_threshold_ratio=0.1,
            commitment_weight=0.02,
            accept_image_fmap=True,
            rotation_trick=False,
            sync_codebook=False,  # no collectives, so that each rank can encode alone
        )
        self.decoder = nn.Sequential(
            nn.Conv2d(_CODE_WIDTH, 2 * width, 1),
            _Residual(2 * width),
            nn.ConvTranspose2d(2 * width, width, 2, 2),
            _Residual(width),
            nn.Conv2d(width, channels * (_CELL // 2) ** 2, 3, padding=1),
            nn.PixelShuffle(_CELL // 2),
        )


def _resize(grids: Tensor, side: int) -> Tensor:
    return F.interpolate(grids, (side, side), mode="bilinear", antialias=True)


def _looks(grids: Tensor, codes: Tensor, size: int) -> Tensor:
    cells, codes = F.unfold(grids / 2, _CELL, stride=_CELL).mT.flatten(0, 1), codes.flatten()
    uses = codes.bincount(minlength=size).clamp(min=1)[:, None]
    means = torch.zeros(size, cells.shape[1]).index_add_(0, codes, cells) / uses
    means = (means - means.mean(0)) / math.sqrt(cells.shape[1])
    return means @ torch.linalg.svd(means).Vh[:_CODE_WIDTH].T


class GridVQ(Tokenizer, Decoder):
    """Values are [H, W] or [H, W, channels] arrays from 0 to 1, with NaN where they are missing."""

    learned = True

    def __init__(self, options: GridVQOptions, channels: int = 1) -> None:
        self.options, self.channels, self.size = options, channels, options.codes
        self._sigma, self._likeliest = options.sigma, options.greedy == "likeliest"
        self._statistics: dict[str, float] = {}

    @property
    def length(self) -> int:
        return self.options.grid**2

    @property
    def codebook(self) -> Tensor:
        """[codes, width]"""
        return self.network.quantiser.codebook

    def features(self) -> Tensor:
        """What each code looks like, and waves over that, so a linear head can single one out."""
        looks = self.network.looks.cpu()
        looks = looks / looks.square().sum(1).mean().sqrt()
        directions = torch.randn(looks.shape[1], 16, generator=torch.Generator().manual_seed(0))
        waves = 2 * looks @ directions
        return torch.cat([looks, waves.sin() / 4, waves.cos() / 4], 1) / math.sqrt(2)

    def soft_targets(self, codes: Tensor) -> Tensor:
        """Codes that look alike share the credit."""
        looks = self.network.looks.to(codes.device)
        return (-0.5 * (torch.cdist(looks[codes], looks) / self._sigma) ** 2).softmax(-1)

    def merit(self, probabilities: Tensor) -> Tensor:
        """Least expected squared error. Where many codes look alike, each holds little of their
        probability, and the single likeliest code is often an outlier."""
        if self._likeliest:
            return probabilities
        looks = self.network.looks.to(probabilities.device)
        return -((probabilities @ looks)[:, None] - looks).square().sum(-1)

    def _grid(self, value: np.ndarray, side: int) -> Tensor:
        """[channels, side, side] from -1 to 1. A hole takes the nearest valid value."""
        array = np.atleast_3d(np.asarray(value, np.float32))
        if (missing := np.isnan(array).any(-1)).any():
            array = array[tuple(distance_transform_edt(missing, None, False, True))]
        return _resize(torch.tensor(array).permute(2, 0, 1)[None] * 2 - 1, side)[0]

    @torch.no_grad()
    def encode(self, values: Sequence[np.ndarray]) -> list[list[int]]:
        grids = torch.stack([self._grid(value, self.options.grid * _CELL) for value in values])
        return self._codes(grids).tolist()

    def _codes(self, grids: Tensor) -> Tensor:
        cells = self.network.encoder(grids.to(self.codebook.device)).flatten(2).mT
        exact = "donot_use_mm_for_euclid_dist"  # so that a code never depends on its batch
        return torch.cdist(cells, self.codebook[None], compute_mode=exact).argmin(-1)

    def _rebuild(self, codes: Tensor) -> Tensor:
        return self._decode_cells(self.codebook[codes.to(self.codebook.device)]).cpu()

    def _decode_cells(self, cells: Tensor) -> Tensor:
        return self.network.decoder(cells.mT.unflatten(2, (self.options.grid, -1)))

    def decode_mix(self, probabilities: Tensor) -> Tensor:
        return self._decode_cells(probabilities @ self.codebook) / 2 + 0.5

    @torch.no_grad()
    def decode(self, spans: Sequence[Sequence[int]]) -> list[np.ndarray]:
        grids = _resize(self._rebuild(torch.tensor(spans)), self.options.size)
        return list((grids / 2 + 0.5).clamp(0, 1).permute(0, 2, 3, 1).squeeze(-1).numpy())

    def augment(self, grids: Tensor) -> Tensor:
        """Vary a batch while fitting. Override this where a flip changes the values."""
        flipped = torch.rand(len(grids), 1, 1, 1) < 0.5
        return torch.where(flipped, grids.flip(-1), grids)

    def fit(self, values: Sequence[Lazy], seed: int) -> None:
        options, device = self.options, pick_device()
        chosen = np.random.default_rng(seed).permutation(len(values))[:_MOST_FITTED]
        grids = torch.stack([self._grid(values[i].load(), options.grid * _CELL) for i in chosen])
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            self.network = network = _Network(self.channels, self.size, options.width).to(device)
            optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.01, fused=True)
            for step in track(range(options.fit_steps), "Fitting the tokenizer"):
                fall = 0.5 + 0.5 * math.cos(math.pi * step / options.fit_steps)
                optimizer.param_groups[0]["lr"] = 2e-3 * min((step + 1) / 30, fall)
                batch = self.augment(grids[torch.randint(len(grids), (options.fit_batch,))])
                batch = batch.to(device)
                quantised, _, commitment = network.quantiser(network.encoder(batch))
                (F.mse_loss(network.decoder(quantised), batch) + commitment.sum()).backward()
                optimizer.step()
                optimizer.zero_grad()
        network.eval().requires_grad_(False)
        codes = torch.cat([self._codes(part).cpu() for part in grids.split(256)])
        network.looks.copy_(_looks(grids, codes, self.size))
        self._statistics = {
            "codes_used": len(codes.unique()) / self.size,
            "mse": F.mse_loss(self._rebuild(codes[:512]), grids[:512]).item() / 4,
        }

    def statistics(self) -> dict[str, float]:
        return self._statistics

    def save(self, folder: Path) -> None:
        shape = {name: getattr(self.options, name) for name in _SHAPE}
        facts = {"format": _FORMAT, "channels": self.channels, "shape": shape}
        write_json(folder / "tokenizer.json", facts | {"statistics": self._statistics})
        state = {name: t.contiguous() for name, t in self.network.state_dict().items()}
        safetensors.torch.save_file(state, folder / "tokenizer.safetensors")

    def load(self, folder: Path) -> None:
        facts: dict[str, Any] = read_json(folder / "tokenizer.json")
        if (facts.get("format"), facts.get("channels")) != (_FORMAT, self.channels):
            raise InputError(
                f"{folder} is not a tokenizer of format {_FORMAT} with {self.channels} channel(s)."
            )
        # The saved shape wins over the options' defaults.
        self.options = parse(GridVQOptions, facts["shape"], str(folder))
        self.size, self._statistics = self.options.codes, facts["statistics"]
        with torch.random.fork_rng(devices=[]):
            self.network = _Network(self.channels, self.size, self.options.width)
        self.network.load_state_dict(read_tensors(folder / "tokenizer.safetensors"))
        self.network.to(pick_device()).eval().requires_grad_(False)
