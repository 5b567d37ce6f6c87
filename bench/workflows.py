"""Benchmarks commands on a Nextflow trace of 100,000 tasks."""

import random
import time

from harness import Harness

TASK_COUNT = 100_000
STEP_COUNT = 40
KILL_PROBABILITY = 0.01
COLUMNS = "task_id hash native_id name status exit attempt cpus memory time submit duration realtime %cpu peak_rss"


def generate_trace(seed: int) -> str:
    """Returns a trace in Nextflow's formatted units, in which some tasks are killed for memory and retried."""
    generator, rows = random.Random(seed), [COLUMNS.split()]
    for index in range(TASK_COUNT):
        step_index, seconds = index % STEP_COUNT, generator.randint(5, 3000)
        name = f"BENCH_PIPELINE:MAIN:SUBWORKFLOW_{step_index % 7}:STEP_{step_index} (sample_{index // STEP_COUNT})"
        usage = [f"{generator.uniform(80, 400):.1f}%", f"{generator.uniform(0.5, 1) * (step_index + 1):.1f} GB"]
        outcomes = [["FAILED", "137"]] * (generator.random() < KILL_PROBABILITY) + [["COMPLETED", "0"]]
        for attempt, outcome in enumerate(outcomes, 1):
            digest, duration = f"{generator.getrandbits(32):08x}", f"{seconds // 60}m {seconds % 60}s"
            submit = time.strftime("%Y-%m-%d %H:%M:%S.000", time.gmtime(1_770_000_000 + index + attempt * 4000))
            identity = [str(len(rows)), f"{digest[:2]}/{digest[2:]}", str(100_000 + len(rows)), name]
            request = [str(attempt), "12", f"{72 * attempt} GB", "16h"]
            measurements = usage if outcome[0] == "COMPLETED" else ["-", "-"]
            rows.append([*identity, *outcome, *request, submit, duration, duration, *measurements])
    return "".join("\t".join(row) + "\n" for row in rows)


def benchmark_workflow(harness: Harness) -> None:
    trace = harness.write_file("trace.txt", generate_trace(harness.seed))
    harness.reporter.report_measurement(
        "advise trace.txt --output, 100,000 tasks",
        harness.measure_jobsize(f"advise {trace} --output sized.config", repeat_count=5, min_line_count=STEP_COUNT),
        max_cpu_seconds=1,
        max_mib=200,
    )
    harness.reporter.report_measurement(
        "report trace.txt --csv", harness.measure_jobsize(f"report {trace} --csv", min_line_count=TASK_COUNT)
    )
