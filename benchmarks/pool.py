"""The pool beside flock(1): the gap between holders, and what waiting costs."""

import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from rigrun.guest import procfs

RIGRUN = [sys.executable, "-m", "rigrun"]
TURN = 'echo $EPOCHREALTIME >> "$0"; sleep 0.15; echo $EPOCHREALTIME >> "$0"'
HAND_OVERS = 40
WAITERS = 200
IDLE_SECONDS = 30
IN_MEMORY = "/dev/shm"  # As the default pool, in /run, is.


class Queue:
    """Commands lined up for one lock or one GPU, behind a holder that waits for `release`."""

    def __init__(self, tool, folder):
        self.tool = tool
        self.env = os.environ | {
            "RIGRUN_POOL": f"{folder}/pool",
            "RIGRUN_FAKE_GPUS": "1",
            "LC_ALL": "C",
        }
        for name in ("RIGRUN_LEASE", "CUDA_VISIBLE_DEVICES"):
            self.env.pop(name, None)
        self.prefix = (
            [*RIGRUN, "gpu", "run", "--"] if tool == "rigrun" else ["flock", f"{folder}/lock"]
        )
        self.waiters = []
        self.holder = self.start(
            ["sh", "-c", "echo; cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        self.holder.stdout.readline()

    def start(self, argv, **options):
        return subprocess.Popen(
            [*self.prefix, *argv], env=self.env, stderr=subprocess.DEVNULL, **options
        )

    def line_up(self, count, argv):
        self.waiters += [self.start(argv) for _ in range(count)]
        while self.waiting() < len(self.waiters):
            time.sleep(0.5)

    def waiting(self):
        if self.tool == "flock":
            pids = {str(waiter.pid) for waiter in self.waiters}
            blocked = [line.split() for line in Path("/proc/locks").read_text().splitlines()]
            return sum("->" in fields and fields[5] in pids for fields in blocked)
        status = subprocess.check_output([*RIGRUN, "gpu", "status", "--json"], env=self.env)
        return len(json.loads(status)["queue"])

    def release(self):
        self.holder.communicate()

    def cpu_seconds(self):
        ticks = 0
        for process in procfs.descendants(os.getpid()):
            ticks += int(procfs.read(process.pid, "schedstat").split()[0])
        return ticks / 1e9


def hand_over(tool, behind):
    """Milliseconds from one holder's last act to the next one's first."""
    with tempfile.TemporaryDirectory(dir=IN_MEMORY) as folder:
        queue = Queue(tool, folder)
        log = Path(folder, "log")
        queue.line_up(HAND_OVERS + 1 + behind, ["bash", "-c", TURN, log])
        queue.release()
        for waiter in queue.waiters:
            waiter.wait()
        times = [float(line) for line in log.read_text().split()][1 : 2 * HAND_OVERS + 1]
    return [
        (start - end) * 1000
        for end, start in itertools.islice(itertools.pairwise(times), 0, None, 2)
    ]


def idle_share(tool):
    """The share of one core that all the waiters use, keepers included."""
    with tempfile.TemporaryDirectory(dir=IN_MEMORY) as folder:
        queue = Queue(tool, folder)
        queue.line_up(WAITERS, ["true"])
        time.sleep(2)
        before = queue.cpu_seconds()
        time.sleep(IDLE_SECONDS)
        used = queue.cpu_seconds() - before
        queue.release()
        for waiter in queue.waiters:
            waiter.wait()
    return used / IDLE_SECONDS


def main():
    for behind in (0, WAITERS - HAND_OVERS - 1):
        ours, theirs = hand_over("rigrun", behind), hand_over("flock", behind)
        ratio = statistics.median(ours) / statistics.median(theirs)
        print(
            f"hand-over, {HAND_OVERS + 1 + behind} queued: median (max)"
            f" rigrun {statistics.median(ours):.1f} ({max(ours):.1f}) ms,"
            f" flock {statistics.median(theirs):.1f} ({max(theirs):.1f}) ms, ratio {ratio:.1f}"
        )
    ours, theirs = idle_share("rigrun"), idle_share("flock")
    print(f"{WAITERS} waiters: rigrun {ours:.2%} of a core, flock {theirs:.2%}")


if __name__ == "__main__":
    main()
