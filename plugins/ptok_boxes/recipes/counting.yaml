# Counting through box tokens, from boxes in COCO's format. Paths are relative to this file.
model: HuggingFaceTB/SmolVLM-256M-Instruct

tokens:
  boxes: {type: box-pixels}

data:
  photos: {type: coco, annotations: instances.json, images: photos}

tasks:
  - type: counting
    max_count: 15                        # questions are spread evenly over the counts from 0
    questions_per_image: 2

train: {epochs: 10}
