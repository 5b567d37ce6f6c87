#!/bin/bash
#SBATCH --job-name=compress
#SBATCH --cpus-per-task=4
#SBATCH --mem=1G
#SBATCH --time=00:10:00

seq 1000000 | xz --threads="$SLURM_CPUS_PER_TASK" --block-size=1MiB > numbers.xz
