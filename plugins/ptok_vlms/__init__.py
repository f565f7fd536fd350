"""Backbones from transformers."""

import ptok


@ptok.hookimpl
def ptok_register(registry: ptok.Registry) -> None:
    registry.add("backbone", "smolvlm", "ptok_vlms.smolvlm:SmolVLM", "SmolVLM and Idefics3")
