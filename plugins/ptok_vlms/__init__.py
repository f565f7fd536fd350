"""Backbones from transformers, and the self-test that trains a tiny one."""

import ptok


@ptok.hookimpl
def ptok_register(registry: ptok.Registry) -> None:
    add = registry.add
    add("backbone", "smolvlm", "ptok_vlms.smolvlm:SmolVLM", "SmolVLM and Idefics3")
    add("backbone", "llava", "ptok_vlms.llava:Llava", "LLaVA-1.5, as llava-hf publishes it")
    add("backbone", "qwen2.5-vl", "ptok_vlms.qwen:Qwen25", "Qwen2.5-VL")
    add("backbone", "qwen3-vl", "ptok_vlms.qwen:Qwen3", "Qwen3-VL, without experts")
    add("command", "selftest", "ptok_vlms.commands:selftest", "check training on several devices")
