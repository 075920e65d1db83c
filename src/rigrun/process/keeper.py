"""rigrun's end of a keeper. The keeper itself, and the messages, are in guest/keeper.py."""

import contextlib
import math
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Protocol, Self

from msgspec import Struct, structs

from rigrun.guest import cgroups, markers, procfs, wire
from rigrun.process import limits
from rigrun.process.oom import OomKills
from rigrun.process.poll import readable
from rigrun.process.trees import cgroup_name, tree_under

_MOST_UNANSWERED = 4
_USUAL_LAG = 0.5  # News of an exit that is older than this has had to wait for rigrun.
_AS_FILES = sys.getfilesystemencoding(), sys.getfilesystemencodeerrors()  # As os.fsencode, faster.
_UTF8_MODE = f"-Xutf8={sys.flags.utf8_mode}"  # A keeper must encode paths as we do.
_BOOT = "import sys; sys.path.append(sys.argv.pop(1)); from rigrun.guest.keeper import main; "


class Exit(Struct, frozen=True):
    """How a command ended."""

    code: int  # As a shell gives it: 128+N for signal N.
    signal: int = 0
    trouble: str = ""  # Why it could not be started, or was lost.
    stopped: bool = False  # It was still running when a stop began.
    memory: str = ""  # What a lack of RAM had to do with it.

    def __str__(self) -> str:
        return f"{self._status()}: {self.memory}" if self.memory else self._status()

    def _status(self) -> str:
        if self.trouble:
            return self.trouble
        if not self.signal:
            return f"exit code {self.code}"
        names = {number.value: number.name for number in signal.Signals}
        return f"killed by {names.get(self.signal, f'signal {self.signal}')}"


class Command(Struct):
    """Filled in as Keeper.receive learns more."""

    program: str
    pid: int = 0
    exit: Exit | None = None
    exited_at: float = math.inf  # By time.monotonic.
    suspended: bool = False
    oom_kills: tuple[int, int] = (0, 0)  # Before it started.


class Leftovers(Struct, frozen=True):
    stopped: tuple[str, ...] = ()  # Still running when the tree was ended.
    survivors: tuple[str, ...] = ()  # Could not be stopped.


class KeeperParent(Protocol):
    """A process, itself under a keeper, that forks keepers."""

    @property
    def cgroup(self) -> str: ...

    def fork_keeper(self, channel: int, marker: int, cgroup: str, grace: float) -> int:
        """Returns the pid."""


class Keeper:
    """One process tree. Use it from one thread."""

    def __init__(
        self, grace: float, parent: KeeperParent | None = None, *, may_stay: bool = False
    ) -> None:
        """One that `may_stay` has to be renewed or dismissed once it is closed."""
        self.grace = grace
        self.stays = False  # Its tree has ended, and it can serve for another.
        self._may_stay = may_stay
        self._ending = False
        self.commands: list[Command] = []
        self.stopping = False
        self.expired = False
        self.preempted = False  # Its tree is being ended, or has been, to free its GPUs.
        self.leftovers: Leftovers | None = None  # Set once the tree has ended.
        self.stopped: tuple[str, ...] = ()  # What the last stop found running.
        self.survivors: tuple[str, ...] = ()  # What it could not stop.
        self.failure = ""  # Why it runs no more commands: it crashed, was killed or expired.
        # For how long exits have gone unheard, as they do while rigrun is suspended.
        self.unattended = 0.0
        self._deadlines = (math.inf, math.inf)
        self._process: subprocess.Popen[bytes] | None = None
        marker = markers.new(nested=bool(parent))
        above = parent.cgroup if parent else cgroup_parent()
        cgroup = f"{above}/{cgroup_name(marker)}" if above else ""
        self._socket, theirs = socket.socketpair()
        with theirs:
            start = parent.fork_keeper if parent else self._start_keeper
            pid = start(theirs.fileno(), marker, cgroup, grace)
        # The move takes the kernel a few milliseconds, which the keeper spends starting up.
        if cgroup and not _enter(pid, cgroup):
            cgroup = ""
        self.tree = tree_under(pid, marker, cgroup)
        self.oom_kills = OomKills(pid)

    def _start_keeper(self, channel: int, marker: int, cgroup: str, grace: float) -> int:
        arguments = [str(Path(__file__).parents[2]), str(channel), str(marker), cgroup, str(grace)]
        # In its own process group, so that a SIGKILL of ours spares it. In our session, so that a
        # command can have our terminal.
        self._process = limits.patiently(
            lambda: subprocess.Popen(
                [
                    sys.executable,
                    "-I",
                    "-S",
                    _UTF8_MODE,
                    "-c",
                    _BOOT + "main(*sys.argv[1:])",
                    *arguments,
                ],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[channel],
                process_group=0,
            )
        )
        limits.reserve_processes_from(self._process.pid)
        return self._process.pid

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def exit(self) -> Exit | None:
        """Of the command that was started last."""
        return self.commands[-1].exit

    def fileno(self) -> int:
        """Readable when `receive` has something to learn."""
        return self._socket.fileno()

    def hold(self, beacon: int, folder: int, names: Sequence[str]) -> None:
        """Keep a beacon lit until the tree is gone, then unlink `names` in `folder`."""
        self._send(("hold", list(names)), [beacon, folder])

    def allow_preemption(self, start: float, grace: float, *, signals: bool = True) -> None:
        """From `start`, by time.monotonic, have the keeper `preempt` its tree if a waiter asks.

        It lasts as long as the lease that the keeper holds.
        """
        self._send(("yield", start, grace, signals))

    def preempt(self, grace: float, *, signals: bool = True) -> None:
        """Have the tree ended with SIGTERM, and this much time to save its work.

        Without `signals`, the caller sends that SIGTERM, and the keeper only keeps the time.
        """
        if not self.preempted:
            self.preempted = True
            self._send(("preempt", grace, signals))

    def keep(self, descriptors: Sequence[int]) -> None:
        """Keep these open until the tree is gone."""
        for first in range(0, len(descriptors), wire.MAX_DESCRIPTORS):
            self._send(("keep",), descriptors[first : first + wire.MAX_DESCRIPTORS])

    def own(self, path: Path) -> None:
        """Have a folder removed if rigrun dies before it can do that itself."""
        self._send(("own", str(path)))

    def follow_trail(self, trail: Path) -> None:
        """Have the tree's containers end with it, on the engines that get noted in `trail`."""
        self.tree = structs.replace(self.tree, trail=str(trail))
        self._send(("trail", str(trail)))

    def start(
        self,
        argv: Sequence[str],
        cwd: Path,
        env: Mapping[str, str],
        descriptors: Mapping[int, int],
        *,
        group: int = 0,
        ignored: Sequence[int] = (),
        role: Literal["step", "peer", "only"] = "step",
    ) -> Command:
        """Start a command, with `descriptors` mapping its numbers to ours.

        It gets its own session unless `group` names a process group. A "step" can be stopped apart
        from what earlier ones left running. "peer"s run together and are stopped together. The tree
        ends as soon as an "only" command has.
        """
        # If neither end read until it had sent everything, both could block for good.
        for earlier in self.commands[-_MOST_UNANSWERED - 1 : -_MOST_UNANSWERED]:
            while not (earlier.pid or earlier.exit):
                self.receive()
        command = Command(argv[0], oom_kills=self.oom_kills.count())
        self.commands.append(command)
        self.survivors = ()
        if self.leftovers is not None:
            trouble = self.failure or "its process tree has already ended"
            command.exit = Exit(1, trouble=trouble, stopped=self.preempted)
        request = (
            "start",
            len(self.commands) - 1,
            [os.fsencode(argument) for argument in argv],
            os.fsencode(os.path.abspath(cwd)),
            {name.encode(*_AS_FILES): value.encode(*_AS_FILES) for name, value in env.items()},
            list(descriptors),
            group,
            [int(number) for number in ignored],
            role,
        )
        self._send(request, list(descriptors.values()))
        return command

    def send_signal(self, number: int) -> None:
        """Signal the command alone."""
        self._send(("signal", int(number)))

    def limit(self, seconds: float) -> None:
        """Have the tree ended after this long, even if rigrun is suspended then."""
        self._send(("limit", seconds))

    def set_deadlines(
        self, *, stop_command_at: float = math.inf, end_tree_at: float = math.inf
    ) -> None:
        """Have the keeper enforce these if rigrun is suspended then, and so cannot.

        They are by time.monotonic, and replace the last ones. `expired` tells of an ended tree.
        """
        if (stop_command_at, end_tree_at) != self._deadlines:
            self._deadlines = (stop_command_at, end_tree_at)
            stages = self._stages(signal.SIGINT)
            self._send(("deadlines", os.getpid(), stop_command_at, stages, end_tree_at))

    def stop(self, first: int = signal.SIGINT) -> None:
        """Begin to end the command's whole tree. `stopping` is true until that is done."""
        if not self.stopping:  # A keeper that is already at it would not answer again.
            self.stopping = self.leftovers is None
            self._send(("stop", self._stages(first)))
        elif first == signal.SIGKILL:
            self.hurry()

    def _stages(self, first: int) -> list[tuple[int, float]]:
        if first == signal.SIGKILL:
            return []
        if first == signal.SIGTERM:
            return [(int(first), self.grace)]
        return [(int(first), self.grace * 0.75), (int(signal.SIGTERM), self.grace * 0.25)]

    def clear(self) -> bool:
        """End the tree and give up its lease. True if the keeper can now serve for another."""
        while self.stopping:
            self.receive()
        self.stopping = self.leftovers is None
        self._send(("clear", [(int(signal.SIGTERM), self.grace)]))
        while self.stopping:
            self.receive()
        if self.leftovers is not None or self.survivors or self.preempted:
            return False
        self.commands, self._deadlines = [], (math.inf, math.inf)
        return True

    def hurry(self) -> None:
        """Cut short the grace of a stop or an end."""
        self._send(("hurry",))

    def end(self) -> None:
        """Begin to end the whole tree. `leftovers` is set when that is done."""
        if not self._ending:  # One that stays would answer twice.
            self._ending = True
            self._send(("end", [(int(signal.SIGTERM), self.grace)], self._may_stay))

    def catch_up(self) -> None:
        """Take in all that the keeper has said. Do so before judging a command by the clock."""
        while self.leftovers is None and readable([self], 0):
            self.receive()

    def receive(self) -> None:
        """Wait for one message from the keeper, and note what it says."""
        try:
            kind, *values = wire.receive(self._socket)[0]
        except EOFError:
            self._take_over()
            return
        if kind == "started":
            self.commands[values[0]].pid = values[1]
        elif kind == "exited":
            exit = _exit_of(os.waitstatus_to_exitcode(values[1]), stopped=values[2])
            command = self.commands[values[0]]
            if not exit.stopped and (why := self.oom_kills.explain(exit.code, command.oom_kills)):
                exit = structs.replace(exit, memory=why)
            command.exit = command.exit or exit  # After a crash it has one, which says more.
            command.exited_at = values[3]
            if (lag := time.monotonic() - command.exited_at) > _USUAL_LAG:
                self.unattended += lag
        elif kind == "failed":
            command = self.commands[values[0]]
            command.exit = _start_failure(command.program, values[1])
        elif kind == "suspended":
            self.commands[values[0]].suspended = True
        elif kind == "crashed":
            self._fail(f"crashed with {values[0]}", 1)
        elif kind == "expired":
            self.expired = True
            self.failure = "its time ran out while rigrun was suspended"
        elif kind == "preempted":
            self.preempted = True
            self.stopping = self.stopping or values[0]
            self.failure = self.failure or "it was preempted"
        elif kind == "overran":
            self.stopping = True
        elif kind == "stopped":
            self.stopping, self.stopped, self.survivors = False, tuple(values[0]), tuple(values[1])
        elif kind == "ended":
            self.stopping, self.leftovers = False, Leftovers(tuple(values[0]), tuple(values[1]))
            for command in self.commands if self.preempted else ():
                # The keeper starts nothing once it has been preempted.
                command.exit = command.exit or Exit(1, trouble=self.failure, stopped=True)
        elif kind == "vacant":
            self.stopping, self.leftovers, self.stays = False, Leftovers(), True

    def close(self) -> Leftovers:
        """End the tree if that is still to do, and let the keeper go. It may be called again."""
        while self.stopping:
            self.receive()
        self.end()
        while self.leftovers is None:
            self.receive()
        if not self.stays:
            self.dismiss()
        return self.leftovers

    def try_to_remove(self, folder: Path) -> None:
        """Have one that stays remove what it can of a folder. Any other does nothing."""
        if self.stays:
            self.stopping, self.leftovers, self.stays = True, None, False
            self._send(("remove", str(folder)))
            while self.stopping:
                self.receive()

    def renew(self) -> bool:
        """Make one that stays ready for another tree. False if it has died meanwhile."""
        if not self._process or self._process.poll() is not None:
            return False
        self.commands, self.leftovers, self.stopped = [], None, ()
        self.stays = self._ending = self.preempted = False
        self.failure = ""
        self._deadlines = (math.inf, math.inf)
        return True

    def dismiss(self) -> None:
        """Let a keeper go whose tree has ended, or that has had none."""
        if (self.stays or self.leftovers is None) and self.renew():
            # Merely hung up on, it would take us for dead, and be slow to clear up after us.
            self._may_stay = False
            self.close()
            return
        self._socket.close()
        # A forked keeper is slow to exit. Its parent reaps it, and its cgroup goes with that one's.
        if self._process and not (self.leftovers and self.leftovers.survivors):
            self._process.wait()
            if self.tree.cgroup:
                cgroups.remove(self.tree.cgroup)

    def _send(self, request: tuple[Any, ...], descriptors: Sequence[int] = ()) -> None:
        # If the keeper is dead, `receive` finds out.
        with contextlib.suppress(ConnectionError):
            if self.leftovers is None:
                wire.send(self._socket, request, descriptors)

    def _take_over(self) -> None:
        # Only its parent learns how a process ended, and a forked keeper is not our child.
        exit = _exit_of(self._process.wait()) if self._process else None
        survivors = tuple(str(process) for process in self.tree.kill(procfs.KILL_PATIENCE))
        self.stopping, self.leftovers = False, Leftovers(survivors=survivors)
        if exit and not exit.signal:
            self._fail(f"failed with {exit} under {sys.executable}", 1)
        else:
            self._fail(f"was {exit or 'killed'}", 128 + signal.SIGKILL)

    def _fail(self, fate: str, code: int) -> None:
        news = f"its keeper (pid {self.tree.keeper}) {fate}, so its processes were ended"
        self.failure = self.failure or news
        for command in self.commands:
            command.exit = command.exit or Exit(code, trouble=self.failure)


def _exit_of(code: int, *, stopped: bool = False) -> Exit:
    """`code` is as Python gives it: -N for signal N."""
    return Exit(code if code >= 0 else 128 - code, max(-code, 0), stopped=stopped)


def _start_failure(program: str, number: int) -> Exit:
    error = OSError(number, os.strerror(number))
    if isinstance(error, FileNotFoundError):
        return Exit(127, trouble=f"{program}: command not found")
    trouble = f"cannot run {program}: {error.strerror}"
    if isinstance(error, BlockingIOError):
        trouble += f". {limits.next_step(number)}"
    return Exit(126, trouble=trouble)


def cgroup_parent() -> str:
    """Where trees get their cgroups, or "" if they get none."""
    return "" if os.environ.get("RIGRUN_CGROUP") == "off" else cgroups.current()


def _enter(pid: int, cgroup: str) -> bool:
    try:
        os.mkdir(cgroup)
    except OSError:
        return False
    if cgroups.move(pid, cgroup):
        return True
    cgroups.remove(cgroup)
    return False
