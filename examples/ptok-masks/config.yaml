# Masks of the objects in rendered rooms.
model: HuggingFaceTB/SmolVLM-256M-Instruct
backbone: {image_size: 256}

tokens:
  mask: {type: mask-vqvae, grid: 8, codes: 64, fit_steps: 600}

data:
  rooms: {type: rooms, limit: 200, size: 256, holdout: 20}

tasks:
  - {type: object-shape}

train: {max_steps: 200}
eval: {limit: 40}
