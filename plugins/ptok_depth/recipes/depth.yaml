# Depth tokens from a folder of unlabelled photos. Paths are relative to this file.
model: HuggingFaceTB/SmolVLM-256M-Instruct

tokens:
  depth: {type: depth-vqvae}

data:
  photos:
    type: images
    images: photos
    specialists:
      - {type: depth-model, model: depth-anything/Depth-Anything-V2-Small-hf}
      # Or maps of your own, named as the photos are:
      # - {type: depth-files, folder: depth, larger: farther}

tasks:
  - type: relative-depth
    markers: [2, 5]                      # the fewest and the most points in a question

train: {epochs: 10}
