"""The peers of training.py. They do not import ptok. Usage: training_peer.py JOB ARM

tuned   TRL, with Liger on a GPU, no checkpointing or dropout, and batches of like length
paper   AURORA's settings: checkpointing, LoRA dropout, and all of the embedding and the head
"""

import json
import os
import sys
from itertools import pairwise
from pathlib import Path

import datasets
import peft
import transformers
import trl
from harness import CUDA, card_memory, now


class Clock(transformers.TrainerCallback):
    def on_train_begin(self, *args, **kwargs):
        self.times = [now()]

    def on_step_end(self, *args, **kwargs):
        self.times.append(now())


def use_liger(model):
    import liger_kernel.transformers as liger

    options = {"fused_linear_cross_entropy": False}  # TRL's own loss is fused
    if model.config.model_type == "qwen2_5_vl":
        liger.apply_liger_kernel_to_qwen2_5_vl(model=model, **options)
    else:
        liger.apply_liger_kernel_to_llama(model=model.get_decoder(), **options)


def main(job_file, arm):
    job, tuned = json.loads(Path(job_file).read_text()), arm == "tuned"
    processor = transformers.AutoProcessor.from_pretrained(job["processor"])
    model = transformers.AutoModelForImageTextToText.from_pretrained(
        job["model"], dtype=job["dtype"], use_kernels=False
    )
    processor.tokenizer.add_tokens(job["new_tokens"])
    rows = len(model.lm_head.weight) + len(job["new_tokens"])
    model.resize_token_embeddings(rows, pad_to_multiple_of=64, mean_resizing=False)
    if tuned and CUDA:
        use_liger(model)
    # TRL's fused loss cannot read a head with trainable rows, so the tuned peer is spared those.
    new = {"embed_tokens": processor.tokenizer.convert_tokens_to_ids(job["new_tokens"])}
    paper = {"modules_to_save": ["embed_tokens", "lm_head"], "lora_dropout": 0.05}
    lora = peft.LoraConfig(
        r=job["rank"],
        lora_alpha=2 * job["rank"],
        target_modules=r".*(text|language)_model.*_proj",
        **({"trainable_token_indices": new} if tuned else paper),
    )

    rows, batch = [], job["batch"]
    for start in range(0, len(job["rows"]), batch):
        rows += sorted(job["rows"][start : start + batch], key=lambda row: tuned * row["labels"])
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
        str(Path(job_file).with_name(arm)),
        per_device_train_batch_size=job["micro"],
        gradient_accumulation_steps=batch // job["micro"],
        num_train_epochs=1,  # the rows are already all the epochs, in order
        train_sampling_strategy="sequential",
        gradient_checkpointing=not tuned,
        dataloader_num_workers=min(12, os.cpu_count() - 1) * CUDA,
        **({} if tuned else {"loss_type": "nll"}),
        bf16=job["dtype"] == "bfloat16",
        use_cpu=not CUDA,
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
    seconds = [end - start for start, end in pairwise(clock.times)]
    print("\n" + json.dumps({"seconds": seconds} | card_memory()))


if __name__ == "__main__":
    main(*sys.argv[1:])
