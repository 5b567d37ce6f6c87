"""Generates synthetic job scripts."""

import random

HEADERS = [
    "#SBATCH -J job{n}\n#SBATCH -c {n}\n#SBATCH --mem={n}G\n#SBATCH -t {n}:00:00\n#SBATCH -o %x-%j.out",
    "#SBATCH -N {n} --ntasks-per-node=8 # ranks\n#SBATCH --gres=gpu:a100:4\n#SBATCH -A <project>",
    "#SBATCH --array=0-{n}\n#SBATCH --mem-per-cpu={n}.5G\n#SBATCH --time={n}:00",
    "#PBS -N job{n}\n#PBS -l select=2:ncpus={n}:mem={n}gb\n#PBS -l walltime={n}:00:00\n#PBS -j oe",
    "#PBS -l nodes={n}:ppn=8,mem=10gb\n#PBS -l walltime={n}:00:00\n#PBS -q batch",
]
STAGES = [
    "module purge\nmodule load gcc/{n} openmpi\nexport OMP_NUM_THREADS=${{SLURM_CPUS_PER_TASK:-1}}",
    'sample=$(sed -n "{n}p" samples.txt)\nbwa mem -t {n} ref.fa "$sample" | samtools sort -m 2G -o "$sample.bam"',
    'for step in $(seq {n}); do\n    srun -n {n} ./solve --step "$step" >"out/$step.log" 2>&1\ndone',
    'if [ ! -f model.pt ]; then\n    python train.py --workers {n} --out "$TMPDIR/model.pt"\nfi',
    "cat >input.cfg <<END\nsteps = {n}\nEND\njava -Xmx{n}g -jar tool.jar input.cfg || exit 1",
]
# The job name and request match a workload of TOP_USER in the output of tools/make-records.
SIZING_SCRIPT = """#!/bin/bash
#SBATCH --job-name=toolb_7
#SBATCH --cpus-per-task=4
#SBATCH --mem=8G
#SBATCH --time=05:00:00
./solve --threads "$SLURM_CPUS_PER_TASK" --out "${JOBSIZE_TRIAL_DIR:-results}"
"""


def generate_script(rng: random.Random, stage_count: int) -> str:
    parts = [rng.choice(HEADERS), *rng.choices(STAGES, k=stage_count)]
    text = "\n\n# the next part\n".join(part.format(n=rng.randint(1, 48)) for part in parts)
    return f"#!/bin/bash\n{text}\n\n./run\n"
