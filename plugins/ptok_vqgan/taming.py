"""Reads taming-transformers checkpoints into diffusers' `VQModel`."""

from __future__ import annotations

import pickle
import re
from pathlib import Path
from typing import Any

import torch
import yaml
from torch import Tensor

import ptok

_RENAMED = (
    (r"\.down\.(\d+)\.", r".down_blocks.\1."),
    (r"\.block\.", ".resnets."),
    (r"\.attn\.", ".attentions."),
    (r"\.(down|up)sample\.", r".\1samplers.0."),
    (r"\.mid\.block_1\.", ".mid_block.resnets.0."),
    (r"\.mid\.block_2\.", ".mid_block.resnets.1."),
    (r"\.mid\.attn_1\.", ".mid_block.attentions.0."),
    (r"\.nin_shortcut\.", ".conv_shortcut."),
    (r"\.norm_out\.", ".conv_norm_out."),
    (r"\.norm\.", ".group_norm."),
    (r"\.([qkv])\.", r".to_\1."),
    (r"\.proj_out\.", ".to_out.0."),
    (r"^quantize\.embed\.", "quantize.embedding."),
)


class _Inert:
    """Stands in for the training classes that a checkpoint names, so that none of them runs."""

    def __init__(self, *arguments: Any) -> None:
        pass


def checkpoint_in(path: Path) -> Path | None:
    """The file itself, or the only one below a folder."""
    found = sorted(path.rglob("*.ckpt")) if path.is_dir() else [path]
    return (
        found[0] if len(found) == 1 and found[0].suffix == ".ckpt" and found[0].is_file() else None
    )


def _settings(file: Path) -> dict[str, Any]:
    """From the YAML file of the same name, or as taming's own log folders keep it."""
    places = [file.with_suffix(".yaml"), file.with_name("model.yaml")]
    places += sorted((file.parent.parent / "configs").glob("*.yaml"))
    for place in filter(Path.is_file, places):
        try:
            return dict(yaml.safe_load(place.read_bytes())["model"]["params"])
        except (KeyError, TypeError, yaml.YAMLError):
            continue  # a log folder has the trainer's config too
    raise ptok.InputError(f"{file} needs its config beside it, as {places[0].name}.")


def _weights(file: Path) -> dict[str, Tensor]:
    try:
        named = torch.serialization.get_unsafe_globals_in_checkpoint(file)
        with torch.serialization.safe_globals([(_Inert, name) for name in named]):
            return torch.load(file, map_location="cpu", weights_only=True)["state_dict"]
    except (
        pickle.UnpicklingError,
        EOFError,
        KeyError,
        OSError,
        RuntimeError,
        TypeError,
        ValueError,
    ):
        raise ptok.InputError(f"{file} is damaged, or is not a taming checkpoint.") from None


def read(file: Path) -> tuple[Any, dict[str, Tensor]]:
    """The model, and for a Gumbel quantiser the weight and bias that give its codes' logits."""
    from diffusers import VQModel

    settings, weights = _settings(file), _weights(file)
    try:
        shape = settings["ddconfig"]
        levels = range(len(shape["ch_mult"]))
        attends = ["Attn" * (shape["resolution"] >> n in shape["attn_resolutions"]) for n in levels]
        model = VQModel(
            down_block_types=[f"{prefix}DownEncoderBlock2D" for prefix in attends],
            up_block_types=[f"{prefix}UpDecoderBlock2D" for prefix in attends[::-1]],
            block_out_channels=[shape["ch"] * times for times in shape["ch_mult"]],
            layers_per_block=shape["num_res_blocks"],
            latent_channels=shape["z_channels"],
            num_vq_embeddings=settings["n_embed"],
            vq_embed_dim=settings["embed_dim"],
            sample_size=shape["resolution"],
        )
        state, gumbel = {}, {}
        for name, tensor in weights.items():
            # diffusers numbers the decoder's levels in the order that they run.
            name = re.sub(r"\.up\.(\d+)\.", lambda m: f".up_blocks.{levels[-1] - int(m[1])}.", name)
            for old, new in _RENAMED:
                name = re.sub(old, new, name)
            if name.startswith("quantize.proj."):
                gumbel[name.removeprefix("quantize.proj.")] = tensor.float().squeeze()
            elif not name.startswith("loss."):
                state[name] = tensor.flatten(1) if ".to_" in name and tensor.ndim > 1 else tensor
        model.load_state_dict(state)
    except (KeyError, RuntimeError, TypeError) as error:
        raise ptok.InputError(f"{file} does not fit its config: {str(error)[:300]}") from None
    return model, gumbel
