#!/bin/bash
# jobsize: practice (an invented script; never submit it)
#SBATCH --job-name=flow
#SBATCH --partition=practice-only
#SBATCH --cpus-per-task=16
#SBATCH --mem=32G
#SBATCH --time=01:10:00

echo "A practice script does nothing." >&2; exit 1

export OMP_NUM_THREADS=$SLURM_CPUS_PER_TASK
flow channel.in
