# BAGEL with LoRA on both experts, for one 80 GB card. `ptok init ipt-bagel` lists the other tasks
# and modes. The sampler's defaults are the paper's.
model: ByteDance-Seed/BAGEL-7B-MoT

tokens:
  view: {type: vae-latents, image_size: 512}

data:
  rooms: {type: rooms, limit: 2000, size: 32, holdout: 100}   # the task renders its own views

tasks:
  - {type: perspective-taking, training: mixed, size: 512}

train: {epochs: 2, batch_size: 8, lr: 2.0e-4, row_tokens: 16384, gradient_checkpointing: true}
eval: {temperature: 0.3, batch_size: 8}
