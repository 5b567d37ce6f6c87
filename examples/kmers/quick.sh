#!/bin/bash
#SBATCH --job-name=quick
#SBATCH --cpus-per-task=8
#SBATCH --mem=16G
#SBATCH --time=00:30:00

python3 count_kmers.py 2000000 12
