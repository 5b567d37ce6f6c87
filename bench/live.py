"""Benchmarks commands that query Slurm against plain sacct, on a private test cluster with synthetic jobs."""

import os
import pwd
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import scripts
from board import check_max, compute_median
from harness import ROOT, Harness

JOB_COUNT = 20_000
PAIR_COUNT = 9
USER = "alice"
PORT = "18500"


def can_start_cluster() -> bool:
    if os.geteuid() == 0 and shutil.which("slurmdbd", path="/usr/sbin"):
        return True
    print("skipped: requires root and the packages that `tools/slurm-testbed up` installs")
    return False


@contextmanager
def start_cluster(seed: int | None = None) -> Iterator[dict[str, str]]:
    """Starts a new cluster, so no real accounting database is modified. Yields its client environment variables.

    With a `seed`, its accounting holds JOB_COUNT synthetic jobs.
    """
    with tempfile.TemporaryDirectory(prefix="jobsize-bench.") as directory:
        os.chmod(directory, 0o755)
        testbed_env = {"SLURM_TESTBED_DIR": directory, "SLURM_TESTBED_PORT": PORT, "SLURM_TESTBED_USER": USER}
        run_testbed = partial(subprocess.run, env=os.environ | testbed_env, stdout=subprocess.DEVNULL, check=True)
        try:
            run_testbed([ROOT / "tools/slurm-testbed", "up"])
            if seed is not None:
                insert_jobs(directory, seed)
            yield {"SLURM_CONF": f"{directory}/etc/slurm.conf", "JOBSIZE_SCHEDULER": "slurm"}
        finally:
            run_testbed([ROOT / "tools/slurm-testbed", "down"])


def insert_jobs(directory: str, seed: int) -> None:
    sql_variables = f"SET @jobs={JOB_COUNT}, @seed={seed}, @user='{USER}', @uid={pwd.getpwnam(USER).pw_uid};\n"
    client_command = ["mariadb", "--no-defaults", f"--socket={directory}/db/socket", "slurm_acct_db"]
    subprocess.run(client_command, input=sql_variables + (ROOT / "bench/fill.sql").read_text(), text=True, check=True)


def benchmark_queries(harness: Harness) -> None:
    if not can_start_cluster():
        return
    with (harness.work_directory / harness.generate_records("sacct", 1)).open() as sample_file:
        sacct_command = ["sacct", "-P", "--format=" + sample_file.readline().strip().replace("|", ",")]
    report_measurement = harness.reporter.report_measurement
    clear_history = partial(harness.remove_directory, "live/data")
    with start_cluster(harness.seed) as env:
        measure_jobsize = partial(harness.measure_jobsize, home="live", env=env)
        report_measurement("nodes", measure_jobsize("nodes"))
        report_measurement("site detect", measure_jobsize("site detect"))
        report_measurement("watch --once", measure_jobsize("watch --once"))
        harness.write_file("job.sh", scripts.SIZING_SCRIPT)
        report_measurement("submit job.sh --dry-run", measure_jobsize("submit job.sh --dry-run"))
        all_jobs_options = f"--user {USER} --since 30d"
        for label, sacct_options, arguments, job_count in [
            ("one job", ["--jobs=1500"], "report 1500 --csv", 1),
            (
                f"{JOB_COUNT:,} jobs",
                [f"--user={USER}", "--starttime=now-30days"],
                f"report {all_jobs_options} --csv",
                JOB_COUNT,
            ),
        ]:
            # Interleave the runs so that background load affects both commands equally.
            pairs = [
                (
                    harness.measure_command(
                        sacct_command + sacct_options, env=env, repeat_count=1, min_line_count=3 * job_count
                    ),
                    measure_jobsize(arguments, setup=clear_history, repeat_count=1, min_line_count=job_count),
                )
                for _ in range(PAIR_COUNT)
            ]
            baseline, cold_run = map(compute_median, zip(*pairs, strict=True))
            report_measurement(f"sacct, {label}", baseline)
            report_measurement(
                f"report, {label}, first time",
                cold_run,
                check_max(cold_run.wall_seconds / baseline.wall_seconds, 1.1, "x wall"),
            )
            probing_run = measure_jobsize(
                arguments, setup=partial(harness.remove_directory, "live"), min_line_count=job_count
            )
            report_measurement(f"report, {label}, with the day's probe", probing_run)
            warm_run = measure_jobsize(arguments, min_line_count=job_count)
            report_measurement(
                f"report, {label}, again",
                warm_run,
                check_max(warm_run.wall_seconds / baseline.wall_seconds, 1.1, "x wall"),
            )
        report_measurement(
            f"history sync, {JOB_COUNT:,} jobs",
            measure_jobsize(f"history sync {all_jobs_options}", setup=clear_history, repeat_count=1),
        )
