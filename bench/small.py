"""Benchmarks command latency on one job, one script or no input, and `check` throughput on many scripts."""

import random
import shutil
from pathlib import Path

import peers
import scripts
from harness import ROOT, Harness

MAX_CPU_SECONDS = 0.01
REPEAT_COUNT = 31
SCRIPT_COUNT = 1526


def benchmark_commands(harness: Harness) -> None:
    shutil.copy(harness.work_directory / harness.generate_records("sacct", 1), harness.work_directory / "one.txt")
    shutil.copy(ROOT / "crates/record/tests/data/two-nodes-v1.jsonl", harness.work_directory / "run.jsonl")
    harness.write_file("job.sh", scripts.SIZING_SCRIPT)
    harness.write_file("trials.csv", "cpus,seconds\n1,800\n2,410\n4,215\n8,205\n16,204\n")
    harness.reporter.report_measurement("reportseff, one job", peers.measure_reportseff(harness, 1, repeat_count=5))
    for arguments in [
        "--help",
        "report one.txt",
        "report run.jsonl",
        "advise job.sh one.txt",
        "check job.sh",
        "check job.sh --site osc-pitzer",
        "watch run.jsonl --once",
        "study run job.sh --cpus 1,2 --local --dry-run",
        "study report trials.csv",
        "audit one.txt",
        "backtest one.txt",
        "dashboard one.txt --output one.html",
        "history import one.txt",
        "history export",
        "site list",
        "site show qut-aqua",
        "learn",
        "completions bash",
    ]:
        # `check` exits 1 when it finds an error.
        measurement = harness.measure_jobsize(
            arguments,
            "one",
            repeat_count=REPEAT_COUNT,
            expected_statuses=(0, 1) if arguments.startswith("check") else (0,),
        )
        harness.reporter.report_measurement(arguments, measurement, max_cpu_seconds=MAX_CPU_SECONDS)


def benchmark_check(harness: Harness) -> None:
    def measure_check(label: str, paths: list[str], max_cpu_seconds: float = 0) -> None:
        command: list[str | Path] = [harness.binary, "check", "--json", *paths]
        measurement = harness.measure_command(
            command, repeat_count=REPEAT_COUNT if len(paths) == 1 else 5, expected_statuses=(0, 1), min_line_count=1
        )
        harness.reporter.report_measurement(f"check, {label}", measurement, max_cpu_seconds=max_cpu_seconds)

    def write_scripts(script_count: int, stage_count: int) -> list[str]:
        return [
            harness.write_file(f"scripts/{index}.sh", scripts.generate_script(rng, stage_count))
            for index in range(script_count)
        ]

    rng = random.Random(harness.seed)
    measure_check("one script of 60 lines", write_scripts(1, 10), MAX_CPU_SECONDS)
    measure_check("one script of 6,000 lines", write_scripts(1, 1200))
    measure_check(f"{SCRIPT_COUNT:,} headers", write_scripts(SCRIPT_COUNT, 0), 0.2)
    measure_check(f"{SCRIPT_COUNT:,} scripts of 60 lines", write_scripts(SCRIPT_COUNT, 10))
    if harness.scripts_directory:
        extra_paths = sorted(map(str, harness.scripts_directory.resolve().iterdir()))
        measure_check(f"{len(extra_paths):,} given scripts", extra_paths, 0.2 * max(1, len(extra_paths) / SCRIPT_COUNT))
