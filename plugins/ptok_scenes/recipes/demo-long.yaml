model: HuggingFaceTB/SmolVLM-256M-Instruct
tokens:
  depth: {type: depth-vqvae, fit_steps: 600}
  boxes: {type: box-pixels}
data:
  rooms: {type: rooms, limit: 1500, seed: 1, holdout: 120}
tasks:
  - {type: relative-depth, modes: [atomic]}
  - {type: counting, max_count: 5, questions_per_image: 3}
train: {max_steps: 20}
eval: {limit: 120}
