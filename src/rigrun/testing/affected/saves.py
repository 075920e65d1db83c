"""Waits for the next save in a project, for `rigrun test --watch`."""

import contextlib
import functools
import os
import re
import time
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Set
from pathlib import Path

import watchfiles
from watchfiles import Change

from rigrun.guest.inputs.log import is_installed
from rigrun.model.errors import RigrunError
from rigrun.process.commands import capture
from rigrun.testing.inputs.facts import digest_of
from rigrun.testing.inputs.opens import folders_of

Changes = set[tuple[Change, str]]

_SOURCE = (".py", ".toml", ".ini", ".cfg")
# In milliseconds. An editor's save is several events, and a checkout is thousands.
_QUIET, _LONGEST_BURST = 15, 1000
# The default would also leave out a .venv, in which packages are installed.
_FILTER = watchfiles.DefaultFilter(
    ignore_dirs=[
        *{*watchfiles.DefaultFilter.ignore_dirs} - {".venv", ".tox"},
        *(".ruff_cache", ".vscode", ".ipynb_checkpoints"),
    ],
    # Emacs saves drafts as #name#, Vim tries a folder with 4913, and NFS hides deleted files.
    ignore_entity_patterns=[
        *watchfiles.DefaultFilter.ignore_entity_patterns,
        r"^(#.*#|4913|\.nfs\w+)$",
    ],
)
_UNDECODABLE = re.compile("[\ud800-\udfff]")  # watchfiles takes only names that are UTF-8.
_MOST_RUNS_IN_A_ROW = 2  # For a file that changes during each. A test's native code may write it.


class SaveWatcher:
    def __init__(self, project: str) -> None:
        self._project = project
        self._changes: Generator[Changes] | None = None
        self._folders: set[str] = set()  # Every change in these counts.
        # Modules of other checkouts, and the targets of links: the names that tests know them by.
        self._elsewhere: dict[str, str] = {}
        self._began = 0.0
        self._digests: dict[str, str] = {}
        self._busy: Counter[str] = Counter()  # In how many runs in a row each has changed.
        self._read: Set[str] = set()

    def begin(self, folders_of_packages: Iterable[str]) -> None:
        """Call it before a run, so that a save during the run is not lost."""
        self.close()
        self._folders = {*folders_of(self._project), *map(os.path.realpath, folders_of_packages)}
        self._began, self._changes = time.time(), self._start()

    def during_the_run(self, read: Set[str], written: Set[str]) -> list[str]:
        """The sources that have changed, and the code among the files that tests have `read`.

        Tests write other files, which must not start a run.
        """
        changed = self._watch_elsewhere(read) | {path for _, path in self._next()}
        paths = sorted({each for path in changed for each in (path, *_files_below(path))})
        others = (path for path in paths if not self._is_a_source(path, read, written))
        self._busy, self._read = Counter({path: self._busy[path] + 1 for path in others}), read
        saved = (
            path
            for path in paths
            if path not in self._busy
            or (path in read and self._busy[path] <= _MOST_RUNS_IN_A_ROW and _is_code(path))
        )
        return list(filter(self._has_new_text, saved))

    def wait(self, is_cancelled: Callable[[], object], *, knows_reads: bool = True) -> list[str]:
        """The next paths that change, or none after a cancel.

        After a run that ended before its tests, nobody `knows_reads`, and any file may mend it.
        """
        is_ignored = functools.cache(self._is_ignored_by_git)

        def is_a_save(change: Change, path: str) -> bool:
            if path in self._read or path.endswith(_SOURCE):
                return True
            # These are logs, of this very command or of a training run in the same checkout.
            may_be_a_log = knows_reads and change == Change.modified
            return not (path in self._busy or (may_be_a_log and is_ignored(path)))

        paths: list[str] = []
        while not (paths or is_cancelled()):
            paths = sorted({path for change, path in self._next() if is_a_save(change, path)})
        for path in paths:
            self._digests.pop(path, None)  # Or a return to that text would seem to be no change.
        return paths

    def close(self) -> None:
        if self._changes:
            self._changes.close()

    def _is_a_source(self, path: str, read: Set[str], written: Set[str]) -> bool:
        """Not one that tests generate, which may have a new name or text in every run."""
        if path in written or not path.endswith(_SOURCE):
            return False
        is_hidden = "/." in os.path.dirname(path).removeprefix(self._project)
        return path in read or (os.path.exists(path) and (is_installed(path) or not is_hidden))

    def _watch_elsewhere(self, read: Set[str]) -> set[str]:
        """Adds those that the run has used, and returns the ones that were saved unwatched."""
        known = set(self._elsewhere)
        for path in read:
            is_a_module = path.endswith(".py") and "/lib/python3" not in path
            if (is_a_module or path.startswith(f"{self._project}/")) and not is_installed(path):
                real = os.path.realpath(path)
                if os.path.dirname(real) not in self._folders and os.path.isfile(real):
                    self._elsewhere[real] = path
        if not (new := self._elsewhere.keys() - known):
            return set()
        changes = self._start()  # Before the old watch ends, so that there is no gap.
        paths = {path for _, path in self._next()}
        self.close()
        self._changes = changes
        return paths | {self._elsewhere[e] for e in new if _changed_since(e, self._began)}

    def _start(self) -> Generator[Changes]:
        while True:
            folders = self._folders.union(map(os.path.dirname, self._elsewhere))
            changes = watchfiles.watch(
                *(e for e in folders if os.path.isdir(e) and not _UNDECODABLE.search(e)),
                watch_filter=self._is_wanted,
                recursive=False,
                step=_QUIET,
                debounce=_LONGEST_BURST,
                rust_timeout=1,
                yield_on_timeout=True,
                ignore_permission_denied=True,
            )
            # It watches nothing until it is read, and git may remove a folder just before that.
            with contextlib.suppress(FileNotFoundError, UnicodeError):
                _read(changes)
                return changes

    def _is_wanted(self, change: Change, path: str) -> bool:
        if os.path.dirname(path) in self._folders:
            # The folders above the project may have any name.
            return _FILTER(change, path.removeprefix(self._project))
        return path in self._elsewhere or path.endswith(".py")

    def _next(self) -> Changes:
        assert self._changes
        try:
            changes = _read(self._changes)
        except UnicodeError:  # Other events are lost with it, so any file may have changed.
            self._changes = self._start()
            return {(Change.modified, self._project)}
        return {(change, self._elsewhere.get(path, path)) for change, path in changes}

    def _is_ignored_by_git(self, path: str) -> bool:
        asking = ["git", "-C", self._project, "check-ignore", "-q", "--", path]
        with contextlib.suppress(RigrunError):  # git is not installed.
            return not is_installed(path) and capture(asking, check=False)[0] == 0
        return False

    def _has_new_text(self, path: str) -> bool:
        before, self._digests[path] = self._digests.get(path), ""
        with contextlib.suppress(OSError):
            self._digests[path] = digest_of(Path(path).read_bytes())
        return self._digests[path] != before


def _read(changes: Iterator[Changes]) -> Changes:
    """Raises FileNotFoundError for a folder that is gone, and UnicodeError for a file's name."""
    try:
        return next(changes)
    except FileNotFoundError:
        raise
    except (OSError, RuntimeError) as error:
        if str(error).startswith("Unable to decode path"):
            raise UnicodeError(error) from error
        hint = "If inotify has no watches left, raise fs.inotify.max_user_watches."
        raise RigrunError(f"cannot watch the project's files: {error}", hint) from error


def _changed_since(path: str, moment: float) -> bool:
    try:
        return os.stat(path).st_ctime > moment
    except OSError:
        return True


def _files_below(path: str) -> Iterator[str]:
    """Nothing has watched a folder that is new."""
    for folder in folders_of(path):
        with contextlib.suppress(OSError):
            yield from (f"{folder}/{name}" for name in os.listdir(folder))


def _is_code(path: str) -> bool:
    """A text or a native library. Other files are likely to be checkpoints that tests save."""
    try:
        with open(path, "rb") as file:
            start = file.read(4096)
        return start.startswith(b"\x7fELF") or b"\0" not in start
    except OSError:
        return False
