"""Runs a command in a temporary directory and measures its CPU time, wall time and peak memory."""

import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypedDict, Unpack

from board import Measurement, Reporter, compute_median

ROOT = Path(__file__).resolve().parent.parent
# tools/make-records assigns the most jobs to this user: over a third of the total.
TOP_USER = "u1"


class MeasureOptions(TypedDict, total=False):
    repeat_count: int
    env: Mapping[str, str]
    setup: Callable[[], object]
    expected_statuses: Sequence[int]
    min_line_count: int


class Harness:
    def __init__(
        self,
        binary: Path,
        baseline_bin_directory: Path,
        work_directory: Path,
        seed: int,
        scripts_directory: Path | None,
    ) -> None:
        self.binary = binary
        self.baseline_bin_directory = baseline_bin_directory
        self.work_directory = work_directory
        self.seed = seed
        self.scripts_directory = scripts_directory
        self.reporter = Reporter()
        self.records_directory = work_directory.parent / f"records-{seed}"
        for stale_directory in set(work_directory.parent.glob("records-*")) - {self.records_directory}:
            shutil.rmtree(stale_directory)
        self.records_directory.mkdir(exist_ok=True)
        self.timer_binary = self.compile_program("timed")
        self.output_path = work_directory / "output"
        self.env = {"PATH": "/usr/bin:/bin", "HOME": str(work_directory), "TZ": "UTC", "USER": TOP_USER}
        self.env |= {"LANG": "C.UTF-8", "JOBSIZE_SCHEDULER": "none"}

    def compile_program(self, name: str) -> Path:
        subprocess.run(["cc", "-O1", ROOT / f"bench/{name}.c", "-o", self.work_directory / name], check=True)
        return self.work_directory / name

    def write_file(self, name: str, text: str) -> str:
        (self.work_directory / name).parent.mkdir(parents=True, exist_ok=True)
        (self.work_directory / name).write_text(text)
        return name

    def remove_directory(self, name: str) -> None:
        shutil.rmtree(self.work_directory / name, ignore_errors=True)

    def generate_records(self, record_format: str, job_count: int) -> str:
        """Returns the name of a file of `job_count` synthetic jobs. Files are cached until the seed changes."""
        cached_path = self.records_directory / f"{job_count}.{record_format}"
        if not cached_path.exists():
            with tempfile.NamedTemporaryFile(dir=self.work_directory, delete=False) as file:
                command = [
                    sys.executable,
                    str(ROOT / "tools/make-records"),
                    record_format,
                    str(job_count),
                    str(self.seed),
                ]
                subprocess.run(command, stdout=file, check=True)
            Path(file.name).rename(cached_path)
        if not (self.work_directory / cached_path.name).exists():
            (self.work_directory / cached_path.name).symlink_to(cached_path)
        return cached_path.name

    def measure_command(
        self,
        command: Sequence[str | Path],
        *,
        repeat_count: int = 3,
        env: Mapping[str, str] = {},
        setup: Callable[[], object] = lambda: None,
        expected_statuses: Sequence[int] = (0,),
        min_line_count: int = 0,
    ) -> Measurement:
        """Returns the median of each metric over `repeat_count` runs.

        Exits if a run's status is not in `expected_statuses`, or it prints fewer than `min_line_count` lines.
        """
        measurements, report_path = [], self.work_directory / "cost"
        for _ in range(repeat_count):
            setup()
            with self.output_path.open("wb") as output:
                process = subprocess.run(
                    [self.timer_binary, report_path, *command],
                    cwd=self.work_directory,
                    env={**self.env, **env},
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=subprocess.PIPE,
                    check=True,
                )
            exit_status, cpu_seconds, wall_seconds, peak_kib = map(float, report_path.read_text().split())
            with self.output_path.open("rb") as output:
                line_count = sum(1 for _ in output)
            if exit_status not in expected_statuses or line_count < min_line_count:
                command_prefix = " ".join(map(str, command[:8]))
                sys.exit(
                    f"{command_prefix}: exit {exit_status:.0f} after {line_count} lines\n"
                    f"{process.stderr.decode(errors='replace')}"
                )
            measurements.append(Measurement(cpu_seconds, wall_seconds, peak_kib / 1024))
        return compute_median(measurements)

    def measure_jobsize(self, arguments: str, home: str = "empty", **options: Unpack[MeasureOptions]) -> Measurement:
        """Measures jobsize with `arguments`, with JOBSIZE_HOME set to the subdirectory `home`."""
        options["env"] = {**options.get("env", {}), "JOBSIZE_HOME": str(self.work_directory / home)}
        return self.measure_command([self.binary, *arguments.split()], **options)
