"""Segmentation masks as perception tokens."""

import ptok

PTOK_API = 1


@ptok.hookimpl
def ptok_register(registry: ptok.Registry) -> None:
    add = registry.add
    add("representation", "mask", "ptok_masks.parts:Mask", "1 on an object, and 0 elsewhere")
    add("token", "mask-vqvae", "ptok_masks.parts:MaskTokens", "a mask as a grid of codes")
    add("task", "object-shape", "ptok_masks.parts:ObjectShape", "is an object wider or taller")
