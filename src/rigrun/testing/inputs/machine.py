"""What one machine keeps for a run, so that it can record passes and check them."""

import contextlib
import functools
import getpass
import os
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from rigrun.gpus.pool import Pool
from rigrun.model.errors import RigrunError
from rigrun.model.files import project_of
from rigrun.model.work import Need
from rigrun.store.runs import JOB_HOME
from rigrun.testing.inputs.facts import Question
from rigrun.testing.inputs.fingerprints import Digests, Fingerprints
from rigrun.testing.inputs.opens import OpenWatcher
from rigrun.testing.inputs.recording import InputRecording
from rigrun.testing.inputs.store import PassStore, folder_of
from rigrun.workspace import kernel_caches


class MachineInputs:
    """Threads may share it. Each of its parts is made when it is first needed."""

    def __init__(self, home: Path, folder: Path, environ: Mapping[str, str], pool: Pool) -> None:
        self.project = project_of(folder)
        # Whatever is opened counts for the tests, so rigrun's own reading has to be over first.
        self.wait_for_own_reads: Callable[[], None] = lambda: None
        self._pool = pool
        self._store = PassStore(folder_of(home, environ))
        # Compilers name what they keep there by its inputs.
        self._ignored = (
            str(home / kernel_caches.FOLDER),
            str(kernel_caches.IN_CONTAINER),
            *filter(None, [environ.get(JOB_HOME), *kernel_caches.folders_in(environ)]),
            *map(str, _compilers_own_caches(environ)),
        )
        self._environments: dict[str, tuple[str, Mapping[str, str]]] = {}
        self._fingerprints: dict[str, Fingerprints] = {}
        self._digests: Digests | None = None
        self._opens: OpenWatcher | None = None
        self._lock = threading.Lock()

    def add_environment(self, name: str, python: str, environ: Mapping[str, str]) -> None:
        self._environments[name] = python, kernel_caches.without_kernel_caches(environ)

    def recording(self, environment: str, scratch: Path) -> InputRecording:
        fingerprints = functools.partial(self.fingerprints, environment)
        ignored = (*self._ignored, str(scratch))
        return InputRecording(scratch / "inputs", fingerprints, self._open_watcher, ignored)

    def get_ready(self, environment: str) -> None:
        with contextlib.suppress(RigrunError, OSError):  # Each file's pass will say so.
            self._open_watcher()
            self.fingerprints(environment)

    def answers(self, environment: str, questions: Sequence[Question]) -> list[str]:
        machine = self.fingerprints(environment)
        machine.read_ahead(machine.places.local(e.subject) for e in questions if ".so" in e.subject)
        return list(map(machine.answer, questions))

    def fingerprints(self, environment: str) -> Fingerprints:
        with self._lock:
            if self._digests is None:
                self._digests = {}
                with contextlib.suppress(RigrunError):  # They only save time.
                    self._digests = self._store.digests()
            if environment not in self._fingerprints:
                python, environ = self._environments[environment]
                self._fingerprints[environment] = Fingerprints(
                    self.project, python, environ, self._describe_gpus(), self._digests
                )
            return self._fingerprints[environment]

    def paths_in_question(self) -> set[str]:
        """The files that this run has checked or recorded."""
        with self._lock:
            return {path for each in self._fingerprints.values() for path in each.paths}

    def look_again(self) -> None:
        """For a further run, since files have changed."""
        with self._lock:
            self._fingerprints.clear()
            self._close_open_watcher()  # There may be new folders.

    def close(self) -> None:
        with contextlib.closing(self._store), contextlib.suppress(RigrunError):
            self._close_open_watcher()
            self._store.save_digests(self._digests or {})

    def _open_watcher(self) -> OpenWatcher:
        self.wait_for_own_reads()
        with self._lock:
            self._opens = self._opens or OpenWatcher(str(self.project))
            return self._opens

    def _close_open_watcher(self) -> None:
        if self._opens:
            self._opens.close()
        self._opens = None

    def _describe_gpus(self) -> str:
        pool = self._pool
        usable = pool.candidates(Need(1))
        cards = sorted((each.model, each.memory) for each in pool.gpus if each.uuid in usable)
        return f"{cards} {pool.inventory.driver}"


def _compilers_own_caches(environ: Mapping[str, str]) -> Iterator[Path]:
    """Where Triton and Inductor keep kernels when no variable names a folder."""
    yield Path(environ.get("TRITON_HOME") or os.path.expanduser("~"), ".triton/cache")
    with contextlib.suppress(KeyError, OSError):  # A container's user may have no name.
        yield Path(tempfile.gettempdir(), f"torchinductor_{getpass.getuser()}")
