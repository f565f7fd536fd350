"""Tiny models with random weights, built through each family's real classes, for tests."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import tokenizers
import torch
import transformers

FAMILY_OF = {
    "idefics3": "smolvlm",
    "llava": "llava",
    "qwen2_5_vl": "qwen2.5-vl",
    "qwen3_vl": "qwen3-vl",
}  # by transformers' model type
FAMILIES = tuple(FAMILY_OF.values())

_CORPUS = (
    "User: Assistant: How many chairs tables lamps are there? Locate the boxes. Estimate the depth "
    "map. Several points are circled and lettered. Which one is closest to the camera? Answer: "
    "Give only the answer."
)
_SIZES = {"hidden_size": 48, "intermediate_size": 64, "num_attention_heads": 4}
_TOWER = _SIZES | {"num_hidden_layers": 2, "image_size": 32, "patch_size": 8}

# Each gives the strings that its family's template does.
_SMOLVLM = (
    "<|im_start|>{% for turn in messages %}{{ turn.role | capitalize }}:"
    "{{ ' ' if turn.content[0].type == 'text' }}"
    "{% for part in turn.content %}{{ part.text or '<image>' }}{% endfor %}"
    "<end_of_utterance>{{ '\\n' }}{% endfor %}{{ 'Assistant:' if add_generation_prompt }}"
)
_LLAVA = (
    "{% for turn in messages %}{{ turn.role | upper ~ ': ' if turn.role != 'system' }}"
    "{% for part in turn.content if part.type == 'image' %}{{ '<image>\\n' }}{% endfor %}"
    "{% for part in turn.content if part.type == 'text' %}{{ part.text ~ ' ' }}{% endfor %}"
    "{% endfor %}{{ 'ASSISTANT:' if add_generation_prompt }}"
)
_QWEN = (
    "{% for turn in messages %}<|im_start|>{{ turn.role ~ '\\n' }}{% for part in turn.content %}"
    "{{ part.text or '<|vision_start|><|image_pad|><|vision_end|>' }}{% endfor %}"
    "<|im_end|>{{ '\\n' }}{% endfor %}{{ '<|im_start|>assistant\\n' if add_generation_prompt }}"
)


def _byte_level(special: list[str], **names: str) -> Any:
    bpe = tokenizers.ByteLevelBPETokenizer()
    bpe.train_from_iterator([_CORPUS], 380, 1, show_progress=False, special_tokens=special)
    core = tokenizers.Tokenizer.from_str(bpe.to_str())
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core, **names)


def _smolvlm(text: dict[str, Any]) -> tuple[Any, Any]:
    special = ["<|im_start|>", "<|im_end|>", "<end_of_utterance>", "<pad>", "<global-img>"]
    special += ["<fake_token_around_image>", "<image>"]
    tokenizer = _byte_level(special, eos_token="<|im_end|>", pad_token="<pad>")
    images = transformers.Idefics3ImageProcessor(max_image_size={"longest_edge": 32})
    config = transformers.Idefics3Config(
        text_config=text | {"model_type": "llama", "eos_token_id": 2},
        vision_config=_TOWER | {"num_hidden_layers": 1},
        scale_factor=2,
        initializer_range=0.2,
        image_token_id=special.index("<image>"),
        pad_token_id=tokenizer.pad_token_id,
    )
    return config, transformers.Idefics3Processor(images, tokenizer, 4, _SMOLVLM)


def _llava(text: dict[str, Any]) -> tuple[Any, Any]:
    words = sorted({f"▁{word}" for word in _CORPUS.replace(":", "").split()[:14]})
    merges = sorted({(word[:n], word[n]) for word in words for n in range(1, len(word))})
    pieces = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), "▁"]
    pieces += [*map(chr, range(33, 127)), *map("".join, merges)]
    vocabulary = {piece: i for i, piece in enumerate(pieces)}
    tokenizer = transformers.LlamaTokenizer(vocab=vocabulary, merges=merges, add_bos_token=True)
    tokenizer.add_special_tokens({"pad_token": "<pad>", "extra_special_tokens": ["<image>"]})
    images = transformers.CLIPImageProcessor(size={"shortest_edge": 32}, crop_size=32)
    config = transformers.LlavaConfig(
        text_config=text | {"model_type": "llama"},
        vision_config=_TOWER | {"model_type": "clip_vision_model"},
        image_token_index=tokenizer.convert_tokens_to_ids("<image>"),
    )
    settings = {"vision_feature_select_strategy": "default", "num_additional_image_tokens": 1}
    return config, transformers.LlavaProcessor(
        images, tokenizer, 8, chat_template=_LLAVA, **settings
    )


def _qwen(text: dict[str, Any], third: bool) -> tuple[Any, Any]:
    special = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", "<|vision_start|>", "<|vision_end|>"]
    special += ["<|image_pad|>", "<|video_pad|>"]
    tokenizer = _byte_level(special, eos_token="<|im_end|>", pad_token="<|endoftext|>")
    tokenizer.add_tokens(["<tool_call>"])  # added, but not special
    areas = {"shortest_edge": 16**2, "longest_edge": 96**2}
    images = transformers.Qwen2VLImageProcessor(patch_size=8, size=areas)
    rope = {"rope_type": "default", "rope_theta": 1000.0, "mrope_section": [2, 2, 2]}
    text = text | {"rope_parameters": rope, "head_dim": 12, "bos_token_id": 0, "eos_token_id": 2}
    tower: dict[str, Any] = {
        "depth": 2,
        "hidden_size": 32,
        "intermediate_size": 48,
        "num_heads": 2,
        "patch_size": 8,
    }
    tower |= {"out_hidden_size": _SIZES["hidden_size"], "initializer_range": 0.15}
    names = ("vision_start", "vision_end", "image", "video")
    ids = {f"{name}_token_id": number for number, name in enumerate(names, 3)}
    if third:
        tower |= {"deepstack_visual_indexes": [0], "num_position_embeddings": 16}
        kinds = ("Qwen3VLConfig", "Qwen3VLProcessor", "Qwen3VLVideoProcessor")
    else:
        tower |= {"fullatt_block_indexes": [1], "window_size": 32}
        kinds = ("Qwen2_5_VLConfig", "Qwen2_5_VLProcessor", "Qwen2VLVideoProcessor")
    config, processor, video = (getattr(transformers, kind) for kind in kinds)
    return (
        config(text_config=text, vision_config=tower, **ids),
        processor(images, tokenizer, video(), chat_template=_QWEN),
    )


def save_tiny_model(
    folder: Path, family: str = "smolvlm", tied: bool = False, spare_rows: int = 9, **sizes: int
) -> str:
    """`sizes` are fields of the language model's config."""
    text = _SIZES | {"num_hidden_layers": 2, "num_key_value_heads": 2, "initializer_range": 0.15}
    text |= {"max_position_embeddings": 512, **sizes}
    if family.startswith("qwen"):
        config, processor = _qwen(text, third=family == "qwen3-vl")
    else:
        config, processor = {"smolvlm": _smolvlm, "llava": _llava}[family](text)
    config.text_config.vocab_size = len(processor.tokenizer) + spare_rows
    config.tie_word_embeddings = config.text_config.tie_word_embeddings = tied
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = transformers.AutoModelForImageTextToText.from_config(config)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return str(folder)
