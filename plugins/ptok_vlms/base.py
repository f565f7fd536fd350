"""What all transformers families share. A family adds how its pictures become tokens."""

from __future__ import annotations

import copy
from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

import torch
import transformers
from torch import Tensor, nn

import ptok
from ptok_vlms.chat import Chat
from ptok_vlms.saving import save_model
from ptok_vlms.tiny import FAMILY_OF, save_tiny_model

_Pictures = Sequence[tuple[Tensor, ptok.Block, ptok.Features]]


def _language_attention(
    module: Any, q: Tensor, k: Tensor, v: Tensor, mask: None, *, scaling: float, **kwargs: Any
) -> tuple[Tensor, None]:
    q, k = q.to(v.dtype), k.to(v.dtype)  # a norm that trains gives fp32
    return kwargs["ptok_attend"](module.layer_idx, q[0], k[0], v[0], scaling)[None], None


# It has no mask function, so transformers builds no mask: the `Attend` holds ours.
transformers.AttentionInterface.register("ptok", _language_attention)


class TransformersBackbone(ptok.Backbone):
    library = "transformers"
    model_types: ClassVar[tuple[str, ...]]
    vision_attention: ClassVar[str] = "sdpa"

    @classmethod
    def accepts(cls, model: str) -> bool:
        config, _ = transformers.PreTrainedConfig.get_config_dict(model)
        # LLaVA's own repository uses transformers' model type for another layout.
        return config.get("model_type") in cls.model_types and "vision_config" in config

    @classmethod
    def save_tiny(cls, folder: Path) -> str:
        return save_tiny_model(folder, FAMILY_OF[cls.model_types[0]], max_position_embeddings=4096)

    @abstractmethod
    def picture_settings(self) -> dict[str, Any]:
        """For the image processor, which keeps them when it is exported."""

    @abstractmethod
    def picture_blocks(self, picture: ptok.Picture) -> list[ptok.Block]:
        """What the template's image token stands for."""

    @abstractmethod
    def vision_path(self) -> tuple[list[nn.Module], list[nn.Module]]:
        """The tower's modules, and the projector's."""

    def extra_inputs(self, length: int, pictures: _Pictures) -> dict[str, Any]:
        """For the language model, besides the embeddings and positions."""
        return {}

    def open(self, model: str) -> None:
        self._name = model
        self.fingerprint = ptok.digest(ptok.model_digest(model), self.spec())
        try:
            self.config = transformers.AutoConfig.from_pretrained(model, trust_remote_code=False)
            self.processor = transformers.AutoProcessor.from_pretrained(
                model, trust_remote_code=False
            )
        except (OSError, ValueError) as error:
            raise ptok.InputError(f"The model '{model}' cannot be opened: {error}") from None
        images = self.processor.image_processor
        self.processor.image_processor = images.from_dict(
            images.to_dict() | self.picture_settings()
        )
        text, tokenizer = self.config.get_text_config(), self.processor.tokenizer
        self._text = ptok.Text(tokenizer)
        self._chat = Chat(self.processor, self._text, self.picture_blocks)
        self.text_size, self.table_size = len(tokenizer), text.vocab_size
        # The core's attention has no window, so a model is used only within its own.
        self.context = getattr(text, "sliding_window", None) or text.max_position_embeddings
        self.stop_ids = frozenset({self._chat.stop_id, tokenizer.eos_token_id} - {None})

    def load(self, dtype: torch.dtype, device: torch.device, quantised: bool = False) -> None:
        from accelerate import init_empty_weights

        attention = {"text_config": "ptok", "vision_config": self.vision_attention}
        options = {"dtype": dtype, "attn_implementation": attention, "trust_remote_code": False}
        auto = transformers.AutoModelForImageTextToText
        if device.type == "meta":
            with init_empty_weights(include_buffers=False):
                model = auto.from_config(self.config, **options)
            model.tie_weights()
        else:
            # Or on a GPU it would run kernels from the hub, and fail without a network.
            options["use_kernels"] = False
            if quantised:
                options["quantization_config"] = self._four_bits(dtype)
            try:
                model = auto.from_pretrained(self._name, device_map=device, **options)
            except (ImportError, OSError) as error:
                raise ptok.InputError(
                    f"The model '{self._name}' cannot be loaded: {error}"
                ) from None
        self.module = self.model = model.requires_grad_(False).eval()
        self.language_model = decoder = model.get_decoder()
        self.layers = list(decoder.layers)
        for layer in decoder.modules() if quantised else ():
            # Or bitsandbytes repacks its weights on a CPU, into a form that cannot be trained.
            layer.support_avx512bf16_for_cpu = False
        self.tower, self.projector = self.vision_path()
        self.embedding, self.head = model.get_input_embeddings(), model.get_output_embeddings()
        self.stop_ids |= self._generation_stops()

    def _generation_stops(self) -> set[int]:
        try:
            stops = transformers.GenerationConfig.from_pretrained(self._name).eos_token_id
        except OSError:  # the model has no such file
            return set()
        return {stops} if isinstance(stops, int) else set(stops or ())

    def _four_bits(self, dtype: torch.dtype) -> Any:
        self.load(dtype, torch.device("meta"))
        inside = {module for layer in self.layers for module in layer.modules()}
        linear = ((n, m) for n, m in self.model.named_modules() if isinstance(m, nn.Linear))
        return transformers.BitsAndBytesConfig(
            load_in_4bit=True,
            bnb_4bit_quant_type="nf4",
            bnb_4bit_compute_dtype=dtype,
            llm_int8_skip_modules=[name for name, module in linear if module not in inside],
        )

    def encode_text(self, text: str) -> tuple[int, ...]:
        return self._text.encode(text)

    def decode_text(self, ids: Sequence[int]) -> str:
        return self._text.decode(ids)

    def layout(
        self,
        prompt: Sequence[str | ptok.Picture],
        response: Sequence[str | ptok.Block] | None,
        history: Sequence[ptok.Turn[ptok.Block]] = (),
    ) -> list[ptok.Block]:
        return self._chat.layout(prompt, response, history)

    def pixels(self, images: Sequence[Any]) -> dict[str, Tensor]:
        """The image processor's output, on the tower's device."""
        weight = next(self.tower[0].parameters())
        found = self.processor.image_processor(images=images, return_tensors="pt")
        return dict(found.to(weight.device, weight.dtype))

    def forward(
        self, embeds: Tensor, positions: Tensor, attend: ptok.Attend, pictures: _Pictures
    ) -> Tensor:
        output = self.language_model(
            inputs_embeds=embeds[None],
            position_ids=positions[:, None] if len(positions) > 1 else positions,
            use_cache=False,
            ptok_attend=attend,
            **self.extra_inputs(len(embeds), [each for each in pictures if each[1].picture]),
        )
        return output.last_hidden_state[0]

    def export(self, folder: Path, tokens: Sequence[str], inputs: Tensor, outputs: Tensor) -> None:
        processor = copy.copy(self.processor)
        processor.tokenizer = self._text.extended(tokens, self.table_size)
        spare = list(range(self.text_size, self.table_size))
        save_model(folder, self.model, processor, self.stop_ids, spare, inputs, outputs)
