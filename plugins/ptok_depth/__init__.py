"""Depth tokens, depth specialists and the relative-depth task."""

from pathlib import Path

import ptok

_RECIPES = {
    "depth": "depth from a folder of photos",
    "aurora-depth": "the paper's depth recipe, on LLaVA-1.5-13B",
    "aurora-plus": "the paper's model and data, with ptok's defaults",
}


@ptok.hookimpl
def ptok_register(registry: ptok.Registry) -> None:
    add = registry.add
    add("representation", "depth", "ptok_depth.maps:Depth", "a relative map; 1 is nearest")
    add("token", "depth-vqvae", "ptok_depth.tokens:DepthVQVAE", "a map as 100 codes from 128")
    add("specialist", "depth-model", "ptok_depth.model:DepthModel", "any transformers depth model")
    add("specialist", "depth-files", "ptok_depth.files:DepthFiles", "PNG, NPY or PFM depth maps")
    add("source", "rgbd", "ptok_depth.rgbd:Rgbd", "a folder of photos and measured depth")
    add("task", "relative-depth", "ptok_depth.task:RelativeDepth", "which marked point is closest")
    add("command", "markers", "ptok_depth.commands:markers", "a HardBLINK-style set from photos")
    for name, summary in _RECIPES.items():
        add("recipe", name, Path(__file__).with_name("recipes") / f"{name}.yaml", summary)
