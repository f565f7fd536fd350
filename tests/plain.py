"""The reference: the same weights in unmodified transformers and peft, with resized matrices."""

from itertools import groupby

import peft
import torch
import transformers

import ptok

# The processor's options, what stands before an answer, and what ends it.
_QWEN = {}, "", "<|im_end|>"
FAMILIES = {
    "smolvlm": ({"do_image_splitting": False, "do_resize": False}, " ", "<end_of_utterance>"),
    "llava": ({"size": {"height": 32, "width": 32}, "do_center_crop": False}, " ", "</s>"),
    "qwen2.5-vl": _QWEN,
    "qwen3-vl": _QWEN,
}


class Plain:
    def __init__(self, job, model, encoder=None):
        name, vocabulary = job.config.model, model.vocabulary
        self.job, self.base = job, vocabulary.base
        self.processor = transformers.AutoProcessor.from_pretrained(name)
        self.family = job.backbone.entry.name
        tokenizer = self.processor.tokenizer
        tokenizer.add_tokens([f"<spare_{i}>" for i in range(self.base - len(tokenizer))])
        tokenizer.add_tokens([transformers.AddedToken(t, normalized=False) for t in vocabulary.ids])
        self.model = transformers.AutoModelForImageTextToText.from_pretrained(
            name, dtype=torch.float32, device_map=model.device
        )
        self.model.requires_grad_(False)
        self.matrices = {}
        for side, layer in (
            ("inputs", self.model.get_input_embeddings()),
            ("outputs", self.model.lm_head),
        ):
            rows = model.new_rows(getattr(model, side)).detach()
            self.matrices[side] = layer.weight = torch.nn.Parameter(torch.cat([layer.weight, rows]))
        self.model.config.text_config.vocab_size = self.model.config.vocab_size = vocabulary.size
        rank = job.config.train.lora.rank
        lora = peft.LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear")
        if job.config.train.method != "full":
            peft.inject_adapter_in_model(lora, self.model.get_decoder())
        self.adapter = {
            n: p for n, p in self.model.get_decoder().named_parameters() if "lora_" in n
        }
        for matrix in self.matrices.values():
            matrix.requires_grad_()
        with torch.no_grad():
            for key, parameter in self.adapter.items():
                parameter.copy_(model.weights()[f"adapter.{key}"])

    def _spelled(self, span):
        token = self.job.tokens[span.token]
        codes = token.tokenizer.encode([span.value.load()])[0]
        if token.representation == "depth":
            return "<DEPTH_START>" + "".join(f"<DEPTH_{code}>" for code in codes) + "<DEPTH_END>"
        return "".join(f"<PIXEL_{c}>" + str(i // 4 + 1) * (i % 4 == 3) for i, c in enumerate(codes))

    def inputs(self, example, answered=True):
        content = [
            {"type": "text", "text": "".join(run)} if is_text else {"type": "image"}
            for is_text, group in groupby(example.prompt, lambda p: isinstance(p, str))
            for run in ([group] if is_text else group)
        ]
        prompt = self.processor.apply_chat_template(
            [{"role": "user", "content": content}], add_generation_prompt=True
        )
        images = {"images": [[p.load() for p in example.pictures]]} if example.pictures else {}
        options, space, stop = FAMILIES[self.family]

        def encode(text):
            found = self.processor(text=[text], **images, **options, return_tensors="pt")
            return dict(found.to(self.model.device))

        if not answered:
            return encode(prompt)
        lead = space * isinstance(example.response[0], str)
        response = "".join(
            self._spelled(p) if isinstance(p, ptok.Span) else p for p in example.response
        )
        inputs = encode(prompt + lead + response + stop)
        inputs["labels"] = inputs["input_ids"].clone()
        inputs["labels"][:, : encode(prompt)["input_ids"].shape[1]] = -100
        return inputs
