"""`rigrun launch` beside torchrun: start-up, memory, and how soon a failure ends everything."""

import os
import select
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from rigrun.guest import procfs

BIN = Path(sys.executable).parent
LAUNCHERS = {
    "rigrun": [BIN / "rigrun", "launch", "--nproc-per-node=2"],
    "torchrun": [BIN / "torchrun", "--nproc-per-node=2"],
}
ROUNDS = 11
# Rank 1 fails when it is sent a line, and first notes the time.
FAILING = """
import os, sys, time
with open(f"pid{os.environ['RANK']}", "w") as file:
    print(os.getpid(), file=file)
if os.environ["RANK"] == "0":
    time.sleep(600)
sys.stdin.readline()
with open("failed", "w") as file:
    print(time.monotonic(), file=file)
os._exit(3)
"""


def start(launcher, script, folder):
    env = os.environ | {
        "RIGRUN_HOME": folder,
        "RIGRUN_POOL": f"{folder}/pool",
        "RIGRUN_FAKE_GPUS": "2",
    }
    env["PATH"] = f"{BIN}:{env['PATH']}"
    Path(folder, "script.py").write_text(script)
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    argv = [*LAUNCHERS[launcher], "script.py"]
    return subprocess.Popen(argv, cwd=folder, env=env, stdin=subprocess.PIPE, **quiet)


def await_exit(process):
    """When it exited. Popen.wait would do, but for its polling."""
    pidfd = os.pidfd_open(process.pid)
    select.select([pidfd], [], [])
    ended = time.monotonic()
    os.close(pidfd)
    process.communicate()
    return ended


def no_op(launcher):
    with tempfile.TemporaryDirectory() as folder:
        began = time.monotonic()
        process = start(launcher, "", folder)
        ended = await_exit(process)
    assert process.returncode == 0
    return {"two no-op ranks (ms)": (ended - began) * 1000}


def failure(launcher):
    with tempfile.TemporaryDirectory() as folder:
        process = start(launcher, FAILING, folder)
        files = [Path(folder, f"pid{rank}") for rank in (0, 1)]
        while not all(file.exists() and file.read_text() for file in files):
            time.sleep(0.05)
        time.sleep(0.3)
        ranks = {int(file.read_text()) for file in files}
        own = {process.pid, *(each.pid for each in procfs.descendants(process.pid))} - ranks
        memory = sum(
            int(procfs.read(pid, "smaps_rollup").split(b"Pss:")[1].split()[0]) for pid in own
        )
        process.stdin.write(b"\n")
        process.stdin.flush()
        ended = await_exit(process)
        assert not any(procfs.find(pid) for pid in own | ranks)
        failed = float(Path(folder, "failed").read_text())
    return {
        "own memory (MB of PSS)": memory * 1024 / 1e6,
        "failure to all gone (ms)": (ended - failed) * 1000,
    }


def main():
    samples = {}
    for _ in range(ROUNDS):
        for launcher in LAUNCHERS:
            for name, value in (no_op(launcher) | failure(launcher)).items():
                samples.setdefault(name, {}).setdefault(launcher, []).append(value)
    for name, values in samples.items():
        ours, theirs = (statistics.median(values[launcher]) for launcher in LAUNCHERS)
        print(f"{name}: rigrun {ours:.0f}, torchrun {theirs:.0f}, ratio {theirs / ours:.1f}")


if __name__ == "__main__":
    main()
