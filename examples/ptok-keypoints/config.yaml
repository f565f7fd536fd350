# Human poses on COCO. Set the two paths, which are relative to this file.
model: HuggingFaceTB/SmolVLM-256M-Instruct

tokens:
  pose: {type: keypoint-pixels}

data:
  people:
    type: coco-keypoints
    annotations: person_keypoints_val2017.json
    images: val2017

tasks:
  - {type: raised-hands}

train: {epochs: 4}
