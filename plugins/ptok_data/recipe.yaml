# Depth and box tokens in one model, on COCO. Paths are relative to this file.
model: HuggingFaceTB/SmolVLM-256M-Instruct

tokens:
  depth: {type: depth-vqvae}             # comes fitted; `fit_steps: 2000` fits one on your maps
  boxes: {type: box-pixels, bins: 336}

data:
  photos:
    type: coco
    annotations: instances_train2017.json
    images: train2017
    holdout: 0.1                         # split by image, never by question
    # limit: 200                         # a trial on fewer images
    specialists: [{type: depth-model, model: Intel/dpt-large}]

tasks:
  - {type: relative-depth, data: photos, token: depth}
  - {type: counting, data: photos, token: boxes}

curriculum: {type: linear}               # from writing spans to answering from them
train: {epochs: 10}
