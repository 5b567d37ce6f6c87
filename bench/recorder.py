"""Measures `jobsize record` overhead: process tree CPU time minus the CPU time that the workload reports."""

import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from board import Measurement, check_max, check_min, compute_median
from harness import Harness

PROCESS_COUNTS = 1, 50, 500
# The minimum ratio of psrecord's CPU time to jobsize's.
MIN_CPU_RATIO = 15
SHORT_SECONDS, LONG_SECONDS = 10, 600
REPEAT_COUNT = 3


def measure_overhead(harness: Harness, command: list[str]) -> Measurement:
    """Measures the recorder in `command`. `peak_mib` is that of the largest process, which is never the workload."""
    with tempfile.TemporaryDirectory() as directory:
        env, devnull = {"PATH": os.environ["PATH"], "JOBSIZE_HOME": directory}, subprocess.DEVNULL
        timed_command = [str(harness.timer_binary), "cost", *command]
        subprocess.run(timed_command, cwd=directory, env=env, stdin=devnull, stdout=devnull, stderr=devnull, check=True)
        exit_status, cpu_seconds, wall_seconds, peak_kib = map(float, Path(directory, "cost").read_text().split())
        if exit_status:
            sys.exit(f"{command[0]} exited with {exit_status:.0f}")
        return Measurement(cpu_seconds - float(Path(directory, "own-cpu").read_text()), wall_seconds, peak_kib / 1024)


def benchmark_against_psrecord(harness: Harness) -> None:
    load_binary, psrecord = str(harness.compile_program("load")), str(harness.baseline_bin_directory / "psrecord")
    for process_count in PROCESS_COUNTS:
        for active, state in enumerate(["idle", "active"]):
            workload = [load_binary, str(process_count), str(SHORT_SECONDS), str(active)]
            jobsize_command = [str(harness.binary), "record", "--interval", "1", "--", *workload]
            # psrecord starts a shell; exec replaces it so that the process count is unchanged.
            psrecord_command = [
                psrecord,
                "--interval",
                "1",
                "--include-children",
                "--log",
                "log",
                "exec " + " ".join(workload),
            ]
            # Run sequentially: concurrent recorders would spend CPU time scanning each other's processes.
            measurements = [
                measure_overhead(harness, command) for command in [jobsize_command, psrecord_command] * REPEAT_COUNT
            ]
            overhead, baseline = compute_median(measurements[::2]), compute_median(measurements[1::2])
            harness.reporter.report_measurement(f"psrecord, {process_count} {state}", baseline)
            harness.reporter.report_measurement(
                f"record, {process_count} {state}",
                overhead,
                check_min(baseline.cpu_seconds / overhead.cpu_seconds, MIN_CPU_RATIO, "x less"),
            )


def benchmark_default_interval(harness: Harness) -> None:
    load_binary, commands = harness.compile_program("load"), {}
    for process_count in PROCESS_COUNTS:
        workload = f"{load_binary} {process_count} {LONG_SECONDS} 1"
        # The recorder traces the script's shell, which gives its process ID.
        recorder_status = "/proc/$(grep TracerPid /proc/$$/status | cut -f2)/status"
        save_peak = f"grep VmHWM {recorder_status} >{harness.work_directory}/peak-{process_count}"
        lines = ["#!/bin/bash", "#SBATCH --mem=1G", f"{harness.binary} record", workload, save_peak]
        script = harness.write_file(f"bare-{process_count}.sh", "\n".join(lines))
        commands[f"record -- COMMAND, {process_count} active"] = [
            str(harness.binary),
            "record",
            "--",
            *workload.split(),
        ]
        commands[f"record in a script, {process_count} active"] = ["bash", str(harness.work_directory / script)]
    with ThreadPoolExecutor(len(commands)) as pool:
        for label, overhead in zip(
            commands, pool.map(partial(measure_overhead, harness), commands.values()), strict=True
        ):
            harness.reporter.report_measurement(
                label, overhead, check_max(100 * overhead.cpu_seconds / LONG_SECONDS, 0.2, "% of a core")
            )
    # The peaks above are those of the launcher, which reads the script and exits.
    for process_count in PROCESS_COUNTS:
        peak_mib = int((harness.work_directory / f"peak-{process_count}").read_text().split()[1]) / 1024
        harness.reporter.report_checks(
            f"the running recorder, {process_count} active", "", [check_max(peak_mib, 8, " MiB")]
        )
