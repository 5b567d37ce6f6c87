#!/bin/bash
# jobsize: practice (an invented script; never submit it)
#SBATCH --job-name=birdsong
#SBATCH --partition=practice-only
#SBATCH --gpus=2
#SBATCH --cpus-per-task=8
#SBATCH --mem=32G
#SBATCH --time=1-00:00:00

echo "A practice script does nothing." >&2; exit 1

python train.py --data /project/birdsong --loaders 1
