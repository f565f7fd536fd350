"""Which of a backbone's parameters train, in which group and under which name."""

from __future__ import annotations

from torch import nn

from ptok.backbone import Backbone
from ptok.config import TrainOptions


def base_parameters(backbone: Backbone, options: TrainOptions) -> dict[str, nn.Parameter]:
    """A name begins with its group. It leaves out the path to the backbone's parts, which is
    their library's to change. A tied parameter has one name."""
    names: dict[nn.Parameter, str] = {}

    def add(prefix: str, module: nn.Module, only: str = "") -> None:
        for name, parameter in module.named_parameters(prefix):
            if only in name:
                names.setdefault(parameter, name)

    add("embedding", backbone.embedding)
    add("head", backbone.head)
    frozen = set() if options.rows == "all" else set(names)
    if options.method == "full":
        add("language", backbone.language_model)
    else:
        add("adapter", backbone.language_model, only="lora_")
    if options.projector:
        add("projector", nn.ModuleList(backbone.projector))
    if options.vision:
        add("vision", nn.ModuleList(backbone.tower))
    return {name: parameter for parameter, name in names.items() if parameter not in frozen}


def changes_base(options: TrainOptions) -> bool:
    """Does anything train that switching the adapter off does not undo?"""
    return options.method == "full" or options.rows == "all" or options.projector or options.vision
