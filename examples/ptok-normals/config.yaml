# Surface normals of rendered rooms.
model: HuggingFaceTB/SmolVLM-256M-Instruct
backbone: {image_size: 256}

tokens:
  normals: {type: normals-vqvae, grid: 8, fit_steps: 600}

data:
  rooms: {type: rooms, limit: 200, size: 256, holdout: 20, specialists: [{type: room-normals}]}

tasks:
  - {type: facing}

train: {max_steps: 200}
eval: {limit: 40}
