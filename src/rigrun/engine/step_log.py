"""A step's output on its way to the log: commands are taken out, then secrets are masked."""

import os
import re
from collections.abc import Callable
from functools import cache

from rigrun.model.masking import MaskedStream, Masker
from rigrun.workflow.commands import Command
from rigrun.workflow.dialect import LogReader

_LONGEST_COMMAND = 1 << 20


@cache
def _command_start(markers: tuple[bytes, ...]) -> re.Pattern[bytes]:
    # Beginning with a plain newline lets the search skip ahead, which "^" would not.
    return re.compile(rb"\n[ \t]*(?:" + b"|".join(map(re.escape, markers)) + b")")


class StepLog:
    def __init__(
        self,
        masker: Masker,
        reader: LogReader,
        apply: Callable[[Command], None],
        write: Callable[[bytes], None],
    ) -> None:
        self._stream = MaskedStream(masker)
        self._reader = reader
        self._apply = apply
        self._write = write
        self._held = b""  # The start of a line that may turn out to be a command.
        self._mid_line = False

    def feed(self, chunk: bytes) -> None:
        """An empty chunk ends the stream, and its last line with it."""
        data, self._held = self._held + chunk, b""
        position = 0
        if any(marker[:1] in data for marker in self._reader.markers):
            position = self._take_commands(data, final=not chunk)
        self._pass(data[position : len(data) - len(self._hold(data, position, final=not chunk))])
        if not chunk and (rest := self._stream.flush()):
            self._write(rest)

    def say(self, line: str) -> None:
        """Add a line of rigrun's own."""
        try:
            text = os.fsencode(line)
        except UnicodeEncodeError:
            text = line.encode(errors="replace")
        self._pass(b"\n" * self._mid_line + text + b"\n")

    def _take_commands(self, data: bytes, *, final: bool) -> int:
        """Deal with each whole command line. Returns how much of the data is done with."""
        position = 0
        # With one byte in front, a match's start is where its line starts in `data`.
        searched = (b" " if self._mid_line else b"\n") + data
        for match in _command_start(self._reader.markers).finditer(searched):
            start = match.start()
            end = data.find(b"\n", start) + 1 or (len(data) if final else 0)
            if not end:
                break
            commands = self._reader.read(os.fsdecode(data[start:end].rstrip(b"\r\n")))
            if commands is not None:
                self._pass(data[position:start])
                position = end
                for command in commands:
                    self._apply(command)
        return position

    def _hold(self, data: bytes, position: int, *, final: bool) -> bytes:
        start = max(data.rfind(b"\n") + 1, position)
        if final or (start == 0 and self._mid_line) or len(data) - start > _LONGEST_COMMAND:
            return b""
        words = data[start:].lstrip(b" \t")
        if any(marker.startswith(words[: len(marker)]) for marker in self._reader.markers):
            self._held = data[start:]
        return self._held

    def _pass(self, data: bytes) -> None:
        if data:
            self._mid_line = not data.endswith(b"\n")
            if masked := self._stream.feed(data):
                self._write(masked)
