"""`vae-latents`: a picture as patches of an autoencoder's latents."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from PIL import Image
from pydantic import PositiveInt

import ptok
from ptok_latents.autoencoder import BAGELS, DIFFUSERS, Autoencoder
from ptok_latents.flow import Flow, FlowOptions, Share, draw
from ptok_latents.projections import Fresh, Projections

_MODEL, _SIZE = "stabilityai/sd-vae-ft-mse", 256  # where the backbone has no autoencoder


class Own(Protocol):
    """A backbone that was trained on latents has this under `own["vae-latents"]`."""

    file: Path  # its autoencoder's
    autoencoder: Autoencoder
    side: int  # of its largest grid of patches
    patch: int
    projections: Projections  # once it is loaded


class DropoutOptions(ptok.Options):
    """Those that are not given depend on the backbone."""

    text: Share | None = None  # the share of spans that are learned without the question
    inputs: Share | None = None  # and without the input pictures
    latents: Share | None = None  # the share whose latents later tokens do not see
    picture: Share | None = None  # and whose picture they do not see


class LatentOptions(FlowOptions):
    model: ptok.ModelName | None = None  # a hub name or a folder; `saved` takes a file too
    subfolder: str = ""  # of `model`, such as a pipeline's `vae`
    image_size: PositiveInt | tuple[PositiveInt, PositiveInt] | None = None  # or width and height
    patch: PositiveInt = 2  # latent cells along a vector's side
    posterior_noise: bool = False  # encode a draw, seeded by the picture, rather than the mean
    picture: bool | None = None  # show the thought to the vision tower too
    inputs: bool | None = None  # give the model its input pictures as latents too
    dropout: DropoutOptions = DropoutOptions()


class Latents(ptok.Tokenizer, ptok.Decoder):
    learned = True
    autoencoder: Autoencoder

    def __init__(self, options: LatentOptions) -> None:
        self._options = options
        self.own: Own | None = None
        self._loaded: Path | None = None

    def load(self, folder: Path) -> None:
        if folder != self._loaded:
            self.autoencoder, self._loaded = Autoencoder(folder), folder
        stride, (width, height) = self._stride, self.canvas
        if width % stride or height % stride:
            raise ptok.InputError(f"image_size: these latents need a multiple of {stride}.")
        if self.native and max(self.grid) > self.native.side:
            raise ptok.InputError(f"image_size: this model's most is {stride * self.native.side}.")

    def save(self, folder: Path) -> None:
        self.autoencoder.save(folder)

    def settings(self) -> Any:
        return self.canvas, self._options.patch, self._options.posterior_noise

    @property
    def native(self) -> Own | None:
        """The backbone's own parts, if these are the latents that it knows."""
        if not self.own or self._options.patch != self.own.patch:
            return None
        pair = (self.autoencoder, self.own.autoencoder)
        return (
            self.own if len({(a.channels, a.cell, a.scale, a.shift) for a in pair}) == 1 else None
        )

    @property
    def _stride(self) -> int:
        return self.autoencoder.cell * self._options.patch

    @property
    def canvas(self) -> tuple[int, int]:
        size = self._options.image_size or (
            self.native.side * self._stride if self.native else _SIZE
        )
        return size if isinstance(size, tuple) else (size, size)

    @property
    def grid(self) -> tuple[int, int]:
        """Rows and columns of patches."""
        return self.canvas[1] // self._stride, self.canvas[0] // self._stride

    @cached_property
    def _images(self) -> ptok.Representation:
        return ptok.create("representation", {"type": VaeLatents.representation})

    def image(self, value: np.ndarray) -> Image.Image:
        drawn = self._images.draw(value, Image.new("RGB", (1, 1)))
        return drawn.resize(self.canvas, Image.Resampling.BICUBIC)

    def _patches(self, value: np.ndarray) -> np.ndarray:
        # One at a time, so that rounding never makes a span depend on its batch.
        coder, noise = self.autoencoder, None
        pixels = coder.pixels(self.image(value))
        if self._options.posterior_noise:
            shape = coder.channels, *(side // coder.cell for side in pixels.shape[1:])
            noise = draw(ptok.seed_from(value), shape)[1]
        patches = coder.patches(coder.encode(pixels, noise), self._options.patch)
        return patches.flatten(0, 1).cpu().numpy()

    def encode(self, values: Sequence[np.ndarray]) -> list[np.ndarray]:
        return list(map(self._patches, values))

    def decode(self, spans: Sequence[np.ndarray]) -> list[np.ndarray]:
        coder, side = self.autoencoder, self._options.patch
        latents = (coder.joined(torch.tensor(span).unflatten(0, self.grid), side) for span in spans)
        images = [coder.decode(latent) / 2 + 0.5 for latent in latents]
        return [image.clamp(0, 1).permute(1, 2, 0).cpu().numpy() for image in images]


class VaeLatents(ptok.ContinuousToken):
    options: LatentOptions
    representation = "image"
    default_prefix = "IMAGE"
    # For a backbone with latents of its own, which reaches these through the registry.
    autoencoder_class, projections_class = Autoencoder, Projections

    def __init__(self, options: LatentOptions) -> None:
        super().__init__(options)
        self.tokenizer = self.decoder = self._latents = Latents(options)

    def attach(self, backbone: ptok.Backbone) -> None:
        self._latents.own = backbone.own.get(self.entry.name)

    @cached_property
    def ready(self) -> Path:
        options, own = self.options, self._latents.own
        if options.saved or (own and not options.model):
            return options.saved or own.file  # type: ignore[union-attr]
        files = [Path(options.subfolder, name).as_posix() for name in (BAGELS, *DIFFUSERS)]
        folder = ptok.download(options.model or _MODEL, files) / options.subfolder
        return folder / BAGELS if (folder / BAGELS).is_file() else folder

    @property
    def length(self) -> int:
        return self._latents.grid[0] * self._latents.grid[1]

    @property
    def picture(self) -> Callable[[Any], Image.Image] | None:
        wanted = self.options.picture
        return self._latents.image if (self._latents.native if wanted is None else wanted) else None

    @property
    def shows_inputs(self) -> bool:
        # A vision tower keeps little of colour and layout. BAGEL has a second path of its own.
        return not self._latents.native if self.options.inputs is None else self.options.inputs

    @property
    def dropout(self) -> ptok.Dropout:
        # A model that was not trained on latents has to learn to go without its pictures, for
        # guidance; and without a second copy of the thought, it should always see the first.
        usual = (0.1, 0 if self._latents.native else 0.1, 0.3 if self.picture else 0, 0.3)
        given = (share for _, share in self.options.dropout)
        return ptok.Dropout(*(u if g is None else g for g, u in zip(given, usual, strict=True)))

    @property
    def why_no_export(self) -> str:
        return "" if self._latents.native else super().why_no_export

    def network(self, backbone: ptok.Backbone) -> Flow:
        native, grid = self._latents.native, self._latents.grid
        if native:
            return Flow(native.projections, False, grid, self.options)
        channels = self._latents.autoencoder.channels * self.options.patch**2
        fresh = Fresh(backbone.embedding.weight.detach(), channels, max(grid))
        return Flow(fresh, True, grid, self.options)
