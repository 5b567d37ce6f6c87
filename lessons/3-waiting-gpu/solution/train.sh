#!/bin/bash
# jobsize: practice (an invented script; never submit it)
#SBATCH --job-name=birdsong
#SBATCH --partition=practice-only
#SBATCH --gpus=1
#SBATCH --cpus-per-task=8
#SBATCH --mem=32G
#SBATCH --time=05:30:00

echo "A practice script does nothing." >&2; exit 1

python train.py --data /project/birdsong --loaders "$SLURM_CPUS_PER_TASK"
