"""AURORA's depth VQVAE, which is AiT's network, and checkpoints in its format."""

from __future__ import annotations

import pickle
from itertools import pairwise
from pathlib import Path

import torch
from torch import Tensor, nn

import ptok

_LEVELS = 5


class _Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        first, second = (nn.Conv2d(width, width, 3, padding=1) for _ in range(2))
        self.net = nn.Sequential(first, nn.ReLU(), second, nn.ReLU(), nn.Conv2d(width, width, 1))

    def forward(self, x: Tensor) -> Tensor:
        return x + self.net(x)


class PaperNetwork(ptok.GridNetwork):
    """Layers have the names that the original's checkpoints give them."""

    cell = 2**_LEVELS

    def __init__(self, codes: int, width: int, code_width: int) -> None:
        """`width` is the first level's, and doubles at each."""
        super().__init__(codes, code_width, decay=0.99, commitment_weight=0.25)
        widths = [width * 2**level for level in range(_LEVELS)]
        top = widths[-1]
        down = (nn.Conv2d(a, b, 4, 2, 1) for a, b in pairwise([1, *widths]))
        up = (nn.ConvTranspose2d(a, b, 4, 2, 1) for a, b in pairwise([top, *widths[::-1]]))
        self.encoder = nn.Sequential(
            *(layer for conv in down for layer in (conv, nn.ReLU())),
            *(_Residual(top) for _ in range(2)),
            nn.Conv2d(top, code_width, 1),
        )
        self.decoder = nn.Sequential(
            nn.Conv2d(code_width, top, 1),
            nn.ReLU(),
            *(_Residual(top) for _ in range(2)),
            *(layer for conv in up for layer in (conv, nn.ReLU())),
            nn.Conv2d(width, 1, 1),
        )

    def optimizers(self) -> list[torch.optim.Optimizer]:
        return [torch.optim.Adam(self.parameters())]

    def rate(self, step: int, steps: int) -> float:
        return 3e-4 * 0.98 ** (step // 500)

    def take(self, weights: dict[str, Tensor]) -> None:
        for name, part in (("encoder.", self.encoder), ("decoder.", self.decoder)):
            own = {k.removeprefix(name): v for k, v in weights.items() if k.startswith(name)}
            part.load_state_dict(own)
        self.quantiser.codebook = weights["_vq_vae._embedding"].to(self.looks)


def checkpoint_in(path: Path) -> Path | None:
    """The file itself, or the one that the original's trainer leaves in a folder."""
    file = path / "vae-final.pt" if path.is_dir() else path
    return file if file.is_file() and file.suffix.lower() in (".pt", ".pth") else None


def read_checkpoint(path: Path) -> dict[str, Tensor]:
    try:
        saved = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, EOFError, OSError, RuntimeError):
        raise ptok.InputError(
            f"{path} is damaged, or holds Python objects besides tensors, which are never loaded."
        ) from None
    weights = saved.get("weights", saved) if isinstance(saved, dict) else {}
    return {str(name).removeprefix("module."): tensor for name, tensor in weights.items()}
