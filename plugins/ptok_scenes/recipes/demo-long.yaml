# Depth and box tokens on rendered rooms, for long enough to learn: under an hour on two cores.
model: HuggingFaceTB/SmolVLM-256M-Instruct

tokens:
  # A map has 100 codes, so a lower weight keeps it from drowning out the boxes.
  depth: {type: depth-vqvae, weight: 0.3, decoys: 0.6}
  boxes: {type: box-pixels}

data:
  rooms: {type: rooms, limit: 1500, holdout: 120}

tasks:
  - {type: relative-depth, marked_images: 180}
  - {type: counting, max_count: 5, questions_per_image: 4}

# Few images have markers, so most of the run stays on writing spans.
curriculum: {type: linear, start: 0.9, end: 0.35}
train: {max_steps: 1650, batch_size: 16, lr: 1.0e-3, validate_every: 0}
eval: {limit: 210}
