"""`rigrun test --watch`: a run after each save, with the fork servers of the runs before it."""

import contextlib
import gc
import os
import time
from collections.abc import Iterator
from pathlib import Path

from msgspec import structs

from rigrun.cli.foreground import ForegroundSession
from rigrun.cli.printing import tell
from rigrun.cli.test import display
from rigrun.cli.test.request import Flags, build_request
from rigrun.cluster.address import chosen_address
from rigrun.guest.inputs.log import is_installed
from rigrun.model.errors import InputError, RigrunError
from rigrun.model.files import project_of
from rigrun.model.work import Cancel
from rigrun.testing.affected.saves import SaveWatcher
from rigrun.testing.local_backend import LocalSuiteBackend
from rigrun.testing.request import Request


def watch(request: Request, flags: Flags) -> int:
    if flags.listing:
        raise InputError("--watch runs tests, and --list runs none", "Give only one of them.")
    if chosen_address(flags.ray, request.settings):
        raise InputError("--watch runs only on this machine", "Add --ray off.")
    foreground = display.prepare(request, flags)
    rounds = _Rounds(request, flags, foreground)
    with (
        foreground.working(),
        contextlib.closing(rounds),
        contextlib.closing(SaveWatcher(str(project_of(request.base)))) as saves,
    ):
        while not foreground.signal:
            saves.begin(rounds.folders_of_packages)
            has_tested = rounds.run()
            paths = saves.during_the_run(rounds.files_read(), rounds.files_written())
            if not (paths or foreground.signal):
                gc.collect()  # The run's objects hold descriptors, and refer to each other.
                tell("Waiting for a change. Press Ctrl-C to stop.")
                paths = saves.wait(lambda: foreground.signal, knows_reads=has_tested)
            if paths and not foreground.signal:
                if not _is_current(request.folder):
                    hint = "Change to a folder that exists, and start rigrun again."
                    raise RigrunError(f"the working folder {request.folder} has been removed", hint)
                tell(describe_change(paths, rounds.files_read()))
    return foreground.exit_code


def _is_current(folder: Path) -> bool:
    """A folder of the same name that has been made anew is not the one that rigrun is in."""
    try:
        return folder.samefile(".")
    except OSError:
        return False


def describe_change(paths: list[str], read: set[str]) -> str:
    """Leaves out the temporary file through which an editor, or `sed -i`, saves another."""
    if all(map(is_installed, paths)):
        return "The installed packages changed."
    first, *others = [path for path in paths if path in read or os.path.lexists(path)] or paths
    more = f" and {len(others)} more" if others else ""
    return f"{os.path.relpath(first)}{more} changed."


class _Rounds:
    def __init__(self, request: Request, flags: Flags, foreground: ForegroundSession) -> None:
        self._flags = flags
        self._foreground = foreground
        self._notes = display.Notes()
        self._backend: LocalSuiteBackend | None = self._new_backend(request)
        self._has_run = False
        self.folders_of_packages: list[str] = []
        with self._showing_errors():
            self.folders_of_packages = self._backend.folders_of_packages()

    def run(self) -> bool:
        """False after a mistake in a conftest or in the settings, which the next save may mend."""
        began, foreground, notes = time.time(), self._foreground, self._notes
        notes.begin_again()
        has_tested = False
        with self._showing_errors():
            backend = self._ready_backend()
            with contextlib.ExitStack() as showing:
                outcome = display.run_once(backend, self._flags, foreground, notes, began, showing)
            if isinstance(outcome, display.Outcome):
                display.report(outcome, foreground, self._flags)
                has_tested = True
        if self._backend:
            self._backend.end_run()
        if not foreground.signal:  # -x and `rigrun cancel` end one run only.
            foreground.cancel = Cancel()
        return has_tested

    def files_read(self) -> set[str]:
        return self._backend.files_read() if self._backend else set()

    def files_written(self) -> set[str]:
        return self._backend.files_written() if self._backend else set()

    def close(self) -> None:
        backend, self._backend = self._backend, None
        if backend:
            backend.close()

    @contextlib.contextmanager
    def _showing_errors(self) -> Iterator[None]:
        try:
            yield
        except RigrunError as error:
            if not self._foreground.signal:  # Ctrl-C also ends the programs that rigrun asks.
                tell(str(error))

    def _ready_backend(self) -> LocalSuiteBackend:
        request, backend = build_request(self._flags), self._backend
        if backend and self._has_run:
            same = structs.replace(request, rules=backend.request.rules) == backend.request
            if not (same and backend.begin_again()):
                self.close()
        self._has_run = True
        self._backend = self._backend or self._new_backend(request)
        return self._backend

    def _new_backend(self, request: Request) -> LocalSuiteBackend:
        return LocalSuiteBackend(request, os.environ, tell, self._notes.add)
