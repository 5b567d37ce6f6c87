"""Benchmarks `advise` on a history of many recorded multi-node runs."""

import json
import random
import time
from collections.abc import Iterator

from harness import TOP_USER, Harness

RUN_COUNT, NODE_COUNT, BUCKET_COUNT = 200, 32, 200
BUCKET_SECONDS = 18
GIB = 1 << 30


def generate_node_lines(host: str, started: int, rng: random.Random) -> Iterator[object]:
    sources = {"cpu_source": "cgroup", "memory_source": "cgroup"}
    yield {"node": {"host": host, "started": started, "cpus": 4, "pid": 1, "gpus": [], **sources}}
    peak = rng.randrange(2 * GIB, 3 * GIB)
    for index in range(BUCKET_COUNT):
        end = (index + 1) * BUCKET_SECONDS
        memory = rng.randrange(peak // 2, peak)
        values = {"busy_cores": [3, round(rng.uniform(3.5, 4), 2), 4], "memory": [memory // 2, memory, peak]}
        totals = {"cpu": 3.75 * end, "peak": peak, "largest": peak // 4}
        yield {"bucket": {"host": host, "from": end - BUCKET_SECONDS, "to": end, "values": values, "totals": totals}}


def benchmark_advice(harness: Harness) -> None:
    rng = random.Random(harness.seed)
    header = f"#SBATCH -J ocean --nodes={NODE_COUNT} --ntasks-per-node=4 --mem=64G --time=12:00:00"
    harness.write_file("ocean.sh", f"#!/bin/bash\n{header}\nsrun ./ocean\n")
    directory = str(harness.work_directory)
    for number in range(RUN_COUNT):
        started = int(time.time()) - 7200 * (RUN_COUNT - number)
        job = {"id": str(1000 + number), "dialect": "slurm", "name": "ocean", "user": TOP_USER, "started": started}
        requested = {"nodes": NODE_COUNT, "cpus": 4 * NODE_COUNT, "mem_bytes": 64 * GIB * NODE_COUNT, "seconds": 43200}
        submission = {"work_dir": directory, "script_path": f"{directory}/ocean.sh"}
        lines = [
            {"jobsize_recording": 1},
            {"job": {**job, "hosts": NODE_COUNT, "requested": requested, "submission": submission}},
            *(line for node in range(NODE_COUNT) for line in generate_node_lines(f"n{node}", started, rng)),
            {"end": {"state": "completed", "exit_code": 0, "assumed": False}},
        ]
        text = "".join(f"{json.dumps(line, separators=(',', ':'))}\n" for line in lines)
        harness.write_file(f"recorded/data/recordings/{job['id']}@@0@{number:012x}.jsonl", text)
    label = f"advise, {RUN_COUNT} runs of {NODE_COUNT} nodes"
    first_run = harness.measure_jobsize("advise ocean.sh", "recorded", repeat_count=1)
    harness.reporter.report_measurement(f"{label}, storing them", first_run)
    measurement = harness.measure_jobsize("advise ocean.sh --json", "recorded", repeat_count=9)
    if (run_count := len(json.loads(harness.output_path.read_text())["runs"])) != RUN_COUNT:
        raise SystemExit(f"advise found {run_count} runs; expected {RUN_COUNT}")
    harness.reporter.report_measurement(label, measurement, max_cpu_seconds=0.5, max_mib=100)
