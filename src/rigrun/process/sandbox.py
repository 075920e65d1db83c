"""The seam between a job's steps and the place where they run."""

import os
import signal
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal, Protocol, TypeAlias

from rigrun.process.keeper import Exit, Keeper, Leftovers
from rigrun.process.pipes import Pipes, Sink

# After a command exits, a `tee` that it started still has its last lines to write.
_LINGER = 0.1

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
        self._pipes = Pipes()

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
        pipes = [self._pipes.open(sink) for sink in (output, errors) if sink]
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
        self._pipes.await_end([read for read, _ in pipes], _LINGER)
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
        self._pipes.close()
        return self._keeper.close()

    def _pump(self, watch: Watch, deadline: float) -> Verdict:
        """Wait for something to happen, and pass on any output."""
        watched = watch.descriptors()
        ready = self._pipes.pump([self._keeper.fileno(), *watched], deadline)
        if self._keeper.fileno() in ready:
            self._keeper.receive()
        if not ready.isdisjoint(watched) or time.monotonic() >= deadline:
            return watch.verdict()
        return "go on"
