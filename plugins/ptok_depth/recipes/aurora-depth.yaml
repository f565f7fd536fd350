# AURORA's relative-depth recipe, as the paper and its released code have it.
# Set `images` to ADE20K's training photos. Paths are relative to this file.
model: llava-hf/llava-1.5-13b-hf
precision: bf16

tokens:
  depth:
    type: depth-vqvae
    network: paper                       # no weights were released; `saved:` loads your own
    fit_steps: 50000                     # the paper does not say how long it fitted
    fit_batch: 8
    features: false
    soft_targets: false
    greedy: likeliest

data:
  photos:
    type: images
    images: ADEChallengeData2016/images/training
    limit: 20000
    holdout: 0
    specialists: [{type: depth-model, model: LiheYoung/depth-anything-large-hf}]

tasks:
  - type: relative-depth
    marked_images: 500
    markers: [2, 5]
    steps: [coordinates, depth]
    point: "Point {letter} is at (x = {x}, y = {y})."
    conclusion: " Point {answer} is brightest on that map. Answer: {answer}"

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
