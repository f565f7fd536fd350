# IPT's discrete experiments (Tables 11 and 12), on rendered rooms in place of AI2-THOR.
# The paper gives no hyperparameters for them, so these are ptok's. Each other row is an override:
#   7B           model=Qwen/Qwen2.5-VL-7B-Instruct
#   PET          tasks.0.type=perspective-taking
#   answer-only  tasks.0.training=label-only 'tokens={}'
#   text CoT     tasks.0.training=text-cot 'tokens={}'
#   CB 16K       tokens.view.saved=vqgan_imagenet_f16_16384
#   grayscale    tokens.view.type=vqgan-gray
#   depth        'tokens.view={type: depth-vqvae}'
# The zero-shot row is every run's untrained arm.
model: Qwen/Qwen2.5-VL-3B-Instruct

tokens:
  # A folder from taming-transformers, with its .ckpt and .yaml: 1K codes, f=16, so 256 codes a view.
  view: {type: vqgan-rgb, saved: vqgan_imagenet_f16_1024, image_size: 256}

data:
  rooms: {type: rooms, limit: 3500, size: 32, holdout: 200}

tasks:
  - {type: path-tracing, training: imagination, size: 512}

train: {epochs: 5, batch_size: 64, lr: 2.0e-4, lora: {rank: 64}}
eval: {limit: 600}
