"""`local`: a transformers chat model in this process, with or without vision."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import torch
import transformers
from pydantic import PositiveFloat, PositiveInt

import ptok
from ptok_curation.model import LanguageModel, Prompt


class LocalOptions(ptok.Options):
    model: ptok.ModelName  # a hub name or an absolute path
    max_tokens: PositiveInt = 400  # of a reply
    temperature: PositiveFloat = 0.7  # of the later attempts; the first is greedy


class Local(LanguageModel):
    options: LocalOptions

    @cached_property
    def identity(self) -> Any:
        return ptok.model_digest(self.options.model), self.spec()

    @cached_property
    def _loaded(self) -> tuple[Any, Any, bool]:
        name, safe = self.options.model, {"trust_remote_code": False}
        try:
            sees = hasattr(transformers.AutoConfig.from_pretrained(name, **safe), "vision_config")
            auto = (
                transformers.AutoModelForImageTextToText
                if sees
                else transformers.AutoModelForCausalLM
            )
            model = auto.from_pretrained(
                name, device_map=ptok.pick_device(), use_kernels=False, **safe
            )
            ptok.prepack(model.requires_grad_(False))
            return transformers.AutoProcessor.from_pretrained(name, **safe), model, sees
        except (OSError, ValueError) as error:
            raise ptok.InputError(f"'{name}' does not load as a chat model: {error}") from None

    def generate(self, prompt: Prompt, attempt: int) -> str:
        processor, model, sees = self._loaded
        content: Any = [
            {"type": "text", "text": p}
            if isinstance(p, str)
            else {"type": "image", "image": p.load()}
            for p in prompt
        ]
        if not sees:
            if any(part["type"] == "image" for part in content):
                raise ptok.InputError(
                    f"'{self.options.model}' cannot see pictures, which this needs."
                )
            content = "".join(part["text"] for part in content)
        inputs = processor.apply_chat_template(
            [{"role": "user", "content": content}],
            add_generation_prompt=True,
            tokenize=True,
            return_dict=True,
            return_tensors="pt",
        ).to(model.device)
        sampling = (
            {"do_sample": True, "temperature": self.options.temperature}
            if attempt
            else {"do_sample": False}
        )
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(attempt)
            ids = model.generate(**inputs, max_new_tokens=self.options.max_tokens, **sampling)
        return processor.decode(ids[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True)
