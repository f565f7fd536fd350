"""transformers' `generate` on the merged export, with a logits processor. It does not import ptok.

Usage: generate_peer.py JOB ARM BATCH CACHE
"""

import json
import sys
from pathlib import Path

import torch
import transformers
from harness import CUDA, card_memory, now
from PIL import Image


class DepthSpans(transformers.LogitsProcessor):
    """After the start marker come 100 codes, and then the end marker."""

    def __init__(self, tokenizer, size, device):
        names = ["<DEPTH_0>", "<DEPTH_START>", "<DEPTH_END>"]
        self.first, self.start, end = tokenizer.convert_tokens_to_ids(names)
        ids = torch.arange(size, device=device)
        code = (self.first <= ids) & (ids < self.first + 128)
        self.allowed = torch.stack([~code & (ids != end), code, ids == end])

    def __call__(self, input_ids, scores):
        latest = input_ids[:, -101:].flip(1) == self.start
        state = latest.any(1) * (1 + (latest.int().argmax(1) == 100))
        return scores.masked_fill(~self.allowed[state], -torch.inf)


def main(job, arm, batch, cache):
    device = "cuda" if CUDA else "cpu"
    processor = transformers.AutoProcessor.from_pretrained(job["export"], padding_side="left")
    model = transformers.AutoModelForImageTextToText.from_pretrained(
        job["export"], device_map=device, use_kernels=False
    )
    spans = DepthSpans(processor.tokenizer, len(model.lm_head.weight), device)

    def generate(images, question, most, opening=""):
        content = [{"type": "image"}, {"type": "text", "text": question}]
        turns = [{"role": "user", "content": content}]
        text = processor.apply_chat_template(turns, add_generation_prompt=True) + opening
        pictures = [[Image.open(path).convert("RGB")] for path in images]
        inputs = processor(text=[text] * len(images), images=pictures, return_tensors="pt")
        options = {"max_new_tokens": most, "cache_implementation": cache, "do_sample": False}
        ids = model.generate(**inputs.to(device, model.dtype), logits_processor=[spans], **options)
        return sum("<DEPTH_END>" in each for each in processor.batch_decode(ids))

    images, times, written = job["images"], [], 0
    if arm == "codes":
        for number in range(job["rounds"] + 1):
            generate(images[number * batch :][:batch], job["question"], 100, "<DEPTH_START>")
            times.append(now())
        return {"rate": batch * job["rounds"] / (times[-1] - times[0])}
    images, seconds = images[: job["alone"] if batch == 1 else None], {}
    for mode, question in job["questions"].items():  # apart, so that short replies never wait
        started = now()
        for start in range(0, len(images), batch):
            written += generate(images[start : start + batch], question, job["limit"])
        seconds[mode] = now() - started
    rates = {"rate": len(images) / sum(seconds.values()), "cot_rate": len(images) / seconds["cot"]}
    return rates | {"with_a_span": written / len(images)}


if __name__ == "__main__":
    file, arm, batch, cache = sys.argv[1:]
    print(
        json.dumps(main(json.loads(Path(file).read_text()), arm, int(batch), cache) | card_memory())
    )
