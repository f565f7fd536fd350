"""Depth tokens, depth specialists and the relative-depth task."""

from pathlib import Path

import ptok


@ptok.hookimpl
def ptok_register(registry: ptok.Registry) -> None:
    add = registry.add
    add("representation", "depth", "ptok_depth.maps:Depth", "a relative map; 1 is nearest")
    add("token", "depth-vqvae", "ptok_depth.tokens:DepthVQVAE", "a map as 100 codes from 128")
    add("specialist", "depth-model", "ptok_depth.model:DepthModel", "any transformers depth model")
    add("specialist", "depth-files", "ptok_depth.files:DepthFiles", "PNG, NPY or PFM depth maps")
    add("task", "relative-depth", "ptok_depth.task:RelativeDepth", "which marked point is closest")
    add("recipe", "depth", Path(__file__).with_name("recipe.yaml"), "depth from a folder of photos")
