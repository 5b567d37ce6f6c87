#!/bin/bash
# jobsize: practice (an invented script; never submit it)
#SBATCH --job-name=assemble
#SBATCH --partition=practice-only
#SBATCH --cpus-per-task=32
#SBATCH --mem=120G
#SBATCH --time=2-00:00:00

echo "A practice script does nothing." >&2; exit 1

module load assemble
#SBATCH --output=assemble-%j.log
assemble --threads "$SLURM_CPUS_PER_TASK" reads.fq
