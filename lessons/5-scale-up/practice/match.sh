#!/bin/bash
# jobsize: practice (an invented script; never submit it)
#SBATCH --job-name=match
#SBATCH --partition=practice-only
#SBATCH --cpus-per-task=1
#SBATCH --mem=8G
#SBATCH --time=4:00

echo "A practice script does nothing." >&2; exit 1

match --records 400000 customers.csv
