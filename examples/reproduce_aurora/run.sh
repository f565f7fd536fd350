#!/usr/bin/env bash
# The LLaVA rows of AURORA's Tables 1 to 7. These commands have not been run at full size.
# Arguments are overrides for every training run, such as train.parallel=fsdp.
set -euo pipefail

BASE=${BASE:-llava-hf/llava-1.5-13b-hf}
TEACHER=${TEACHER:-'{type: depth-model, model: LiheYoung/depth-anything-large-hf}'}
HARDBLINK=${HARDBLINK:-hardblink}
GENOME=${GENOME:-visual_genome}
BLINK=${BLINK:-blink} CVBENCH=${CVBENCH:-cv-bench} SEED=${SEED:-seed-bench}
extra=("$@")

[ -f depth.yaml ] || ptok init aurora-depth > depth.yaml
[ -f counting.yaml ] || ptok init aurora-counting > counting.yaml

train() { ptok train "$2.yaml" "model=$BASE" "${@:3}" "${extra[@]}" --out "runs/$1"; }
score() { [ -f "scores/$1/results.json" ] || ptok eval "${@:2}" --out "scores/$1"; }
# The fine-tuning baseline has no new tokens, and sees only the direct questions.
direct=('tokens={}' 'tasks.0.modes=[direct]')

train depth depth
train depth-direct depth "${direct[@]}"
train depth-no-coordinates depth 'tasks.0.steps=[depth]'
train maps depth 'tasks.0.modes=[atomic]'
train maps-reconstruction depth 'tasks.0.modes=[atomic]' tokens.depth.reconstruction=1
train counting counting
train counting-direct counting "${direct[@]}"
train counting-digits counting tokens.boxes.type=box-digits

# Tables 1, 3, 4 and 7. The untrained arm is the base model's row; span_accuracy is Table 3's.
for run in depth depth-direct depth-no-coordinates; do
  score "$run-hardblink" "runs/$run" "$HARDBLINK"
  score "$run-blink" "runs/$run" "$BLINK" --subset depth
  score "$run-cvbench" "runs/$run" "$CVBENCH" --subset depth
done

# Tables 2 and 5.
for run in counting counting-direct counting-digits; do
  score "$run-blink" "runs/$run" "$BLINK" --subset counting
  score "$run-cvbench" "runs/$run" "$CVBENCH" --subset counting
  score "$run-seed" "runs/$run" "$SEED"
done

# Table 6: the mse of the atomic mode.
[ -d genome-set ] || ptok markers "$GENOME" --limit 1000 --points 2 --specialist "$TEACHER" --out genome-set
for run in maps maps-reconstruction; do
  score "$run-blink" "runs/$run" "$BLINK" --subset depth --specialist "$TEACHER"
  score "$run-genome" "runs/$run" genome-set
done

ptok compare scores/depth-hardblink scores/depth-direct-hardblink scores/depth-no-coordinates-hardblink
ptok compare scores/counting-cvbench scores/counting-direct-cvbench scores/counting-digits-cvbench
