"""Benchmarks commands on 100,000 and 1,000,000 jobs, read from files and from the history store."""

from functools import partial

import peers
import scripts
from board import check_max, check_min
from harness import Harness

JOB_COUNT = 100_000
LARGE_JOB_COUNT = 10 * JOB_COUNT
ALL_TIME = "--since 2025-01-01"
# Maximum peak memory ratio for 10x the input. It exceeds 1 to allow for measurement noise.
MAX_MEMORY_GROWTH = 1.25


def benchmark_files(harness: Harness) -> None:
    report_measurement = harness.reporter.report_measurement
    slurm_file, pbs_file = harness.generate_records("sacct", JOB_COUNT), harness.generate_records("pbs", JOB_COUNT)
    report_measurement(
        "reportseff, 100,000 jobs", baseline := peers.measure_reportseff(harness, JOB_COUNT, repeat_count=1)
    )
    for option, min_line_count in ("--csv", JOB_COUNT), ("", 1000):
        measurement = harness.measure_jobsize(
            f"report {slurm_file} {option}", repeat_count=5, min_line_count=min_line_count
        )
        report_measurement(
            f"report sacct.txt {option}",
            measurement,
            check_min(baseline.cpu_seconds / measurement.cpu_seconds, 50, "x less"),
            max_mib=100,
        )
    for option in "--all", "--json", "--csv --sort unused":
        report_measurement(
            f"report sacct.txt {option}",
            harness.measure_jobsize(f"report {slurm_file} {option}", min_line_count=JOB_COUNT),
        )
    report_measurement(
        "advise job.sh sacct.txt",
        harness.measure_jobsize(f"advise {harness.write_file('job.sh', scripts.SIZING_SCRIPT)} {slurm_file}"),
    )

    report_measurement("pbsparse, 100,000 jobs", baseline := peers.measure_pbsparse(harness, JOB_COUNT))
    measurement = harness.measure_jobsize(f"report {pbs_file} --csv", repeat_count=5, min_line_count=JOB_COUNT)
    report_measurement(
        "report pbs.log --csv", measurement, check_min(baseline.cpu_seconds / measurement.cpu_seconds, 18, "x less")
    )


def benchmark_formats(harness: Harness) -> None:
    # sacct's JSON output is 11 kB per job.
    for record_format, job_count in (
        ("sacct-json", JOB_COUNT // 5),
        ("qstat", JOB_COUNT),
        ("qstat-json", JOB_COUNT),
        ("torque-xml", JOB_COUNT),
    ):
        path = harness.work_directory / harness.generate_records(record_format, job_count)
        measurement = harness.measure_jobsize(f"report {path.name} --csv", min_line_count=job_count)
        throughput_check = check_min(path.stat().st_size / 1e6 / measurement.cpu_seconds, 200, " MB/s")
        harness.reporter.report_measurement(
            f"report --csv, {job_count:,} jobs as {record_format}", measurement, throughput_check, max_mib=100
        )


def benchmark_history(harness: Harness) -> None:
    report_measurement = harness.reporter.report_measurement
    harness.write_file("job.sh", scripts.SIZING_SCRIPT)
    for home, job_count in ("tenth", JOB_COUNT), ("million", LARGE_JOB_COUNT):
        measurement = harness.measure_jobsize(
            f"history import {harness.generate_records('sacct', job_count)}", home, repeat_count=1
        )
        report_measurement(f"history import, {job_count:,} jobs", measurement)
    measurement = harness.measure_jobsize(f"report --csv --all-users {ALL_TIME}", "tenth", min_line_count=JOB_COUNT)
    report_measurement("report --csv, 100,000 stored", measurement, max_cpu_seconds=0.5)
    for export_format in "csv", "json", "parquet":
        report_measurement(
            f"history export, 100,000 stored, {export_format}",
            harness.measure_jobsize(f"history export --format {export_format}", "tenth"),
        )
    report_measurement(
        "history prune, 100,000 stored", harness.measure_jobsize("history prune --user u2", "tenth", repeat_count=1)
    )
    report_measurement(
        "advise job.sh, 1,000,000 stored",
        harness.measure_jobsize("advise job.sh", "million", repeat_count=5),
        max_cpu_seconds=0.3,
    )
    report_measurement(
        "report ID, 1,000,000 stored",
        harness.measure_jobsize("report 1500000", "million", repeat_count=15),
        max_cpu_seconds=0.01,
    )
    report_measurement("report, 1,000,000 stored", harness.measure_jobsize("report", "million"))
    report_measurement(
        "audit, 1,000,000 stored",
        harness.measure_jobsize(f"audit {ALL_TIME}", "million"),
        max_cpu_seconds=2,
        max_mib=300,
    )
    harness.measure_jobsize(
        f"history import {harness.generate_records('sacct-unique', LARGE_JOB_COUNT)}", "unique", repeat_count=1
    )
    measurement = harness.measure_jobsize(f"audit {ALL_TIME}", "unique")
    report_measurement("audit, 1,000,000 stored, no two alike", measurement, max_cpu_seconds=2, max_mib=300)


def benchmark_scaling(harness: Harness) -> None:
    for record_format, arguments, has_constant_memory in [
        ("sacct", "report --csv", True),
        ("sacct", "report", True),
        ("sacct", "audit", True),
        ("sacct", "history import", False),
        ("sacct", "backtest", False),
        ("pbs", "report --csv", True),
    ]:
        clear_history = partial(harness.remove_directory, "scaled")
        small_run, large_run = (
            harness.measure_jobsize(
                f"{arguments} {harness.generate_records(record_format, job_count)}",
                "scaled",
                setup=clear_history,
                repeat_count=repeat_count,
            )
            for job_count, repeat_count in ((JOB_COUNT, 3), (LARGE_JOB_COUNT, 1 if arguments == "backtest" else 3))
        )
        targets = [check_max(large_run.cpu_seconds / small_run.cpu_seconds, 12, "x time")]
        targets += (
            [check_max(large_run.peak_mib / small_run.peak_mib, MAX_MEMORY_GROWTH, "x memory")]
            if has_constant_memory
            else []
        )
        targets += (
            [check_min(LARGE_JOB_COUNT / large_run.cpu_seconds, 50_000, " jobs/s")] if arguments == "backtest" else []
        )
        harness.reporter.report_measurement(f"{arguments}, {record_format}, 100,000 jobs", small_run)
        harness.reporter.report_measurement(f"{arguments}, {record_format}, 1,000,000 jobs", large_run, *targets)
