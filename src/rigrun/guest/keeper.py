"""The keeper: the parent of one process tree, which it ends when told to or when orphaned.

It is a subreaper, so whatever the tree does (setsid, double fork) stays below it, and "no children
left" proves that the tree is gone. It holds the tree's lease until then.

Requests, each a tuple:                      Replies:
    ("start", serial, argv, cwd, env,            ("started", serial, pid) or
        numbers, group, ignored, role)           ("failed", serial, errno), and then
        + descriptors                            ("exited", serial, wait status, stopped, time);
                                                 for an "only" one also ("suspended", serial)
    ("signal", number)
    ("limit", seconds)                           ("expired",), and the tree is ended
    ("deadlines", pid, stop at, stages,          ("overran",) and then as for "stop"; or
        end at)                                  ("expired",), and the tree is ended
    ("stop", stages)                             ("stopped", stopped, survivors)
    ("clear", stages)                            the same
    ("hurry",)
    ("hold", names) + beacon and folder
    ("yield", start, grace, signals)             as for "preempt", if a waiter asks
    ("preempt", grace, signals)                  ("preempted", signals), and the tree is ended
    ("own", path)
    ("remove", path)                             ("vacant",); it is only for one that has stayed
    ("trail", path)
    ("keep",) + descriptors
    ("end", stages, may stay)                    ("ended", stopped, survivors) or ("vacant",)
                                             ("crashed", error), unasked, and the tree is ended

"signal" and "stop" concern the command that was started last; for a "peer", "stop" concerns all.
Stages are pairs of a signal and the seconds to wait after it; SIGKILL follows the last. "hurry"
skips to that. "clear" is a stop after which it gives up what it holds and keeps, and so can serve
for another tree. "trail" names where the tree notes the engines of its containers, which end
with it. A keeper that may stay does so if its tree has left nothing and had no containers.

"yield" makes the lease that it holds preemptible from the time `start`. A waiter asks for the cards
by writing wire.PREEMPT to the lease's beacon. So nobody signals another's processes, and nobody can
end a tree whose own rigrun has not allowed that. A preempted tree gets SIGTERM, and SIGKILL after
`grace` seconds. Without `signals`, the SIGTERM is left to rigrun, which can reach into a container.

rigrun enforces "deadlines" itself. The keeper does so only while rigrun, the process `pid`, is
suspended. Times are by time.monotonic, which all processes share.
"""

from __future__ import annotations

import os
import select
import signal
import socket
import time

from . import cgroups, folders, markers, oom_score, procfs, spawn, wire

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

    Stages = Sequence[tuple[int, float]]

ORPHAN_GRACE = 1.0
_ENGINE_LAG = 0.3  # An engine finishes making a container whose client has been killed.
_ENGINE_RETRY = 2.0
_NEVER = float("inf")
_LOOK_EVERY = 0.1
_FORK_PATIENCE = 30.0  # Another tree may have taken every process that the user may have.
_LONGEST_WAIT = 86400.0  # What poll can take.


class KeeperProcess:
    def __init__(self, parent: socket.socket, marker: int, cgroup: str, grace: float) -> None:
        self.parent = parent
        self.trees = markers.variable(marker).encode()
        self.marker = marker
        self.trail = ""
        self.cgroup = cgroup
        self.grace = grace
        self.orphaned = False
        self.deadline = self.stop_at = self.end_at = _NEVER
        self.controller = 0
        self.overrun_stages: Stages = ()
        self.command = 0  # The pid of the command that was started last, until it exits.
        self.serials: dict[int, int] = {}  # Of the commands that are running, by pid.
        self.signalled = False  # Whether a stop has begun since the last start.
        self.reaper = 0  # The pid of the subreaper above it, if it has its own, until that exits.
        self.apart = False  # Whether it had one.
        self.last = False  # Whether the tree ends with it.
        self.lease: tuple[int, int, list[str]] | None = None
        self.yields_at = self.killed_at = _NEVER
        self.preemption = (0.0, True)  # Its grace, and whether the keeper sends its SIGTERM.
        self.must_yield = False
        self.owned: list[str] = []
        self.kept: list[int] = []
        self.wakeups, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self.statuses, self.report_status = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        for number in (*spawn.KEEPER_OUTLASTS, signal.SIGCHLD):
            signal.signal(number, lambda *_: None)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        spawn.take_name(spawn.KEEPER_NAME)
        self.oom_score = oom_score.settle()
        spawn.adopt_orphans()
        markers.apply(marker, for_good=True)

    def serve(self) -> None:
        stages: Stages = [(signal.SIGTERM, ORPHAN_GRACE)]
        try:
            while not self.orphaned:
                if self.wait(self.seconds_to_next_look(), self.beacon_to_heed()):
                    request, descriptors = self.next_request()
                    if request[0] != "end":
                        self.obey(request, descriptors)
                    elif request[2] and not (self.reap() or os.path.isdir(self.trail)):
                        self.release()
                        self.close_kept()
                        self.tell("vacant")
                    else:
                        stages = request[1]
                        break
                self.reap()
                expired = bool(self.serials) and time.monotonic() >= self.deadline
                expired = expired or self.enforce_deadlines()
                if expired:
                    self.signalled = True  # An engine's client exits when its container is ended.
                    self.tell("expired")
                if expired or (self.last and not self.command):
                    stages = [(signal.SIGTERM, self.grace)]
                    break
                if self.must_yield or self.is_asked_to_yield():
                    self.make_way()
                if time.monotonic() >= self.killed_at:
                    stages = ()
                    break
        except Exception as error:
            import traceback

            place = traceback.extract_tb(error.__traceback__)[-1]
            self.tell("crashed", f"{error!r} at {place.filename}:{place.lineno}")
        finally:
            self.end(stages)

    def seconds_to_next_look(self) -> float:
        now = time.monotonic()
        left = min(self.deadline, self.stop_at, self.end_at, self.killed_at) - now
        left = left if left > 0 else _LOOK_EVERY
        return min(left, self.yields_at - now) if self.yields_at > now else left

    def beacon_to_heed(self) -> int | None:
        return self.lease[0] if self.lease and time.monotonic() >= self.yields_at else None

    def is_asked_to_yield(self) -> bool:
        beacon = self.beacon_to_heed()
        try:
            return beacon is not None and wire.PREEMPT in os.read(beacon, 65536)
        except BlockingIOError:
            return False

    def make_way(self) -> None:
        grace, signals = self.preemption
        self.must_yield, self.yields_at = False, _NEVER
        self.killed_at = min(self.killed_at, time.monotonic() + grace)
        self.tell("preempted", signals)
        if signals:
            self.apart = False
            self.stop([(signal.SIGTERM, grace)])  # Not left to `end`, which kills containers first.
            self.killed_at = 0

    def enforce_deadlines(self) -> bool:
        """Stand in for a rigrun that is suspended. True if the whole tree is to be ended."""
        now = time.monotonic()
        if now < min(self.stop_at, self.end_at):
            return False
        controller = procfs.find(self.controller)
        if not (controller and controller.stopped):
            return False
        if now >= self.end_at:
            self.stop_at = self.end_at = _NEVER
            return bool(self.lease) or self.reap()
        self.stop_at = _NEVER
        if self.command:
            self.tell("overran")
            self.obey(("stop", self.overrun_stages), [])
        return False

    def obey(self, request: tuple[Any, ...], descriptors: list[int]) -> None:
        kind = request[0]
        if kind == "start":
            self.start(request[1:], descriptors)
        elif kind == "signal" and self.command:
            if process := procfs.find(self.command):
                procfs.send(process, request[1])  # noqa: TID251
        elif kind == "limit":
            self.deadline = time.monotonic() + request[1]
        elif kind == "deadlines":
            self.controller, self.stop_at, self.overrun_stages, self.end_at = request[1:]
        elif kind in ("stop", "clear"):
            running = self.names_of_members()
            survivors = self.stop(request[1])
            if kind == "stop" and os.path.isdir(self.trail):
                from .containers import engines

                engines.kill_abandoned(self.trail, self.marker)
            if kind == "clear" and not survivors:
                self.release()
                self.close_kept()
            self.tell("stopped", running, survivors)
        elif kind == "hold":
            self.lease = (descriptors[0], descriptors[1], request[1])
        elif kind == "yield":
            self.yields_at, self.preemption = request[1], request[2:]
        elif kind == "preempt":
            self.must_yield, self.preemption = True, request[1:]
        elif kind == "own":
            self.owned = [*filter(os.path.lexists, self.owned), request[1]]
        elif kind == "remove":
            folders.remove(request[1])
            self.tell("vacant")
        elif kind == "trail":
            self.trail = request[1]
        elif kind == "keep":
            self.kept += descriptors

    def close_kept(self) -> None:
        while self.kept:
            os.close(self.kept.pop())

    def next_request(self) -> tuple[tuple[Any, ...], list[int]]:
        try:
            return wire.receive(self.parent)
        except EOFError:
            self.orphaned = True
            return ("nothing",), []

    def tell(self, *message: Any) -> None:
        try:
            wire.send(self.parent, message)
        except OSError:
            self.orphaned = True

    def wait(self, seconds: float, beacon: int | None = None) -> bool:
        """Sleep until a child changes state or the parent speaks; True for the latter."""
        poller = select.poll()
        for descriptor in (self.wakeups, self.statuses, beacon):
            if descriptor is not None:
                poller.register(descriptor, select.POLLIN)
        if not self.orphaned:
            poller.register(self.parent, select.POLLIN)
        ready = dict(poller.poll(min(max(0.0, seconds), _LONGEST_WAIT) * 1000))
        if self.wakeups in ready:
            os.read(self.wakeups, 4096)
        return self.parent.fileno() in ready

    def start(self, request: tuple[Any, ...], descriptors: list[int]) -> None:
        serial, argv, cwd, env, numbers, group, ignored, role = request
        self.last, self.signalled = role == "only", False
        env[markers.VARIABLE.encode()] = self.trees
        arguments = (argv, cwd, env, dict(zip(numbers, descriptors)), group, ignored)
        try:
            # Earlier commands may have left background processes, which must outlive a stop of
            # this one. Only a subreaper of its own can tell its orphans from theirs.
            self.apart = role == "step" and self.reap()
            self.command = self.spawn_patiently(arguments)
        except OSError as error:
            self.tell("failed", serial, error.errno)
        else:
            self.serials[self.command] = serial
            self.tell("started", serial, self.command)
        finally:
            for descriptor in descriptors:
                os.close(descriptor)

    def spawn_patiently(self, arguments: tuple[Any, ...]) -> int:
        """It waits for a process to be had, unless rigrun has more to say, such as a stop."""
        deadline = time.monotonic() + _FORK_PATIENCE
        while True:
            try:
                if self.apart:
                    return self.spawn_apart(arguments)
                return oom_score.as_first_choice(lambda: self.spawn(arguments), self.oom_score)
            except BlockingIOError:
                if time.monotonic() >= deadline or self.wait(_LOOK_EVERY):
                    raise

    def spawn(self, arguments: tuple[Any, ...]) -> int:
        ignored = arguments[5]
        return spawn.spawn(*arguments) if ignored else spawn.spawn_quickly(*arguments[:5])

    def spawn_apart(self, arguments: tuple[Any, ...]) -> int:
        answer, reply = os.pipe()
        with open(answer, "rb", buffering=0) as file:
            try:
                self.reaper = os.fork()
                if self.reaper == 0:
                    try:
                        self.be_reaper(arguments, reply)
                    finally:
                        os._exit(0)
            finally:
                os.close(reply)
            number = int(file.read(32) or -1)
        if number < 0:
            raise OSError(-number, os.strerror(-number))
        return number

    def be_reaper(self, arguments: tuple[Any, ...], reply: int) -> None:
        signal.set_wakeup_fd(-1)
        self.parent.close()
        if self.lease:
            os.close(self.lease[0])
        spawn.adopt_orphans()
        try:
            command = oom_score.as_first_choice(lambda: spawn.spawn(*arguments), self.oom_score)
        except OSError as error:
            os.write(reply, b"-%d" % (error.errno or 1))
            return
        os.write(reply, b"%d" % command)
        for descriptor in arguments[3].values():
            os.close(descriptor)
        while True:  # Until ChildProcessError.
            pid, status = os.wait()
            if pid == command:
                os.write(self.report_status, b"%15d %15d\n" % (pid, status))

    def reap(self) -> bool:
        """Collect the children that have exited; True if any are left."""
        exited, alive = [], True
        try:
            while (child := os.waitpid(-1, os.WNOHANG | os.WUNTRACED))[0]:
                exited.append(child)
        except ChildProcessError:
            alive = False
        try:
            lines = os.read(self.statuses, 4096).splitlines()
        except BlockingIOError:
            lines = []
        exited += [(int(line[:15]), int(line[15:])) for line in lines]
        for pid, status in exited:
            if os.WIFSTOPPED(status):
                if self.last and pid == self.command and not self.signalled:
                    self.tell("suspended", self.serials[pid])
            elif pid == self.reaper:
                self.reaper = 0
            elif pid in self.serials:
                self.command = 0 if pid == self.command else self.command
                self.tell("exited", self.serials.pop(pid), status, self.signalled, time.monotonic())
        return alive

    def stop(self, stages: Stages) -> list[str]:
        """End the last command's tree, or without `apart` the whole tree. Returns survivors."""
        for number, seconds in stages:
            if self.is_gone():
                return []
            self.signalled = True
            self.signal_all(number)
            if not self.await_exit(seconds):
                break
        deadline = time.monotonic() + procfs.KILL_PATIENCE
        while not self.is_gone():
            self.signalled = True
            members = self.members()
            killed = [procfs.send(process, signal.SIGKILL) for process in members]  # noqa: TID251
            if members and (not any(killed) or time.monotonic() > deadline):
                return [str(process) for process in members]
            time.sleep(0.002)
        return []

    def is_gone(self) -> bool:
        alive = self.reap()
        return not (self.reaper or self.command) if self.apart else not alive

    def members(self) -> list[procfs.Process]:
        if not self.apart:
            return procfs.descendants(os.getpid())
        if self.reaper:
            return procfs.descendants(self.reaper)
        command = procfs.find(self.command)  # Its reaper was killed.
        return [command, *procfs.descendants(command.pid)] if command else []

    def names_of_members(self) -> list[str]:
        members = self.members() if self.reap() else []
        return [str(process) for process in members if process.name != spawn.KEEPER_NAME]

    def signal_all(self, number: int) -> None:
        # Frozen first, so that a child forked this instant is signalled too, while one that a
        # signal handler starts to clean up is not.
        frozen: dict[int, procfs.Process] = {}
        for _ in range(100):
            new = [process for process in self.members() if process.pid not in frozen]
            frozen.update((process.pid, process) for process in new)
            if not sum(procfs.send(process, signal.SIGSTOP) for process in new):  # noqa: TID251
                break
        for process in frozen.values():
            # A shell starts its background jobs with SIGINT ignored.
            procfs.send(process, signal.SIGTERM if process.ignores(number) else number)  # noqa: TID251
        for process in frozen.values():
            procfs.send(process, signal.SIGCONT)  # noqa: TID251

    def await_exit(self, seconds: float) -> bool:
        """Wait out one stage. False if the remaining stages are to be skipped."""
        deadline = time.monotonic() + seconds
        while not self.is_gone() and time.monotonic() < deadline:
            request = self.next_request()[0] if self.wait(deadline - time.monotonic()) else ("",)
            if request[0] == "hurry":
                return False
            if request[0] == "deadlines":
                self.obey(request, [])
            if self.orphaned:
                deadline = min(deadline, time.monotonic() + ORPHAN_GRACE)
        return not self.orphaned

    def end(self, stages: Stages) -> None:
        self.apart = False
        stopped = self.names_of_members()
        if stopped and os.path.isdir(self.trail):
            from .containers import engines

            # Podman's containers are members, and as process 1 they would sit out the grace.
            engines.clear(self.trail, self.marker, _ENGINE_RETRY)
        survivors = self.stop(stages)
        if survivors and self.leave_cgroup() and cgroups.kill(self.cgroup):
            self.await_exit(procfs.KILL_PATIENCE)
            survivors = [str(process) for process in self.members()]
        contained = self.clear_containers(_ENGINE_LAG if stopped else 0)
        survivors = survivors or contained
        if not survivors:
            self.release()
        self.tell("ended", stopped, survivors)
        os.close(2)  # Whoever reads rigrun's output must not have to wait for us.
        # The GPU stays taken for as long as something that would not die is on it.
        while self.reap():
            if self.wait(_LONGEST_WAIT):
                self.next_request()
        while contained:
            contained = self.clear_containers(_ENGINE_RETRY)
        self.release()
        if self.orphaned or survivors:
            for path in self.owned:
                folders.remove(path, self.trail)
            if self.leave_cgroup():
                cgroups.remove(self.cgroup)

    def clear_containers(self, delay: float) -> list[str]:
        """Returns what still runs in them."""
        if not os.path.isdir(self.trail):
            return []
        from .containers import engines

        time.sleep(delay)
        survivors = engines.clear(self.trail, self.marker)
        self.stop(())  # Podman leaves helpers behind.
        return survivors

    def leave_cgroup(self) -> bool:
        return bool(self.cgroup) and cgroups.move(os.getpid(), cgroups.outside(self.cgroup))

    def release(self) -> None:
        self.stop_at = self.end_at = self.yields_at = self.killed_at = _NEVER
        if not self.lease:
            return
        beacon, folder, names = self.lease
        self.lease = None
        for name in names:
            try:
                os.unlink(name, dir_fd=folder)
            except OSError:
                continue  # The next taker finds the tree gone, and retires the record.
        os.close(beacon)
        os.close(folder)


def main(descriptor: str, marker: str, cgroup: str, grace: str) -> None:
    parent = socket.socket(fileno=int(descriptor))
    parent.set_inheritable(False)
    KeeperProcess(parent, int(marker), cgroup, float(grace)).serve()
    os._exit(0)  # Tearing down the interpreter would only delay whoever waits for us.
