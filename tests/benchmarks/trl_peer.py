"""The peer of training_speed.py. It does not import ptok. Usage: trl_peer.py JOB ARM OUT"""

import json
import sys
import time
from itertools import pairwise
from pathlib import Path

import datasets
import peft
import torch
import transformers
import trl

SPLITS = 4  # a step's examples are sorted by length and run in this many batches, to save padding


class Clock(transformers.TrainerCallback):
    def on_train_begin(self, *args, **kwargs):
        self.times = [time.perf_counter()]

    def on_step_end(self, *args, **kwargs):
        self.times.append(time.perf_counter())


def cache_features(model):
    """Remember each image's features, and change nothing else."""
    encode, known = model.model.get_image_features, {}

    def cached(pixel_values, pixel_attention_mask=None, **options):
        keys = [
            hash(pixels[..., ::3, ::3].float().cpu().numpy().tobytes()) for pixels in pixel_values
        ]
        for key, pixels in zip(keys, pixel_values, strict=True):
            if key not in known:
                known[key] = encode(pixels[None], return_dict=True).pooler_output[0]
        return transformers.modeling_outputs.BaseModelOutputWithPooling(
            pooler_output=[known[k] for k in keys]
        )

    model.model.get_image_features = cached


def main(job_file, arm, out):
    job = json.loads(Path(job_file).read_text())
    processor = transformers.AutoProcessor.from_pretrained(job["model"])
    processor.image_processor.do_image_splitting = processor.image_processor.do_resize = False
    model = transformers.AutoModelForImageTextToText.from_pretrained(
        job["model"], dtype=job["dtype"]
    )
    processor.tokenizer.add_tokens(job["new_tokens"])
    model.resize_token_embeddings(len(processor.tokenizer), mean_resizing=False)
    if arm == "trl-cached":
        cache_features(model)
    new = processor.tokenizer.convert_tokens_to_ids(job["new_tokens"])
    lora = peft.LoraConfig(
        r=job["rank"],
        lora_alpha=2 * job["rank"],
        target_modules=r".*text_model.*_proj",
        # TRL's fused loss cannot read a head with trainable rows, so the peer is spared those.
        trainable_token_indices={"embed_tokens": new},
    )

    rows, batch = [], job["batch"]
    for start in range(0, len(job["rows"]), batch):
        rows += sorted(job["rows"][start : start + batch], key=lambda row: len(row["response"]))
    data = datasets.Dataset.from_list(
        [
            {
                "image": row["image"],
                "prompt": [{"role": "user", "content": row["question"]}],
                "completion": [{"role": "assistant", "content": row["response"]}],
            }
            for row in rows
        ]
    ).cast_column("image", datasets.Image())
    settings = trl.SFTConfig(
        str(Path(out).with_suffix("")),
        per_device_train_batch_size=batch // SPLITS,
        gradient_accumulation_steps=SPLITS,
        num_train_epochs=1,  # the rows are already all the epochs, in order
        train_sampling_strategy="sequential",
        gradient_checkpointing=False,
        bf16=job["dtype"] == "bfloat16",
        use_cpu=not torch.cuda.is_available(),
        max_length=None,
        save_strategy="no",
        report_to="none",
    )
    clock = Clock()
    trainer = trl.SFTTrainer(
        model,
        settings,
        train_dataset=data,
        processing_class=processor,
        peft_config=lora,
        callbacks=[clock],
    )
    trainer.train()
    Path(out).write_text(json.dumps([end - start for start, end in pairwise(clock.times)]))


if __name__ == "__main__":
    main(*sys.argv[1:])
