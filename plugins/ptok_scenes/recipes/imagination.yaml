# Imagine the view after a walk and a turn, then answer from it, on rendered rooms.
model: HuggingFaceTB/SmolVLM-256M-Instruct

tokens:
  # Or vqgan-gray, vae-latents or depth-vqvae. `inputs` shows the model its pictures as codes too.
  view: {type: vqgan-rgb, image_size: 64, inputs: true}

data:
  rooms: {type: rooms, limit: 500, size: 32}  # the task renders its own views

tasks:
  - type: perspective-taking                # or path-tracing, or multiview-counting
    training: mixed                         # or imagination; or, without `tokens`, label-only or text-cot

train: {epochs: 3}
