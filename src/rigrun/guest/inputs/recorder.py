"""Turns the watchers on and off. A process has one recorder, and a fork inherits it."""

from __future__ import annotations

import atexit
import os
import sys
from os import getpid
from resource import RUSAGE_CHILDREN, getrusage

from .code import CodeWatcher
from .files import FileWatcher
from .log import VARIABLE, InputLogWriter
from .outside import OutsideWatcher
from .stand_ins import StandIn
from .variables import watch_variables


class InputRecorder:
    def __init__(self) -> None:
        self._log = InputLogWriter()
        self._files = FileWatcher(self._log)
        self._code = CodeWatcher(self._log, self._files)
        self._outside = OutsideWatcher(self._log, self._files)
        self._last_path = ""
        self._children_before = 0
        self._has_read_maps = False

    def begin(self, path: str) -> None:
        """For a fork server or a session, which must call `flush`. With no path, it stays off."""
        if not path:
            return
        parent = self._start(path, buffered=True)
        self._log.add("began", getpid(), parent)

    def begin_in_child(self) -> None:
        """For a Python that a test has started, and that may be killed at any moment."""
        self._start(os.environ[VARIABLE], buffered=False)
        self._log.add("child", getpid())

    def _start(self, path: str, *, buffered: bool) -> str:
        parent, self._last_path = self._last_path, path
        if not parent:
            self._install()
        self._log.begin(path, buffered=buffered)
        self._outside.has_children = self._has_read_maps = False
        self._children_before = getrusage(RUSAGE_CHILDREN).ru_minflt
        self._code.note_modules()
        return parent

    def _install(self) -> None:
        log = self._log
        handlers = {**self._files.audited, **self._code.audited, **self._outside.audited}
        handlers["os.exec"] = self._on_exec

        # Python calls this very often, for each id() among other things.
        def audit(event: str, arguments: tuple[object, ...]) -> None:
            if event in handlers and log.path:
                try:
                    handlers[event](*arguments)
                except Exception as error:  # It would come out of the test's own call.
                    log.add_once("fault", f"{event}: {type(error).__name__}")

        for watcher in (self._files, self._code, self._outside):
            watcher.install()
        watch_variables(log)
        sys.addaudithook(audit)
        vars(os)["_exit"] = StandIn("_exit", self._on_exit)
        os.register_at_fork(after_in_child=self._after_fork)
        atexit.register(self._flush_at_exit)

    def _on_exec(self, *arguments: object) -> None:
        self._outside.note_program(*arguments)
        self.flush()  # The next program has the same pid, and knows nothing of this one's calls.

    def _on_exit(self, *_: object) -> None:
        try:
            self._flush_at_exit()
        except BaseException:  # A signal's handler must not keep the process alive.
            return

    def _after_fork(self) -> None:
        self._log.after_fork()
        self._children_before, self._has_read_maps = 0, False
        self._code.note_fork()

    def _flush_at_exit(self) -> None:
        """Reading the maps is slow, and events show what Python itself loads after the tests."""
        self.flush(with_maps=not self._has_read_maps)

    def flush(self, *, with_maps: bool = True) -> None:
        """Writes down all that has been used so far. It may be called again."""
        if not self._log.path:
            return
        try:
            self._code.collect()
            if with_maps:
                self._files.note_mapped_files()
                self._has_read_maps = True
            self._outside.note_listeners()
        except Exception as error:  # A test has left something of Python's replaced.
            self._log.add_once("fault", f"at the end: {type(error).__name__}")
        has_had_children = getrusage(RUSAGE_CHILDREN).ru_minflt > self._children_before
        if has_had_children and not self._outside.has_children:
            self._log.add_once("program", "a program from native code")
        self._log.flush()
        self._log.add_end()

    def note_whole(self, path: os.PathLike[str]) -> None:
        """For a test file, in which pytest looks at every name."""
        self._files.note("file", os.fspath(path))

    def doubt(self, why: str) -> None:
        """Keeps the test file from being reused. `why` is a sentence about "it"."""
        self._log.add_once("doubt", why)

    def pause(self) -> None:
        self._log.begin("", buffered=False)


recorder = InputRecorder()
