"""What all transformers families share. A family adds how its pictures become tokens."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import torch
import transformers
from torch import Tensor

import ptok
from ptok_vlms.chat import Chat


def _language_attention(
    module: Any, q: Tensor, k: Tensor, v: Tensor, mask: None, *, scaling: float, **kwargs: Any
) -> tuple[Tensor, None]:
    return kwargs["ptok_attend"](module.layer_idx, q[0], k[0], v[0], scaling)[None], None


# It has no mask function, so transformers builds no mask: the `Attend` holds ours.
transformers.AttentionInterface.register("ptok", _language_attention)


class TransformersBackbone(ptok.Backbone):
    model_types: ClassVar[tuple[str, ...]]
    vision_attention: ClassVar[str] = "sdpa"

    @classmethod
    def accepts(cls, model: str) -> bool:
        config, _ = transformers.PreTrainedConfig.get_config_dict(model)
        return config.get("model_type") in cls.model_types

    @abstractmethod
    def picture_blocks(self, picture: ptok.Picture) -> list[ptok.Block]:
        """What the template's image token stands for."""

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
        self._chat = Chat(self.processor, self.picture_blocks)
        text, tokenizer = self.config.get_text_config(), self.processor.tokenizer
        self.text_size, self.table_size = len(tokenizer), text.vocab_size
        self.context = text.max_position_embeddings
        self.stop_ids = frozenset({self._chat.stop_id, tokenizer.eos_token_id} - {None})

    def load(self, dtype: torch.dtype, device: torch.device) -> None:
        attention = {"text_config": "ptok", "vision_config": self.vision_attention}
        try:
            model = transformers.AutoModelForImageTextToText.from_pretrained(
                self._name, dtype=dtype, attn_implementation=attention, trust_remote_code=False
            )
        except OSError as error:
            raise ptok.InputError(f"The model '{self._name}' cannot be loaded: {error}") from None
        self.module = self.model = model.to(device).requires_grad_(False)
        self.language_model = model.get_decoder()
        self.embedding, self.head = model.get_input_embeddings(), model.get_output_embeddings()
        stops = model.generation_config.eos_token_id
        self.stop_ids |= {stops} if isinstance(stops, int) else set(stops or ())

    def encode_text(self, text: str) -> tuple[int, ...]:
        return self._chat.encode(text)

    def decode_text(self, ids: Sequence[int]) -> str:
        return self.processor.tokenizer.decode(list(ids), skip_special_tokens=True)

    def layout(
        self, prompt: Sequence[str | ptok.Picture], response: Sequence[str | ptok.Block] | None
    ) -> list[ptok.Block]:
        return self._chat.layout(prompt, response)

    def forward(
        self,
        embeds: Tensor,
        positions: Tensor,
        attend: ptok.Attend,
        pictures: Sequence[tuple[Tensor, ptok.Block, ptok.Features]],
    ) -> Tensor:
        output = self.language_model(
            inputs_embeds=embeds[None], position_ids=positions, use_cache=False, ptok_attend=attend
        )
        return output.last_hidden_state[0]
