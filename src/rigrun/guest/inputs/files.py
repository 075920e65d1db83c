"""Notes the files that a process reads, lists, probes and makes."""

from __future__ import annotations

import os
import stat
import sys
import zlib
from io import BytesIO, FileIO
from os import fsdecode, fsencode, listdir, readlink, unlink  # Bound now, as tests replace them.
from os import stat as real_stat
from posixpath import dirname, join, split

from .functions import inner_code
from .log import InputLogWriter, absolute, caller, is_installed, user_of
from .stand_ins import StandIn

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# Python and pytest keep these for themselves, and they come and go.
CACHES = ("__pycache__", ".pytest_cache")
_NOT_FILES = ("/proc/", "/sys/", "/dev/")
_PROBES = ("stat", "lstat", "access", "readlink")
_IMPORTERS = ("importlib._bootstrap", "_frozen_importlib", "zipimport")
# These list folders for modules, distributions and conftest files, which are noted by name.
_FINDERS = (
    *_IMPORTERS,
    "importlib.metadata",
    "importlib_metadata",
    "pkg_resources",
    "_pytest.config",
)
_READS_BYTECODE = (*_IMPORTERS, "_pytest.assertion")
_READS_SETTINGS = ("_pytest.config.findpaths", "iniconfig")
_SECOND = 10**9


def state_of(path: str) -> tuple[str, int, int]:
    """Its kind, and for a plain file its size and time. The kind is "" if it does not exist."""
    try:
        found = real_stat(path)
    except (OSError, ValueError):
        return "", 0, 0
    if stat.S_ISREG(found.st_mode):
        return "program" if found.st_mode & 0o100 else "file", found.st_size, found.st_mtime_ns
    return "folder" if stat.S_ISDIR(found.st_mode) else "other", 0, 0


def listing_of(folder: str) -> str:
    """A checksum of the names in it."""
    try:
        names = sorted(name for name in listdir(folder) if name not in CACHES)
    except (OSError, ValueError):
        return ""
    return f"{len(names)}:{zlib.crc32(fsencode('/'.join(names))):x}"


class FileWatcher:
    def __init__(self, log: InputLogWriter) -> None:
        self._log = log
        self._mapped = (
            b"\n"  # One text, since a fork copies the page of each object that it touches.
        )
        self.audited: dict[str, Callable[..., None]] = {
            "open": self._on_open,
            "os.listdir": self._on_listing,
            "os.scandir": self._on_listing,
            "os.mkdir": self._on_mkdir,
            "os.rename": self._on_second_name,
            "os.link": self._on_second_name,
            "os.symlink": self._on_symlink,
            "os.chdir": self._on_chdir,
            "sqlite3.connect": self._on_native_open,
            "ctypes.dlopen": self._on_native_open,
        }

    def install(self) -> None:
        """Python has no audit event for a probe."""
        accessor = getattr(sys.modules.get("pathlib"), "_NormalAccessor", None)  # Before 3.11.
        globber = getattr(sys.modules.get("glob"), "_StringGlobber", None)  # From 3.13.
        for name in _PROBES:
            real = getattr(os, name)
            probe = StandIn(name, self._on_probe)
            for holder in (os, accessor, globber):
                if getattr(holder, name, None) is real:
                    setattr(holder, name, probe)
            for able in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):
                if real in able:
                    able.add(probe)

    def note(self, kind: str, path: str) -> None:
        if _is_input(path) and self._log.is_new(kind, path):
            self._log.add(kind, path, state_of(path))

    def _on_probe(self, arguments: Any, options: Any) -> None:
        if not self._log.path:
            return
        name, folder = arguments[0] if arguments else options.get("path"), options.get("dir_fd")
        path = absolute(name) if folder is None else _below(folder, name)
        if self._log.has("probe", path):  # That covers all that the other kinds would.
            return
        if path and not is_installed(path) and (user := user_of(caller(2))):
            # pytest looks at all that is beside the tests, and reads none of it in native code.
            kind = "glance" if user.startswith("_pytest.") else "probe"
            self.note("settings" if user.startswith(_READS_SETTINGS) else kind, path)

    def note_mapped_files(self) -> None:
        """Native libraries, and the data that they have mapped."""
        with FileIO("/proc/self/maps") as file:
            names = {line.partition(b"/")[2] for line in BytesIO(file.read())}
        for name in names:
            if not name or b"\n" + name in self._mapped:
                continue
            self._mapped += name
            path = fsdecode(b"/" + name[:-1])
            if path.startswith("/dev/shm/") and ".so" not in path:  # It is shared memory.
                continue
            if not path.endswith(" (deleted)"):
                self.note("library", path)
            elif ".so" in path:  # It has been built anew since it was loaded.
                self._log.add("replaced", path.removesuffix(" (deleted)"))

    def _on_open(self, name: object, mode: object, flags: int) -> None:
        path = absolute(name)
        if path.endswith(".pyc") and _is_bytecode_cache(path):
            if not is_installed(path) and user_of(caller(2)).startswith(_READS_BYTECODE):
                _remove_doubtful_bytecode(path)
        elif _is_input(path) and (user := user_of(caller(2))):
            self._note_open(path, flags, user)

    def _note_open(self, path: str, flags: int, user: str) -> None:
        access = flags & os.O_ACCMODE
        if access != os.O_RDONLY:
            if (kind := state_of(path)[0]) == "folder":  # It is to hold a file with no name.
                return
            self.note("probe", dirname(path))
            is_new = flags & os.O_TRUNC or (flags & os.O_CREAT and not kind)
            self._log.add_once("made" if is_new else "wrote", path)
        if access == os.O_WRONLY:
            return
        if user.startswith(_READS_SETTINGS):
            self.note("settings", path)
        else:
            is_import = user.startswith(_IMPORTERS) and path.endswith(".py")
            self.note("source" if is_import else "file", path)

    def _on_listing(self, name: object) -> None:
        path = _below(name, "") if isinstance(name, int) else absolute(name or ".")
        user = user_of(frame := caller(2))
        if not _is_input(path) or not user or user.startswith(_FINDERS):
            return
        # Nothing shows the probe that DirEntry.stat makes.
        code = frame.f_code if frame and not is_installed(frame.f_code.co_filename) else None
        if code and any("stat" in each.co_names for each in (code, *inner_code(code))):
            for entry in listdir(path) if state_of(path)[0] == "folder" else ():
                self.note("probe", f"{path}/{entry}")
        if self._log.is_new("listing", path):
            self._log.add("listing", path, listing_of(path))

    def _on_mkdir(self, name: object, *_: object) -> None:
        path = absolute(name)
        if _is_input(path) and not state_of(path)[0] and user_of(caller(2)):
            self._log.add("made-folder", path)

    def _on_second_name(self, source: object, target: object, *_: object) -> None:
        if _is_input(path := absolute(target)) and user_of(caller(2)):
            if state_of(old := absolute(source))[0] == "folder":
                self._log.add("link", path, old)
            else:
                self.note("file", old)
                self._log.add("made", path)

    def _on_symlink(self, source: Any, name: object, *_: object) -> None:
        if path := absolute(name):
            self._log.add("link", path, absolute(join(dirname(path), source)))

    def _on_chdir(self, name: object) -> None:
        self.note("probe", absolute(name))

    def _on_native_open(self, name: object) -> None:
        self.note("file", absolute(name) if name else "")


def _remove_doubtful_bytecode(path: str) -> None:
    """Python trusts bytecode if its source has the same size, and was saved in the same second.

    After two quick saves, a test would run the first text and earn a pass for the second.
    """
    folder, name = split(path)
    prefix = (sys.pycache_prefix or "").rstrip("/")
    folder = folder.removeprefix(prefix) if prefix else dirname(folder)
    kind, _, saved = state_of(f"{folder}/{name.partition('.')[0]}.py")
    if kind and state_of(path)[2] // _SECOND <= saved // _SECOND:
        try:
            unlink(path)
        except OSError:
            return


def _is_input(path: str) -> bool:
    if not path or path.startswith(_NOT_FILES):
        return path.startswith("/dev/shm/")
    # psutil lists /proc to find a process's children, as nbmake does to stop its kernel.
    return not (path == "/proc" or _is_bytecode_cache(path) or _is_history(path))


def _is_history(path: str) -> bool:
    """Every IPython kernel adds its cells to this database."""
    return path.endswith("/history.sqlite") and "/profile_" in path


def _is_bytecode_cache(path: str) -> bool:
    prefix = sys.pycache_prefix
    return "/__pycache__" in path or bool(prefix and path.startswith(f"{prefix.rstrip('/')}/"))


def _below(descriptor: int, name: Any) -> str:
    try:
        return absolute(join(readlink(f"/proc/self/fd/{descriptor}"), fsdecode(name)))
    except (OSError, TypeError):
        return ""
