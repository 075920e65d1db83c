"""Collects the Python stacks of ranks and their children, while they run.

guest/rank_site/sitecustomize.py is the other half.
"""

import os
import re
import signal
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import msgspec
from msgspec import Struct

from rigrun.guest import procfs
from rigrun.model.errors import RigrunError
from rigrun.process.commands import capture
from rigrun.process.pipes import Pipes

# Ignored by default, so it can do no harm to a process that has lost its handler.
_SIGNAL = signal.SIGURG
_SITE = str(Path(__file__).parents[1] / "guest" / "rank_site")
_PATIENCE = 2.0
_QUIET = 0.03  # A dump is many small writes, and nothing marks its end.
_MOST_PROCESSES = 64  # For one rank.
_MOST_BYTES = 1 << 20


class Frame(Struct, frozen=True):
    file: str
    line: int
    function: str


class ProcessStacks(Struct, frozen=True):
    pid: int
    name: str
    # The main thread first, and in each the innermost frame first. Empty if it gave none.
    threads: tuple[tuple[Frame, ...], ...] = ()
    state: str = ""  # What the kernel says it is doing.


class Channel:
    """The pipe on which one rank's Python processes write their stacks, and the rank its notes."""

    def __init__(self, pipes: Pipes) -> None:
        self.notes: dict[str, float] = {}  # When it first "raised", and began "exiting".
        self.dump = b""
        self.heard = 0.0
        self._write = pipes.open(self._feed)[1]

    def variables(self, environ: Mapping[str, str]) -> dict[str, str]:
        # By path, so that it also reaches a Python whose parent closed its descriptors.
        pipe = f"/proc/{os.getpid()}/fd/{self._write}"
        others = environ.get("PYTHONPATH", "").split(":") if environ.get("PYTHONPATH") else []
        return {
            "RIGRUN_STACKS": f"{_SIGNAL:d}:{pipe}",
            "PYTHONPATH": ":".join([_SITE, *(folder for folder in others if folder != _SITE)]),
        }

    def is_open_in(self, pid: int) -> bool:
        ours = os.readlink(f"/proc/self/fd/{self._write}")
        try:
            return any(_link(entry.path) == ours for entry in os.scandir(f"/proc/{pid}/fd"))
        except OSError:
            return False

    def close(self) -> None:
        os.close(self._write)

    def _feed(self, chunk: bytes) -> None:
        for kind, moment in re.findall(rb"\0(\w+) ([\d.]+)\n", chunk):
            self.notes.setdefault(kind.decode(), float(moment))
        self.dump = (self.dump + chunk)[-_MOST_BYTES:]
        self.heard = time.monotonic()


def _link(path: str) -> str:
    try:
        return os.readlink(path)
    except OSError:
        return ""


def collect(
    ranks: Sequence[tuple[int, Channel]], pump: Callable[[float], object]
) -> list[list[ProcessStacks]]:
    """For each rank's pid and channel, its processes, parents first.

    `pump` reads the channels until a time.monotonic(). Processes that share a channel are asked one
    after another, so that their dumps do not mix.
    """
    trees = [[*filter(None, [procfs.find(pid)]), *procfs.descendants(pid)] for pid, _ in ranks]
    found: list[list[ProcessStacks]] = [[] for _ in ranks]
    for depth in range(min(max(map(len, trees), default=0), _MOST_PROCESSES)):
        turn = [(at, tree[depth]) for at, tree in enumerate(trees) if depth < len(tree)]
        asked = []
        for at, process in turn:
            channel = ranks[at][1]
            channel.dump = b""
            if not process.stopped and channel.is_open_in(process.pid):
                procfs.send(process, _SIGNAL)
                asked.append(channel)
        deadline = time.monotonic() + _PATIENCE
        while asked and (now := time.monotonic()) < deadline:
            asked = [each for each in asked if not each.dump or now - each.heard < _QUIET]
            pump(now + _QUIET / 3)
        for at, process in turn:
            threads = parse_dump(ranks[at][1].dump) or _from_py_spy(process)
            found[at].append(ProcessStacks(process.pid, process.name, threads, _state(process)))
    return found


def parse_dump(dump: bytes) -> tuple[tuple[Frame, ...], ...]:
    """faulthandler lists the oldest thread last."""
    text = dump.decode(errors="replace")
    frame = r'(?m)^  File "(.*)", line (\d+|\?+) in (.*)$'
    threads = [
        tuple(
            Frame(_unescaped(file), int(line.strip("?") or 0), _unescaped(function))
            for file, line, function in re.findall(frame, block)
        )
        for block in re.split(r"(?m)^(?:Current thread|Thread|Stack) .*$", text)[1:]
    ]
    return tuple(thread for thread in reversed(threads) if thread)


def _unescaped(text: str) -> str:
    escape = r"\\(?:x([0-9a-f]{2})|u(?!d[89a-f])([0-9a-f]{4})|U(00[01][0-9a-f]{5}))"
    return re.sub(escape, lambda match: chr(int("".join(match.groups("")), 16)), text)


class _SpyFrame(Struct):
    filename: str
    line: int
    name: str


class _SpyThread(Struct):
    frames: list[_SpyFrame]
    os_thread_id: int | None = None


def _from_py_spy(process: procfs.Process) -> tuple[tuple[Frame, ...], ...]:
    """For a Python that is suspended, or that ignored PYTHONPATH. It needs leave to attach."""
    if "python" not in os.path.basename(_link(f"/proc/{process.pid}/exe")):
        return ()
    try:
        output = capture(["py-spy", "dump", "--json", "--nonblocking", "--pid", str(process.pid)])[
            1
        ]
        threads = msgspec.json.decode(output, type=list[_SpyThread])
    except (RigrunError, ValueError):
        return ()
    ordered = sorted(threads, key=lambda thread: thread.os_thread_id != process.pid)
    frames = (tuple(Frame(f.filename, f.line, f.name) for f in each.frames) for each in ordered)
    return tuple(filter(None, frames))


def _state(process: procfs.Process) -> str:
    state = re.search(rb"State:.*\((.*)\)", procfs.read(process.pid, "status"))
    waits_in = procfs.read(process.pid, "wchan").decode(errors="replace").strip("0\n")
    return (state[1].decode() if state else "gone") + (f" in {waits_in}" if waits_in else "")
