"""The BAGEL backbone."""

from pathlib import Path

import ptok

_RECIPES = {
    "ipt-bagel": "IPT's Tables 7 and 9: three tasks and four modes, on eight cards",
    "ipt-bagel-lora": "the same with LoRA, on one card",
}


@ptok.hookimpl
def ptok_register(registry: ptok.Registry) -> None:
    registry.add("backbone", "bagel", "ptok_bagel.backbone:Bagel", "BAGEL-7B-MoT and its offspring")
    for name, summary in _RECIPES.items():
        registry.add("recipe", name, Path(__file__).with_name("recipes") / f"{name}.yaml", summary)
