"""Imagined views as discrete codes: RGB and grayscale VQGAN tokens."""

import ptok


@ptok.hookimpl
def ptok_register(registry: ptok.Registry) -> None:
    add = registry.add
    add("representation", "image", "ptok_vqgan.images:Colour", "an RGB picture")
    add("representation", "grayscale", "ptok_vqgan.images:Grayscale", "a picture's brightness")
    add("token", "vqgan-rgb", "ptok_vqgan.tokens:VqganRgb", "a picture as a grid of codes")
    add("token", "vqgan-gray", "ptok_vqgan.tokens:VqganGray", "the same, without colour")
