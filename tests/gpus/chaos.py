"""Many clients lease GPUs while they and their keepers are killed at random.

Each holder writes its own log. The verdict comes from replaying those logs, not from the pool.
"""

import os
import random
import signal
import subprocess
import threading
import time
from collections import Counter, defaultdict

from rigrun.guest import procfs
from rigrun.guest.spawn import KEEPER_NAME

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


class Chaos:
    def __init__(self, project, seed, **options):
        self.project = project
        self.seed = seed
        self.options = options
        self.requests = {}  # By log name: the count, and the GiB or None.
        self.tally = Counter()
        self.failures = []
        project.env["RIGRUN_FAKE_GPUS"] = f"{GPUS}x{CAPACITY}GiB"
        project.configure("stop-grace = 0.05")

    def run(self, clients, leases_each):
        threads = [
            threading.Thread(target=self.client, args=(number, leases_each))
            for number in range(clients)
        ]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()

    def client(self, number, leases):
        dice = random.Random(f"{self.seed}-{number}")
        for turn in range(leases):
            try:
                self.lease(f"{number}-{turn}", dice)
            except Exception as error:
                self.failures.append(repr(error))

    def lease(self, name, dice):
        count = dice.choice([1, 1, 1, 1, 2, 2, 4, GPUS])
        share = dice.choice([None, None, 6, 10, 16])
        self.requests[name] = (count, share)
        seconds = dice.uniform(0.01, 0.1)
        victims = dice.choice([(), (), (), ("client",), ("keeper",), ("client", "keeper")])
        log = self.project.out / name
        argv = [*self.project.command, "gpu", "run", f"-n{count}"]
        argv += [f"--memory={share}GiB"] if share else []
        argv += ["sh", "-c", HOLDERS[dice.choice(list(HOLDERS))], WORKER, log]
        argv += [str(int(seconds * 1e6)), f"{seconds:.3f}"]
        # Half the kills wait for the lease. The others land anywhere from start-up on.
        await_lease, delay = dice.random() < 0.5, dice.random()
        with subprocess.Popen(
            argv,
            env=self.project.env,
            cwd=self.project.root,
            stdin=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            start_new_session=True,
            **self.options,
        ) as client:
            if victims:
                while await_lease and not log.exists() and client.poll() is None:
                    time.sleep(0.01)
                time.sleep(delay * (seconds if await_lease else 2))
                self.kill(client, victims)
            errors = client.communicate(timeout=600)[1].decode()
        if "Traceback" in errors or (client.returncode and not victims):
            self.failures.append(f"{name}: exit {client.returncode}: {errors[-2000:]}")

    def kill(self, client, victims):
        if client.poll() is not None:
            return
        family = procfs.descendants(client.pid)
        chosen = [p for p in family if "keeper" in victims and _is_keeper(p, client.pid)]
        chosen += [procfs.find(client.pid)] if "client" in victims else []
        for number in (signal.SIGSTOP, signal.SIGKILL):
            for process in filter(None, chosen):
                procfs.send(process, number)
        self.tally["killed " + " and ".join(victims)] += 1

    def stays(self):
        """Each holder's name, cards, first moment and last moment."""
        for name in self.requests:
            log = self.project.out / name
            if lines := log.exists() and [line.split() for line in log.read_text().splitlines()]:
                yield name, lines[0][1].split(","), int(lines[0][2]), int(lines[-1][2])

    def violations(self):
        moments = defaultdict(list)
        for name, cards, first, last in self.stays():
            self.tally["leases"] += 1
            if len(set(cards)) != self.requests[name][0]:
                yield f"{name} got {cards}"
            for card in cards:
                moments[card] += [(first, 0, name), (last, 1, name)]
        for card, changes in moments.items():
            present = set()
            for _, leaving, name in sorted(changes):
                present ^= {name}
                shares = [self.requests[each][1] or CAPACITY for each in present]
                self.tally["shared moments"] += len(present) > 1 and not leaving
                if sum(shares) > CAPACITY:
                    yield f"GPU {card} had {sorted(present)} at once"

    def survivors(self):
        marks = (os.fsencode(self.project.out), os.fsencode(self.project.pool))
        return [
            str(process)
            for process in procfs.everything()
            if marks[0] in procfs.read(process.pid, "cmdline")
            or (process.name == KEEPER_NAME and marks[1] in procfs.read(process.pid, "environ"))
        ]
