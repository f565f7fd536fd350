"""Continuous thoughts: VAE latents, trained by flow matching."""

import ptok


@ptok.hookimpl
def ptok_register(registry: ptok.Registry) -> None:
    registry.add("token", "vae-latents", "ptok_latents.tokens:VaeLatents", "a picture as vectors")
