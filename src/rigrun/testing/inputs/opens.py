"""Hears from the kernel which of the project's files are opened.

Native code such as safetensors opens files without Python's knowledge. inotify does not say who
opened a file, so it counts for every test file that was running at the time.
"""

import contextlib
import os
import threading
from collections import deque
from collections.abc import Iterator

from inotify_simple import INotify, flags

from rigrun.guest.inputs.files import CACHES

_MOST_ENTRIES = 100_000  # A data set in the checkout must not delay the tests.
_NOT_DATA = (*CACHES, ".git", "node_modules", "site-packages", "dist-packages")
# Only Python reads these, and it does so for every test file.
_OF_PYTHON = (".py", "pyproject.toml", "pytest.toml", "pytest.ini", "tox.ini", "setup.cfg")
_EVENTS = flags.OPEN | flags.CREATE | flags.DELETE | flags.ONLYDIR
_OVERFLOW, _IS_FOLDER, _CREATE, _OPEN = map(
    int, (flags.Q_OVERFLOW, flags.ISDIR, flags.CREATE, flags.OPEN)
)
_PAUSE = 0.1  # Between reads. The kernel queues 16,384 events, and rigrun has other work.


def folders_of(project: str) -> Iterator[str]:
    """Those nearest to its top first, and without Python environments."""
    return (folder for folder, _ in _walk(project))


def _walk(project: str) -> Iterator[tuple[str, list[str]]]:
    """Each folder, with the symbolic links in it."""
    folders, left = deque([project]), _MOST_ENTRIES
    while folders and left > 0:
        folder = folders.popleft()
        try:
            entries = list(os.scandir(folder))
            names = {entry.name: entry.is_dir(follow_symlinks=False) for entry in entries}
            links = [entry.path for entry in entries if entry.is_symlink()]
        except OSError:
            continue
        yield folder, links
        left -= len(names)
        if folder == project or names.keys().isdisjoint(("pyvenv.cfg", "conda-meta")):
            below = (name for name, is_folder in names.items() if is_folder)
            folders += (f"{folder}/{name}" for name in below if name not in _NOT_DATA)


def _identity(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino


class OpenWatcher:
    """Threads may share it. Raises OSError if the user has no inotify watches left."""

    def __init__(self, project: str) -> None:
        self.has_overflowed = False
        self._project = project
        self._inotify = INotify()
        self._folders: dict[int, str] = {}
        self._links: dict[tuple[int, int], list[str]] = {}  # By the identity of their target.
        self._opened: list[str] = []
        # If the first news of a path was its creation: how many files had been opened by then.
        self._made_at: dict[str, int] = {}
        self._lock = threading.Lock()
        self._closing = threading.Event()
        try:
            for folder, links in _walk(project):
                for link in links:
                    if target := _identity(link):
                        self._links.setdefault(target, []).append(link)
                with contextlib.suppress(FileNotFoundError, NotADirectoryError, PermissionError):
                    self._folders[self._inotify.add_watch(folder, _EVENTS)] = folder
        except OSError:
            self._inotify.close()
            raise
        self._thread = threading.Thread(target=self._keep_up, daemon=True)
        self._thread.start()

    def mark(self) -> int:
        """Stands for this moment."""
        with self._lock:
            while not self._closing.is_set() and (events := self._inotify.read(0)):
                for watch, mask, _, name in events:
                    self._take(watch, mask, name)
            return len(self._opened)

    def since(self, mark: int) -> set[str]:
        """Without the files that were made meanwhile, which are taken for outputs."""
        paths = {path for path in self._opened[mark : self.mark()] if self._made_at[path] < mark}
        return {name for path in paths for name in self._names_of(path)} if self._links else paths

    def close(self) -> None:
        with self._lock:
            self._closing.set()
        self._thread.join()
        # The kernel takes some milliseconds to let go of the watches, and nobody need wait for it.
        threading.Thread(target=self._inotify.close, daemon=True).start()

    def _names_of(self, path: str) -> list[str]:
        """inotify does not say through which link a file was opened, and links get new targets."""
        names, followed = [path], set[str]()
        for name in names:  # It grows meanwhile, since a link may be in a folder that has a link.
            above = name
            while above.startswith(f"{self._project}/"):
                if target := _identity(above):
                    links = set(self._links.get(target, ())) - followed
                    followed |= links
                    names += (link + name[len(above) :] for link in sorted(links))
                above = os.path.dirname(above)
        return names

    def _take(self, watch: int, mask: int, name: str) -> None:
        self.has_overflowed |= bool(mask & _OVERFLOW)
        if mask & _IS_FOLDER or watch not in self._folders or name.endswith(_OF_PYTHON) or not name:
            return
        path = f"{self._folders[watch]}/{name}"
        self._made_at.setdefault(path, len(self._opened) if mask & _CREATE else -1)
        if mask & _OPEN:
            self._opened.append(path)

    def _keep_up(self) -> None:
        while not self._closing.wait(_PAUSE):
            self.mark()
