#!/bin/bash
#SBATCH --job-name=kmers
#SBATCH --cpus-per-task=16
#SBATCH --mem=64G
#SBATCH --time=12:00:00

python3 count_kmers.py 30000000 8
