"""The file to which a process and its children append entries, each packed by `marshal`."""

from __future__ import annotations

import marshal
import os
import sys
from os import close, fsdecode, getcwd, getpid, readlink, write  # Bound now: tests mock them.
from os import open as open_descriptor
from posixpath import dirname, join, normpath

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any

VARIABLE = "RIGRUN_INPUT_LOG"

_MARSHAL_VERSION = 4
_GUEST = dirname(dirname(__file__)) + "/"
_STANDARD_LIBRARY = dirname(os.__file__) + "/"
# These only pass a request on, so it is their caller who wants the file or the variable.
_GO_BETWEENS = frozenset(
    {"os", "genericpath", "posixpath", "pathlib", "glob", "codecs", "collections", "contextlib"}
)


class InputLogWriter:
    """It takes no lock, since a signal handler or a fork may come at any moment."""

    def __init__(self) -> None:
        self.path = ""  # Empty while nothing is recorded.
        self._seen: set[tuple[object, ...]] = set()
        # Thousands of objects would leave holes all over a fork server's heap when they are freed,
        # and each fork would copy the pages of those that it fills.
        self._held: bytearray | None = None
        self._has_lost_entries = False

    def begin(self, path: str, *, buffered: bool) -> None:
        """Only a process that is sure to call `flush` may be buffered."""
        self.path, self._held = path, bytearray() if buffered else None

    def has(self, *key: object) -> bool:
        return key in self._seen

    def is_new(self, *key: object) -> bool:
        """True the first time. Entries of a fork server count, as its children have its log too."""
        if key in self._seen or not self.path:
            return False
        self._seen.add(key)
        return True

    def add(self, *entry: Any) -> None:
        held, data = self._held, marshal.dumps(entry, _MARSHAL_VERSION)
        if held is None:
            self._append(data)
        else:
            held.extend(data)

    def add_once(self, *entry: object) -> None:
        if self.is_new(*entry):
            self.add(*entry)

    def flush(self) -> None:
        """Later entries are written at once."""
        held, self._held = self._held, None
        self._append(bytes(held or b""))

    def after_fork(self) -> None:
        self._held = None  # The parent writes those.

    def add_end(self) -> None:
        if not self._has_lost_entries:
            self.add("ended", getpid())

    def _append(self, data: bytes) -> None:
        if not (self.path and data):
            return
        # It is opened each time, because a daemon closes its descriptors and reuses their numbers.
        try:
            descriptor = open_descriptor(self.path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
            try:
                self._has_lost_entries |= write(descriptor, data) != len(data)
            finally:
                close(descriptor)
        except OSError:
            self._has_lost_entries = True


def is_installed(path: str) -> bool:
    """Whether a file is a library's. Those count whole, and the project's function by function."""
    is_in_a_site = "/site-packages/" in path or "/dist-packages/" in path
    return is_in_a_site or path.startswith((_STANDARD_LIBRARY, _GUEST))


def name_in_library(path: str) -> str:
    """Of an installed file, such as torch/nn/init.py or platform.py."""
    return path.rpartition("-packages/")[2].removeprefix(_STANDARD_LIBRARY)


def absolute(path: object) -> str:
    """Empty for a descriptor, and for whatever else names no file."""
    try:
        text = path if type(path) is str else str.__str__(fsdecode(path))  # type: ignore[arg-type]
        text = text if text.startswith("/") else join(getcwd(), text)
        return _normal_with_links(text) if "/.." in text else normpath(text)
    except (TypeError, OSError):
        return ""


def _normal_with_links(path: str) -> str:
    """It keeps a ".." that follows a symbolic link, since that leads above the link's target."""
    kept = ""
    for part in path.split("/"):
        if part == ".." and not (kept.endswith("/..") or _is_a_link(kept)):
            kept = kept.rpartition("/")[0]
        elif part not in ("", "."):
            kept += f"/{part}"
    return kept or "/"


def _is_a_link(path: str) -> bool:
    try:
        readlink(path)
    except (OSError, ValueError):
        return False
    return True


def user_of(frame: FrameType | None) -> str:
    """The module on whose behalf a frame acts, or "" if that is rigrun itself."""
    while frame:
        name = f"{frame.f_globals.get('__name__')}"
        if name.partition(".")[0] not in _GO_BETWEENS:
            code = frame.f_code
            if not code.co_filename.startswith(_GUEST):
                return name
            if not code.co_name.endswith("codekey"):  # Another of our watchers of os.environ.
                return ""
        frame = frame.f_back
    return "__main__"


def caller(depth: int) -> FrameType | None:
    """Counted from the function that asks. None if the call came straight from C."""
    try:
        return sys._getframe(depth + 1)
    except ValueError:
        return None
