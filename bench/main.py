"""Times every jobsize command as a whole process, and prints each measurement against its target.

    bench/run                 build the release binary, and run every group
    bench/run small files     run these groups

Exits 1 if a target is missed. Needs Linux, cargo and a C compiler. docs/development/performance.md has the method.
"""

import argparse
import random
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import dashboard
import large
import live
import recorded
import recorder
import small
import submissions
import workflows
from harness import ROOT, Harness

GROUPS: dict[str, Callable[[Harness], None]] = {
    "small": small.benchmark_commands,
    "check": small.benchmark_check,
    "files": large.benchmark_files,
    "formats": large.benchmark_formats,
    "history": large.benchmark_history,
    "scale": large.benchmark_scaling,
    "workflow": workflows.benchmark_workflow,
    "dashboard": dashboard.benchmark_dashboard,
    "live": live.benchmark_queries,
    "submit": submissions.benchmark_loop,
    "recorded": recorded.benchmark_advice,
    "record": recorder.benchmark_against_psrecord,
    "record-long": recorder.benchmark_default_interval,
}


def install_baselines(venv: Path) -> None:
    if not (venv / "bin/pip").exists():
        subprocess.run([sys.executable, "-m", "venv", venv], check=True)
    options = ["--quiet", "--disable-pip-version-check", "--requirement", str(ROOT / "bench/requirements.txt")]
    subprocess.run([venv / "bin/pip", "install", *options], check=True)


def main() -> int:
    parser = argparse.ArgumentParser(
        "bench/run", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=", ".join(GROUPS))
    parser.add_argument("--jobsize", type=Path, metavar="FILE", help="benchmark this binary and skip the build")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="default: random")
    parser.add_argument("--scripts", type=Path, metavar="DIRECTORY", help="additional scripts for the group `check`")
    options = parser.parse_args()
    if unknown_groups := [name for name in options.groups if name not in GROUPS]:
        parser.error(f"unknown group {unknown_groups[0]}; valid groups: {', '.join(GROUPS)}")
    if not options.jobsize:
        subprocess.run(["cargo", "build", "--release", "--locked"], cwd=ROOT, check=True)
    binary, bench_directory = options.jobsize or ROOT / "target/release/jobsize", ROOT / "target/bench"
    install_baselines(bench_directory / "venv")
    with tempfile.TemporaryDirectory(dir=bench_directory) as work_directory:
        # Copy the binary, as an install does. Linux maps the linker's output in larger chunks, which inflates RSS.
        installed_binary = Path(shutil.copy(binary, Path(work_directory, "jobsize")))
        harness = Harness(
            installed_binary, bench_directory / "venv/bin", Path(work_directory), options.seed, options.scripts
        )
        print(f"seed {options.seed}")
        for name in options.groups or GROUPS:
            harness.reporter.print_heading(name)
            GROUPS[name](harness)
    return harness.reporter.print_summary()


if __name__ == "__main__":
    sys.exit(main())
