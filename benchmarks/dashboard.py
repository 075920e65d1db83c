"""The dashboard's pages with 10,000 runs stored and a 1 GB log, beside a small home."""

import os
import random
import re
import secrets
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx

from rigrun.model import events
from rigrun.model.measurements import BenchmarkResult, Hardware, Measurement
from rigrun.model.recordings import CommitRecord, FileResults, Recording
from rigrun.store.history.addresses import Address
from rigrun.store.history.reader import open_history
from rigrun.store.history.writer import store
from rigrun.store.runs import RunFolder, RunWriter

RIGRUN = Path(sys.executable).with_name("rigrun")
HOMES = ((100, 1 << 20), (10_000, 1 << 30))  # How many runs, and the size of the newest one's log.
TEST_RUNS, TESTS, JOBS, SERIES, COMMITS = 30, 200, 8, 40, 200
FIRST = 1_700_000_000_000
ROUNDS = 11
LINE = b"tests/test_attention.py::test_forward[bf16-4096] \x1b[32mPASSED\x1b[0m [ 42%]\n"


def store_run(home, id, chance, of_tests):
    names = ("test", "test", "", "test") if of_tests else ("CI", "CI", "ci.yml", "push")
    source = (id - FIRST, "example/kernels", f"refs/heads/b{id % 300}", f"{id:040x}", f"{id:040x}")
    plan = (events.PlannedJob("test", ()),)
    writer = RunWriter(RunFolder(home, id))
    writer.write(events.RunStarted(events.FORMAT, "0", id, *names, "ci", "rig", plan, *source))
    if of_tests:
        writer.write(events.TestsPlanned("/kernels", ("test_a.py",)))
    for leg in range(JOBS):
        key, card = f"test.{leg}", events.LeasedGpu(leg % 4, f"GPU-{leg % 4}", "fake", True)
        writer.write(events.JobQueued(key, "test", f"test ({leg})"))
        writer.write(events.JobStarted(key, "rig", (card,)))
        writer.write(events.StepStarted(key, 1, "pytest"))
        for test in range(leg, TESTS * of_tests, JOBS):
            outcome = "failed" if chance.random() < 0.01 else "passed"
            writer.write(events.TestEnded(key, f"test_a.py::test_{test}", "test_a.py", outcome, 1))
        writer.write(events.StepEnded(key, 1, "pytest", "success"))
        writer.write(events.JobEnded(key, "success"))
    writer.write(events.RunEnded("success"))
    writer.close()


def store_results(home, chance):
    ids = [f"{n:040x}" for n in range(1, COMMITS + 1)]
    commits = tuple(CommitRecord(id, ids[at - 1] * bool(at), at) for at, id in enumerate(ids))

    def result(at):
        level = 1.2 if at > COMMITS // 2 else 1
        each = (
            Measurement(f"b{n}", "time", "s", "lower", (chance.gauss(level, 0.01),), {}, Hardware())
            for n in range(SERIES)
        )
        return BenchmarkResult("rigrun", tuple(each), commit=ids[at])

    entries = (FileResults("results.json", tuple(map(result, range(COMMITS)))),)
    recording = Recording("t", "kernels", commits, entries, 0, dict.fromkeys(ids, "main"))
    with open_history(Address(f"sqlite:///{home}/perf/history.sqlite")) as history:
        store(history.connection, recording)


def fill(home, count, log_size):
    """Returns the pages to ask for."""
    chance, newest = random.Random(1), FIRST + count - 1
    for at in range(count):
        store_run(home, FIRST + at, chance, of_tests=count - 1 - TEST_RUNS <= at < count - 1)
    store_results(home, chance)
    log = RunFolder(home, newest).log("test.0", 1)
    log.parent.mkdir(parents=True)
    with log.open("wb") as file:
        while file.tell() < log_size:
            file.write(LINE * 10_000)
    return {
        "Runs": "/",
        "Runs, a search that finds none": "/?search=nothing",
        "A run": f"/runs/{newest}",
        "A log's tail": f"/runs/{newest}/jobs/test.0",
        "A search in it that finds nothing": f"/runs/{newest}/jobs/test.0?search=nothing",
        "Test results": f"/runs/{newest - 1}/tests",
        "Flaky and slow tests": "/tests",
        "GPUs": "/gpus",
        "Queue": "/queue",
        "Performance": "/perf",
        "A series": "/perf/series?project=kernels&name=b1:time",
        "Metrics": "/metrics",
        "Badge": "/badge.svg?workflow=ci.yml&branch=b7",
    }


def measure(count, log_size):
    """For each page, its first time and its median, in ms."""
    with tempfile.TemporaryDirectory() as folder:
        pages = fill(Path(folder), count, log_size)
        env = {"RIGRUN_HOME": folder, "RIGRUN_POOL": f"{folder}/pool", "RIGRUN_FAKE_GPUS": "8"}
        env["RIGRUN_TOKEN"] = secrets.token_urlsafe()
        headers = {"Authorization": f"Bearer {env['RIGRUN_TOKEN']}"}
        options = {"env": os.environ | env, "cwd": folder, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen([RIGRUN, "serve", "--port=0"], **options) as server:
            try:
                url = re.search(r"http://\S+", server.stdout.readline())[0]
                with httpx.Client(
                    base_url=url, headers=headers, timeout=60, trust_env=False
                ) as client:
                    client.get("/health")
                    times = {n: [timed(client, p) for _ in range(ROUNDS)] for n, p in pages.items()}
            finally:
                server.terminate()
    return {name: (each[0], statistics.median(each)) for name, each in times.items()}


def timed(client, path):
    began = time.monotonic()
    client.get(path).raise_for_status()
    return 1000 * (time.monotonic() - began)


def main():
    small, large = (measure(*home) for home in HOMES)
    print(f"{'ms':34} {'10,000 runs':>11} {'100 runs':>9} {'ratio':>6} {'first, of 10,000':>17}")
    for name, (first, median) in large.items():
        peer = small[name][1]
        print(f"{name:34} {median:11.0f} {peer:9.0f} {median / peer:6.1f} {first:17.0f}")


if __name__ == "__main__":
    main()
