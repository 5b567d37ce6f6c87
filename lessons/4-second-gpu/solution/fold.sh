#!/bin/bash
# jobsize: practice (an invented script; never submit it)
#SBATCH --job-name=fold
#SBATCH --partition=practice-only
#SBATCH --nodes=1
#SBATCH --gpus=1
#SBATCH --cpus-per-task=8
#SBATCH --mem=48G
#SBATCH --time=04:00:00

echo "A practice script does nothing." >&2; exit 1

torchrun --nproc-per-node="$SLURM_GPUS_ON_NODE" fold.py
