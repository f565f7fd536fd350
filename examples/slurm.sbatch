#!/usr/bin/env bash
# sbatch examples/slurm.sbatch CONFIG RUN_FOLDER. Submit it again to resume.
# The run folder must be on a file system that all nodes share; sharing $PTOK_CACHE saves work.
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=32
#SBATCH --time=12:00:00
#SBATCH --signal=TERM@300
set -euo pipefail

head=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
# After SIGTERM, torchrun waits this long for the checkpoint before it kills the ranks.
export TORCH_ELASTIC_SHUTDOWN_TIMEOUT=280
launch=(srun torchrun --nnodes "$SLURM_NNODES" --nproc-per-node gpu
  --rdzv-backend c10d --rdzv-endpoint "$head:29500" --rdzv-id "$SLURM_JOB_ID" -m ptok)

"${launch[@]}" selftest
"${launch[@]}" train "$1" --out "$2"
