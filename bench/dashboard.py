"""Benchmarks `jobsize dashboard` on 10,000 jobs, and the generated page in Chromium."""

import json
import os
import shutil
import statistics
import subprocess
import urllib.request
from pathlib import Path
from typing import Any

from board import check_max
from harness import Harness

JOB_COUNT = 10_000
REPEAT_COUNT = 5
CHROMIUM_FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
# Returns three latencies in milliseconds: navigation to first overview paint, the slowest keystroke, and opening a job.
INTERACTION_SCRIPT = """return (async () => {
  const waitForPaint = async (selector) => {
    do await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
    while (!document.querySelector(selector));
    return performance.now();
  };
  const loadedAt = await waitForPaint(".chart rect");
  let [filteredAt, maxKeystrokeTime] = [loadedAt, 0];
  document.querySelector("#search").focus();
  for (const value of ["t", "to", "too", "tool", "too", "to", "t", ""]) {
    const typedAt = filteredAt;
    Object.assign(document.querySelector("#search"), { value }).dispatchEvent(new Event("input"));
    filteredAt = await waitForPaint(".chart rect");
    maxKeystrokeTime = Math.max(maxKeystrokeTime, filteredAt - typedAt);
  }
  document.querySelector("#ended td a").click();
  return [loadedAt, maxKeystrokeTime, (await waitForPaint(".gauge")) - filteredAt];
})()"""


def send_request(url: str, body: object, method: str = "POST") -> Any:
    request = urllib.request.Request(url, json.dumps(body).encode(), method=method)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
        return json.load(response)["value"]


def measure_browser_ms(page_path: Path) -> list[float]:
    driver = subprocess.Popen(["chromedriver", "--port=0"], stdout=subprocess.PIPE, text=True)
    try:
        port = next(line for line in driver.stdout or [] if "successfully" in line).split()[-1].rstrip(".")
        options = {"binary": shutil.which("chromium"), "args": CHROMIUM_FLAGS + ["--no-sandbox"] * (os.geteuid() == 0)}
        session_url = f"http://127.0.0.1:{port}/session"
        session_url += (
            "/"
            + send_request(session_url, {"capabilities": {"alwaysMatch": {"goog:chromeOptions": options}}})["sessionId"]
        )
        runs = []
        try:
            for _ in range(REPEAT_COUNT):
                send_request(f"{session_url}/url", {"url": "about:blank"})
                send_request(f"{session_url}/url", {"url": page_path.as_uri()})
                runs.append(send_request(f"{session_url}/execute/sync", {"script": INTERACTION_SCRIPT, "args": []}))
        finally:
            send_request(session_url, {}, "DELETE")
        return [statistics.median(times) for times in zip(*runs, strict=True)]
    finally:
        driver.kill()


def benchmark_dashboard(harness: Harness) -> None:
    measurement = harness.measure_jobsize(
        f"dashboard {harness.generate_records('sacct', JOB_COUNT)} --output page.html", repeat_count=REPEAT_COUNT
    )
    page_path = harness.work_directory / "page.html"
    harness.reporter.report_measurement(
        "dashboard, 10,000 jobs", measurement, check_max(page_path.stat().st_size / 1e6, 5, " MB"), max_cpu_seconds=0.5
    )
    if not shutil.which("chromedriver"):
        print("skipped the browser benchmark: requires chromium and chromedriver on PATH")
        return
    max_seconds_by_step = {"load and paint": 1, "slowest keystroke": 0.1, "open a job": 1}
    for (step, max_seconds), elapsed_ms in zip(max_seconds_by_step.items(), measure_browser_ms(page_path), strict=True):
        harness.reporter.report_checks(f"in Chromium, {step}", "", [check_max(elapsed_ms / 1000, max_seconds, " s")])
