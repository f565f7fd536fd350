# Your own questions. Paths are relative to this file.
#
# questions.csv (or .tsv, .jsonl, .parquet) has a row for each question:
#
#   image,question,answer,reasoning
#   hall.jpg,Is the door farther than the chair?,yes,Compare them: {depth} The chair is brighter.
#   desk.jpg,What is nearest?,the lamp,
#
# In the reasoning, a name from `tokens` in braces becomes a span. Its value is the file, or the
# list, in the row's column of that name, or else comes from a specialist.
model: HuggingFaceTB/SmolVLM-256M-Instruct

tokens:
  depth: {type: depth-vqvae}
  # normals: {type: vqgan-rgb}           # a column `normals` of pictures; fitted on your files
  # boxes: {type: box-pixels}            # a column `boxes` such as "[[10, 20, 110, 90]]"

data:
  mine:
    type: questions
    file: questions.csv
    images: photos
    holdout: 0.1                         # split by image, never by question
    specialists: [{type: depth-model}]   # leave out if a column `depth` names your own maps
    # values:                            # what files and numbers do not say by themselves
    #   depth: {larger: farther}
    #   boxes: {unit: pixels, order: xyxy}

tasks:
  - type: custom
    reasoning: "{depth}"                 # for rows that have none
    atomic_prompts: {depth: Estimate the depth map.}

train: {epochs: 10}
