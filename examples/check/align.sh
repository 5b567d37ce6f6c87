#!/bin/bash
#SBATCH --job-name=align
#SBATCH --cpus-per-task=4
#SBATCH --mem=2.5G
#SBATCH --time=12:00

set -eo pipefail
bwa mem -t 16 genome.fa reads.fq > reads.sam
