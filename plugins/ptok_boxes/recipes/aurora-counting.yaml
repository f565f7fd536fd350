# AURORA's counting recipe, as the paper and its released code have it.
# Set the paths to LVIS's annotations and COCO's photos. Paths are relative to this file.
model: llava-hf/llava-1.5-13b-hf
precision: bf16

tokens:
  boxes:
    type: box-pixels
    bins: 336
    format: "({x1},{y1},{x2},{y2})"
    features: false
    soft_targets: false
    greedy: likeliest

data:
  photos:
    type: lvis
    annotations: lvis_v1_train.json
    images: coco                         # holds train2017 and val2017
    holdout: 0

tasks:
  - type: counting
    max_count: 15
    images: 5000                         # with one kind of object each, spread over the counts
    reasoning_images: 250

curriculum: {type: linear, start: 1.0, end: 0.1}

train:
  epochs: 10
  batch_size: 128                        # over all devices
  lora: {rank: 128, alpha: 256}
  rows: all                              # the whole embedding and head
  projector: true
  optimizer: adamw
  betas: [0.9, 0.999]
  lr: 2.0e-4
  rows_lr: 1.0e-2                        # about 2e-4, as the rows' spread is about 0.02
  projector_lr: 2.0e-5
  schedule: cosine
  warmup: 0.03
  gradient_checkpointing: true

cache: {budget_gb: 60}
