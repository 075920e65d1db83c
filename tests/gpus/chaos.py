"""Many clients lease GPUs while they and their keepers are killed or suspended at random.

They have every priority, some have a time limit and so are backfilled, and some are detached.
Beside each client, a long-lived worker may take many more leases, and is disturbed likewise.
Each holder writes its own log. The verdict comes from replaying those logs, not from the pool.
"""

import contextlib
import itertools
import os
import random
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from rigrun.guest import procfs
from rigrun.guest.spawn import KEEPER_NAME
from rigrun.store.runs import RunFolder

GPUS = 8
CAPACITY = 24

# The worker notes the time over and over, so its last line shows how long it really lived. It
# ignores SIGTERM when told to, and lets go of every descriptor that it inherited.
WORKER = """
[ "$4" = stubborn ] && trap '' TERM
exec >> "$1" 2> /dev/null < /dev/null
end=$(( ${EPOCHREALTIME/[.,]/} + $3 ))
while echo "$$ $2 ${EPOCHREALTIME/[.,]/}"; (( ${EPOCHREALTIME/[.,]/} < end )); do
  /bin/sleep 0.005
done
"""
CALL = '/bin/bash -c "$0" worker "$1" "$CUDA_VISIBLE_DEVICES"'
AWAIT = '; until [ -s "$1" ]; do sleep 0.005; done'
LONG = 60_000_000
HOLDERS = {
    "plain": f"exec {CALL} $2",
    "setsid": f"setsid {CALL} {LONG} & sleep $3" + AWAIT,
    "double fork": f"({CALL} {LONG} &); sleep $3" + AWAIT,
    "no environment": f"(setsid env -i {CALL} {LONG} stubborn &); sleep $3" + AWAIT,
}


def _is_keeper(process, client):
    return process.parent == client and b"guest.keeper" in procfs.read(process.pid, "cmdline")


def _lives(process):
    found = procfs.find(process.pid)
    return bool(found and found.start == process.start)


def _detached(log):
    """The rigrun that has gone into the background, unless it has ended already."""
    wanted = b"\0%s\0" % os.fsencode(log)
    for process in procfs.everything():
        cmdline = procfs.read(process.pid, "cmdline")
        if wanted in cmdline and b"--detach" in cmdline:
            with contextlib.suppress(ProcessLookupError):
                if os.getsid(process.pid) == process.pid:
                    return process
    return None


class Worker:
    """Runs chaos_worker.py, and starts it again whenever it has been killed."""

    def __init__(self, project, name, seed):
        self.project, self.name = project, name
        self.log = project.out / name
        self.log.touch()
        self.dice = random.Random(f"{seed}-{name}")
        self.process = None
        self.tally = Counter()

    def take(self, leases):
        """Those that it had left to take when it was killed are taken by its successor."""
        while leases > 0:
            before = self.log.stat().st_size
            self.process = self.process or self.start()
            self.process.stdin.write(b"%d\n" % leases)
            if not self.disturb(before):
                assert self.process.stdout.readline(), self.log.with_suffix(".err").read_text()
            with self.log.open() as log:
                log.seek(before)
                leases -= log.read().count("took")

    def start(self):
        script = Path(__file__).with_name("chaos_worker.py")
        with self.log.with_suffix(".err").open("w") as errors:
            return subprocess.Popen(
                [sys.executable, script, self.log, str(self.dice.random())],
                env=self.project.env,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                bufsize=0,
            )

    def disturb(self, before):
        """It may be waiting, holding cards or holding the pool's lock. True if it was killed."""
        fate = self.dice.choice(["killed", "suspended"] + [""] * 6)
        if not fate:
            return False
        while self.log.stat().st_size == before and self.process.poll() is None:
            time.sleep(0.01)
        time.sleep(self.dice.uniform(0, 0.1))
        self.process.send_signal(signal.SIGSTOP)
        assert os.WIFSTOPPED(os.waitpid(self.process.pid, os.WUNTRACED)[1])
        time.sleep(self.dice.random() ** 3)
        self.tally[f"{fate} worker"] += 1
        if fate == "suspended":
            self.process.send_signal(signal.SIGCONT)
            return False
        # The cards of a lease that it has not closed are its own up to this moment.
        with self.log.open("a") as log:
            log.write(f"held {time.time_ns() // 1000}\n")
        self.process.kill()
        self.close()
        return True

    def close(self):
        if self.process:
            self.process.communicate()
            self.process = None

    def stays(self):
        lines = [line.split() for line in self.log.read_text().splitlines()]
        for number, (first, last) in enumerate(itertools.pairwise(lines)):
            if first[0] == "took":
                request = (int(first[1]), int(first[2]) or None)
                stay = (first[3].split(","), int(first[4]), int(last[1]))
                yield f"{self.name}-{number}", request, *stay


class Chaos:
    def __init__(self, project, seed, older=None, **options):
        """With `older`, the variables that make a client an older rigrun, some clients are."""
        self.project = project
        self.seed = seed
        self.older = older
        self.options = options
        self.requests = {}  # By log name: the count, and the GiB or None.
        self.workers = []
        self.tally = Counter()
        self.failures = []
        project.env["RIGRUN_FAKE_GPUS"] = f"{GPUS}x{CAPACITY}GiB"
        project.configure('stop-grace = 0.05\ngpu.preempt-grace = "50ms"')
        project.write(project.base / "older/rigrun/config.toml", "stop-grace = 0.05")

    def run(self, clients, leases_each, batch=0):
        """While a client's command has its lease, the client's worker takes a `batch` of them."""
        self.workers = [Worker(self.project, f"worker{n}", self.seed) for n in range(clients)]
        threads = [
            threading.Thread(target=self.client, args=(number, leases_each, batch))
            for number in range(clients)
        ]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        for worker in self.workers:
            worker.close()
            self.tally += worker.tally

    def client(self, number, leases, batch):
        """A request that was killed before its lease does not count."""
        dice = random.Random(f"{self.seed}-{number}")
        is_new = True
        for turn in itertools.count():
            if not leases or self.failures:
                return
            try:
                with ThreadPoolExecutor(1) as beside:
                    taking = beside.submit(self.workers[number].take, batch if is_new else 0)
                    self.lease(f"{number}-{turn}", dice)
                    taking.result()
            except Exception as error:
                self.failures.append(repr(error))
            log = self.project.out / f"{number}-{turn}"
            is_new = log.exists() and log.stat().st_size > 0
            leases -= is_new

    def lease(self, name, dice):
        count = dice.choice([1, 1, 1, 1, 2, 2, 4, GPUS])
        share = dice.choice([None, None, 6, 10, 16])
        self.requests[name] = (count, share)
        seconds = dice.uniform(0.01, 0.1)
        victims = dice.choice([(), (), ("client",), ("keeper",), ("client", "keeper")])
        is_kill = dice.random() < 0.7
        log, env = self.project.out / name, self.project.env
        argv = [*self.project.command, "gpu", "run", f"-n{count}"]
        argv += [f"--memory={share}GiB"] if share else []
        argv += dice.choice([[], ["--timeout=20m"]])
        if self.older and dice.random() < 0.3:
            env = env | self.older | {"XDG_CONFIG_HOME": self.project.base / "older"}
            self.tally["older requests"] += 1
        else:
            argv += [f"--priority={dice.choice(['high', 'normal', 'normal', 'low'])}"]
            argv += dice.choice([[], [], [], ["--detach"]])
        argv += ["sh", "-c", HOLDERS[dice.choice(list(HOLDERS))], WORKER, log]
        argv += [str(int(seconds * 1e6)), f"{seconds:.3f}"]
        # Half the signals wait for the lease. The others land anywhere from start-up on.
        await_lease, delay, pause = dice.random() < 0.5, dice.random(), dice.random()
        # Nothing reads stderr until the lease has come, and a long wait would fill a pipe.
        with (
            tempfile.TemporaryFile() as stderr,
            subprocess.Popen(
                argv,
                env=env,
                cwd=self.project.root,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=stderr,
                start_new_session=True,
                **self.options,
            ) as started,
        ):
            client, run = procfs.find(started.pid), None
            if "--detach" in argv:
                run = RunFolder(self.project.home, int(started.stdout.read()))
                started.wait()
                client = _detached(log)
                self.tally["detached"] += 1
            if victims and client:
                while await_lease and not log.exists() and _lives(client):
                    time.sleep(0.01)
                time.sleep(delay * (seconds if await_lease else 2))
                self.disturb(client, victims, None if is_kill else pause)
            started.communicate(timeout=600)
            stderr.seek(0)
            errors, code = stderr.read().decode(), started.returncode
        if run:
            run.await_end()
            lines = (run.path / "events.jsonl").read_text().splitlines()
            errors += "\n".join(lines)
            code = not any('"run-ended"' in line and '"success"' in line for line in lines)
        self.tally["preempted"] += errors.count("queued again")
        # The kernel hangs up on a process group that is left with a suspended member and no parent.
        is_hung_up = victims and code in (-signal.SIGHUP, 128 + signal.SIGHUP)
        if "Traceback" in errors or (code and not (victims and is_kill) and not is_hung_up):
            self.failures.append(f"{name}: exit {code}: {errors[-2000:]}")

    def disturb(self, client, victims, pause):
        """Suspend the victims for a while or, with no `pause`, kill them."""
        if not _lives(client):
            return
        family = procfs.descendants(client.pid)
        chosen = [p for p in family if "keeper" in victims and _is_keeper(p, client.pid)]
        chosen += [client] if "client" in victims else []
        for process in chosen:
            procfs.send(process, signal.SIGSTOP)
        time.sleep(pause or 0)  # Some outlast the half second for which the lock is theirs.
        for process in chosen:
            procfs.send(process, signal.SIGKILL if pause is None else signal.SIGCONT)
        self.tally[("killed " if pause is None else "suspended ") + " and ".join(victims)] += 1

    def stays(self):
        """Each holder's name, request, cards, first and last moment. A preempted one has several."""
        for worker in self.workers:
            yield from worker.stays()
        for name, request in self.requests.items():
            log, by_pid = self.project.out / name, defaultdict(list)
            for line in log.read_text().splitlines() if log.exists() else ():
                by_pid[line.split()[0]].append(line.split())
            for lines in by_pid.values():
                self.tally["leases of commands"] += 1
                yield name, request, lines[0][1].split(","), int(lines[0][2]), int(lines[-1][2])

    def violations(self):
        moments = defaultdict(list)
        for name, (count, share), cards, first, last in self.stays():
            self.tally["leases"] += 1
            if len(set(cards)) != count:
                yield f"{name} got {cards}"
            for card in cards:
                stay = (name, first, share or CAPACITY)
                moments[card] += [(first, 0, stay), (last, 1, stay)]
        for card, changes in moments.items():
            present = set()
            for _, leaving, stay in sorted(changes):
                present ^= {stay}
                self.tally["shared moments"] += len(present) > 1 and not leaving
                if sum(share for *_, share in present) > CAPACITY:
                    yield f"GPU {card} had {sorted(name for name, *_ in present)} at once"

    def survivors(self):
        marks = (os.fsencode(self.project.out), os.fsencode(self.project.pool))
        return [
            str(process)
            for process in procfs.everything()
            if marks[0] in procfs.read(process.pid, "cmdline")
            or (process.name == KEEPER_NAME and marks[1] in procfs.read(process.pid, "environ"))
        ]
