#!/bin/bash
# jobsize: practice (an invented script; never submit it)
#SBATCH --job-name=assemble
#SBATCH --partition=practice-only
#SBATCH --cpus-per-task=4
#SBATCH --mem=24G
#SBATCH --time=04:30:00
#SBATCH --output=assemble-%j.log

echo "A practice script does nothing." >&2; exit 1

module load assemble
assemble --threads "$SLURM_CPUS_PER_TASK" reads.fq
