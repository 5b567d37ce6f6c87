#!/bin/bash
#SBATCH --job-name=tight
#SBATCH --cpus-per-task=1
#SBATCH --mem=200M
#SBATCH --time=00:10:00

python3 count_kmers.py 2000000 8
