"""Gives each process of an interpreter its log, and reads the logs when the processes are gone."""

import contextlib
import functools
import itertools
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from rigrun.model.errors import RigrunError
from rigrun.testing.inputs.facts import Fact, Inputs, ReadInputs, group_of, unpack
from rigrun.testing.inputs.fingerprints import Fingerprints
from rigrun.testing.inputs.logs import InputLog
from rigrun.testing.inputs.opens import OpenWatcher


class InputRecording:
    """Threads may share it. `machine` may raise RigrunError, and `opens` OSError."""

    def __init__(
        self,
        folder: Path,
        machine: Callable[[], Fingerprints],
        opens: Callable[[], OpenWatcher],
        ignored: tuple[str, ...],
    ) -> None:
        folder.mkdir()
        self.without_tests: list[ReadInputs] = []  # Of the sessions that found and judged them.
        self.outputs: set[str] = set()  # Of all the sessions of this run.
        self._folder = folder
        self._machine = machine
        self._opens = opens
        self._ignored = ignored
        self._numbers = itertools.count()
        self._began = time.time()
        self._opened_by_servers: dict[str, set[str]] = {}
        self._servers: dict[tuple[str, bool], Inputs] = {}
        self._log_of_server = functools.cache(self._read)
        self._holds: dict[str, bool] = {}  # By group.
        self._lock = threading.RLock()

    @functools.cached_property
    def _of_the_machine(self) -> dict[str, bytes]:
        return group_of(self._machine().of_the_machine())

    def begin_again(self) -> bool:
        """For a further run with the same fork servers. False if the machine has changed."""
        for path in self._opened_by_servers:  # By the time of the run in which they imported.
            with contextlib.suppress(RigrunError):
                self.of_server(path)
        for log in self._folder.iterdir():  # After a failure, nobody has read the controller's.
            if str(log) not in self._opened_by_servers:
                log.unlink()
        self._began, self.without_tests, self._holds = time.time(), [], {}
        self.outputs = set()
        return all(map(self._group_holds, self._of_the_machine.items()))

    def is_stale(self, server_log: str) -> bool:
        inputs = self.of_server(server_log)
        return bool(inputs.doubt) or not all(map(self._group_holds, inputs.groups.items()))

    def _group_holds(self, group: tuple[str, bytes]) -> bool:
        id, data = group
        if id not in self._holds:
            answer, facts = self._machine().answer, unpack(data, list[Fact])
            self._holds[id] = all(answer(each.question) == each.fingerprint for each in facts)
        return self._holds[id]

    @contextlib.contextmanager
    def server_log(self) -> Iterator[str]:
        """For as long as it imports."""
        path, opened = self._new_log()
        yield path
        self._opened_by_servers[path] = opened()

    def session_log(self) -> tuple[str, ReadInputs]:
        path, opened = self._new_log()
        return path, functools.partial(self._of_session, path, opened)

    def of_server(self, path: str, *, is_coarse: bool = False) -> Inputs:
        """With those of the servers above it."""
        with self._lock:
            if (path, is_coarse) not in self._servers:
                log = self._read(path) if is_coarse else self._log_of_server(path)
                log.has_lost_calls |= is_coarse
                opened = self._opened_by_servers.get(path, set())
                self._servers[path, is_coarse] = self._with_parents(log, opened)
            return self._servers[path, is_coarse]

    def _read(self, path: str) -> InputLog:
        return InputLog(path, self._machine(), self._ignored, self._log_of_server)

    def _new_log(self) -> tuple[str, Callable[[], set[str]]]:
        path = str(self._folder / str(next(self._numbers)))
        try:
            opens = self._opens()
        except OSError:
            return path, set  # `_of_session` will meet that too.
        return path, functools.partial(opens.since, opens.mark())

    def _of_session(self, path: str, opened: Callable[[], set[str]]) -> Inputs:
        try:
            machine, files = self._machine(), opened()
            if self._opens().has_overflowed:
                return Inputs(doubt="more files were opened at once than rigrun could follow")
        except RigrunError as error:
            return Inputs(doubt=str(error))
        except OSError as error:
            return Inputs(doubt=f"inotify cannot watch the project's files: {error.strerror}")
        inputs = self._with_parents(self._read(path), files)
        Path(path).unlink(missing_ok=True)
        self.outputs.update(map(machine.places.local, inputs.outputs))
        return Inputs.together((Inputs(self._of_the_machine), inputs))

    def _with_parents(self, log: InputLog, opened: set[str]) -> Inputs:
        above = [self.of_server(each, is_coarse=log.has_lost_calls) for each in log.parents]
        return Inputs.together((*above, log.inputs(opened, self._began)))
