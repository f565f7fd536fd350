# Depth and box tokens on rendered rooms: the whole job in a few minutes on two cores.
# That is enough to see it work; `demo-long` trains for long enough to learn.
model: HuggingFaceTB/SmolVLM-256M-Instruct

tokens:
  # A map has 100 codes, so a lower weight keeps it from drowning out the boxes.
  depth: {type: depth-vqvae, weight: 0.3, decoys: 0.6}
  boxes: {type: box-pixels}

data:
  rooms: {type: rooms, limit: 180, seed: 2, holdout: 20}

tasks:
  - {type: relative-depth, marked_images: 24}
  - {type: counting, max_count: 5, questions_per_image: 4}

curriculum: {type: linear, start: 0.8, end: 0.2}
train: {max_steps: 130, batch_size: 16, lr: 1.5e-3, rows_lr: 4.0e-2}
eval: {limit: 36}
