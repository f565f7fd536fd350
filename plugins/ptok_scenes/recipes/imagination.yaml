# Imagine the view after a walk and a turn, then answer from it, on rendered rooms.
model: HuggingFaceTB/SmolVLM-256M-Instruct

tokens:
  view: {type: vqgan-rgb, image_size: 64}   # or vqgan-gray; or {type: depth-vqvae}

data:
  rooms: {type: rooms, limit: 500, size: 32}  # the task renders its own views

tasks:
  - type: perspective-taking                # or path-tracing, or multiview-counting
    training: mixed                         # or imagination; or, without `tokens`, label-only or text-cot

train: {epochs: 3}
