# AURORA's model and data with ptok's defaults, and both token types in one run: the shipped depth
# tokenizer, code features, soft targets, Muon, and only the new rows trained.
model: llava-hf/llava-1.5-13b-hf

tokens:
  depth: {type: depth-vqvae}
  boxes: {type: box-pixels}

data:
  ade:
    type: images
    images: ADEChallengeData2016/images/training
    holdout: 200
    specialists: [{type: depth-model, model: depth-anything/Depth-Anything-V2-Large-hf}]
  lvis: {type: lvis, annotations: lvis_v1_train.json, images: coco, holdout: 500}

tasks:
  # Questions cost nothing to make, so far more images get them than in the paper.
  - {type: relative-depth, data: ade, marked_images: 5000, band: [0.2, 0.8]}
  - {type: counting, data: lvis, images: 10000}

train: {epochs: 4, batch_size: 128, lr: 2.0e-4, lora: {rank: 64}, gradient_checkpointing: true}
cache: {budget_gb: 250}
eval:
  benchmarks: [blink, cv-bench]          # their images are left out of training; CV-Bench has ADE20K's
