"""One running rank: where its output goes, and what is known of its end."""

import math
import os
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from rigrun.guest import procfs
from rigrun.launching.console import Console
from rigrun.launching.log_files import RankLogs
from rigrun.launching.outcome import RankResult
from rigrun.launching.request import STDERR, STDOUT
from rigrun.launching.stacks import Channel
from rigrun.launching.witnesses import Complaint, complaint_in
from rigrun.process.keeper import Keeper
from rigrun.process.pipes import Pipes, Sink, write_all
from rigrun.report.words import without_controls
from rigrun.store.run_reading import lines_at_end

_TAIL_BYTES = 1 << 14
_TAIL_LINES = 20
WRAPPER_PATIENCE = 0.3  # For a wrapper script to pass on the exit of its Python.


class Rank:
    def __init__(
        self, rank: int, logs: RankLogs, console: Console, record: Callable[[bytes], None]
    ) -> None:
        self.rank = rank
        self.last_output = time.monotonic()
        self.exited_at = math.inf
        self._logs = logs
        self._console = console
        self._record = record
        self._tail = b""
        self._last_stream = 0
        self._missed_at: dict[int, float] = {}  # When a Python was first found gone, by pid.

    def start(
        self, keeper: Keeper, pipes: Pipes, argv: Sequence[str], env: Mapping[str, str]
    ) -> None:
        self.channel = Channel(pipes)
        opened = {stream: pipes.open(self._sink(stream)) for stream in (STDOUT, STDERR)}
        self.outputs = [read for read, _ in opened.values()]
        ends = {stream: write for stream, (_, write) in opened.items()}
        env = {**env, **self._logs.variables, **self.channel.variables(env)}
        try:
            self.command = keeper.start(argv, Path.cwd(), env, {0: 0, **ends}, role="peer")
        finally:
            for end in ends.values():
                os.close(end)

    def _sink(self, stream: int) -> Sink:
        path = self._logs.files.get(stream)
        file = os.open(path, os.O_WRONLY | os.O_APPEND) if path else None
        shown = (
            self._console.stream(stream, self._logs.prefix) if self._logs.shown & stream else None
        )

        def take(chunk: bytes) -> None:
            nonlocal file
            if shown:
                shown.feed(chunk)
            try:
                if file is not None:
                    write_all(file, chunk)
            except OSError as error:  # A full disk must not cost a training run.
                self._console.say(f"rigrun: {path} is incomplete: {error.strerror}")
                os.close(file or 0)
                file = None
            if chunk:
                self._keep(stream, chunk)
            elif file is not None:
                os.close(file)

        return take

    def _keep(self, stream: int, chunk: bytes) -> None:
        self._record(chunk)
        apart = b"\n" if stream != self._last_stream and self._tail[-1:] not in b"\n" else b""
        self._tail = (self._tail + apart + chunk[-_TAIL_BYTES:])[-_TAIL_BYTES:]
        self._last_stream, self.last_output = stream, time.monotonic()

    @property
    def last_lines(self) -> tuple[str, ...]:
        return tuple(map(without_controls, lines_at_end(self._tail, _TAIL_LINES)))

    @property
    def is_running(self) -> bool:
        return self.command.exit is None

    @property
    def has_failed(self) -> bool:
        exit = self.command.exit
        return bool(exit and exit.code and not exit.stopped)

    @property
    def complaint(self) -> Complaint:
        return complaint_in(without_controls(self._tail.decode(errors="replace")))

    @property
    def notes(self) -> Mapping[str, float]:
        """What its Python said of its end, unless a wrapper script has carried on without it."""
        python, now = self.channel.python, time.monotonic()
        if not self.is_running or procfs.find(python):
            return self.channel.notes
        is_recent = now - self._missed_at.setdefault(python, now) < WRAPPER_PATIENCE
        return self.channel.notes if is_recent else {}

    @property
    def ending_since(self) -> float:
        """Python can take seconds from an exception to its exit, and peers fail meanwhile."""
        return min([self.exited_at, *self.notes.values()])

    def result(self, fault: str) -> RankResult:
        """`fault` is why it counts as failed, even if it was stopped before it could exit."""
        exit, lines = self.command.exit, self.last_lines
        if exit is None:
            return RankResult(self.rank, "stopped", 1, "it could not be ended", lines)
        if not exit.stopped:
            return RankResult(
                self.rank, "failed" if exit.code else "passed", exit.code, str(exit), lines
            )
        if fault:
            return RankResult(self.rank, "failed", 1, fault, lines)
        return RankResult(self.rank, "stopped", exit.code, str(exit), lines)
