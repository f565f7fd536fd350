"""The config file: its keys."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from ptok.options import ModelName, Options

ConfigLike = str | Path | Mapping[str, Any]
Section = dict[str, Any]
Name = Annotated[str, Field(pattern=r"^[\w-]+$")]  # names become folders in a run
_Share = Annotated[float, Field(ge=0, lt=1)]


class LoraOptions(Options):
    rank: PositiveInt = 32
    alpha: PositiveFloat | None = None  # twice the rank by default
    dropout: _Share = 0


class TrainOptions(Options):
    epochs: PositiveInt = 10
    max_steps: PositiveInt | None = None  # replaces `epochs`; the curriculum is fitted to it
    batch_size: PositiveInt = 16  # examples a step, over all devices
    batch_tokens: PositiveInt | None = None  # replaces `batch_size`
    seed: NonNegativeInt = 0
    max_length: PositiveInt | None = None  # the model's context by default

    method: Literal["lora", "qlora", "full"] = "lora"  # for the language model's layers
    lora: LoraOptions = LoraOptions()
    fp8: bool = False  # for the frozen weights' products
    rows: Literal["new", "all"] = "new"
    projector: bool = False
    vision: bool = False

    optimizer: Literal["muon", "adamw"] = "muon"  # for the adapter; all else takes AdamW
    lr: PositiveFloat = 5e-4
    rows_lr: PositiveFloat = 2e-2
    projector_lr: PositiveFloat = 2e-5
    vision_lr: PositiveFloat = 2e-6
    vectors_lr: PositiveFloat = 3e-3  # of continuous types' own networks
    epsilon: PositiveFloat = 1e-8  # AdamW's
    betas: tuple[_Share, _Share] = (0.9, 0.98)  # AdamW's
    schedule: Literal["cosine", "constant"] = "cosine"
    warmup: NonNegativeFloat = 0.03  # a share of the steps, or from 1 up their number
    clip: PositiveFloat = 1.0
    ema: _Share | None = None  # the decay

    devices: PositiveInt | Literal["auto"] = "auto"
    parallel: Literal["auto", "ddp", "fsdp"] = "auto"
    row_tokens: PositiveInt = 2048
    gradient_checkpointing: bool = False
    compile: bool | Literal["auto"] = "auto"  # on a GPU, once the run proves long enough
    save_every: PositiveInt = 200
    keep: PositiveInt = 2  # checkpoints, besides the best
    validate_every: NonNegativeInt = 200
    trackers: list[Literal["tensorboard", "wandb"]] = Field(default_factory=list)

    @model_validator(mode="before")
    @classmethod
    def _full_has_its_own_defaults(cls, values: Any) -> Any:
        if isinstance(values, dict) and values.get("method") == "full":
            return {"rows": "all", "projector": True, "lr": 2e-5, **values}
        return values

    @model_validator(mode="after")
    def _can_be_combined(self) -> TrainOptions:
        if (self.method, self.parallel) == ("qlora", "fsdp"):
            raise ValueError("4-bit weights cannot be sharded. Use `parallel: ddp`, or LoRA.")
        if self.fp8 and (self.method != "lora" or self.parallel == "fsdp"):
            raise ValueError("fp8 is for LoRA on weights that are not sharded.")
        return self


class ReasoningOptions(Options):
    bottleneck: Literal["none", "text", "image"] = "none"  # `image` hides the text too
    constrained: bool = True

    @field_validator("bottleneck", mode="before")
    @classmethod
    def _on_or_off(cls, value: Any) -> Any:
        return {True: "text", False: "none"}[value] if isinstance(value, bool) else value


class EvalOptions(Options):
    limit: NonNegativeInt = 200  # held-out questions for each task; 0 skips them
    batch_size: PositiveInt = 32
    temperature: NonNegativeFloat = 0
    max_tokens: PositiveInt | None = None  # of a reply; by the longest response by default
    compile: bool | Literal["auto"] = "auto"  # on a GPU, where there is enough to decode
    untrained: bool = True
    benchmarks: list[str | Section] = Field(default_factory=list)


class CacheOptions(Options):
    budget_gb: NonNegativeFloat = 50


class Config(Options):
    model: ModelName
    backbone: Section = Field(default_factory=dict)
    precision: Literal["auto", "bf16", "fp32"] = "auto"
    tokens: dict[Name, Section] = Field(default_factory=dict)
    data: dict[Name, Section] = Field(default_factory=dict)
    tasks: list[Section] = Field(default_factory=list)
    curriculum: Section = Field(default_factory=dict)  # linear by default
    reasoning: ReasoningOptions = ReasoningOptions()
    train: TrainOptions = TrainOptions()
    eval: EvalOptions = EvalOptions()
    cache: CacheOptions = CacheOptions()
