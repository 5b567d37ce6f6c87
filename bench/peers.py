"""Measures the baseline Python tools on the same jobs as jobsize."""

from board import Measurement
from harness import Harness

# reportseff has no file input, so a mock sacct records its arguments and prints a prepared response.
MOCK_SACCT = """#!/bin/sh
[ "$1" = --helpformat ] && exec cat fields
printf '%s\\n' "$@" >arguments
exec cat response
"""
EXTRA_FIELDS = ["JobIDRaw", "AdminComment", "Cluster"]
PBSPARSE_SCRIPT = """import sys, pbsparse
for job in pbsparse.get_pbs_records(sys.argv[1], process=True, type_filter="E"): print(job.id)"""


def measure_reportseff(harness: Harness, job_count: int, repeat_count: int) -> Measurement:
    header, *rows = (harness.work_directory / harness.generate_records("sacct", job_count)).read_text().splitlines()
    fields = header.split("|") + EXTRA_FIELDS
    harness.write_file("fields", " ".join(fields))
    harness.write_file("response", "")
    for name, text in ("sacct", MOCK_SACCT), ("scontrol", "#!/bin/sh\n"):
        (harness.work_directory / harness.write_file(f"mocks/{name}", text)).chmod(0o755)
    command = [str(harness.baseline_bin_directory / "reportseff"), "--parsable", "--since", "2026-01-01"]
    env = {"PATH": f"{harness.work_directory}/mocks:{harness.env['PATH']}"}
    harness.measure_command(command, env=env, repeat_count=1, expected_statuses=(0, 1))
    requested_fields = (harness.work_directory / "arguments").read_text().split("--format=")[1].split()[0]
    column_indexes = [[field.lower() for field in fields].index(name.lower()) for name in requested_fields.split(",")]
    with (harness.work_directory / "response").open("w") as response_file:
        for row in rows:
            cells = row.split("|")
            cells += [cells[0], "", "invented"]
            response_file.write("".join(f"{cells[index]}^|^" for index in column_indexes) + "\n")
    return harness.measure_command(command, env=env, repeat_count=repeat_count, min_line_count=job_count)


def measure_pbsparse(harness: Harness, job_count: int) -> Measurement:
    return harness.measure_command(
        [harness.baseline_bin_directory / "python", "-c", PBSPARSE_SCRIPT, harness.generate_records("pbs", job_count)],
        min_line_count=job_count,
    )
