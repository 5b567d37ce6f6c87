# Needs jobsize on the PATH. docs/admin.md shows how to use it.
- id: jobsize-check
  name: jobsize check
  description: Check Slurm, PBS and Torque job scripts
  entry: jobsize check
  language: system
  types: [text]
  files: \.(sbatch|slurm|sl|pbs|qsub|job)$
