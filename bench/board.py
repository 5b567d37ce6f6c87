"""Prints measurements with their target checks, and records the checks that fail."""

import os
import statistics
from collections.abc import Iterable
from typing import NamedTuple


class Measurement(NamedTuple):
    cpu_seconds: float
    wall_seconds: float
    peak_mib: float


def compute_median(measurements: Iterable[Measurement]) -> Measurement:
    return Measurement(*map(statistics.median, zip(*measurements, strict=True)))


class TargetCheck(NamedTuple):
    description: str
    passed: bool


def format_duration(seconds: float) -> str:
    return f"{seconds * 1000:.1f} ms" if seconds < 0.1 else f"{seconds:.2f} s"


def check_max(value: float, limit: float, unit: str) -> TargetCheck:
    return TargetCheck(f"{value:.3g}{unit} <= {limit:g}", value <= limit)


def check_min(value: float, limit: float, unit: str) -> TargetCheck:
    return TargetCheck(f"{value:,.0f}{unit} >= {limit:,g}", value >= limit)


class Reporter:
    def __init__(self) -> None:
        self.missed_targets: list[str] = []

    def print_heading(self, group: str) -> None:
        title = f"== {group} (load {os.getloadavg()[0]:.1f})"
        print(f"\n{title:46} {'CPU':>8} {'wall':>8} {'MiB':>6}  targets", flush=True)

    def report_measurement(
        self,
        label: str,
        measurement: Measurement,
        *targets: TargetCheck,
        max_cpu_seconds: float = 0,
        max_mib: float = 0,
    ) -> None:
        limits = (
            [TargetCheck(f"< {format_duration(max_cpu_seconds)}", measurement.cpu_seconds < max_cpu_seconds)]
            if max_cpu_seconds
            else []
        )
        limits += [TargetCheck(f"< {max_mib:g} MiB", measurement.peak_mib < max_mib)] if max_mib else []
        self.report_checks(
            label,
            f"{format_duration(measurement.cpu_seconds):>8} {format_duration(measurement.wall_seconds):>8}"
            f" {measurement.peak_mib:6.1f}",
            [*limits, *targets],
        )

    def report_checks(self, label: str, metrics: str, targets: list[TargetCheck]) -> None:
        results = [f"{target.description} {'ok' if target.passed else 'MISSED'}" for target in targets]
        self.missed_targets += [f"{label}: {target.description}" for target in targets if not target.passed]
        print(f"{label:46} {metrics:24}  {'; '.join(results)}".rstrip(), flush=True)

    def print_summary(self) -> int:
        print("\nMissed:" if self.missed_targets else "\nNo target was missed.", *self.missed_targets, sep="\n  ")
        return int(bool(self.missed_targets))
