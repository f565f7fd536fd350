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
    rank: PositiveInt = 32  # on every linear layer of the language model
    alpha: PositiveFloat | None = None  # twice the rank by default
    dropout: _Share = 0  # of the adapter's inputs


class TrainOptions(Options):
    epochs: PositiveInt = 10  # passes over each task's largest mode
    # replaces `epochs`; the curriculum and the rate's decay are fitted to it
    max_steps: PositiveInt | None = None
    batch_size: PositiveInt = 16  # examples a step, over all devices
    # replaces `batch_size`: as many whole examples as fit, each with its pictures
    batch_tokens: PositiveInt | None = None
    seed: NonNegativeInt = 0  # of the examples, their order and the new weights
    # a longer example is refused, never cut; the model's context by default
    max_length: PositiveInt | None = None

    method: Literal["lora", "qlora", "full"] = "lora"  # for the language model's layers
    lora: LoraOptions = LoraOptions()
    fp8: bool = False  # multiply by the frozen weights in FP8 while training
    rows: Literal["new", "all"] = "new"  # of the embedding and the head, those that train
    projector: bool = False  # train the projector too
    vision: bool = False  # train the vision tower too

    optimizer: Literal["muon", "adamw"] = "muon"  # for the adapter; all else takes AdamW
    lr: PositiveFloat = 5e-4  # the peak rate of the adapter, or of the language model
    rows_lr: PositiveFloat = 2e-2  # of the new rows, in units of the base rows' spread
    projector_lr: PositiveFloat = 2e-5  # of the projector
    vision_lr: PositiveFloat = 2e-6  # of the vision tower
    vectors_lr: PositiveFloat = 3e-3  # of continuous types' own networks
    epsilon: PositiveFloat = 1e-8  # AdamW's
    betas: tuple[_Share, _Share] = (0.9, 0.98)  # AdamW's, which has no weight decay
    schedule: Literal["cosine", "constant"] = "cosine"  # of the rates, after the warm-up
    warmup: NonNegativeFloat = 0.03  # a share of the steps, or from 1 up their number
    clip: PositiveFloat = 1.0  # the limit of the gradients' norm
    ema: _Share | None = None  # the decay of an average of the weights

    # processes to start; `auto` is one for each GPU. A launcher's own number wins
    devices: PositiveInt | Literal["auto"] = "auto"
    # `auto` shards only where a card is too small
    parallel: Literal["auto", "ddp", "fsdp"] = "auto"
    row_tokens: PositiveInt = 2048  # in one forward pass, which sets its memory
    gradient_checkpointing: bool = False  # compute each layer again in the backward pass
    compile: bool | Literal["auto"] = "auto"  # on a GPU, once the run proves long enough
    save_every: PositiveInt = 200  # steps between checkpoints
    keep: PositiveInt = 2  # checkpoints, besides the best
    validate_every: NonNegativeInt = 200  # steps between validations; 0 turns them off
    # these get the losses and samples too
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
    # what is hidden after a span: the reasoning before it, or the pictures too
    bottleneck: Literal["none", "text", "image"] = "none"
    constrained: bool = True  # hold spans to their grammar when decoding

    @field_validator("bottleneck", mode="before")
    @classmethod
    def _on_or_off(cls, value: Any) -> Any:
        return {True: "text", False: "none"}[value] if isinstance(value, bool) else value


class EvalOptions(Options):
    limit: NonNegativeInt = 200  # held-out questions for each task; 0 skips them
    batch_size: PositiveInt = 32  # replies that are decoded at once
    temperature: NonNegativeFloat = 0  # 0 is greedy; each question has a seed of its own
    max_tokens: PositiveInt | None = None  # of a reply; by the longest response by default
    compile: bool | Literal["auto"] = "auto"  # on a GPU, where there is enough to decode
    untrained: bool = True  # score the base model too
    # names, paths or sections; scored after training, which leaves their images out
    benchmarks: list[str | Section] = Field(default_factory=list)


class CacheOptions(Options):
    budget_gb: NonNegativeFloat = 50  # of disk, for this job's vision features


class Config(Options):
    model: ModelName  # a Hugging Face name or a folder
    # the family's options; its `type` is found from the model by default
    backbone: Section = Field(default_factory=dict)
    # `auto` is bf16 where the hardware has it. Trained weights are always fp32
    precision: Literal["auto", "bf16", "fp32"] = "auto"
    # token types, by a name of your choice
    tokens: dict[Name, Section] = Field(default_factory=dict)
    data: dict[Name, Section] = Field(default_factory=dict)  # sources, by a name of your choice
    tasks: list[Section] = Field(default_factory=list)  # what is asked about that data
    curriculum: Section = Field(default_factory=dict)  # a schedule; `linear` by default
    reasoning: ReasoningOptions = ReasoningOptions()
    train: TrainOptions = TrainOptions()
    eval: EvalOptions = EvalOptions()
    cache: CacheOptions = CacheOptions()
