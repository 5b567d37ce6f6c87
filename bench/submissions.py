"""Benchmarks a loop of `jobsize sbatch --apply` against the same loop of sbatch, on a private test cluster."""

import os
import shlex
import shutil
import subprocess

from board import check_max, compute_median
from harness import Harness
from live import can_start_cluster, start_cluster

SUBMISSION_COUNT = 50
PAIR_COUNT = 7
SCRIPT = "#!/bin/bash\n#SBATCH --cpus-per-task=2 --mem=2G --time=2:00:00\nsleep 20\nwc -c input.txt\n"


def install_counting_wrappers(harness: Harness) -> str:
    """Returns a PATH on which each Slurm command appends its name to the file `calls`."""
    log_path = shlex.quote(str(harness.work_directory / "calls"))
    for name in ["sbatch", "sacct", "sacctmgr", "scontrol", "sinfo", "squeue"]:
        text = f'#!/bin/sh\necho {name} >> {log_path}\nexec {shutil.which(name)} "$@"\n'
        os.chmod(harness.work_directory / harness.write_file(f"counting/{name}", text), 0o755)
    return f"{harness.work_directory}/counting:{harness.env['PATH']}"


def benchmark_loop(harness: Harness) -> None:
    if not can_start_cluster():
        return
    harness.write_file("loop.sh", SCRIPT)
    harness.write_file("input.txt", "text\n")
    with start_cluster() as cluster_env:
        env = cluster_env | {"USER": "root", "JOBSIZE_HOME": str(harness.work_directory / "loop")}
        stand_in = f"{harness.binary} sbatch --apply"

        def run_shell(line: str) -> str:
            return subprocess.check_output(
                line, shell=True, cwd=harness.work_directory, env=harness.env | env, stderr=subprocess.STDOUT, text=True
            )

        def build_loop(command: str) -> list[str]:
            return ["sh", "-ec", f"for i in $(seq {SUBMISSION_COUNT}); do {command} --hold loop.sh; done"]

        def reset_queue() -> None:
            run_shell(f"scancel --user=root; sleep 1; {stand_in} --hold loop.sh")

        run_shell(f"{stand_in} --wait loop.sh; sleep 3")
        if "--mem=2G" in (record := run_shell(f"{stand_in} --hold loop.sh; squeue -ho --mem=%m")):
            raise SystemExit(f"no advice was applied:\n{record}")
        pairs = [
            [
                harness.measure_command(build_loop(command), env=env, setup=reset_queue, repeat_count=1)
                for command in ["sbatch", stand_in]
            ]
            for _ in range(PAIR_COUNT)
        ]
        baseline, measurement = map(compute_median, zip(*pairs, strict=True))
        counting_env = env | {"PATH": install_counting_wrappers(harness)}
        harness.measure_command(build_loop(stand_in), env=counting_env, setup=reset_queue, repeat_count=1)
    call_count = len((harness.work_directory / "calls").read_text().split())
    harness.reporter.report_measurement(f"sbatch, {SUBMISSION_COUNT} times", baseline)
    harness.reporter.report_measurement(
        f"jobsize sbatch --apply, {SUBMISSION_COUNT} times",
        measurement,
        check_max(measurement.wall_seconds / baseline.wall_seconds, 3, "x wall"),
        check_max(call_count / SUBMISSION_COUNT, 1, " calls each"),
    )
