"""Carries what a worker logs under --log-file to the controller's own log file.

A log can have gigabytes, and rigrun holds a file's transcripts in memory until the file has ended.
So a transcript only says where a part of the log is, unless the controller is on another machine.
"""

from __future__ import annotations

import codecs
import contextlib
import io
import os
from collections.abc import Iterator
from typing import TextIO

from .transcript import Entry

_CHUNK = 1 << 20


class WorkerLog:
    def __init__(self, path: str, *, is_remote: bool) -> None:
        self.path = path
        self._is_remote = is_remote
        self._told = 0

    def entries(self) -> list[Entry]:
        """What has been logged since the last call."""
        with contextlib.suppress(OSError), open(self.path, "rb") as file:
            start, end = self._told, file.seek(0, io.SEEK_END)
            if end > start:
                self._told = end
                part = (self.path, start, end)
                return [("log", b"".join(_read(*part)) if self._is_remote else part)]
        return []


class ControllerLog:
    def __init__(self) -> None:
        self._copied: set[str] = set()

    def copy(self, part: bytes | tuple[str, int, int], stream: TextIO) -> None:
        if isinstance(part, bytes):
            stream.write(part.decode(errors="replace"))
        else:
            self._copied.add(part[0])
            stream.writelines(codecs.iterdecode(_read(*part), "utf-8", "replace"))

    def remove_copied(self) -> None:
        """Call this only when no further part of those workers' logs is to come."""
        while self._copied:
            os.unlink(self._copied.pop())


def _read(path: str, start: int, end: int) -> Iterator[bytes]:
    with open(path, "rb") as file:
        file.seek(start)
        while chunk := file.read(min(_CHUNK, end - file.tell())):
            yield chunk
