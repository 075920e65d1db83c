"""The seam between a job's steps and the place where they run."""

import fcntl
import os
import select
import signal
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Literal, Protocol, TypeAlias

from rigrun.process.keeper import Exit, Keeper, Leftovers

_CHUNK = 1 << 18
# After a command exits, a `tee` that it started still has its last lines to write.
_LINGER = 0.1

Sink: TypeAlias = Callable[[bytes], None]  # An empty chunk means the end of the stream.
Verdict: TypeAlias = Literal["go on", "stop", "kill"]


class Watch(Protocol):
    """Decides whether a command may go on."""

    def descriptors(self) -> Sequence[int]:
        """`verdict` is asked when one of these is readable. It must drain them."""

    def deadline(self) -> float:
        """It is also asked at this time.monotonic()."""

    def verdict(self) -> Verdict: ...


class Sandbox(Protocol):
    """Where one job's commands run: on the host, or in a container."""

    def run(
        self,
        argv: Sequence[str],
        cwd: Path,
        env: Mapping[str, str],
        watch: Watch,
        output: Sink,
        errors: Sink | None = None,
    ) -> Exit:
        """Run a command until it exits, or until `watch` has had its whole tree ended.

        Without `errors`, both streams go to `output`. What a background process prints later goes
        to the same sinks, during later calls.
        """

    def inside(self, path: Path) -> str:
        """What commands call a path of the host."""

    def outside(self, path: str) -> Path:
        """The reverse of `inside`."""

    def close(self, watch: Watch) -> Leftovers:
        """End all that is still running."""


class HostSandbox:
    """Runs commands directly under a keeper. It confines nothing."""

    def __init__(self, keeper: Keeper) -> None:
        self._keeper = keeper
        self._sinks: dict[int, Sink] = {}

    def run(
        self,
        argv: Sequence[str],
        cwd: Path,
        env: Mapping[str, str],
        watch: Watch,
        output: Sink,
        errors: Sink | None = None,
    ) -> Exit:
        keeper = self._keeper
        if not cwd.is_dir():  # Checked here because the system's error would blame the program.
            return Exit(1, trouble=f"the working directory {cwd} does not exist")
        pipes = [self._pipe(sink) for sink in (output, errors) if sink]
        nothing = os.open(os.devnull, os.O_RDONLY)
        try:
            keeper.start(argv, cwd, env, {0: nothing, 1: pipes[0][1], 2: pipes[-1][1]})
        finally:
            for descriptor in (nothing, *(write for _, write in pipes)):
                os.close(descriptor)
        obeyed: Verdict = "go on"
        while keeper.stopping or not (keeper.exit or keeper.survivors):
            verdict = self._pump(watch, watch.deadline())
            if verdict == "kill" and obeyed == "stop":
                keeper.hurry()
                obeyed = verdict
            elif verdict != "go on" and obeyed == "go on":
                keeper.stop(signal.SIGKILL if verdict == "kill" else signal.SIGINT)
                obeyed = verdict
        self._linger([read for read, _ in pipes])
        return keeper.exit or Exit(1, trouble=f"could not end {', '.join(keeper.survivors)}")

    def inside(self, path: Path) -> str:
        return str(path)

    def outside(self, path: str) -> Path:
        return Path(path)

    def close(self, watch: Watch) -> Leftovers:
        self._keeper.end()
        verdict = watch.verdict()
        while self._keeper.leftovers is None:
            if verdict == "kill":
                self._keeper.hurry()
            verdict = self._pump(watch, watch.deadline())
        for descriptor in list(self._sinks):
            self._drain(descriptor)
            if descriptor in self._sinks:  # A survivor has it open.
                os.close(descriptor)
                self._sinks.pop(descriptor)(b"")
        return self._keeper.close()

    def _pipe(self, sink: Sink) -> tuple[int, int]:
        read, write = os.pipe()
        os.set_blocking(read, False)
        self._sinks[read] = sink
        return read, write

    def _pump(self, watch: Watch, deadline: float) -> Verdict:
        """Wait for something to happen, and pass on any output."""
        poller = select.poll()
        watched = watch.descriptors()
        for descriptor in (self._keeper.fileno(), *watched, *self._sinks):
            poller.register(descriptor, select.POLLIN)
        ready = dict(poller.poll(min(max(deadline - time.monotonic(), 0), 3600) * 1000))
        for descriptor in ready.keys() & self._sinks.keys():
            self._read(descriptor)
        if self._keeper.fileno() in ready:
            self._keeper.receive()
        if not ready.keys().isdisjoint(watched) or time.monotonic() >= deadline:
            return watch.verdict()
        return "go on"

    def _read(self, descriptor: int) -> int:
        try:
            chunk = os.read(descriptor, _CHUNK)
        except BlockingIOError:
            return 0
        sink = self._sinks[descriptor]
        if not chunk:
            os.close(descriptor)
            del self._sinks[descriptor]
        elif len(chunk) == 1 << 16:
            _widen(descriptor)
        sink(chunk)
        return len(chunk)

    def _drain(self, descriptor: int) -> None:
        """Read what is in a pipe now, but not all that a background process goes on to write."""
        left = fcntl.fcntl(descriptor, fcntl.F_GETPIPE_SZ) + 1
        while left > 0 and (size := self._read(descriptor)):
            left -= size

    def _linger(self, descriptors: list[int]) -> None:
        deadline = time.monotonic() + _LINGER
        for descriptor in descriptors:
            poller = select.poll()
            poller.register(descriptor, select.POLLIN)
            while descriptor in self._sinks:
                self._drain(descriptor)
                left = deadline - time.monotonic()
                if descriptor in self._sinks and (left <= 0 or not poller.poll(left * 1000)):
                    break


def _widen(pipe: int) -> None:
    """A command that fills its pipe gets a larger one, and so fewer, larger chunks."""
    try:
        fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _CHUNK)
    except OSError:
        return  # The user's quota of pipe memory is used up.
